"""Activations that have several spellings, each brought to one."""

from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Affine, Function, Softmax

from .builder import Inexpressible, Value, constant
from .masks import COMPARISON, choose
from .ops import Unsupported

_SIGN_TESTS = {True: f"a test for > 0 {COMPARISON}", False: f"a test for < 0 {COMPARISON}"}


def _input_of(x: Value) -> Value:
    node = x.builder.producer(x)
    assert node is not None
    return Value(x.builder, node.inputs[0], x.shape)


def _op_of(x: Any) -> Any:
    node = x.builder.producer(x) if isinstance(x, Value) else None
    return node.op if node else None


def _slope(scaled: Any, x: Any) -> np.ndarray | None:
    """The factor, if `scaled` is `x` times a constant."""
    op = _op_of(scaled)
    if isinstance(op, Affine) and isinstance(x, Value) and not op.shift.any():
        return op.scale if _input_of(scaled).name == x.name else None
    return None


def clip(x: Value, low: Any = None, high: Any = None) -> Value:
    # ONNX writes a missing bound as the largest float.
    low, high = (
        None if bound is None or np.all(np.abs(constant(bound)) > 1e38) else bound
        for bound in (low, high)
    )
    if high is None:
        return x if low is None else (x - low).function("relu") + low
    if low is not None:
        return x.function("clip", low, high)
    op = _op_of(x)
    if isinstance(op, Function) and op.name == "relu":
        return _input_of(x).function("clip", 0, high)
    return high - (high - x).function("relu")


def maximum(a: Any, b: Any) -> Value:
    for x, other in ((a, b), (b, a)):
        if not isinstance(other, Value):
            return clip(x, low=other)
        slope = _slope(other, x)
        if slope is not None and (slope <= 1).all():
            return x.function("leaky_relu", slope)
    return (a - b).function("relu") + b


def minimum(a: Any, b: Any) -> Value:
    for x, other in ((a, b), (b, a)):
        if not isinstance(other, Value):
            return clip(x, high=other)
    return a - (a - b).function("relu")


def compare(x: Any, threshold: Any, positive: bool) -> Value:
    """`x > 0` or `x < 0`, which blocks conversion unless `multiply` or `where` makes it a ReLU."""
    if isinstance(threshold, Value) or np.any(threshold):
        raise Inexpressible(f"a comparison {COMPARISON}")
    return x.builder.unsupported(_SIGN_TESTS[positive], [x], x.shape)


def _tests_sign(mask: Any, x: Any, positive: bool = True) -> bool:
    is_test = _op_of(mask) == Unsupported(_SIGN_TESTS[positive]) and isinstance(x, Value)
    return is_test and _input_of(mask).name == x.name


def multiply(a: Any, b: Any) -> Value:
    for x, mask in ((a, b), (b, a)):
        if _tests_sign(mask, x):
            return x.function("relu")
    return a * b


def where(mask: Any, a: Any, b: Any) -> Value:
    if not isinstance(mask, Value):
        # A constant may be infinite, as that of an attention's mask is.
        a, b = (
            x * np.float32(taken) if isinstance(x, Value) else np.where(taken, x, 0)
            for x, taken in ((a, mask), (b, np.logical_not(mask)))
        )
        return a + b
    for x, other, positive in ((a, b, True), (b, a, False)):
        if _tests_sign(mask, x, positive):
            if not isinstance(other, Value) and not np.any(other):
                return x.function("relu")
            if (slope := _slope(other, x)) is not None:
                return x.function("leaky_relu", slope)
    if not any(isinstance(node.op, Unsupported) for node in mask.builder.upstream([mask])):
        return choose(mask, a, b)
    raise Inexpressible("it chooses between values by a condition on the input")


def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    return x.affine(slope, offset).function("clip", 0, 1)


def elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    """scale * (x if x > 0 else alpha * (exp(input_scale * x) - 1))"""
    return (x * input_scale).function("elu", alpha * input_scale) * (scale / input_scale)


def gelu(x: Value, approximate: str = "none") -> Value:
    return x.function("gelu_tanh" if approximate == "tanh" else "gelu")


def softmax(x: Value, axis: int, log: bool = False) -> Value:
    axis = axis % x.ndim - x.ndim
    if axis == -x.ndim and x.shape[0] == 1:
        raise Inexpressible("it works across the samples of a batch")
    return x.then(Softmax(axis, log))
