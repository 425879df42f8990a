"""The parts of a network that send spikes: its inputs and its layers."""

from dataclasses import dataclass, field

import numpy as np

from .formats import Encoding
from .frame_neurons import FrameNeuron
from .graph import Graph
from .neurons import Neuron
from .synapses import Connection
from .window import Shape


@dataclass(frozen=True, eq=False)
class Input:
    """How a sample, given in `source_shape`, becomes integers of `shape`.

    The host first runs its `front` end, if it has one.

    Its axes are put in the order `axes` (empty: as they are). Each value x then becomes
    (x - offset) gain / scale, rounded; a magnitude above `limit` is an error. `offset` and `gain`
    have one value for each channel or each element, and bring features of unlike units onto one
    scale. "direct" hands those integers to the host, which runs the connections that read them.
    "rate" and "poisson" send spikes, one every step for a value of `full_rate`, negative ones only
    if `signed`. A direct input with a `limit` of 1 is taken to be spikes already.

    After a sigma-delta network's first frame, an integer sends only its change, once that reaches
    `band`.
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
    band: int = 0
    front: Graph | None = None

    @property
    def spike_range(self) -> tuple[int, int]:
        if self.encoding == "direct":
            return -self.limit, self.limit
        return -int(self.signed), 1

    @property
    def greatest(self) -> int:
        return self.spike_range[1]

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
    counted from `centre`, which a read-out does not have. A converted layer stands for the
    source model's `tensor`, or for those of its `channels` that pruning has left.
    """

    name: str
    shape: Shape
    neuron: Neuron
    connections: tuple[Connection, ...]
    bias: np.ndarray
    scale: np.ndarray
    centre: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.float32))
    tensor: str | None = None
    channels: np.ndarray | None = None

    def values(self, counts: np.ndarray, steps: int) -> np.ndarray:
        """The source model's values that net spike counts stand for, a sample on the first axis.

        Weighted spikes are counted with their weights, and `scale` is then the value of a 1.
        """
        unit = self.scale.astype(np.float64) / (1 if self.is_framed else steps)
        resting = getattr(self.neuron, "resting", 0)
        return (counts.reshape(-1, *self.shape) + resting) * unit + self.centre

    @property
    def is_framed(self) -> bool:
        return isinstance(self.neuron, FrameNeuron)

    @property
    def greatest(self) -> int:
        """The greatest magnitude that it sends in a step or, if framed, in a frame."""
        return getattr(self.neuron, "greatest", None) or max(map(abs, self.spike_range))

    @property
    def spike_range(self) -> tuple[int, int]:
        return self.neuron.spike_range

    @property
    def spiking(self) -> bool:
        return self.neuron.spiking
