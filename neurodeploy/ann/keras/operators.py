"""The Keras layers that can be read.

An entry gets the layer as Keras has made it, its weights as arrays, and its input, which always
has the channels last.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add, mul, neg, sub, truediv
from typing import Any

import numpy as np

from .. import activations, attention, layers
from .. import channels_last as nhwc
from ..builder import Inexpressible, Value
from ..ops import MaxPooling, SumPooling

Weights = list[np.ndarray]
Entry = Callable[[Any, Weights, Any], Any]

_EPSILON = 1e-7


def _function(name: str, *parameters: float) -> Callable[[Value], Value]:
    return lambda x: x.function(name, *parameters)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    **{name: _function(name) for name in "relu sigmoid tanh silu gelu mish softplus".split()},  # noqa: SIM905
    **dict.fromkeys(("hard_silu", "hard_swish"), _function("hardswish")),
    "linear": lambda x: x,
    "swish": _function("silu"),
    "exponential": _function("exp"),
    "leaky_relu": _function("leaky_relu", 0.2),
    "relu6": lambda x: activations.clip(x, 0, 6),
    "hard_tanh": lambda x: activations.clip(x, -1, 1),
    "hard_sigmoid": activations.hard_sigmoid,
    "old_hard_sigmoid": lambda x: activations.hard_sigmoid(x, 0.2),
    "elu": activations.elu,
    "celu": activations.elu,
    "selu": lambda x: activations.elu(x, 1.6732632423543772, 1.0507009873554805),
    "softsign": lambda x: x / (x.function("abs") + 1),
    "log_sigmoid": lambda x: -(-x).function("softplus"),
    "softmax": lambda x: activations.softmax(x, -1),
    "log_softmax": lambda x: activations.softmax(x, -1, log=True),
}


def _activate(name: str, x: Value) -> Value:
    return ACTIVATIONS[name](x) if "softmax" in name else nhwc.elementwise(ACTIVATIONS[name], x)


def read_layer(layer: Any, weights: Weights, x: Any) -> Value:
    """The layer's entry, and then the activation that is one of its settings."""
    channels_first = getattr(layer, "data_format", None) == "channels_first"
    y = LAYERS[type(layer).__name__](layer, weights, nhwc.last(x) if channels_first else x)
    y = nhwc.first(y) if channels_first else y
    activation: Any = getattr(layer, "activation", None)
    if hasattr(activation, "weights"):
        return read_layer(activation, weights[len(weights) - len(activation.weights) :], y)
    return _activate(activation.__name__, y) if activation else y


def _bias(layer: Any, weights: Weights, place: int = 1) -> np.ndarray | None:
    return weights[place] if layer.use_bias else None


def _convolve(layer: Any, kernel: np.ndarray, bias: Any, x: Value) -> Value:
    """`kernel` is (*window, inputs / groups, outputs)."""
    size, dilation = kernel.shape[:-2], layer.dilation_rate
    if layer.padding == "causal":
        x = nhwc.pad(x, [(0, 0), ((size[0] - 1) * dilation[0], 0), (0, 0)])
    at = nhwc.window(x, size, layer.strides, layer.padding == "same", dilation)
    return nhwc.convolve(x, np.moveaxis(kernel, (-1, -2), (0, 1)), bias, at)


def _depthwise(layer: Any, kernel: np.ndarray, bias: Any, x: Value) -> Value:
    return _convolve(layer, kernel.reshape(*kernel.shape[:-2], 1, -1), bias, x)


def _separable(layer: Any, weights: Weights, x: Value) -> Value:
    mixing = weights[1].reshape(weights[1].shape[-2:]).T
    return nhwc.dense(_depthwise(layer, weights[0], None, x), mixing, _bias(layer, weights, 2))


