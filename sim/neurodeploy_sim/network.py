"""The spiking network: layers of neurons, the connections between them, and the host's part.

Every layer counts `steps` steps on its own clock. A connection without delay delivers a spike in
the step of the same number, whatever a back end needs to keep the clocks aligned. In a phased
network a layer first takes in all its steps of input, and then fires for as many.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .graph import Graph
from .neurons import STATE_LIMIT, Neuron, Readout
from .synapses import Connection
from .window import Shape

Encoding = Literal["direct", "rate", "poisson"]
Schedule = Literal["streaming", "phased"]


def state_limit(schedule: Schedule) -> int:
    """The magnitude that no neuron's state may reach.

    A phased layer gets half the range: on a chip the other half holds it back from firing.
    """
    return STATE_LIMIT // 2 if schedule == "phased" else STATE_LIMIT


@dataclass(frozen=True, eq=False)
class Input:
    """How a sample, given in `source_shape`, becomes integers of `shape`.

    Its axes are put in the order `axes` (empty: as they are). Each value x then becomes
    (x - offset) gain / scale, rounded; a magnitude above `limit` is an error. `offset` and `gain`
    have one value for each channel or each element, and bring features of unlike units onto one
    scale. "direct" hands those integers to the host, which runs the connections that read them.
    "rate" and "poisson" send spikes, one every step for a value of `full_rate`, negative ones only
    if `signed`. A direct input with a `limit` of 1 is taken to be spikes already.
    """

    name: str
    shape: Shape
    source_shape: tuple[int, ...]
    axes: tuple[int, ...] = ()
    scale: float = 1.0
    limit: int = 32767
    encoding: Encoding = "direct"
    full_rate: int = 1
    signed: bool = True
    seed: int = 0
    offset: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.float32))
    gain: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1), np.float32))

    @property
    def spike_range(self) -> tuple[int, int]:
        if self.encoding == "direct":
            return -self.limit, self.limit
        return -int(self.signed), 1

    @property
    def on_host(self) -> bool:
        """Whether the host computes the current that this input causes."""
        return self.encoding == "direct" and self.limit > 1


@dataclass(frozen=True, eq=False)
class Layer:
    """A population of neurons, named after the source model's layer.

    `shape` is that of its spikes. `bias` is current in each of the layer's steps, of
    shape (ports, channels, 1, 1), or (ports, channels, height, width) where it varies by place.
    `scale`, of shape (channels, 1, 1), is the source model's value for a mean output of 1 a step,
    counted from `centre`, which a read-out does not have.
    """

    name: str
    shape: Shape
    neuron: Neuron
    connections: tuple[Connection, ...]
    bias: np.ndarray
    scale: np.ndarray
    centre: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.float32))

    def values(self, counts: np.ndarray, steps: int) -> np.ndarray:
        """The source model's values that net spike counts stand for, a sample on the first axis."""
        return (
            counts.reshape(-1, *self.shape) * (self.scale.astype(np.float64) / steps) + self.centre
        )

    @property
    def spike_range(self) -> tuple[int, int]:
        return self.neuron.spike_range

    @property
    def spiking(self) -> bool:
        return not isinstance(self.neuron, Readout)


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
    schedule: Schedule = "streaming"
    readout: tuple[int, ...] = ()
    metadata: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        from .validation import validate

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
    def state_limit(self) -> int:
        return state_limit(self.schedule)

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

    def readout_weights(self, steps: int) -> np.ndarray:
        """`readout`, stretched over `steps` steps."""
        if not self.readout:
            return np.ones(steps, np.int64)
        places = (np.arange(steps) + 0.5) * len(self.readout) / steps - 0.5
        stretched = np.interp(places, np.arange(len(self.readout)), self.readout)
        weights = np.rint(stretched).astype(np.int64)
        return weights if weights.any() else np.ones(steps, np.int64)

    def start_steps(self, steps: int) -> dict[str, int]:
        """When each layer's first input arrives, where every connection takes one step."""
        wait = steps if self.schedule == "phased" else 0
        sends = {source.name: 0 for source in self.inputs}
        starts = {}
        for layer in self.layers:
            arrivals = [
                0 if self.on_host(each) else sends[each.source] + 1
                for each in layer.connections
                if each.source in sends
            ]
            starts[layer.name] = max(arrivals, default=0)
            sends[layer.name] = starts[layer.name] + wait
        return starts

    @property
    def latency_steps(self) -> int:
        """Steps from the first input to the answer."""
        return self.latency_at(self.steps)

    def latency_at(self, steps: int) -> int:
        starts = self.start_steps(steps)
        waits = self.schedule == "phased"
        return max(
            starts[layer.name] + steps * (2 if waits and layer.spiking else 1)
            for layer in self.layers
            if layer.name in self.tail.inputs
        )
