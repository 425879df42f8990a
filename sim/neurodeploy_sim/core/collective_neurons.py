"""Framed neurons that read the potentials of a whole group: norms, softmax and matrix products.

Like all framed neurons they take in and send nothing but spikes. Each rule is in whole numbers, and
stays within 64 bits for any potentials that pass the range check.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from .frame_neurons import Sender
from .neurons import STATE_LIMIT
from .window import Shape

GREATEST_RESULT = (1 << 31) - 1
MOST_MEMBERS, MOST_TERMS = 1 << 24, 1 << 16
"""Of a group, and of a matrix product's sums."""

SCORE_BITS, INVERSE_BITS = 16, 40
"""The fractions of a standard score, and of the inverse of a deviation."""
OCTAVE, EXPONENTIAL_BITS, SHARE_BITS, RECIPROCAL_BITS = 256, 20, 24, 50
"""A softmax's input counts 256ths of a doubling. The others are its fractions, in order of use."""

EXPONENTIALS = np.rint(2 ** (EXPONENTIAL_BITS - np.arange(OCTAVE) / OCTAVE)).astype(np.int64)
HALVINGS = 1 << np.arange(EXPONENTIAL_BITS + 2, dtype=np.int64)
FURTHEST = OCTAVE * len(HALVINGS) - 1
"""So far below the greatest input, or further, the exponential is zero."""

ROOT_STEPS, DIVISION_STEPS = 24, 32
"""Bit by bit, each takes a comparison and a subtraction for each of these."""


@dataclass(frozen=True)
class Grouping:
    """The channels form equal `groups`, at each place or, if `pooled`, over all places."""

    groups: int
    pooled: bool

    def members(self, shape: Shape) -> int:
        return shape[0] // self.groups * (prod(shape[1:]) if self.pooled else 1)

    def grouped(self, x: Any) -> Any:
        """As (samples, groups, members, places)."""
        return x.reshape(len(x), self.groups, self.members(x.shape[1:]), -1)


@dataclass(frozen=True)
class Operands:
    """Two stacks of matrices in one tensor: all the left ones' channels, then the right ones'.

    Each of the `groups` of channels has a pair of matrices in each row of the tensor. The left
    matrix has its `inner` axis along the channels, and its `rows` along the tensor's columns. The
    right one lies likewise or, if `transposed`, with its `columns` along the channels. So the
    product is a grouped 1 x 1 convolution of the left operand, with the right one for its weights.
    """

    groups: int
    rows: int
    inner: int
    columns: int
    transposed: bool

    @property
    def left_channels(self) -> int:
        return self.groups * self.inner

    def input_shape(self, height: int) -> Shape:
        down, across = (self.columns, self.inner)[:: 1 if self.transposed else -1]
        return self.left_channels + self.groups * down, height, max(self.rows, across)

    def output_shape(self, shape: Shape) -> Shape:
        return self.groups * self.columns, shape[1], self.rows

    def split(self, x: Any) -> tuple[Any, Any]:
        """As (samples, groups, height, inner, rows) and (..., columns, inner)."""
        across = self.inner if self.transposed else self.columns
        left, right = (
            part.reshape(len(x), self.groups, -1, *part.shape[2:]).swapaxes(2, 3)
            for part in (
                x[:, : self.left_channels, :, : self.rows],
                x[:, self.left_channels :, :, :across],
            )
        )
        return left, right if self.transposed else right.swapaxes(3, 4)

    def joined(self, product: Any) -> Any:
        """From `right @ left` to the layer's shape."""
        return product.swapaxes(2, 3).reshape(len(product), -1, product.shape[2], self.rows)


def _total(x: np.ndarray) -> np.ndarray:
    return np.sum(x, axis=2, keepdims=True)


