"""The ONNX operators that can be read, for every opset from 7 on."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from math import prod
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from neurodeploy_sim.core.window import Window

from .. import activations, attention, layers, masks
from ..advice import IN_TRAINING_MODE
from ..builder import Inexpressible, Value, constant, follow, number
from ..ops import MaxPooling, SumPooling
from .recurrent import RECURRENT
from .runtime import Call

_FLOATS = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16, TensorProto.BFLOAT16)


def _window(call: Call, kernel: Sequence[int], transposed: bool = False) -> Window:
    axes, sizes = len(kernel), np.array(call[0].shape[2:])
    stride, dilation = (np.array(call.get(name, [1] * axes)) for name in ("strides", "dilations"))
    span = (np.array(kernel) - 1) * dilation + 1
    extra = np.array(call.get("output_padding", [0] * axes))
    mode, wanted = call.get("auto_pad", "NOTSET"), call.get("output_shape")
    before, after = np.reshape(call.get("pads", [0] * 2 * axes), (2, axes)) * (mode != "VALID")
    if mode.startswith("SAME") or wanted:
        if transposed:
            wanted = wanted[-axes:] if wanted else sizes * stride
            total = (sizes - 1) * stride + extra + span - wanted
        else:
            total = (-(-sizes // stride) - 1) * stride + span - sizes
        shared = np.maximum(total, 0)
        before = shared // 2 if mode == "SAME_UPPER" else shared - shared // 2
        after = (total if wanted is not None and not mode.startswith("SAME") else shared) - before
    return layers.window(kernel, stride.tolist(), before, after - extra, dilation.tolist())


def _convolution(call: Call, transposed: bool = False) -> Value:
    at = _window(call, call[1].shape[2:], transposed)
    convolve = layers.convolve_transposed if transposed else layers.convolve
    return convolve(call[0], call[1], call[2], at, call.get("group", 1))


def _pool(call: Call, average: bool) -> Value:
    kernel, ceil_mode = call.get("kernel_shape"), call.get("ceil_mode", 0)
    at, mode = _window(call, kernel), call.get("auto_pad", "")
    if mode.startswith("SAME"):
        left_over = (np.array(call[0].shape[2:]) - 1) % at.stride[-len(kernel) :] + 1 - kernel
        dilated = np.minimum(at.kernel, at.dilation).max() > 1
        if dilated or left_over.max() > 1 + (mode == "SAME_LOWER"):
            raise Inexpressible(
                f"runtimes disagree on auto_pad={mode} with a dilation, or with a stride beyond "
                "the kernel; state the pads"
            )
    if not average:
        return layers.max_pool(call[0], len(kernel), at, ceil_mode)
    return layers.average_pool(call[0], len(kernel), at, ceil_mode, call.get("count_include_pad"))


def _gemm(call: Call) -> Value:
    a, b = (
        x.transpose((1, 0)) if call.get(flag) else x
        for x, flag in ((call[0], "transA"), (call[1], "transB"))
    )
    bias = (0 if call[2] is None else call[2]) * call.get("beta", 1)
    return layers.matmul(a, b) * call.get("alpha", 1) + bias


def _batch_norm(call: Call) -> Value:
    # Before opset 14, training mode shows only in the statistics among the outputs.
    if call.get("training_mode") or any(call.node.output[1:]):
        raise Inexpressible(f"BatchNormalization {IN_TRAINING_MODE}")
    if not call.get("spatial", 1) and constant(call[1]).size != call[0].shape[1]:
        raise Inexpressible("it has statistics for each place (spatial=0), not for each channel")
    return layers.batch_norm(call[0], call[1], call[2], call[3], call[4], call.get("epsilon", 1e-5))


def _softmax(call: Call, log: bool = False) -> Value:
    x = call[0]
    if call.opset >= 13:
        return activations.softmax(x, call.get("axis", -1), log)
    rows = x.shape[: call.get("axis", 1)]  # Older opsets join all axes from `axis` on.
    return activations.softmax(x.reshape((*rows, -1)), -1, log).reshape(x.shape)


def _layer_norm(call: Call, centred: bool = True) -> Value:
    axes = range(call.get("axis", -1) % call[0].ndim, call[0].ndim)
    x = attention.normalise(call[0], axes, call.get("epsilon", 1e-5), centred)
    return attention.scaled(x, call[1], call[2])


def _group_norm(call: Call) -> Value:
    groups = call.get("num_groups", call[0].shape[1])
    return attention.group_norm(call[0], groups, call[1], call[2], call.get("epsilon", 1e-5))


def _unit_length(call: Call) -> Value:
    if call.get("p", 2) != 2:
        raise Inexpressible("it divides by a sum of magnitudes; only p=2 is supported")
    x, axis = call[0], call.get("axis", -1)
    return attention.normalise(x, [axis], 1e-24, centred=False) * x.shape[axis] ** -0.5


def _attention(call: Call) -> Value:
    if any(x is not None for x in call.inputs[4:]) or call.get("softcap"):
        raise Inexpressible("it has a cache of keys and values, their lengths, or a soft cap")
    parts, heads = call.inputs[:3], [call.get("q_num_heads"), *[call.get("kv_num_heads")] * 2]
    if joined := call[0].ndim == 3:
        pairs = zip(parts, heads, strict=True)
        parts = [x.reshape((*x.shape[:2], n, -1)).transpose((0, 2, 1, 3)) for x, n in pairs]
    query, key, value = parts
    y = attention.attend(query, key, value, call[3], call.get("is_causal"), call.get("scale"))
    return y.transpose((0, 2, 1, 3)).reshape((*call[0].shape[:2], -1)) if joined else y


def _reduction(over: Callable[..., Value]) -> Callable[[Call], Value]:
    def read(call: Call) -> Value:
        keep, may_skip = call.get("keepdims", 1), call.get("noop_with_empty_axes")
        axes = np.ravel(constant(call.get("axes", [], moved_to=1))).tolist()
        if not axes and may_skip:  # Each value is then reduced alone.
            return over(call[0].reshape((*call[0].shape, 1)), [-1], False)
        return over(call[0], axes, keep)

    return read


def _cast(x: Value, to: int) -> Value:
    if to == TensorProto.BOOL:
        return 1 - masks.equals(x, 0)
    if to not in _FLOATS:
        raise Inexpressible(f"it rounds to {TensorProto.DataType.Name(to)}")
    return x


def _cast_like(call: Call) -> Value:
    if isinstance(call[1], Value):
        return call[0]
    return _cast(call[0], helper.np_dtype_to_tensor_dtype(call[1].dtype))


def _divide(call: Call) -> Value:
    if any(isinstance(x, np.ndarray) and x.dtype.kind in "iu" for x in call.inputs):
        raise Inexpressible("it divides integers, which rounds; cast them to float first")
    return call[0] / call[1]


def _reshape(call: Call) -> Value:
    sizes = constant(call[1]).tolist()
    if call.get("allowzero"):
        return call[0].reshape(sizes)
    return call[0].reshape([size or call[0].shape[axis] for axis, size in enumerate(sizes)])


def _rearrange(call: Call, data: Sequence[int] | None = (0,)) -> list[Any]:
    """Run the node on positions in place of the values of its `data` inputs (None: all)."""
    if call.get("reduction", "none") != "none":
        raise Inexpressible(f"it combines values (reduction={call.get('reduction')})")
    places = [n for n in data or range(len(call.inputs)) if call[n] is not None]
    operands = [call[n] for n in places]
    if fill := call.get("value"):  # Where Pad had its value before opset 11.
        operands.append(np.array(fill))
    numbers = number(operands)
    stand_ins = dict(zip(places, numbers, strict=False))
    inputs = [stand_ins[n] if n in stand_ins else constant(x) for n, x in enumerate(call.inputs)]
    moved = call.evaluate(inputs, **({"value": float(numbers[-1])} if fill else {}))
    return [
        [follow(operands, x) for x in each] if isinstance(each, list) else follow(operands, each)
        for each in moved
    ]


def _gather(call: Call) -> Any:
    if isinstance(call[1], Value) and not isinstance(call[0], Value) and not call.get("axis"):
        return attention.embed(call[1], call[0])
    return _rearrange(call)


def _resize(call: Call) -> Any:
    if call.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Inexpressible("it crops and resizes at once")
    if call.get("mode", "nearest") == "nearest":
        return _rearrange(call)
    x, *settings = call[0], *map(constant, call.inputs[1:])
    shape = call.evaluate([np.zeros(x.shape, np.float32), *settings])[0].shape
    listed = np.mod(call.get("axes", range(x.ndim)), x.ndim)
    if call[3] is None:
        resized = np.not_equal(call.get("scales", moved_to=1 if call.opset < 11 else 2), 1)
    else:
        keeps_aspect = call.get("keep_aspect_ratio_policy", "stretch") != "stretch"
        resized = (call[3] != np.take(x.shape, listed)) | keeps_aspect
        settings[2] = np.where(resized, call[3], 1)
    axes = listed[resized].tolist()
    return layers.interpolate(x, shape, axes, lambda probe: call.evaluate([probe, *settings])[0])


def _function(name: str) -> Callable[[Call], Value]:
    return lambda call: call[0].function(name)


_SAME_NAME = "Abs Erf Exp Floor HardSwish Log Mish Relu Round Sigmoid Softplus Tanh"
_TABLE: dict[str, Callable[[Call], Any]] = {
    **{name: _function(name.lower()) for name in _SAME_NAME.split()},
    "LeakyRelu": lambda c: c[0].function("leaky_relu", c.get("alpha", 0.01)),
    "PRelu": lambda c: c[0].function("leaky_relu", c[1]),
    "Clip": lambda c: activations.clip(c[0], c.get("min", None, 1), c.get("max", None, 2)),
    "HardSigmoid": lambda c: activations.hard_sigmoid(
        c[0], c.get("alpha", 0.2), c.get("beta", 0.5)
    ),
    "Gelu": lambda c: activations.gelu(c[0], c.get("approximate")),
    "Swish": lambda c: (c[0] * c.get("alpha", 1)).function("silu") / c.get("alpha", 1),
    "Elu": lambda c: activations.elu(c[0], c.get("alpha", 1)),
    "Celu": lambda c: activations.elu(c[0], c.get("alpha", 1), 1, 1 / c.get("alpha", 1)),
    "Selu": lambda c: activations.elu(c[0], c.get("alpha", 1.6732632), c.get("gamma", 1.050701)),
    "Softsign": lambda c: c[0] / (c[0].function("abs") + 1),
    "Softmax": _softmax,
    "LogSoftmax": partial(_softmax, log=True),
    "Greater GreaterOrEqual": lambda c: activations.compare(c[0], c[1], positive=True),
    "Less LessOrEqual": lambda c: activations.compare(c[0], c[1], positive=False),
    "Equal": lambda c: masks.equals(c[0], c[1]),
    "Not": lambda c: masks.equals(c[0], 0),
    "And": lambda c: masks.truth(c[0]) * masks.truth(c[1]),
    "Or": lambda c: 1 - (1 - masks.truth(c[0])) * (1 - masks.truth(c[1])),
    "Where": lambda c: activations.where(c[0], c[1], c[2]),
    "Add Sum": lambda c: sum(c.inputs[1:], c[0]),
    "Mean": lambda c: sum(c.inputs[1:], c[0]) / len(c.inputs),
    "Sub": lambda c: c[0] - c[1],
    "Mul": lambda c: activations.multiply(c[0], c[1]),
    "Div": _divide,
    "Scaler": lambda c: (c[0] - np.array(c.get("offset", 0))) * np.array(c.get("scale", 1)),
    "Ceil": lambda c: -(-c[0]).function("floor"),
    "Neg": lambda c: -c[0],
    "Pow": lambda c: c[0] ** c[1],
    "Sqrt": lambda c: c[0] ** 0.5,
    "Reciprocal": lambda c: c[0] ** -1,
    "Max": lambda c: reduce(activations.maximum, c.inputs),
    "Min": lambda c: reduce(activations.minimum, c.inputs),
    "ReduceSum": _reduction(partial(layers.reduce, SumPooling)),
    "ReduceMax": _reduction(partial(layers.reduce, MaxPooling)),
    "ReduceMin": _reduction(lambda x, *how: -layers.reduce(MaxPooling, -x, *how)),
    "ReduceL2": _reduction(lambda x, *how: layers.reduce(SumPooling, x**2, *how) ** 0.5),
    "ReduceMean": _reduction(layers.mean),
    "Conv": _convolution,
    "ConvTranspose": partial(_convolution, transposed=True),
    "Gemm": _gemm,
    "MatMul": lambda c: layers.matmul(c[0], c[1]),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
    "RMSNormalization SimplifiedLayerNormalization": partial(_layer_norm, centred=False),
    "GroupNormalization InstanceNormalization": _group_norm,
    "LpNormalization": _unit_length,
    "Attention": _attention,
    "Einsum": lambda c: attention.einsum(c.get("equation"), c.inputs),
    "IsNaN": lambda c: np.zeros(c[0].shape, bool),  # Exporters test a softmax for empty rows.
    "MaxPool": partial(_pool, average=False),
    "AveragePool": partial(_pool, average=True),
    "GlobalMaxPool": lambda c: layers.reduce(MaxPooling, c[0], range(2, c[0].ndim), True),
    "GlobalAveragePool": lambda c: layers.mean(c[0], range(2, c[0].ndim), True),
    "Resize Upsample": _resize,
    "Identity Dropout": lambda c: c[0],
    "Cast": lambda c: _cast(c[0], c.get("to")),
    "CastLike": _cast_like,
    "Reshape": _reshape,
    "Flatten": lambda c: c[0].reshape((prod(c[0].shape[: c.get("axis", 1)]), -1)),
    "Squeeze Unsqueeze Transpose Slice Split SplitToSequence Expand Tile Trilu": _rearrange,
    "Gather": _gather,
    "GatherElements GatherND DepthToSpace SpaceToDepth": _rearrange,
    "Pad ScatterND": partial(_rearrange, data=(0, 2)),
    "Concat": partial(_rearrange, data=None),
    **RECURRENT,
}
OPERATORS = {name: read for names, read in _TABLE.items() for name in names.split()}

WITHOUT_EFFECT = {
    *("consumed_inputs", "kernel_shape", "momentum", "ratio", "round_mode", "saturate", "seed"),
    *("storage_order", "stash_type", "softmax_precision", "qk_matmul_output_mode"),
}
"""Attributes that do not change what is read. Any other that an entry leaves unread blocks."""
