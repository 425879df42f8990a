"""The TFLite operators that can be read. An entry sees real values, whatever the file's types."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add, mul, neg, sub, truediv
from typing import Any

import numpy as np

from .. import activations, layers
from .. import channels_last as nhwc
from ..builder import Inexpressible, Value, constant
from ..limits import check_tensor
from ..model import at_batch_one
from ..ops import MaxPooling, SumPooling
from .flatbuffer import Tensor

_SAME = 0


@dataclass(frozen=True)
class Call:
    """One operator with its arguments. Inputs go by position, and options by the schema's name."""

    inputs: list[Any]
    options: dict[str, Any]
    results: list[Tensor]
    batch_size: int | None

    def __getitem__(self, key: int | str) -> Any:
        if isinstance(key, str):
            return self.options.get(key)
        return self.inputs[key] if key < len(self.inputs) else None

    def integers(self, place: int) -> list[int]:
        return [int(each) for each in np.ravel(constant(self[place]))]

    def pair(self, pattern: str, rows: str = "H", columns: str = "W") -> list[int]:
        return [self.options.get(pattern.format(axis), 1) for axis in (rows, columns)]


def _convolution(call: Call, depthwise: bool = False) -> Value:
    weight = constant(call[1]).transpose((3, 0, 1, 2) if depthwise else (0, 3, 1, 2))
    stride, dilation = call.pair("stride{}"), call.pair("dilation{}Factor")
    at = nhwc.window(call[0], weight.shape[2:], stride, call["padding"] == _SAME, dilation)
    return nhwc.convolve(call[0], weight, call[2], at)


def _transposed_convolution(call: Call) -> Value:
    weight, size = constant(call[1]).transpose(3, 0, 1, 2), call.integers(0)[1:3]
    same = call["padding"] == _SAME
    return nhwc.convolve_transposed(call[2], weight, call[3], size, call.pair("stride{}"), same)


def _dense(call: Call) -> Value:
    if call["weightsFormat"]:
        raise Inexpressible("its weights are shuffled for one kind of processor")
    x, columns = call[0], constant(call[1]).shape[1]
    y = nhwc.dense(x if x.shape[-1] == columns else x.reshape((-1, columns)), call[1], call[2])
    return y if call["keepNumDims"] else y.reshape((-1, y.shape[-1]))


def _matmul(call: Call) -> Value:
    a, b = (
        nhwc.move(lambda x: x.swapaxes(-1, -2), x) if call[flag] else x
        for x, flag in ((call[0], "adjX"), (call[1], "adjY"))
    )
    return layers.matmul(a, b)


def _pool(call: Call, average: bool) -> Value:
    kernel, same = call.pair("filter{}", "Height", "Width"), call["padding"] == _SAME
    return nhwc.pool(call[0], nhwc.window(call[0], kernel, call.pair("stride{}"), same), average)


def _reduction(over: Callable[..., Value]) -> Callable[[Call], Value]:
    return lambda call: nhwc.reduce(over, call[0], call[1], call["keepDims"])


def _resize(call: Call, linear: bool) -> Value:
    centres, corners = bool(call["halfPixelCenters"]), bool(call["alignCorners"])
    return nhwc.resize(call[0], call[1], linear, centres, corners)


def _reshape(call: Call) -> Any:
    stated = call[1] is not None and constant(call[1]).ndim == 1
    sizes = call.integers(1) if stated else call["newShape"]
    varies = isinstance(call[0], Value)
    return call[0].reshape(at_batch_one(sizes, call.batch_size) if varies else sizes)


def _squeeze(call: Call) -> Any:
    axes = () if call["squeezeDims"] is None else tuple(call["squeezeDims"])
    return call[0].reshape(np.broadcast_to(0, call[0].shape).squeeze(axes or None).shape)


def _expand(call: Call) -> Any:
    shape = np.expand_dims(np.broadcast_to(0, call[0].shape), call.integers(1)).shape
    return call[0].reshape(shape)