def _look_up(table: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`like` lets the ONNX export follow it."""
    return np.asarray(table, like=index).take(index, 0)


def _root(x: np.ndarray) -> np.ndarray:
    """Rounded down. The two tests make that exact however a library rounds its own root."""
    root = np.sqrt(x.astype(np.float64)).astype(np.int64)
    root = np.where(root * root > x, root - 1, root)
    return np.where((root + 1) * (root + 1) <= x, root + 1, root)


@dataclass(frozen=True, eq=False)
class Collective(Sender):
    """y = z gain // 2 ** shift + offset, where `result` gives z from the potentials.

    Each channel's potential v has its own unit, so the rules use v weight // 2 ** preshift, held
    within 24 bits. The `weight` is for the channels of the current, and the others for the layer's.
    """

    preshift: int
    weight: np.ndarray
    shift: int
    gain: np.ndarray
    offset: np.ndarray

    def common(self, potential: np.ndarray, weight: np.ndarray) -> np.ndarray:
        return np.clip(potential * weight // (1 << self.preshift), -STATE_LIMIT, STATE_LIMIT)

    def result(self, potential: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def value(self, potentials: Any) -> np.ndarray:
        result = np.clip(self.result(potentials[0]), -GREATEST_RESULT, GREATEST_RESULT)
        return result * self.gain // (1 << self.shift) + self.offset

    def shared_arithmetic(self, shape: Shape, bias: np.ndarray) -> tuple[int, int]:
        """What a frame takes besides each neuron's own. `shape` and `bias` are the current's."""
        raise NotImplementedError

    def problems(self, phased: bool) -> dict[str, object]:
        narrow = {each.dtype.name for each in (self.weight, self.gain, self.offset)} == {"int32"}
        return super().problems(phased) | {
            "it cannot be sigma-delta": self.remembers,
            "its gains exceed 32 bits": not narrow,
            "its shift is out of range": not (0 <= self.preshift < 63 and 0 <= self.shift < 63),
        }


@dataclass(frozen=True, eq=False)
class Grouped(Collective):
    groups: int
    pooled: bool

    @property
    def grouping(self) -> Grouping:
        return Grouping(self.groups, self.pooled)

    def misfits(self, shape: Shape) -> dict[str, object]:
        even = self.groups > 0 and not shape[0] % self.groups
        found = {x.shape for x in (self.weight, self.gain, self.offset)}
        return super().misfits(shape) | {
            "its groups do not fit its input": not even
            or self.grouping.members(shape) > MOST_MEMBERS,
            "its gains are not one a channel": found != {(shape[0], 1, 1)},
        }


@dataclass(frozen=True, eq=False)
class Normalise(Grouped):
    """z is a value's standard score in its group. If not `centred`, the mean counts as zero."""

    centred: bool
    epsilon: int

    @staticmethod
    def spare_bits(members: int) -> int:
        """What each square gives up, so that their sum is exact even in a float64."""
        return max(members.bit_length() - 5, 0)

    def result(self, potential: np.ndarray) -> np.ndarray:
        x = self.grouping.grouped(self.common(potential, self.weight))
        members, spare = x.shape[2], 1 << self.spare_bits(x.shape[2])
        x = x - _total(x) // members if self.centred else x
        variance = _total(x * x // spare) // members * spare + self.epsilon
        score = x * ((1 << INVERSE_BITS) // _root(variance)) // (1 << INVERSE_BITS - SCORE_BITS)
        return score.reshape(*potential.shape)

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        """Two limits, the mean, the sum of squares and the offset; two gains, square and score."""
        return 3 + 2 * self.centred + int(self.offset.any()), 4

    def shared_arithmetic(self, shape: Shape, bias: np.ndarray) -> tuple[int, int]:
        count = prod(shape) // self.grouping.members(shape)
        return count * (1 + 2 * (ROOT_STEPS + DIVISION_STEPS)), count * (1 + self.centred)

    def problems(self, phased: bool) -> dict[str, object]:
        wrong = not 0 < self.epsilon <= STATE_LIMIT**2
        return super().problems(phased) | {"its epsilon is out of range": wrong}


@dataclass(frozen=True, eq=False)
class SoftmaxShare(Grouped):
    """z is a value's share of its group's exponentials. Where `mask` is 0, it has none."""

    mask: np.ndarray

    def result(self, potential: np.ndarray) -> np.ndarray:
        x = np.where(self.mask > 0, self.common(potential, self.weight), -2 * STATE_LIMIT)
        x = self.grouping.grouped(x)
        below = np.minimum(np.amax(x, axis=2, keepdims=True) - x, FURTHEST)
        power = _look_up(EXPONENTIALS, below % OCTAVE) // _look_up(HALVINGS, below // OCTAVE)
        share = power * ((1 << RECIPROCAL_BITS) // _total(power))
        return (share // (1 << RECIPROCAL_BITS - SHARE_BITS)).reshape(*potential.shape)

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        """Three limits, the maximum, the gap, the table, the sum, the offset; share and gains."""
        return 7 + int(self.offset.any()), 3

    def shared_arithmetic(self, shape: Shape, bias: np.ndarray) -> tuple[int, int]:
        return prod(shape) // self.grouping.members(shape) * 2 * DIVISION_STEPS, 0

    def misfits(self, shape: Shape) -> dict[str, object]:
        return super().misfits(shape) | {"its mask needs three axes": self.mask.ndim != 3}


@dataclass(frozen=True, eq=False)
class MatrixProduct(Collective):
    """z is the product of its two `operands`, less `narrowing` bits.

    The layer stores the right operand's potentials, with a `weight` for each of the left one's
    channels. Each spike of the left operand then adds a row of them to the neurons.
    """

    groups: int
    rows: int
    inner: int
    columns: int
    transposed: bool
    narrowing: int

    @property
    def operands(self) -> Operands:
        return Operands(self.groups, self.rows, self.inner, self.columns, self.transposed)

    def output_shape(self, shape: Shape) -> Shape:
        return self.operands.output_shape(shape)

    def result(self, potential: np.ndarray) -> np.ndarray:
        left, right = self.operands.split(potential)
        stored = self.common(right, self.weight.reshape(self.groups, 1, 1, self.inner))
        return self.operands.joined(stored @ left) // (1 << self.narrowing)

    def is_left(self, weight: np.ndarray) -> bool:
        """Whether a connection with these weights brings the left operand."""
        return bool(weight[: self.operands.left_channels].any())

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        return 2 + int(self.offset.any()), 1

    def stored(self, shape: Shape) -> int:
        return self.groups * shape[1] * self.inner * self.columns

    def shared_arithmetic(self, shape: Shape, bias: np.ndarray) -> tuple[int, int]:
        """Each stored value takes its bias, two limits, its weight and the left synapse's.

        The left operand's bias meets it once, and again wherever that changes along a row.
        """
        left = np.broadcast_to(bias[0], shape)[: self.operands.left_channels, :, : self.rows]
        macs = self.columns * int(np.count_nonzero(np.diff(left, prepend=0)))
        return 3 * self.stored(shape) + macs, 2 * self.stored(shape) + macs

    def problems(self, phased: bool) -> dict[str, object]:
        wide = not 0 <= self.narrowing < 63 or self.inner > MOST_TERMS
        return super().problems(phased) | {"its sums could exceed 64 bits": wide}

    def misfits(self, shape: Shape) -> dict[str, object]:
        operands = self.operands
        sizes = self.groups, self.rows, self.inner, self.columns
        channels = operands.left_channels, *[self.groups * self.columns] * 2
        found = [x.shape for x in (self.weight, self.gain, self.offset)]
        return {
            "its matrices do not fit its input": min(sizes) < 1
            or shape != operands.input_shape(shape[1]),
            "its gains are not one a channel": found != [(n, 1, 1) for n in channels],
        }
