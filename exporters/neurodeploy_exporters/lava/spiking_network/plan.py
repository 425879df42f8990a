"""What runs when. Lava has one clock, and each layer counts its own steps on it.

A sample enters every `period` steps. A layer works on it in the first half of the period and rests
for the second. Stock neurons are cleared when their work ends, and again half a period later: the
first clearing silences them, so that no spike is still under way at the second. A chip clears only
at intervals that are a power of two.

In a framed network a period holds one frame, and nothing needs clearing.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from .core import (
    INPUT_GAIN,
    Connection,
    IntegrateAndFire,
    Layer,
    Network,
    NeuroDeployError,
    UnsupportedError,
)
from .limits import COUNTERS
from .wiring import Synapses, compile_connection, diagonal

CLOCK_STEPS = 2
"""From a tick of the clock to the layer that it serves."""

Sender = str | tuple[str, int]
"""A layer or a spiking input by name, or the host's current for a layer's name and port."""


class Lags(NamedTuple):
    """The steps that the adapters between host and chip take. See `on_lava.probe`."""

    input: int = 1
    output: int = 0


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

    @property
    def hold(self) -> int:
        """The current that keeps a phased neuron from firing while it takes in its input."""
        return self.limit // INPUT_GAIN - 1

    def step(self, time_step: int) -> int | None:
        """None while the layer rests. Lava counts `time_step` from 1."""
        elapsed = time_step - 1 - self.start
        step = elapsed % self.period
        return step if elapsed >= 0 and step < self.window else None


class Plan:
    """`sends[name]` is the step of a period in which that layer's first output appears.

    `starts` has the step in which a layer first takes input or, if framed, last does. A network
    that keeps state from frame to frame ends each before it takes the next. `read` names
    the layers whose output leaves a chip: the model's outputs, and any others asked for.
    """

    def __init__(
        self,
        network: Network,
        steps: int | None = None,
        lags: Lags | None = None,
        read: Iterable[str] = (),
    ) -> None:
        if not network.is_integer:
            raise NeuroDeployError(
                "Lava runs the chip's integers, and this network is in floating point. Convert "
                "it with weight_bits=8 or, if it was imported, quantise it first."
            )
        self.network, self.steps = network, network.steps if steps is None else steps
        self.lags, self.read = lags or Lags(), {*network.tail.inputs, *read}
        self.host_connections: dict[tuple[str, int], list[Connection]] = {}
        self.links: list[Link] = []
        for layer, each in network.connections:
            self._add(layer, each)
        self.wait = self.steps if network.schedule == "phased" else 0
        self.starts = self._align()
        self.sends = dict(self.starts)
        for layer in network.layers:
            early = (self.intake(layer) - 1) * network.is_framed
            self.sends[layer.name] += self.wait if layer.spiking else -early
            if layer.name in self.read:
                self.sends[layer.name] += self.lags.output + self.is_read_as_state(layer)
        self.latency = max(self.sends[x.name] + self.length(x.name) for x in network.layers)
        if network.is_framed:
            self.period = max(
                self.intake(x) + network.sending_steps(x.name) - 1 for x in network.layers
            )
            self.period = self.period + self.latency if network.keeps_state else self.period
        else:
            self.busy = self.wait + self.steps + max(link.delay for link in self.links)
            # A phased layer's hold comes a step ahead, so that no input adds to it.
            self.half_period = 1 << (self.busy + bool(self.wait) - 1).bit_length()
            self.period = 2 * self.half_period

    def is_held(self, sender: Sender) -> bool:
        """Whether it is the host's current for many steps, which neurons on the chip then hold."""
        return not isinstance(sender, str) and not self.network.is_framed

    def is_read_as_state(self, layer: Layer) -> bool:
        """Whether a read-out is too large to leave the chip as spikes."""
        return not layer.spiking and layer.name in self.read and prod(layer.shape) > COUNTERS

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
            return self.lags.input + self.is_held(link.sender) + link.hops
        later = self.length(link.sender) - 1 if self.network.is_framed else self.wait
        return starts[link.sender] + later + link.hops

    def _align(self) -> dict[str, int]:
        """Start each layer when the slowest of its inputs arrives. Its bias takes time too."""
        starts = {layer.name: CLOCK_STEPS + bool(self.wait) for layer in self.network.layers}
        if self.network.is_framed:  # All of a frame's input arrives within its own period.
            starts = {x.name: max(CLOCK_STEPS, self.intake(x)) for x in self.network.layers}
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

    def timer(self, layer: Layer) -> Timer:
        start, window = self.starts[layer.name], self.wait + self.steps
        if layer.is_framed:
            window = self.length(layer.name)
        return Timer(layer.name, start, window, self.period, self.wait, self.network.state_limit)

    def pulses(self, layer: Layer) -> list[tuple[int, np.ndarray, range]]:
        """A layer's constant currents for stock neurons: the port, the current and its steps."""
        steps = range(1 if layer.is_framed else self.steps)
        pulses = [(port, bias, steps) for port, bias in enumerate(layer.bias)]
        if isinstance(layer.neuron, IntegrateAndFire):
            pulses.append((0, layer.neuron.initial, range(1)))
        if self.wait:
            hold = np.array([self.timer(layer).hold])
            pulses += [(0, -hold, range(-1, 0)), (0, hold, range(self.wait, self.wait + 1))]
        return [pulse for pulse in pulses if pulse[1].any()]
