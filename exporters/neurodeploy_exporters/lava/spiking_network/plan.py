"""What runs when. Lava has one clock, and each layer counts its own steps on it.

A sample enters every `period` steps. A layer works on it for `window` steps and rests for the
second half of the period. Stock neurons are cleared at the start of both halves: the first
clearing silences them, so that no spike is still under way at the second.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .core import (
    INPUT_GAIN,
    STATE_LIMIT,
    Connection,
    CubaLIF,
    IntegrateAndFire,
    Layer,
    Network,
    NeuroDeployError,
    UnsupportedError,
)
from .wiring import Synapses, compile_connection, diagonal

HOLD = STATE_LIMIT // 2 // INPUT_GAIN
"""The current that keeps a phased neuron from firing while it takes in its input."""

Sender = str | tuple[str, int]
"""A layer or a spiking input by name, or the host's current for a layer's name and port."""


@dataclass(frozen=True, eq=False)
class Link:
    """A connection on Lava's side. What the host computes arrives through a unit weight."""

    sender: Sender
    layer: Layer
    port: int
    delay: int
    synapses: Synapses

    @property
    def hops(self) -> int:
        """Every synapse process takes a step."""
        return 1 if self.synapses.relay is None else 2


@dataclass(frozen=True)
class Timer:
    """Tells a process which of a layer's own steps it is in."""

    layer: str
    start: int
    window: int
    period: int
    intake: int
    """The steps before it may fire: none, unless it is phased."""
    limit: int

    def step(self, time_step: int) -> int | None:
        """None while the layer rests. Lava counts `time_step` from 1."""
        elapsed = time_step - 1 - self.start
        step = elapsed % self.period
        return step if elapsed >= 0 and step < self.window else None


class Plan:
    """`sends[name]` is the step of a period in which that layer's first output appears."""

    def __init__(self, network: Network, steps: int | None = None) -> None:
        if not network.is_integer:
            raise NeuroDeployError(
                "Lava runs the chip's integers, and this network is in floating point. Convert "
                "it with weight_bits=8 or, if it was imported, quantise it first."
            )
        self.network, self.steps = network, network.steps if steps is None else steps
        self.host_connections: dict[tuple[str, int], list[Connection]] = {}
        self.links: list[Link] = []
        for layer, each in network.connections:
            self._add(layer, each)
        self.wait = self.steps if network.schedule == "phased" else 0
        self.half_period = self.wait + self.steps + max(link.delay for link in self.links)
        self.period = 2 * self.half_period
        self.starts = self._align()
        self.sends = dict(self.starts)
        for layer in network.layers:
            # A read-out has no neurons, but takes a step if it has currents to sum.
            self.sends[layer.name] += self.wait if layer.spiking else self.joins_currents(layer)
        self.latency = max(self.sends.values()) + self.steps

    def _add(self, layer: Layer, connection: Connection) -> None:
        network, port = self.network, connection.port
        delay = min(connection.delay, self.steps + len(network.connections))  # Too late either way.
        if not network.on_host(connection):
            synapses = compile_connection(connection, network[connection.source].shape)
            self.links.append(Link(connection.source, layer, port, delay, synapses))
            return
        if (layer.name, port) not in self.host_connections:
            shape = network.current_shape(layer)
            unit = Synapses(diagonal(1, shape), 0, shape)
            self.links.append(Link((layer.name, port), layer, port, 0, unit))
        self.host_connections.setdefault((layer.name, port), []).append(connection)

    def _earliest(self, link: Link, starts: dict[str, int]) -> int:
        sent = starts[link.sender] + self.wait if link.sender in starts else 0
        return sent + link.hops - link.delay

    def _align(self) -> dict[str, int]:
        """Start each layer when the slowest of its inputs arrives. Its bias takes a step too."""
        starts = {layer.name: 1 for layer in self.network.layers}
        for _ in range(len(starts) + 1):
            moved = []
            for link in self.links:
                if self._earliest(link, starts) > starts[link.layer.name]:
                    starts[link.layer.name] = self._earliest(link, starts)
                    moved.append(link.layer.name)
            if not moved:
                return starts
        reason = "it is in or after a loop whose delays add up to less than a step a connection"
        raise UnsupportedError(dict.fromkeys(moved, reason), "run in Lava")

    def lag(self, link: Link) -> int:
        """The steps that a link must add, so that its spikes arrive with the others."""
        return self.starts[link.layer.name] - self._earliest(link, self.starts)

    def joins_currents(self, layer: Layer) -> bool:
        """Whether more than one synapse process feeds a layer."""
        return sum(len(link.synapses.pieces()) for link in self.links if link.layer is layer) > 1

    def timer(self, layer: Layer) -> Timer:
        start, window = self.starts[layer.name], self.wait + self.steps
        return Timer(layer.name, start, window, self.period, self.wait, self.network.state_limit)

    def pulses(self, layer: Layer) -> list[tuple[np.ndarray, range]]:
        """The constant currents of a layer of stock neurons, each with the steps it acts in."""
        pulses = [(layer.bias[0], range(self.steps))]
        if isinstance(layer.neuron, IntegrateAndFire):
            pulses.append((layer.neuron.initial, range(1)))
        if self.wait:
            release = range(self.wait, self.wait + 1)
            pulses += [(np.array([-HOLD]), range(1)), (np.array([HOLD]), release)]
        return [(current, steps) for current, steps in pulses if current.any()]


STOCK: dict[type, Callable[[Any], object]] = {
    IntegrateAndFire: lambda neuron: neuron.refractory and "it has a refractory period",
    CubaLIF: lambda neuron: (
        (neuron.drive.any() or not neuron.is_uniform)
        and "its neurons differ, or do not rest at zero"
    ),
}
"""The neurons that Lava's LIF can be, each with what would stand in the way."""


def needs_microcode(network: Network) -> dict[str, str]:
    """The layers that stock Lava neurons cannot run, each with the reason."""
    delayed = {each.source for _, each in network.connections if each.delay}
    reasons = {}
    for layer in network.layers:
        neuron: Any = layer.neuron
        if type(neuron) not in STOCK:
            if layer.spiking:
                reasons[layer.name] = f"its neuron is {type(neuron).__name__}"
        elif reason := STOCK[type(neuron)](neuron):
            reasons[layer.name] = str(reason)
        elif np.max(neuron.threshold) >= STATE_LIMIT // INPUT_GAIN:
            reasons[layer.name] = "its threshold exceeds 17 bits"
        elif layer.name in delayed:
            reasons[layer.name] = "its delayed spikes must not reach the next sample"
    return reasons
