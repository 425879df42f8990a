"""ONNX's quantised operators, and those that onnxruntime's quantiser adds to them."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from neurodeploy.data.integers import Integers

from ..builder import Inexpressible, Value, constant
from ..channels_last import move
from ..quantised import Quantised, Quantiser, along, dequantise, fake_quantise
from .operators import OPERATORS
from .runtime import Call

_DOMAINS = ("", "ai.onnx", "com.microsoft")
_MOVES = {*"Flatten Gather Identity MaxPool Pad Reshape Resize Slice Split".split()}  # noqa: SIM905
_MOVES |= {"Squeeze", "Transpose", "Unsqueeze", "DepthToSpace", "SpaceToDepth", "Cast", "Clip"}


def _limits(dtype: np.dtype) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(u?)int(\d+)", dtype.name)):
        raise Inexpressible(f"it quantises to {dtype.name}, and only integers are supported")
    count = 1 << int(found[2])
    return (0, count - 1) if found[1] else (-count // 2, count // 2 - 1)


def _spread(call: Call, values: Any, x: Any, axis: int) -> np.ndarray:
    """Scales or zero points, ready to broadcast against `x`."""
    if (block := call.get("block_size")) and values is not None:
        return constant(values).astype(np.float32).take(np.arange(x.shape[axis]) // block, axis)
    return along(values, axis, x.ndim)


def _quantise(call: Call, x: Any, place: int, axis: int = 1) -> Any:
    """With the scale at `place` among the inputs, and the zero point after it."""
    scale, zero = (_spread(call, call[n], x, axis) for n in (place, place + 1))
    stated = call.get("output_dtype") or onnx.TensorProto.UINT8
    dtype = getattr(call[place + 1], "dtype", helper.tensor_dtype_to_np_dtype(stated))
    if not isinstance(x, Value):
        return (np.rint(x / scale) + zero).clip(*_limits(dtype)).astype(dtype)
    return Quantised.of(fake_quantise(x, scale, zero, *_limits(dtype)), scale, zero, dtype)


def _real(call: Call, place: int, axis: int = 1) -> Any:
    """The input at `place`, which its scale and its zero point follow."""
    x = call[place]
    scale, zero = (_spread(call, call[n], x, axis) for n in (place + 1, place + 2))
    return dequantise(x, scale, zero)


def _as(kind: str, call: Call, *inputs: Any) -> Any:
    """Read the node as the floating-point operator `kind`, which has the same attributes."""
    if call.get("channels_last"):
        raise Inexpressible("it has been optimised for one processor; use the file from before")
    call.inputs, own = list(inputs), call.inputs
    try:
        return OPERATORS[kind](call)
    finally:
        call.inputs = own


def _convolution(call: Call) -> Any:
    bias = None if call[8] is None else call[8] * np.ravel(call[1] * call[4]).astype(np.float32)
    y = _as("Conv", call, _real(call, 0), _real(call, 3, axis=0), bias)
    return _quantise(call, y, 6)


def _gemm(call: Call) -> Any:
    a, b = _real(call, 0), _real(call, 3, axis=1 - call.get("transB", 0))
    bias = None if call[6] is None else call[6] * call[1] * call[4] * call.get("alpha", 1)
    y = _as("Gemm", call, a, b, bias)
    return y if call[7] is None else _quantise(call, y, 7)


Entry = Callable[[Call], Any]


def _qlinear(kind: str, operands: int) -> Entry:
    def read(call: Call) -> Any:
        call.opset = call.get("opset", call.opset)
        real = [_real(call, 3 * n, axis=-1) for n in range(operands)]
        return _quantise(call, _as(kind, call, *real), 3 * operands)

    return read


def _concatenate(call: Call) -> Any:
    parts, axis = [_real(call, n) for n in range(2, len(call.inputs), 3)], call.get("axis")
    return _quantise(call, move(lambda *each: np.concatenate(each, axis), *parts), 0)


def _dynamic(call: Call) -> list[Any]:
    """The scale only undoes what the integers did to the values, so real ones and 1 serve too."""
    if not isinstance(call[0], Value):
        return call.evaluate(call.inputs)
    return [call[0].then(Quantiser()), np.ones((), np.float32), np.zeros((), np.uint8)]


def _on_integers(kind: str, axis: int) -> Entry:
    def read(call: Call) -> Any:
        one = np.ones((), np.float32)
        a, b = (dequantise(call[n], one, along(call[n + 2], axis, call[n].ndim)) for n in (0, 1))
        return _as(kind, call, a, b)

    return read


def _move(call: Call) -> Any:
    """Do to the real values what the node does to their integers."""
    x, kind = call[0], call.node.op_type
    settings = [constant(each) for each in call.inputs[1:]]
    if kind == "Cast":
        same = helper.tensor_dtype_to_np_dtype(call.get("to")) == x.dtype
        return x if same else OPERATORS[kind](call).reshape(x.shape)
    if kind == "Clip":  # PyTorch writes a narrower range of integers so.
        ends = (
            end if call[n] is None else int(call[n]) for n, end in enumerate(_limits(x.dtype), 1)
        )
        moved = fake_quantise(x.real, x.scale, x.zero, *ends)
    else:
        if kind == "Pad":
            fill = np.zeros(()) if call[2] is None else call[2]
            settings[1:2] = [np.asarray(dequantise(fill, x.scale, x.zero))]
        moved = _as(kind, call, x.real, *settings)
    parts = moved if isinstance(moved, list) else [moved]
    return [Quantised.of(each, x.scale, x.zero, x.dtype) for each in parts]


_UNARY = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
_TABLE: dict[str, Entry] = {
    "QuantizeLinear": lambda c: _quantise(c, c[0], 1, c.get("axis", 1)),
    "DequantizeLinear": lambda c: _real(c, 0, c.get("axis", 1)),
    "QLinearConv": _convolution,
    "QGemm": _gemm,
    "QLinearConcat": _concatenate,
    **{f"QLinear{kind}": _qlinear(kind, 1) for kind in _UNARY},
    **{f"QLinear{kind}": _qlinear(kind, 2) for kind in ("Add", "Mul", "MatMul")},
    "DynamicQuantizeLinear": _dynamic,
    "ConvInteger": _on_integers("Conv", 0),
    "MatMulInteger": _on_integers("MatMul", -1),
}


def entry_for(call: Call) -> Entry | None:
    kind, x = call.node.op_type, call[0]
    if call.node.domain not in _DOMAINS:
        return None
    if kind in _MOVES and isinstance(x, Quantised) and x.scale.size == 1:
        return _move
    return _TABLE.get(kind)


def integers_of(x: Any) -> Integers | None:
    if not isinstance(x, Quantised) or x.scale.size > 1:
        return None
    return Integers(x.dtype.name, x.scale.item(), int(x.zero.item()))


def own_integers(graph: onnx.GraphProto, name: str, dtype: np.dtype) -> Integers | None:
    """What an input's integers stand for, if all that read it say so, and say the same."""
    stored = {each.name: each for each in graph.initializer}
    stored |= {x.output[0]: x.attribute[0].t for x in graph.node if x.op_type == "Constant"}
    found = set()
    for node in (each for each in graph.node if name in each.input):
        names = [each for each in node.input[list(node.input).index(name) + 1 :][:2] if each]
        states = str(node.op_type).startswith(("Dequantize", "QLinear", "QGemm"))
        if not (states and names and set(names) <= set(stored)):
            return None
        scale, zero, *_ = *(numpy_helper.to_array(stored[each]) for each in names), np.zeros(())
        if scale.size > 1 or dtype.name not in ("int8", "uint8", "int16", "uint16"):
            return None
        found.add(Integers(dtype.name, scale.item(), int(zero.item())))  # type: ignore[arg-type]
    return found.pop() if len(found) == 1 else None