def _strided_slice(call: Call) -> Any:
    picks: list[Any] = []
    for n, (start, stop, step) in enumerate(zip(*map(call.integers, (1, 2, 3)), strict=True)):
        names = ("begin", "end", "ellipsis", "newAxis", "shrinkAxis")
        no_start, no_stop, rest, new, one = (call[f"{name}Mask"] >> n & 1 for name in names)
        stop += start * bool(call["offset"])
        part = slice(None if no_start else start, None if no_stop else stop, step)
        picks.append(... if rest else None if new else (part.start or 0) if one else part)
    keeps_axes = all(isinstance(each, slice) for each in picks)
    move = nhwc.within_planes if keeps_axes else nhwc.move
    return move(lambda x: np.asarray(x[tuple(picks)]), call[0])


def _slice(call: Call) -> Any:
    spans = zip(call.integers(1), call.integers(2), strict=True)
    picks = tuple(slice(start, None if size < 0 else start + size) for start, size in spans)
    return nhwc.within_planes(lambda x: x[picks], call[0])


def _split(x: Any, sizes: Any, axis: int) -> list[Any]:
    sizes = np.where(np.less(sizes, 0), x.shape[axis] - sum(sizes) - 1, sizes)
    pieces = np.split(np.arange(x.shape[axis]), np.cumsum(sizes)[:-1])
    return [nhwc.within_planes(partial(np.take, indices=each, axis=axis), x) for each in pieces]