def _transposed(layer: Any, weights: Weights, x: Value) -> Value:
    shape = x.shape if layer.data_format == "channels_last" else nhwc.first(x).shape
    shape = layer.compute_output_shape(shape)
    size = shape[1:-1] if layer.data_format == "channels_last" else shape[2:]
    kernel, same = np.moveaxis(weights[0], (-1, -2), (0, 1)), layer.padding == "same"
    bias = _bias(layer, weights)
    return nhwc.convolve_transposed(x, kernel, bias, size, layer.strides, same, layer.dilation_rate)


def _batch_norm(layer: Any, weights: Weights, x: Value) -> Value:
    along = (-1,) + (1,) * (x.ndim - 1 - layer.axis % x.ndim)
    given = [each.reshape(along).astype(np.float64) for each in weights]
    gamma, beta = (given.pop(0) if has else n for has, n in ((layer.scale, 1), (layer.center, 0)))
    gain = gamma / np.sqrt(given[1] + layer.epsilon)
    return nhwc.elementwise(Value.affine, x, gain, beta - given[0] * gain)


def _normalise(layer: Any, weights: Weights, x: Value) -> Value:
    kept = [axis % x.ndim for axis in layer.axis]
    shape = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    stated = weights[:2] or (layer.input_mean, layer.input_variance)
    mean, variance = (np.reshape(each, shape if np.size(each) > 1 else ()) for each in stated)
    spread = np.maximum(np.sqrt(variance), _EPSILON)
    scale, shift = (spread, mean) if layer.invert else (1 / spread, -mean / spread)
    return nhwc.elementwise(Value.affine, x, scale, shift)


def _layer_norm(layer: Any, weights: Weights, x: Value, centred: bool = True) -> Value:
    if getattr(layer, "rms_scaling", False):
        raise Inexpressible("rms_scaling is not supported; use RMSNormalization")
    axes = [axis % x.ndim for axis in np.ravel(layer.axis)]
    shape = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    given = [each.reshape(shape) for each in weights]
    scale = given.pop(0) if not centred or layer.scale else None
    return attention.scaled(attention.normalise(x, axes, layer.epsilon, centred), scale, *given)


def _group_norm(layer: Any, weights: Weights, x: Value) -> Value:
    order = [0, axis := layer.axis % x.ndim, *(n for n in range(1, x.ndim) if n != axis)]
    scale, shift = weights[0] if layer.scale else None, weights[-1] if layer.center else None
    y = attention.group_norm(x.transpose(order), layer.groups, scale, shift, layer.epsilon)
    return y.transpose(np.argsort(order).tolist())


def _attention(layer: Any, weights: Weights, parts: list[Any]) -> Value:
    """`parts` are the query, the value, the key and whether it is causal."""
    query, value, key, causal = parts
    if {query.ndim, value.ndim} != {3} or len(weights) != 4 * (1 + layer.use_bias):
        raise Inexpressible("only attention along one axis, and without a gate, is supported")
    kernels = weights[:: 1 + layer.use_bias]
    biases = weights[1::2] if layer.use_bias else [np.zeros(1)] * 4
    first, second, third = (
        (layers.matmul(x, kernel.reshape(len(kernel), -1)) + np.ravel(bias))
        .reshape((*x.shape[:2], *kernel.shape[1:]))
        .transpose((0, 2, 1, 3))
        for x, kernel, bias in zip((query, key or value, value), kernels, biases, strict=False)
    )
    seen = attention.attend(first, second, third, causal=causal).transpose((0, 2, 1, 3))
    mixing = kernels[3].reshape(-1, kernels[3].shape[-1])
    return layers.matmul(seen.reshape((*query.shape[:2], -1)), mixing) + biases[3]


def _embedding(layer: Any, weights: Weights, x: Value) -> Value:
    if layer.mask_zero:
        raise Inexpressible("its mask depends on the input; leave mask_zero out")
    return attention.embed(x, weights[0])


def _relu(layer: Any, weights: Weights, x: Value) -> Value:
    if layer.threshold:
        raise Inexpressible("it jumps at its threshold")
    if not layer.negative_slope:
        return nhwc.elementwise(activations.clip, x, 0, layer.max_value)
    return nhwc.elementwise(
        activations.clip, _leaky(x, layer.negative_slope), None, layer.max_value
    )


