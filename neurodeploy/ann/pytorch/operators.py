"""The ATen operators that can be read. In-place forms share the entry of the plain one.

Views (slices, permutations, splits, dropout at inference...) need no entry: `Memory` sees them.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from .. import activations, attention, layers, masks
from ..builder import Inexpressible, Value
from ..ops import MaxPooling, SumPooling
from .recurrent import RECURRENT


class Call:
    """One use of an operator. Arguments go by position or by their name in its schema."""

    def __init__(self, target: Any, args: Any, kwargs: Any, result: torch.Tensor) -> None:
        self.target, self.result = target, result
        schema = target._schema.arguments
        given = dict(zip((each.name for each in schema), args, strict=False)) | kwargs
        self.named = {each.name: each.default_value for each in schema} | given
        self.x = args[0]

    def __getitem__(self, key: int | str) -> Any:
        return self.named.get(key) if isinstance(key, str) else list(self.named.values())[key]

    def with_input(self, x: np.ndarray) -> np.ndarray:
        _, *rest = self.named.values()
        return self.target(torch.from_numpy(x), *rest).numpy()


def _convolution(call: Call, transposed: bool = False) -> Value:
    weight, before, dilation = call["weight"], call["padding"], call["dilation"]
    kernel = weight.shape[2:]
    if transposed or call["transposed"]:
        after = np.subtract(before, call["output_padding"]).tolist()
        at = layers.window(kernel, call["stride"], before, after, dilation)
        return layers.convolve_transposed(call.x, weight, call["bias"], at, call["groups"])
    after = before
    if isinstance(before, str):
        total = (np.array(kernel) - 1) * dilation * (before == "same")
        before, after = total // 2, total - total // 2
    at = layers.window(kernel, call["stride"], before, after, dilation)
    return layers.convolve(call.x, weight, call["bias"], at, call["groups"])


def _pool(call: Call, axes: int, average: bool) -> Value:
    kernel = np.broadcast_to(call["kernel_size"], axes).tolist()
    stride, dilation = call["stride"] or kernel, call["dilation"] or [1]
    at = layers.window(kernel, stride, call["padding"], dilation=dilation)
    if not average:
        return layers.max_pool(call.x, axes, at, call["ceil_mode"])
    return layers.average_pool(
        call.x, axes, at, call["ceil_mode"], call["count_include_pad"], call["divisor_override"]
    )


def _adaptive_pool(call: Call, axes: int, average: bool) -> Value:
    kind = SumPooling if average else MaxPooling
    return layers.adaptive_pool(kind, call.x, call.result.shape[-axes:])


def _batch_norm(call: Call) -> Value:
    if call["use_input_stats"]:
        return attention.group_norm(call.x, call.x.shape[1], call[1], call[2], call["eps"])
    if call["training"] or call["running_mean"] is None:
        raise Inexpressible(
            "it normalises by the statistics of its input; BatchNorm needs running statistics, "
            "and an export in eval mode"
        )
    names = ("weight", "bias", "running_mean", "running_var", "eps")
    return layers.batch_norm(call.x, *(call[name] for name in names))


def _layer_norm(call: Call, centred: bool = True) -> Value:
    epsilon = torch.finfo().eps if call["eps"] is None else call["eps"]
    x = attention.normalise(call.x, range(-len(call["normalized_shape"]), 0), epsilon, centred)
    return attention.scaled(x, call["weight"], call["bias"])


def _group_norm(call: Call) -> Value:
    groups = call["num_groups"] or call["group"]
    return attention.group_norm(call.x, groups, call["weight"], call["bias"], call["eps"])


def _attention(call: Call) -> Value:
    if call["dropout_p"]:
        raise Inexpressible("it is random, because it drops out; pass dropout_p=0 in eval mode")
    names = "query", "key", "value", "attn_mask", "is_causal", "scale"
    return attention.attend(*(call[name] for name in names))


def _variance(call: Call) -> Value:
    correction = next(x for x in (call["correction"], call["unbiased"], 1) if x is not None)
    return attention.variance(call.x, _axes(call), call["keepdim"], correction)


def _axes(call: Call) -> list[int] | None:
    return [call["dim"]] if isinstance(call["dim"], int) else call["dim"]


def _largest(call: Call) -> Value:
    if call["other"] is not None:
        return activations.maximum(call.x, call["other"])
    return layers.reduce(MaxPooling, call.x, _axes(call), call["keepdim"])


def _smallest(call: Call) -> Value:
    if call["other"] is not None:
        return activations.minimum(call.x, call["other"])
    return -layers.reduce(MaxPooling, -call.x, _axes(call), call["keepdim"])


def _norm(call: Call) -> Value:
    order = next(each for each in (call["ord"], call["p"], 2) if each is not None)
    if order == 0:
        raise Inexpressible("it counts the values that are not zero")
    if not np.isfinite(order):
        sizes = call.x.function("abs") * np.sign(order)
        return layers.reduce(MaxPooling, sizes, _axes(call), call["keepdim"]) * np.sign(order)
    powers = call.x.function("abs") ** order
    return layers.reduce(SumPooling, powers, _axes(call), call["keepdim"]) ** (1 / order)


def _divide(call: Call) -> Value:
    if call["rounding_mode"] == "trunc":
        raise Inexpressible('it rounds towards zero; use rounding_mode="floor"')
    return (call.x / call[1]).function("floor") if call["rounding_mode"] else call.x / call[1]


def _round(call: Call) -> Value:
    unit = 10.0 ** -(call["decimals"] or 0)
    return (call.x / unit).function("round") * unit


def _softplus(call: Call) -> Value:
    if call["threshold"] < 10:  # From there on the two branches differ by less than 5e-5.
        raise Inexpressible("it jumps at its threshold; leave that at its default")
    return (call.x * call["beta"]).function("softplus") / call["beta"]


def _threshold(call: Call) -> Value:
    if call["threshold"] != call["value"]:
        raise Inexpressible("it jumps at its threshold")
    return activations.clip(call.x, call["threshold"])


def _gated(call: Call) -> Value:
    halves = np.split(np.arange(call.x.shape[call["dim"]]), 2)
    values, gates = (layers.take(call.x, {call["dim"]: half}) for half in halves)
    return values * gates.function("sigmoid")


def _cast(call: Call) -> Value:
    if call.result.dtype == torch.bool:
        return 1 - masks.equals(call.x, 0)
    if not call.result.is_floating_point():
        raise Inexpressible(f"it rounds to {call.result.dtype}")
    return call.x


def _at_inference(call: Call) -> Value:
    if call["train"] or call["training"]:
        raise Inexpressible("it is random, because it is told to train; use training=self.training")
    if call["lower"] is None:
        return call.x
    return call.x.function("leaky_relu", (call["lower"] + call["upper"]) / 2)


def _interpolate(call: Call) -> Value:
    shape = tuple(call.result.shape)
    return layers.interpolate(call.x, shape, range(2, len(shape)), call.with_input)


def _function(name: str, *parameters: str) -> Callable[[Call], Value]:
    return lambda call: call.x.function(name, *(call[each] for each in parameters))


_SAME_NAME = "abs erf exp floor hardswish log mish relu sigmoid silu tanh"
_TABLE: dict[str, Callable[[Call], Any]] = {
    **{name: _function(name) for name in _SAME_NAME.split()},
    "leaky_relu": _function("leaky_relu", "negative_slope"),
    "prelu": lambda c: c.x.function("leaky_relu", layers.per_channel(c["weight"], c.x)),
    "relu6": lambda c: activations.clip(c.x, 0, 6),
    "hardtanh": lambda c: activations.clip(c.x, c["min_val"], c["max_val"]),
    "clamp clip clamp_min clamp_max": lambda c: activations.clip(c.x, c["min"], c["max"]),
    "threshold": _threshold,
    "hardsigmoid": lambda c: activations.hard_sigmoid(c.x),
    "gelu": lambda c: activations.gelu(c.x, c["approximate"]),
    "elu": lambda c: activations.elu(c.x, c["alpha"], c["scale"], c["input_scale"]),
    "celu": lambda c: activations.elu(c.x, c["alpha"], 1, 1 / c["alpha"]),
    "selu": lambda c: activations.elu(c.x, 1.6732632423543772, 1.0507009873554805),
    "softplus": _softplus,
    "log_sigmoid": lambda c: -(-c.x).function("softplus"),
    "softmax _softmax _safe_softmax": lambda c: activations.softmax(c.x, c["dim"]),
    "log_softmax _log_softmax": lambda c: activations.softmax(c.x, c["dim"], log=True),
    "gt ge greater": lambda c: activations.compare(c.x, c[1], positive=True),
    "lt le less": lambda c: activations.compare(c.x, c[1], positive=False),
    "eq": lambda c: masks.equals(c[0], c[1]),
    "ne not_equal": lambda c: 1 - masks.equals(c[0], c[1]),
    "logical_not bitwise_not __invert__": lambda c: masks.equals(c.x, 0),
    "logical_and bitwise_and __and__": lambda c: masks.truth(c[0]) * masks.truth(c[1]),
    "logical_or bitwise_or __or__": lambda c: 1 - (1 - masks.truth(c[0])) * (1 - masks.truth(c[1])),
    "glu": _gated,
    "addcmul": lambda c: c.x + c[1] * c[2] * c["value"],
    "where": lambda c: activations.where(c[0], c[1], c[2]),
    "add": lambda c: c.x + c[1] * c["alpha"],
    "sub subtract": lambda c: c.x - c[1] * c["alpha"],
    "rsub": lambda c: c[1] - c.x * c["alpha"],
    "mul multiply": lambda c: activations.multiply(c.x, c[1]),
    "div divide true_divide": _divide,
    "floor_divide": lambda c: (c.x / c[1]).function("floor"),
    "remainder": lambda c: c.x % c[1],
    "ceil": lambda c: -(-c.x).function("floor"),
    "round": _round,
    "neg negative": lambda c: -c.x,
    "pow": lambda c: c.x ** c[1],
    "square": lambda c: c.x**2,
    "sqrt": lambda c: c.x**0.5,
    "rsqrt": lambda c: c.x**-0.5,
    "reciprocal": lambda c: c.x**-1,
    "max maximum amax": _largest,
    "min minimum amin": _smallest,
    "sum": lambda c: layers.reduce(SumPooling, c.x, _axes(c), c["keepdim"]),
    "mean": lambda c: layers.mean(c.x, _axes(c), c["keepdim"]),
    "linalg_vector_norm norm": _norm,
    "conv1d conv2d conv3d convolution _convolution": _convolution,
    "conv_transpose1d conv_transpose2d": partial(_convolution, transposed=True),
    "linear": lambda c: layers.linear(c.x, c["weight"], c["bias"]),
    "matmul mm bmm mv": lambda c: layers.matmul(c[0], c[1]),
    "addmm baddbmm": lambda c: layers.matmul(c[1], c[2]) * c["alpha"] + c[0] * c["beta"],
    "batch_norm instance_norm native_batch_norm _native_batch_norm_legit_no_training": _batch_norm,
    "layer_norm native_layer_norm": _layer_norm,
    "rms_norm _fused_rms_norm": partial(_layer_norm, centred=False),
    "group_norm native_group_norm": _group_norm,
    "scaled_dot_product_attention _scaled_dot_product_flash_attention_for_cpu": _attention,
    "embedding": lambda c: attention.embed(c["indices"], c["weight"]),
    "einsum": lambda c: attention.einsum(c[0], c[1]),
    "var": _variance,
    "std": lambda c: _variance(c) ** 0.5,
    "var_mean": lambda c: [_variance(c), layers.mean(c.x, _axes(c), c["keepdim"])],
    "max_pool1d max_pool1d_with_indices": partial(_pool, axes=1, average=False),
    "max_pool2d max_pool2d_with_indices": partial(_pool, axes=2, average=False),
    "avg_pool1d": partial(_pool, axes=1, average=True),
    "avg_pool2d": partial(_pool, axes=2, average=True),
    "adaptive_max_pool1d": partial(_adaptive_pool, axes=1, average=False),
    "adaptive_max_pool2d": partial(_adaptive_pool, axes=2, average=False),
    "adaptive_avg_pool1d": partial(_adaptive_pool, axes=1, average=True),
    "adaptive_avg_pool2d _adaptive_avg_pool2d": partial(_adaptive_pool, axes=2, average=True),
    "upsample_linear1d upsample_bilinear2d upsample_bicubic2d": _interpolate,
    "_upsample_bilinear2d_aa _upsample_bicubic2d_aa": _interpolate,
    "to _to_copy type_as": _cast,
    "dropout feature_dropout alpha_dropout feature_alpha_dropout rrelu": _at_inference,
    "copy fill": lambda c: c[1] if isinstance(c[1], Value) else np.asarray(c[1]),
    "zero": lambda c: np.zeros(()),
    **RECURRENT,
}
OPERATORS = {name: read for names, read in _TABLE.items() for name in names.split()}

_MOVES = """
    cat concat concatenate stack hstack vstack dstack clone contiguous reshape reshape_as flatten
    _unsafe_view view_copy squeeze unsqueeze transpose t detach repeat tile repeat_interleave flip
    roll rot90 tril triu index index_put index_select gather take_along_dim slice_scatter
    select_scatter pixel_shuffle pixel_unshuffle channel_shuffle im2col reflection_pad1d
    reflection_pad2d replication_pad1d replication_pad2d upsample_nearest1d upsample_nearest2d
    _upsample_nearest_exact1d _upsample_nearest_exact2d
"""
REARRANGING: dict[str, Any] = dict.fromkeys(_MOVES.split()) | {
    "pad": 3,
    "constant_pad_nd": 2,
    "masked_fill": 2,
}
"""Operators that only move values, each with the place of its fill value if it has one."""

SHAPE_ONLY = {
    *("sym_size", "sym_numel", "sym_stride", "zeros_like", "ones_like", "full_like", "empty_like"),
    *("new_zeros", "new_ones", "new_full", "new_empty"),
}
"""Operators whose result does not depend on their argument's values."""
