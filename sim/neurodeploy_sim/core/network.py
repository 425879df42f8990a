"""The spiking network: layers of neurons, the connections between them, and the host's part.

Every layer counts `steps` steps on its own clock. A connection without delay delivers a spike in
the step of the same number, whatever a back end needs to keep the clocks aligned. In a phased
network a layer first takes in all its steps of input, and then fires for as many. A framed network
is phased too, but each layer fires only in as many of the last steps as it needs, its bias and the
host's current count once, and delays are in frames: see `frame_neurons`.
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, Literal

import numpy as np

from .collective_neurons import MatrixProduct
from .formats import Formats, Schedule
from .graph import Graph
from .layers import Input, Layer
from .sequences import RECURRENCE
from .synapses import Connection
from .validation import validate
from .window import Shape

IMPORTED = "imported"
"""The key in `Network.metadata` that says where another tool's network came from."""


def _is_left(layer: Layer, connection: Connection) -> bool:
    neuron = layer.neuron
    return isinstance(neuron, MatrixProduct) and neuron.is_left(connection.weights.weight)


@dataclass(frozen=True, eq=False)
class Network:
    """A spiking network. It never changes, so engines may cache what they derive from it.

    A connection from the same or a later layer needs a delay. The layers that `tail.inputs` names
    are read out: the mean of what they emit, weighted by `readout` (one integer from 0 to 255 a
    step; empty means equal weights), times their scale. `tail` turns that into the model's outputs.
    Calibration leaves room in the chip's range for `max_steps`. `metadata` is plain JSON: the
    conversion's settings, and the "preprocessing" of image files.
    """

    inputs: tuple[Input, ...]
    layers: tuple[Layer, ...]
    tail: Graph
    steps: int
    max_steps: int
    schedule: Schedule | Literal["framed"] = "streaming"
    readout: tuple[int, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)
    formats: Formats = field(default_factory=Formats)

    def __post_init__(self) -> None:
        validate(self)

    def __repr__(self) -> str:
        neurons = sum(int(np.prod(layer.shape)) for layer in self.layers)
        return (
            f"<Network: {len(self.layers)} layers, {neurons:,} neurons, {self.steps} steps, "
            f"{self.schedule}, latency {self.latency_steps} steps>"
        )

    def __getitem__(self, name: str) -> Input | Layer:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Input | Layer]:
        parts: tuple[Input | Layer, ...] = (*self.inputs, *self.layers)
        return {part.name: part for part in parts}

    @cached_property
    def connections(self) -> tuple[tuple[Layer, Connection], ...]:
        """Every connection, with the layer it feeds."""
        return tuple((layer, each) for layer in self.layers for each in layer.connections)

    @cached_property
    def is_integer(self) -> bool:
        return all(each.weights.is_integer for _, each in self.connections)

    @property
    def is_imported(self) -> bool:
        return IMPORTED in self.metadata

    @property
    def is_framed(self) -> bool:
        return self.schedule == "framed"

    @property
    def remembers(self) -> bool:
        """Whether it is a sigma-delta network, whose inputs and layers send only their changes."""
        return getattr(self.layers[0].neuron, "remembers", False)

    @property
    def is_recurrent(self) -> bool:
        """Whether its source model keeps a state, so that no frame is a sample on its own."""
        return RECURRENCE in self.metadata

    @cached_property
    def has_delays(self) -> bool:
        return any(each.delay for _, each in self.connections)

    @property
    def keeps_state(self) -> bool:
        """Whether a frame leaves something behind for the next."""
        return self.is_framed and (self.remembers or self.has_delays)

    @property
    def state_limit(self) -> int:
        return self.formats.state_limit(self.schedule == "phased")

    def current_shape(self, layer: Layer) -> Shape:
        """The shape of a layer's input current, which is its own shape unless it pools."""
        first = layer.connections[0]
        return first.output_shape(self[first.source].shape)

    def on_host(self, connection: Connection) -> bool:
        source = self[connection.source]
        return isinstance(source, Input) and source.on_host

    def multiplies(self, connection: Connection) -> bool:
        """Whether each of a connection's events costs a multiplication, not just an addition."""
        low, high = self[connection.source].spike_range
        return low < -1 or high > 1

    @cached_property
    def multiplying(self) -> np.ndarray:
        """`multiplies`, for each of `connections`."""
        return np.array([self.multiplies(each) for _, each in self.connections])

    @cached_property
    def repeats(self) -> np.ndarray:
        """For each of `connections`, the events that a spike causes at each weight that it meets.

        That is one, but for a matrix product's left operand, which adds a row of the right one.
        """
        pairs = self.connections
        return np.array([x.neuron.columns if _is_left(x, c) else 1 for x, c in pairs])  # type: ignore[attr-defined]

    @cached_property
    def sizes(self) -> np.ndarray:
        """Each layer's number of neurons."""
        return np.array([np.prod(layer.shape) for layer in self.layers])

    @cached_property
    def synapses(self) -> int:
        """Each weight counts at every place where it is used, even if it is zero."""
        pairs = self.connections
        return sum(c.weights.weight.size * prod(self.current_shape(x)[1:]) for x, c in pairs)

    def readout_weights(self, steps: int) -> np.ndarray:
        """`readout`, stretched over `steps` steps."""
        if self.is_framed:
            return (np.arange(steps) == steps - 1).astype(np.int64)
        if not self.readout:
            return np.ones(steps, np.int64)
        places = (np.arange(steps) + 0.5) * len(self.readout) / steps - 0.5
        stretched = np.interp(places, np.arange(len(self.readout)), self.readout)
        weights = np.rint(stretched).astype(np.int64)
        return weights if weights.any() else np.ones(steps, np.int64)

    def windows(self, steps: int) -> dict[str, tuple[range, range]]:
        """The steps in which each layer takes its input in, and those in which it sends.

        Every connection takes one step, but those that the host runs. A matrix product's left
        operand waits until the right one is whole.
        """
        sends = {each.name: range(1 if self.is_framed else steps) for each in self.inputs}
        windows = {}
        for layer in self.layers:
            known = [x for x in layer.connections if x.source in sends]
            stop = max((sends[x.source].stop + (not self.on_host(x)) for x in known), default=steps)
            intake = sending = range(stop - steps, stop)
            if self.is_framed:
                lengths = (self.sending_steps(each.source) for each in layer.connections)
                start = stop - max(lengths)
                left = [self.sending_steps(x.source) for x in known if _is_left(layer, x)]
                right = [sends[x.source].stop + 1 for x in known if not _is_left(layer, x)]
                stop = max(stop, max(right) + max(left)) if left and right else stop
                intake = range(start, stop)
                sending = range(stop - 1, stop - 1 + self.sending_steps(layer.name))
            elif self.schedule == "phased" and layer.spiking:
                sending = range(stop, stop + steps)
            windows[layer.name], sends[layer.name] = (intake, sending), sending
        return windows

    def sending_steps(self, name: str) -> int:
        """In how many of a frame's steps an input or a layer may send."""
        return getattr(getattr(self[name], "neuron", None), "steps", 1)

    @property
    def latency_steps(self) -> int:
        """Steps from the first input to the answer."""
        return self.latency_at(self.steps)

    def latency_at(self, steps: int) -> int:
        windows = self.windows(steps)
        return max(windows[name][1].stop for name in self.tail.inputs)

    def period_at(self, steps: int) -> int:
        """Steps from one sample to the next, if each layer takes it as soon as it is free.

        Where a frame needs an earlier one's result, they cannot overlap.
        """
        if self.is_framed and self.has_delays:
            return self.latency_at(steps)
        return max(sending.stop - intake.start for intake, sending in self.windows(steps).values())
