"""What lies between two layers: weightless wiring, then one set of weights.

Each stage maps arrays of shape (samples, channels, height, width). `apply` is the specification
that engines and exports reproduce. `fan_out` runs backwards: given how many synapses each of the
stage's outputs reaches, it says how many each of its inputs does.
"""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from .window import Shape, Window


@dataclass(frozen=True, eq=False)
class Route:
    """Rearranges spikes: slices, concatenation, shuffles, padding, upsampling, broadcasts.

    `index` has the shape of the result and holds positions in the flattened input, or -1 where
    nothing arrives.
    """

    index: np.ndarray

    def output_shape(self, shape: Shape) -> Shape:
        channels, height, width = self.index.shape
        return channels, height, width

    def apply(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(len(x), -1)[:, self.index] * (self.index >= 0)

    def fan_out(self, reach: np.ndarray, shape: Shape) -> np.ndarray:
        live = self.index >= 0
        return np.bincount(self.index[live], reach[live], prod(shape)).reshape(shape)


@dataclass(frozen=True)
class SumPool:
    """The neurons of a window share the weights that follow, so an average needs no neurons."""

    window: Window

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *self.window.output_size(*shape[1:]))

    def apply(self, x: np.ndarray) -> np.ndarray:
        wide = x.astype(np.result_type(x, np.int64))
        return np.asarray(sum(self.window.taps(self.window.pad(wide))))

    def fan_out(self, reach: np.ndarray, shape: Shape) -> np.ndarray:
        padded = self.window.pad(np.zeros(shape))
        for tap in self.window.taps(padded):
            tap += reach
        return self.window.crop(padded)


@dataclass(frozen=True, eq=False)
class Conv:
    """Weights of shape (outputs, inputs / groups, height, width), correlated as in PyTorch.

    A dense layer is a kernel as large as its input, and a shortcut is a depthwise 1 x 1 kernel.
    Integer weights are int8 mantissas, and their sum is multiplied by 2 ** exponent. Only the host
    and single messages may use a negative exponent, which rounds down.
    Float weights are float32, with exponent 0.
    """

    weight: np.ndarray
    window: Window = field(default_factory=Window)
    groups: int = 1
    exponent: int = 0

    @property
    def is_integer(self) -> bool:
        return self.weight.dtype.kind == "i"

    def is_dense(self, shape: Shape) -> bool:
        """Whether every output sees the whole of an input of this shape, once."""
        whole = self.window.kernel == shape[1:] and self.window.dilation == (1, 1)
        return whole and self.groups == 1 and not any(self.window.padding)

    @property
    def is_diagonal(self) -> bool:
        """Whether each input neuron feeds only the output at its own place."""
        return self.window == Window() and self.weight.shape[:2] == (self.groups, 1)

    def output_shape(self, shape: Shape) -> Shape:
        return (len(self.weight), *self.window.output_size(*shape[1:]))

    def apply(self, x: np.ndarray) -> np.ndarray:
        # Float64 holds these integer sums exactly, and lets NumPy use BLAS.
        padded = self.window.pad(x.astype(np.float64))
        total = sum(
            weight @ tap.reshape(len(x), self.groups, weight.shape[-1], -1)
            for weight, tap in zip(self._tap_weights(), self.window.taps(padded), strict=True)
        )
        current = np.reshape(total, (len(x), *self.output_shape(x.shape[1:])))
        if self.is_integer:
            return np.floor(current * 2.0**self.exponent).astype(np.int64)
        return current

    def fan_out(self, shape: Shape) -> np.ndarray:
        """How many non-zero weights each input meets."""
        padded = self.window.pad(np.zeros(shape))
        counts = np.count_nonzero(self._tap_weights(), axis=2)
        for count, tap in zip(counts, self.window.taps(padded), strict=True):
            tap += count.reshape(-1, 1, 1)
        return self.window.crop(padded)

    def _tap_weights(self) -> np.ndarray:
        """The weights as (taps, groups, outputs of a group, inputs of a group)."""
        outputs, inputs = self.weight.shape[:2]
        grouped = self.weight.reshape(self.groups, outputs // self.groups, inputs, -1)
        return np.moveaxis(grouped, -1, 0)


Wiring = tuple[Route | SumPool, ...]


def wiring_shapes(wiring: Wiring, source: Shape) -> list[Shape]:
    """The shape before each stage and, last, the shape that the weights see."""
    shapes = [source]
    for stage in wiring:
        shapes.append(stage.output_shape(shapes[-1]))
    return shapes


@dataclass(frozen=True, eq=False)
class Connection:
    """Carries what `source` emits in a step to a neuron's input `port`, `delay` steps later."""

    source: str
    weights: Conv
    wiring: Wiring = ()
    delay: int = 0
    port: int = 0

    @property
    def pooled(self) -> int:
        """How many source neurons share each weight at one place."""
        return prod(prod(each.window.kernel) for each in self.wiring if isinstance(each, SumPool))

    def output_shape(self, source: Shape) -> Shape:
        return self.weights.output_shape(wiring_shapes(self.wiring, source)[-1])

    def apply(self, spikes: np.ndarray) -> np.ndarray:
        for stage in self.wiring:
            spikes = stage.apply(spikes)
        return self.weights.apply(spikes)

    def fan_out(self, source: Shape) -> np.ndarray:
        """The synaptic events that one spike of each source neuron causes."""
        *shapes, last = wiring_shapes(self.wiring, source)
        reach = self.weights.fan_out(last)
        for stage, shape in zip(reversed(self.wiring), reversed(shapes), strict=True):
            reach = stage.fan_out(reach, shape)
        return reach.astype(np.int64)