def _split_evenly(call: Call) -> list[Any]:
    (axis,), count = call.integers(0), len(call.results)
    return _split(call[1], [call[1].shape[axis] // count] * count, axis)


def _take(x: Any, places: Any, axis: int) -> Any:
    check_tensor((x.size // x.shape[axis], np.size(constant(places))))
    return nhwc.move(lambda index: np.asarray(index.take(places, axis)), x)


def _gather(call: Call) -> Any:
    if call["batchDims"]:
        raise Inexpressible("it picks other places for each sample")
    return _take(call[0], call[1], call["axis"] or 0)


def _tile(call: Call) -> Any:
    check_tensor((call[0].size, *call.integers(1)))
    return nhwc.move(lambda x: np.tile(x, call.integers(1)), call[0])


def _broadcast(x: Any, shape: list[int]) -> Any:
    check_tensor(shape)
    return nhwc.move(lambda index: np.broadcast_to(index, shape), x)


def _blocks(call: Call, to_depth: bool) -> Value:
    (_, height, width, _), n = call[0].shape, call["blockSize"]
    split = (1, height // n, n, width // n, n, -1) if to_depth else (1, height, width, n, n, -1)
    shape = (1, height // n, width // n, -1) if to_depth else (1, height * n, width * n, -1)
    return nhwc.within_planes(lambda x: x.reshape(split).swapaxes(2, 3).reshape(shape), call[0])


def _cast(call: Call) -> Any:
    dtype = call.results[0].dtype
    if not isinstance(call[0], Value):
        return call[0].astype(dtype)
    if "float" not in dtype:
        raise Inexpressible(f"it rounds to {dtype}")
    return call[0]


def _each(function: Callable[..., Any]) -> Callable[[Call], Any]:
    return lambda call: nhwc.elementwise(function, *call.inputs)


def _function(name: str) -> Callable[[Call], Any]:
    return _each(lambda x: x.function(name))


FUSED: dict[str, Callable[[Value], Value]] = {
    "RELU": lambda x: x.function("relu"),
    "RELU6": lambda x: activations.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: activations.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: activations.clip(x, -1, 1),
    "TANH": lambda x: x.function("tanh"),
}
"""The activations that may be an option of another operator."""

_TABLE: dict[str, Callable[[Call], Any]] = {
    **{name: _each(function) for name, function in FUSED.items()},
    **{name: _function(name.lower()) for name in ("ABS", "EXP", "FLOOR", "LOG", "ROUND")},
    "LOGISTIC": _function("sigmoid"),
    "HARD_SWISH": _function("hardswish"),
    "ELU": _each(activations.elu),
    "GELU": lambda c: _function("gelu_tanh" if c["approximate"] else "gelu")(c),
    "LEAKY_RELU": lambda c: _each(lambda x: x.function("leaky_relu", c["alpha"]))(c),
    "PRELU": _each(lambda x, slope: x.function("leaky_relu", slope)),
    "SOFTMAX": lambda c: activations.softmax(c[0] * c["beta"], -1),
    "LOG_SOFTMAX": lambda c: activations.softmax(c[0], -1, log=True),
    "ADD": _each(add),
    "ADD_N": _each(lambda *terms: sum(terms[1:], terms[0])),
    "SUB": _each(sub),
    "MUL": _each(mul),
    "DIV": _each(truediv),
    "NEG": _each(neg),
    "POW": _each(pow),
    "SQUARE": _each(lambda x: x**2),
    "SQUARED_DIFFERENCE": _each(lambda a, b: (a - b) ** 2),
    "SQRT": _each(lambda x: x**0.5),
    "RSQRT": _each(lambda x: x**-0.5),
    "MAXIMUM": _each(activations.maximum),
    "MINIMUM": _each(activations.minimum),
    "CONV_2D": _convolution,
    "DEPTHWISE_CONV_2D": partial(_convolution, depthwise=True),
    "TRANSPOSE_CONV": _transposed_convolution,
    "FULLY_CONNECTED": _dense,
    "BATCH_MATMUL": _matmul,
    "MAX_POOL_2D": partial(_pool, average=False),
    "AVERAGE_POOL_2D": partial(_pool, average=True),
    "MEAN": _reduction(layers.mean),
    "SUM": _reduction(partial(layers.reduce, SumPooling)),
    "REDUCE_MAX": _reduction(partial(layers.reduce, MaxPooling)),
    "REDUCE_MIN": _reduction(lambda x, *how: -layers.reduce(MaxPooling, -x, *how)),
    "RESIZE_BILINEAR": partial(_resize, linear=True),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, linear=False),
    "QUANTIZE DEQUANTIZE": lambda c: c[0],
    "CAST": _cast,
    "CONCATENATION": lambda c: nhwc.concatenate(c.inputs, c["axis"]),
    "PACK": lambda c: nhwc.move(lambda *parts: np.stack(parts, c["axis"]), *c.inputs),
    "SHAPE": lambda c: np.array(c[0].shape),
    "FILL": lambda c: _broadcast(c[1], c.integers(0)),
    "ZEROS_LIKE": lambda c: np.zeros(c[0].shape, np.float32),
    "REDUCE_PROD": lambda c: np.prod(constant(c[0]), tuple(c.integers(1)), keepdims=c["keepDims"]),
}
_MOVES: dict[str, Callable[[Call], Any]] = {
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": _expand,
    "TRANSPOSE": lambda c: c[0].transpose(c.integers(1)),
    "PAD PADV2": lambda c: nhwc.pad(c[0], c[1], 0 if c[2] is None else constant(c[2]).item()),
    "MIRROR_PAD": lambda c: nhwc.pad(c[0], c[1], mode="symmetric" if c["mode"] else "reflect"),
    "STRIDED_SLICE": _strided_slice,
    "SLICE": _slice,
    "SPLIT": _split_evenly,
    "SPLIT_V": lambda c: _split(c[0], c.integers(1), *c.integers(2)),
    "UNPACK": lambda c: [_take(c[0], n, c["axis"]) for n in range(len(c.results))],
    "GATHER": _gather,
    "TILE": _tile,
    "BROADCAST_TO": lambda c: _broadcast(c[0], at_batch_one(c.integers(1), c.batch_size)),
    "REVERSE_V2": lambda c: nhwc.within_planes(partial(np.flip, axis=c.integers(1)), c[0]),
    "SPACE_TO_DEPTH": partial(_blocks, to_depth=True),
    "DEPTH_TO_SPACE": partial(_blocks, to_depth=False),
}
OPERATORS = {name: read for names, read in (_TABLE | _MOVES).items() for name in names.split()}

EXACT = {"MAX_POOL_2D", *" ".join(_MOVES).split()}
"""Operators that pass integers on as they are."""
