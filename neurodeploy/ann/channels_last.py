"""Layers on tensors that have their channels last, as in Keras and TFLite.

The graph computes with the channels first. A tensor remembers that form of itself, so the
transpositions between two layers are never used, and never reach the graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Reshape
from neurodeploy_sim.core.window import Window

from . import layers
from .builder import Inexpressible, Shape, Value, constant, follow, number
from .limits import check_tensor
from .quantised import Quantiser
from .unrounding import is_nonnegative


@dataclass(frozen=True, eq=False)
class _Interleaved(Value):
    planes: Value

    @property
    def core(self) -> Value:
        return self.planes.core

    def reshape(self, shape: Sequence[int]) -> Value:
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        if shape == self.shape:
            return self
        if len(shape) > 2 and (shape[0], shape[-1]) == (self.shape[0], self.shape[-1]):
            return last(self.planes.reshape((shape[0], shape[-1], *shape[1:-1])))
        return Value(self.builder, self.name, self.shape).reshape(shape)


@dataclass(frozen=True, eq=False)
class _Padded(Value):
    """Planes with a border of zeros, which the next window can take over."""

    inner: Value
    border: Window

    def then(self, op: Any, shape: Shape | None = None) -> Value:
        x = super().then(op, shape)
        if not isinstance(op, Quantiser):
            return x
        return _Padded(x.builder, x.name, x.shape, self.inner.then(op), self.border)

    def reshape(self, shape: Sequence[int]) -> Value:
        x = Value(self.builder, self.name, self.shape).reshape(shape)
        if x.shape != (*self.shape[:2], 1, *self.shape[2:]):
            return x
        inner = self.inner.reshape((*x.shape[:3], -1))  # TFLite makes a 1-D signal a row.
        return _Padded(x.builder, x.name, x.shape, inner, self.border)


def first(x: Any) -> Any:
    if isinstance(x, _Interleaved):
        return x.planes
    return x.transpose((0, x.ndim - 1, *range(1, x.ndim - 1))) if x.ndim > 2 else x


def last(planes: Value) -> Value:
    if planes.ndim < 3:
        return planes
    x = planes.transpose((0, *range(2, planes.ndim), 1))
    return _Interleaved(x.builder, x.name, x.shape, planes)


def elementwise(function: Callable[..., Any], *operands: Any) -> Any:
    """A function of operands that broadcast, computed in the layout that they came from."""
    shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))
    check_tensor(shape)
    if not any(isinstance(x, _Interleaved) and x.ndim == len(shape) for x in operands):
        return function(*operands)

    def moved(x: Any) -> Any:
        rank = getattr(x, "ndim", 0)
        return first(x.reshape((1,) * (len(shape) - rank) + x.shape)) if rank else x

    return last(function(*map(moved, operands)))


def move(function: Callable[..., np.ndarray], *operands: Any) -> Any:
    """What a NumPy function that only moves values makes of tensors and constants."""
    if not any(isinstance(x, Value) for x in operands):
        return function(*operands)
    if len(operands) == 1:
        return operands[0].rearrange(function)
    return follow(operands, function(*number(operands)))


def within_planes(function: Callable[[np.ndarray], np.ndarray], x: Any) -> Any:
    """As `move`, for a function that keeps the channels last."""
    if not isinstance(x, _Interleaved):
        return move(function, x)
    return last(x.planes.rearrange(lambda index: first(function(np.moveaxis(index, 1, -1)))))


def concatenate(parts: Sequence[Any], axis: int) -> Any:
    check_tensor((sum(x.size for x in parts),))
    if not any(isinstance(x, _Interleaved) for x in parts):
        return move(lambda *each: np.concatenate(each, axis), *parts)
    place = (0, *range(2, parts[0].ndim), 1)[axis]
    return last(move(lambda *each: np.concatenate(each, place), *map(first, parts)))


def pad(x: Value, widths: Any, fill: float = 0, mode: Any = "constant") -> Value:
    """`widths` has a pair for each axis."""
    widths = np.reshape(constant(widths), (x.ndim, 2)).astype(np.int64)
    check_tensor((x.shape + widths.sum(axis=1)).tolist())
    if x.ndim not in (3, 4):
        return _pad(x, widths, fill, mode)
    planes = first(x)
    padded = _pad(planes, widths[[0, -1, *range(1, x.ndim - 1)]], fill, mode)
    if fill or mode != "constant" or widths[[0, -1]].any():
        return last(padded)
    before, after = widths[1:-1].T
    border = layers.window([1] * len(before), (1,), before, after)
    return last(_Padded(x.builder, padded.name, padded.shape, planes, border))


def _pad(x: Value, widths: np.ndarray, fill: float, mode: Any) -> Value:
    if mode != "constant":
        return x.rearrange(lambda index: np.pad(index, widths, mode))
    border = np.pad(np.zeros(x.shape, np.float32), widths, constant_values=fill)
    return x.rearrange(lambda index: np.pad(index, widths, constant_values=-1)) + border


def window(
    x: Value, kernel: Sequence[int], stride: Sequence[int], same: bool, dilation: Any = (1,)
) -> Window:
    """With `same`, what the output needs is padded, and an odd remainder goes after the input."""
    sizes, span = np.array(x.shape[1:-1]), (np.array(kernel) - 1) * dilation + 1
    if min(*kernel, *stride, *dilation) < 1 or len(sizes) != len(kernel) or x.shape[0] != 1:
        raise ValueError("the window does not fit the tensor")
    total = np.maximum((-(-sizes // stride) - 1) * stride + span - sizes, 0) * same
    check_tensor([*(sizes + total).tolist(), x.shape[-1]])
    if (sizes + total < span).any():
        raise Inexpressible(f"its window is larger than its input of {x.shape[1:]}")
    return layers.window(kernel, stride, total // 2, total - total // 2, dilation)


def _without_border(planes: Value, at: Window) -> tuple[Value, Window]:
    if not isinstance(planes, _Padded):
        return planes, at
    top, bottom, left, right = np.add(at.padding, planes.border.padding).tolist()
    return planes.inner, replace(at, padding=(top, bottom, left, right))


def convolve(x: Value, weight: np.ndarray, bias: Any, at: Window) -> Value:
    """`weight` is (outputs, inputs / groups, *kernel)."""
    groups, rest = divmod(x.shape[-1], constant(weight).shape[1])
    if rest or len(weight) % groups:
        raise ValueError("the weights do not fit the channels")
    planes, at = _without_border(first(x), at)
    check_tensor((len(weight), *at.output_size(*(1, *planes.shape[2:])[-2:])))
    return last(layers.convolve(planes, weight, bias, at, groups))


def convolve_transposed(
    x: Value, weight: np.ndarray, bias: Any, size: Any, stride: Any, same: bool, dilation: Any = 1
) -> Value:
    """The gradient of the convolution that leads from `size` to the size of `x`.

    `weight` is (inputs, outputs, *kernel).
    """
    kernel = constant(weight).shape[2:]
    full = (np.array(x.shape[1:-1]) - 1) * stride + (np.array(kernel) - 1) * dilation + 1
    check_tensor([*np.maximum(full, size).tolist(), max(weight.shape[:2])])
    before = np.maximum(full - size, 0) // 2 * same
    at = layers.window(kernel, stride, before, full - size - before, dilation)
    return last(layers.convolve_transposed(first(x), weight, bias, at))


def dense(x: Value, weight: np.ndarray, bias: Any) -> Value:
    """On the last axis. `weight` is (outputs, inputs)."""
    check_tensor((*x.shape[:-1], len(constant(weight))))
    if isinstance(x, _Interleaved) and x.ndim <= 4 and x.shape[-1] == weight.shape[1]:
        return convolve(x, weight.reshape(weight.shape + (1,) * (x.ndim - 2)), bias, Window())
    return layers.linear(x, weight, bias)


def pool(x: Value, at: Window, average: bool) -> Value:
    planes = first(x)
    made = x.builder.producer(planes)
    if x.ndim == 4 and x.shape[2] == at.kernel[1] == 1 and made and isinstance(made.op, Reshape):
        # TFLite convolves a 1-D signal as a row, but pools it as a column.
        along = layers.window(at.kernel[:1], at.stride[:1], at.padding[:1], at.padding[1:2])
        row = pool(last(planes.reshape(planes.shape[:3])), along, average)
        return row.reshape((1, -1, *x.shape[2:]))
    if average:
        return last(layers.average_pool(planes, x.ndim - 2, at, count_padding=False))
    inner, wider = _without_border(planes, at)
    # After a ReLU, zeros win no more than padding does.
    if _is_rectified(inner) and (np.repeat(at.kernel, 2) > wider.padding).all():
        planes, at = inner, wider
    return last(layers.max_pool(planes, x.ndim - 2, at))


def _is_rectified(x: Value) -> bool:
    node = x.builder.producer(x)
    if node and isinstance(node.op, Quantiser) and not is_nonnegative(node.op):
        return _is_rectified(x.builder.value(node.inputs[0]))
    return node is not None and is_nonnegative(node.op)


def reduce(over: Callable[..., Value], x: Value, axes: Any, keep: bool) -> Value:
    """`over` takes a tensor, its axes and `keep`, as `layers.mean` does."""
    axes = sorted({range(x.ndim)[axis] for axis in np.ravel(constant(axes))})
    if not axes or x.ndim < 3:
        return over(x, axes, keep) if axes else x
    places = (0, *range(2, x.ndim), 1)
    y = last(over(first(x), [places[axis] for axis in axes], True))
    return y if keep else y.reshape([n for axis, n in enumerate(y.shape) if axis not in axes])


def resize(x: Value, size: Any, linear: bool, centres: bool = True, corners: bool = False) -> Value:
    """TensorFlow's resizing, whose pixels have their `centres` at halves, or align at `corners`."""
    planes, size = first(x), np.ravel(constant(size)).tolist()
    shape = (*planes.shape[:2], *size)
    check_tensor(shape)
    places = {}
    for axis, (old, new) in enumerate(zip(planes.shape[2:], size, strict=True), 2):
        ratio = np.float32((old - 1) / (new - 1) if corners and new > 1 else old / new)
        at = (np.arange(new, dtype=np.float32) + 0.5 * centres) * ratio
        nearest = np.floor(at + 0.5 * corners).astype(int)
        places[axis] = (at - 0.5 * centres if linear else nearest).clip(0, old - 1)
    if not linear:
        return last(layers.take(planes, places))

    def resized(image: np.ndarray) -> np.ndarray:
        for axis, at in places.items():
            share = (at % 1).reshape((-1,) + (1,) * (image.ndim - 1 - axis))
            below, above = (image.take(end(at).astype(int), axis) for end in (np.floor, np.ceil))
            image = below + (above - below) * share
        return image

    return last(layers.interpolate(planes, shape, list(places), resized))
