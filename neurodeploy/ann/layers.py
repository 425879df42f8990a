"""Convolutions, dense layers, pools and resampling, in terms of the graph's few operations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Affine
from neurodeploy_sim.core.window import Window

from .builder import Inexpressible, Shape, Value, constant
from .expectation import expectation, is_expectation
from .limits import MAX_TENSOR
from .ops import Convolution, MatrixMultiply, MaxPooling, SumPooling

Pooling = type[SumPooling] | type[MaxPooling]


def window(
    kernel: Sequence[int],
    stride: Sequence[int] = (1,),
    before: Sequence[int] = (0,),
    after: Sequence[int] | None = None,
    dilation: Sequence[int] = (1,),
) -> Window:
    """A window over as many axes as `kernel` has. A single number serves every axis."""
    if len(kernel) > 2:
        raise Inexpressible("only 1-D and 2-D windows are supported")

    def pair(values: Sequence[int], unused: int) -> tuple[int, int]:
        rows, columns = (unused, *np.broadcast_to(values, len(kernel)).tolist())[-2:]
        return rows, columns

    (top, left), (bottom, right) = pair(before, 0), pair(before if after is None else after, 0)
    return Window(pair(kernel, 1), pair(stride, 1), (top, bottom, left, right), pair(dilation, 1))


def _planes(x: Value, axes: int) -> Value:
    """`x` as (1, channels, height, width), where its last `axes` axes are spatial."""
    height, width = (1, *x.shape[-axes:])[-2:]
    return x.reshape((1, -1, height, width))


def per_channel(values: Any, x: Value) -> np.ndarray:
    return np.reshape(constant(values), (-1,) + (1,) * (x.ndim - 2))


def convolve(
    x: Value, weight: np.ndarray, bias: Any, at: Window, groups: int = 1, macs: int | None = None
) -> Value:
    axes = constant(weight).ndim - 2
    if at == Window() and is_expectation(x, weight):
        return expectation(x, weight.ravel()) + (0 if bias is None else per_channel(bias, x))
    planes = _planes(x, axes)
    if planes.shape[1] != weight.shape[1] * groups:
        raise Inexpressible(
            "one sample is spread over the batch axis; if the file has no batch axis, pass sample "
            "data or --shape"
        )
    size = at.output_size(*planes.shape[2:])
    kernels = np.array(weight, np.float32, order="C").reshape(*weight.shape[:2], *at.kernel)
    op = Convolution(kernels, at, groups, weight.size * prod(size) if macs is None else macs)
    y = planes.then(op, (1, len(weight), *size))
    if bias is not None:
        y += per_channel(bias, y)
    return y.reshape((*x.shape[: -axes - 1], len(weight), *size[-axes:]))


def convolve_transposed(
    x: Value, weight: np.ndarray, bias: Any, at: Window, groups: int = 1
) -> Value:
    """`at.padding` is what is cut from the full result; a negative amount extends it."""
    axes = constant(weight).ndim - 2
    reach = np.repeat((np.array(at.kernel) - 1) * at.dilation, 2)
    top, bottom, left, right = np.maximum(at.padding - reach, 0)

    def spread(index: np.ndarray) -> np.ndarray:
        height, width = (np.array(index.shape[2:]) - 1) * at.stride + 1
        spaced = np.full((*index.shape[:2], height, width), -1, np.int32)
        spaced[..., :: at.stride[0], :: at.stride[1]] = index
        return spaced[..., top : height - bottom, left : width - right]

    grouped = weight.reshape(groups, -1, weight.shape[1], *at.kernel).swapaxes(1, 2)
    flipped = grouped.reshape(-1, *grouped.shape[2:])[..., ::-1, ::-1]
    dense = replace(at, stride=(1, 1), padding=_sides(np.maximum(reach - at.padding, 0)))
    macs = weight.size * prod(x.shape[-axes:])
    y = convolve(_planes(x, axes).rearrange(spread), flipped, bias, dense, groups, macs)
    return y.reshape((*x.shape[: -axes - 1], y.shape[1], *y.shape[-axes:]))


def linear(x: Value, weight: np.ndarray, bias: Any = None) -> Value:
    """A dense layer on the last axis. `weight` is (outputs, inputs)."""
    rows = x.shape[:-1]
    plane = rows[1:] if len(rows) == 3 and rows[0] == 1 else (prod(rows), 1)
    columns = constant(weight).shape[1]
    planes = x.rearrange(lambda index: index.reshape(1, *plane, columns).transpose(0, 3, 1, 2))
    y = convolve(planes, weight[..., None, None], bias, Window())
    return y.rearrange(lambda index: index.transpose(0, 2, 3, 1).reshape(*rows, len(weight)))


def swap_last(x: Any) -> Any:
    return x.transpose((*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if x.ndim > 1 else x


def _stacked_product(a: Value, b: Any) -> Value:
    """A constant stack of matrices is a convolution with a group for each."""
    left = a if a.ndim > 1 else a.reshape((1, -1))
    right = b if b.ndim > 1 else b.reshape((-1, 1))
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    pairs, (rows, inner), columns = prod(stack), left.shape[-2:], right.shape[-1]
    left = left.broadcast((*stack, 1, 1)).reshape((1, pairs, rows, inner))
    if isinstance(right, Value):
        right = right.broadcast((*stack, 1, 1)).reshape((1, pairs, inner, columns))
        op = MatrixMultiply(pairs * rows * inner * columns)
        y = a.builder.add(op, [left, right], (1, pairs, rows, columns))
    else:
        weight = np.broadcast_to(swap_last(right), (*stack, columns, inner)).reshape(-1, inner, 1)
        y = convolve(swap_last(left).reshape((1, -1, rows)), weight, None, Window(), pairs)
        y = swap_last(y.reshape((1, pairs, columns, rows)))
    return y.reshape((*stack, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)))


def matmul(a: Any, b: Any) -> Value:
    if isinstance(a, Value) and (isinstance(b, Value) or prod(b.shape[:-2]) > 1):
        return _stacked_product(a, b)
    if isinstance(b, Value):
        swapped = matmul(swap_last(b), swap_last(a))
        return swap_last(swapped) if min(a.ndim, b.ndim) > 1 else swapped
    if b.ndim == 1:
        return linear(a, b[None]).reshape(a.shape[:-1])
    y = linear(a, b.reshape(b.shape[-2:]).T)
    return y.reshape((1,) * (b.ndim - max(a.ndim, 2)) + y.shape)


def batch_norm(x: Value, scale: Any, shift: Any, mean: Any, variance: Any, eps: float) -> Value:
    gain = (1 if scale is None else constant(scale)) / np.sqrt(np.float64(constant(variance)) + eps)
    offset = (0 if shift is None else constant(shift)) - constant(mean) * gain
    return x.affine(per_channel(gain, x), per_channel(offset, x))


def _pool(kind: Pooling, x: Value, axes: int, at: Window) -> Value:
    planes = _planes(x, axes)
    size = at.output_size(*planes.shape[2:])
    if at != Window():
        planes = planes.then(kind(at), (*planes.shape[:2], *size))
    return planes.reshape((*x.shape[:-axes], *size[-axes:]))


def _round_up(x: Value, axes: int, at: Window) -> Window:
    """Pad so that a last, partial window counts, unless it would start in the padding."""
    padding = list(at.padding)
    for axis, size in enumerate((1, *x.shape[-axes:])[-2:]):
        before, after = padding[2 * axis : 2 * axis + 2]
        span, stride = (at.kernel[axis] - 1) * at.dilation[axis] + 1, at.stride[axis]
        extra = -(size + before + after - span) % stride
        if after + extra < span:
            padding[2 * axis + 1] += extra
    return replace(at, padding=_sides(padding))


def max_pool(x: Value, axes: int, at: Window, ceil_mode: bool = False) -> Value:
    x, at = _absorb_border(x, axes, _round_up(x, axes, at) if ceil_mode else at)
    return _pool(MaxPooling, x, axes, at)


def _absorb_border(x: Value, axes: int, at: Window) -> tuple[Value, Window]:
    """Turn a border of minus infinity, which rates cannot carry, into the window's padding."""
    node = x.builder.producer(x)
    if node is None or not isinstance(node.op, Affine) or not np.isneginf(node.op.shift).any():
        return x, at
    plane = (1, *x.shape[-axes:])[-2:]
    border = np.broadcast_to(node.op.shift, x.shape).reshape(-1, *plane)
    rows, columns = np.nonzero(border[0] == 0)
    if not rows.size:
        return x, at
    margins = (rows[0], plane[0] - 1 - rows[-1], columns[0], plane[1] - 1 - columns[-1])
    frame = Window(padding=_sides(margins))
    if not np.array_equal(border, frame.pad(np.zeros_like(frame.crop(border)), -np.inf)):
        return x, at
    padded = Value(x.builder, node.inputs[0], x.shape) * node.op.scale

    def crop(index: np.ndarray) -> np.ndarray:
        inner = frame.crop(index.reshape(border.shape))
        return inner.reshape(*x.shape[:-axes], *inner.shape[-axes:])

    return padded.rearrange(crop), replace(at, padding=_sides(np.add(at.padding, margins)))


