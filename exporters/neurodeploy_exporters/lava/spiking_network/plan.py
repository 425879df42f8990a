"""What runs when. Lava has one clock, and each layer counts its own steps on it.

A sample enters every `period` steps. A layer works on it for `window` steps and rests for the
second half of the period. Stock neurons are cleared at the start of both halves: the first
clearing silences them, so that no spike is still under way at the second.

In a framed network a period holds one frame, and nothing needs clearing.
"""

from dataclasses import dataclass

import numpy as np

from .core import (
    INPUT_GAIN,
    STATE_LIMIT,
    Connection,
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
    """`sends[name]` is the step of a period in which that layer's first output appears.

    `starts` has the step in which a layer first takes input or, if framed, last does. A `stateful`
    network carries state from frame to frame, and ends each before it takes the next.
    """

    def __init__(self, network: Network, steps: int | None = None) -> None:
        if not network.is_integer:
            raise NeuroDeployError(
                "Lava runs the chip's integers, and this network is in floating point. Convert "
                "it with weight_bits=8 or, if it was imported, quantise it first."
            )
        self.network, self.steps = network, network.steps if steps is None else steps
        delays = any(each.delay for _, each in network.connections)
        self.stateful = network.is_framed and (network.remembers or delays)
        self.host_connections: dict[tuple[str, int], list[Connection]] = {}
        self.links: list[Link] = []
        for layer, each in network.connections:
            self._add(layer, each)
        self.wait = self.steps if network.schedule == "phased" else 0
        self.starts = self._align()
        self.sends = dict(self.starts)
        for layer in network.layers:
            # A read-out has no neurons, but takes a step if it has currents to sum.
            late = self.joins_currents(layer) - (self.intake(layer) - 1) * network.is_framed
            self.sends[layer.name] += self.wait if layer.spiking else late
        self.latency = max(self.sends[x.name] + self.length(x.name) for x in network.layers)
        if network.is_framed:
            self.period = max(
                self.intake(x) + network.sending_steps(x.name) - 1 for x in network.layers
            )
            self.period = self.period + self.latency if self.stateful else self.period
        else:
            self.half_period = self.wait + self.steps + max(link.delay for link in self.links)
            self.period = 2 * self.half_period

    def length(self, sender: Sender) -> int:
        """For how many steps a layer, an input or the host's current is sent."""
        if not self.network.is_framed:
            return self.steps
        part = self.network[sender] if isinstance(sender, str) else None
        if not isinstance(part, Layer):
            return 1
        return self.network.sending_steps(part.name) if part.spiking else self.intake(part)

    def intake(self, layer: Layer) -> int:
        """For how many steps a layer takes its input in."""
        return max(self.length(link.sender) for link in self.links if link.layer is layer)

    def _add(self, layer: Layer, connection: Connection) -> None:
        network, port = self.network, connection.port
        delay = connection.delay
        if not network.is_framed:
            delay = min(delay, self.steps + len(network.connections))  # Too late either way.
        if not network.on_host(connection):
            synapses = compile_connection(connection, network[connection.source].shape)
            self.links.append(Link(connection.source, layer, port, delay, synapses))
            return
        if (layer.name, port) not in self.host_connections:
            shape = network.current_shape(layer)
            unit = Synapses(diagonal(1, shape), 0, shape)
            self.links.append(Link((layer.name, port), layer, port, 0, unit))
        self.host_connections.setdefault((layer.name, port), []).append(connection)

    def _arrival(self, link: Link, starts: dict[str, int]) -> int:
        """Of the first spike or, in a framed network, the last."""
        if link.sender not in starts:
            return link.hops
        later = self.length(link.sender) - 1 if self.network.is_framed else self.wait
        return starts[link.sender] + later + link.hops

    def _align(self) -> dict[str, int]:
        """Start each layer when the slowest of its inputs arrives. Its bias takes a step too."""
        starts = {layer.name: 1 for layer in self.network.layers}
        for _ in range(len(starts) + 1):
            moved = []
            for link in self.links:
                if link.delay and self.network.is_framed:
                    continue  # An earlier frame has ended.
                if (earliest := self._arrival(link, starts) - link.delay) > starts[link.layer.name]:
                    starts[link.layer.name] = earliest
                    moved.append(link.layer.name)
            if not moved:
                return starts
        reason = "it is in or after a loop whose delays add up to less than a step a connection"
        raise UnsupportedError(dict.fromkeys(moved, reason), "run in Lava")

    def lag(self, link: Link) -> int:
        """The steps that a link must add, so that its spikes arrive with the others."""
        delay = link.delay * (self.period if self.network.is_framed else 1)
        return self.starts[link.layer.name] + delay - self._arrival(link, self.starts)

    def joins_currents(self, layer: Layer) -> bool:
        """Whether more than one synapse process feeds a layer."""
        return sum(len(link.synapses.pieces()) for link in self.links if link.layer is layer) > 1

    def timer(self, layer: Layer) -> Timer:
        start, window = self.starts[layer.name], self.wait + self.steps
        if layer.is_framed:
            window = self.length(layer.name)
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