def _leaky(x: Value, slope: Any) -> Value:
    return nhwc.elementwise(lambda each, by: each.function("leaky_relu", by), x, slope)


def _pool(layer: Any, weights: Weights, x: Value, average: bool) -> Value:
    at = nhwc.window(x, layer.pool_size, layer.strides, layer.padding == "same")
    return nhwc.pool(x, at, average)


def _global_pool(over: Callable[..., Value]) -> Entry:
    return lambda layer, _, x: nhwc.reduce(over, x, range(1, x.ndim - 1), layer.keepdims)


def _crop(layer: Any, weights: Weights, x: Value) -> Value:
    margins = np.reshape(layer.cropping, (-1, 2)).tolist()
    picks = (slice(None), *(slice(before, -after or None) for before, after in margins))
    return nhwc.within_planes(lambda index: index[picks], x)


def _upsample(layer: Any, weights: Weights, x: Value) -> Value:
    return _resize(layer, x, np.multiply(x.shape[1:-1], layer.size))


def _resize(layer: Any, x: Value, size: Any) -> Value:
    method = getattr(layer, "interpolation", "nearest")
    keeps_aspect = any(getattr(layer, f"{x}_to_aspect_ratio", False) for x in ("crop", "pad"))
    if tuple(size) == x.shape[1:-1]:
        return x
    if method not in ("nearest", "bilinear") or keeps_aspect or getattr(layer, "antialias", False):
        raise Inexpressible("only plain nearest and bilinear resizing are supported")
    return nhwc.resize(x, size, method == "bilinear")


def _time_distributed(layer: Any, weights: Weights, x: Value) -> Value:
    if type(layer.layer).__name__ not in ("Dense", "Activation", "ReLU", "Identity"):
        raise Inexpressible("it folds a sample's frames into the batch axis")
    return read_layer(layer.layer, weights, x)


def _merge(function: Callable[[Any, Any], Any]) -> Entry:
    def read(layer: Any, weights: Weights, parts: list[Value]) -> Value:
        rank = max(x.ndim for x in parts)  # The missing axes follow the batch's.
        parts = [x.reshape((1,) * (rank - x.ndim) + x.shape) for x in parts]
        return nhwc.elementwise(lambda *each: reduce(function, each), *parts)

    return read


def _both(table: dict[str, Entry]) -> dict[str, Entry]:
    return {name.format(axes): read for name, read in table.items() for axes in ("1D", "2D")}