def _sides(padding: Any) -> tuple[int, int, int, int]:
    top, bottom, left, right = map(int, padding)
    return top, bottom, left, right


def average_pool(
    x: Value,
    axes: int,
    at: Window,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    if at.dilation != (1, 1):
        raise Inexpressible("an average pool cannot be dilated")
    full = _round_up(x, axes, at) if ceil_mode else at
    counted = full.pad(np.ones((1, *x.shape[-axes:])[-2:]))
    if count_padding:
        stated = at.pad(full.crop(counted)).shape
        counted[: stated[0], : stated[1]] = 1
    return _pool(SumPooling, x, axes, full) / (divisor or sum(full.taps(counted)))


def adaptive_pool(kind: Pooling, x: Value, size: Sequence[int]) -> Value:
    """Average or maximum over windows that may overlap and differ in size."""
    axes = len(size)
    kernel, stride, counts = [], [], np.ones(())
    for axis, outputs in zip(range(-axes, 0), size, strict=True):
        edges = np.arange(outputs + 1) * x.shape[axis]
        starts, ends = edges[:-1] // outputs, -(-edges[1:] // outputs)
        lengths, steps = ends - starts, set(np.diff(starts).tolist())
        kernel.append(int(lengths.max()))
        counts = np.multiply.outer(counts, lengths)
        if lengths.min() == kernel[-1] and len(steps) <= 1 and 0 not in steps:
            stride.append(max(steps, default=kernel[-1]))
            continue
        # Lay the windows side by side. Short ones are filled with zeros, or for a maximum repeats.
        taps = starts[:, None] + np.arange(kernel[-1])
        filler = -1 if kind is SumPooling else starts[:, None]
        x = take(x, {axis: np.where(taps < ends[:, None], taps, filler).ravel()})
        stride.append(kernel[-1])
    pooled = _pool(kind, x, axes, window(kernel, stride))
    return pooled / counts if kind is SumPooling else pooled


def take(x: Value, picks: dict[int, np.ndarray]) -> Value:
    """Pick places along some axes; -1 gives zero."""

    def move(index: np.ndarray) -> np.ndarray:
        for axis, places in picks.items():
            index = np.insert(index, index.shape[axis], -1, axis).take(places, axis)
        return index

    return x.rearrange(move)


def reduce(kind: Pooling, x: Value, axes: Sequence[int] | None, keep: bool) -> Value:
    """The sum or the maximum over `axes`; over all of them if there are none."""
    over = sorted(axis % x.ndim for axis in axes or range(x.ndim))
    if over[0] == 0 and x.shape[0] == 1:
        raise Inexpressible("it works across the samples of a batch")
    kept = [axis for axis in range(x.ndim) if axis not in over]
    sizes = [x.shape[axis] for axis in over]
    if x.ndim == 4 and over[0] >= 2:
        kernel = [x.shape[axis] if axis in over else 1 for axis in (2, 3)]
        y = _pool(kind, x, 2, window(kernel, kernel))
    elif x.ndim == 4 and x.shape[0] == 1 and over == [1] and kind is SumPooling:
        y = convolve(x, np.ones((1, *sizes, 1, 1)), None, Window(), macs=0)
    else:
        kernel = [prod(sizes[:-1]), sizes[-1]]
        planes = x.rearrange(lambda index: index.transpose(kept + over).reshape(1, -1, *kernel))
        y = _pool(kind, planes, 2, window(kernel, kernel))
    ones = [1 if axis in over else size for axis, size in enumerate(x.shape)]
    return y.reshape(ones if keep else [x.shape[axis] for axis in kept])


def mean(x: Value, axes: Sequence[int] | None, keep: bool) -> Value:
    total = reduce(SumPooling, x, axes, keep)
    return total * (total.size / x.size)


def interpolate(
    x: Value, shape: Shape, axes: Sequence[int], resize: Callable[[np.ndarray], np.ndarray]
) -> Value:
    """Resample `axes` to `shape` with the weights that `resize`, the source's own operator, uses.

    `resize` is given arrays of size 1 along the other axes. A scale just above 1 resamples an axis
    without changing its size.
    """
    taps = []
    probe = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    for axis in axes:
        if shape[axis] * x.shape[axis] > MAX_TENSOR:
            raise Inexpressible(f"it interpolates along {x.shape[axis]:,} values; use nearest")
        weights = _resampling_weights(probe, axis, resize)
        places = np.argsort(weights == 0, axis=1, kind="stable")
        places = places[:, : np.count_nonzero(weights, axis=1).max()]
        along = (-1,) + (1,) * (x.ndim - 1 - axis)
        taps.append([(p, weights[np.arange(len(p)), p].reshape(along)) for p in places.T])
    terms = [
        take(x, {axis: places for axis, (places, _) in zip(axes, corner, strict=True)})
        * prod(weight for _, weight in corner)
        for corner in product(*taps)
    ]
    return sum(terms[1:], terms[0])


def _resampling_weights(
    shape: Shape, axis: int, resize: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The (outputs, inputs) matrix along one axis, from the response to a line at each place."""
    columns = []
    for line in np.eye(shape[axis], dtype=np.float32):
        image = np.broadcast_to(line.reshape((-1,) + (1,) * (len(shape) - 1 - axis)), shape)
        response = np.moveaxis(resize(image.copy()), axis, 0)
        columns.append(response.reshape(len(response), -1)[:, 0])
    return np.stack(columns, axis=1)