LAYERS: dict[str, Entry] = {
    **_both(
        {
            "Conv{}": lambda layer, w, x: _convolve(layer, w[0], _bias(layer, w), x),
            "DepthwiseConv{}": lambda layer, w, x: _depthwise(layer, w[0], _bias(layer, w), x),
            "SeparableConv{}": _separable,
            "Conv{}Transpose": _transposed,
            "MaxPooling{}": partial(_pool, average=False),
            "AveragePooling{}": partial(_pool, average=True),
            "GlobalMaxPooling{}": _global_pool(partial(layers.reduce, MaxPooling)),
            "GlobalAveragePooling{}": _global_pool(layers.mean),
            "ZeroPadding{}": lambda layer, w, x: nhwc.pad(
                x, [0, 0, *np.ravel(layer.padding), 0, 0]
            ),
            "Cropping{}": _crop,
            "UpSampling{}": _upsample,
        }
    ),
    "Dense": lambda layer, w, x: nhwc.dense(x, w[0].T, _bias(layer, w)),
    "TimeDistributed": _time_distributed,
    "BatchNormalization": _batch_norm,
    "Normalization": _normalise,
    "LayerNormalization": _layer_norm,
    "RMSNormalization": partial(_layer_norm, centred=False),
    "GroupNormalization": _group_norm,
    "MultiHeadAttention": _attention,
    "Embedding": _embedding,
    "Rescaling": lambda layer, w, x: nhwc.elementwise(
        Value.affine, x, np.asarray(layer.scale), np.asarray(layer.offset)
    ),
    "Resizing": lambda layer, w, x: _resize(layer, x, (layer.height, layer.width)),
    "Activation": lambda layer, w, x: x,
    "Identity": lambda layer, w, x: x,
    "ReLU": _relu,
    "LeakyReLU": lambda layer, w, x: _leaky(x, layer.negative_slope),
    "PReLU": lambda layer, w, x: _leaky(x, w[0]),
    "ELU": lambda layer, w, x: nhwc.elementwise(activations.elu, x, layer.alpha),
    "Softmax": lambda layer, w, x: activations.softmax(x, np.ravel(layer.axis).item()),
    "Flatten": lambda layer, w, x: x.reshape((1, -1)),
    "Reshape": lambda layer, w, x: x.reshape((1, *layer.target_shape)),
    "Permute": lambda layer, w, x: x.transpose((0, *layer.dims)),
    "RepeatVector": lambda layer, w, x: nhwc.resize(x.reshape((1, 1, -1)), layer.n, False),
    "Concatenate": lambda layer, w, parts: nhwc.concatenate(parts, layer.axis),
    "Add": _merge(add),
    "Subtract": _merge(sub),
    "Multiply": _merge(mul),
    "Maximum": _merge(activations.maximum),
    "Minimum": _merge(activations.minimum),
    "Average": lambda layer, w, parts: nhwc.elementwise(
        truediv, _merge(add)(layer, w, parts), len(parts)
    ),
}

_RANDOM = "Brightness Contrast Flip Rotation Translation Zoom Hue Saturation Shear Height Width"
AT_TRAINING_ONLY = {
    *("Dropout", "SpatialDropout1D", "SpatialDropout2D", "AlphaDropout", "GaussianDropout"),
    *("GaussianNoise", "ActivityRegularization", *(f"Random{x}" for x in _RANDOM.split())),
}


def _each(function: Callable[..., Any]) -> Callable[..., Any]:
    return partial(nhwc.elementwise, function)


def _reduction(over: Callable[..., Value]) -> Callable[..., Value]:
    def read(x: Value, axis: Any = None, keepdims: bool = False) -> Value:
        return nhwc.reduce(over, x, range(x.ndim) if axis is None else axis, keepdims)

    return read


def _squeeze(x: Value, axis: Any) -> Value:
    return x.reshape(np.broadcast_to(0, x.shape).squeeze(tuple(np.ravel(axis))).shape)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_activate, name) for name in ("relu", "relu6", "sigmoid", "tanh", "silu")},
    "add": _each(add),
    "subtract": _each(sub),
    "multiply": _each(mul),
    "divide truedivide truediv": _each(truediv),
    "negative": _each(neg),
    "maximum": _each(activations.maximum),
    "minimum": _each(activations.minimum),
    "exp": partial(_activate, "exponential"),
    "softmax": lambda x, axis=-1: activations.softmax(x, axis),
    "concatenate concat": lambda parts, axis=0: nhwc.concatenate(parts, axis),
    "stack": lambda parts, axis=0: nhwc.move(lambda *each: np.stack(each, axis), *parts),
    "reshape": lambda x, newshape: x.reshape(newshape),
    "transpose": lambda x, axes: x.transpose(axes),
    "squeeze": _squeeze,
    "expand_dims expanddims": lambda x, axis: nhwc.move(partial(np.expand_dims, axis=axis), x),
    "get_item getitem": lambda x, key: nhwc.move(lambda index: index[key], x),
    "mean reducemean": _reduction(layers.mean),
    "sum reducesum": _reduction(partial(layers.reduce, SumPooling)),
    "max reducemax": _reduction(partial(layers.reduce, MaxPooling)),
}
"""Arithmetic outside layers: its name in `keras.ops`, then others that files have for it."""
