"""Arrays that record what NumPy does to them as ONNX nodes, so that no rule is written twice."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

OPERATORS = {
    "absolute": "Abs",
    "add": "Add",
    "bitwise_and": "And",
    "divide": "Div",
    "equal": "Equal",
    "erf": "Erf",
    "exp": "Exp",
    "floor": "Floor",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "remainder": "Mod",
    "rint": "Round",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}
Variables = dict[Any, Any]


def _widened(dtype: Any) -> np.dtype:
    """Runtimes have few kernels for narrow integers, so all are 64 bits."""
    return np.dtype(np.int64 if np.dtype(dtype).kind in "iu" else dtype)


def _example(value: Any) -> Any:
    return value.example if isinstance(value, Symbol) else value


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """Collects nodes. Equal nodes and constants are made once."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[Hashable, TensorProto] = {}
        self._made: ChainMap[Hashable, str] = ChainMap()
        self._names = (f"_{number}" for number in count())

    def constant(self, value: Any) -> "Symbol":
        array = np.asarray(value)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, next(self._names))
        return Symbol(self, self.constants[key].name, array)

    def emit(self, operator: str, inputs: Sequence[Any], example: Any, **attributes: Any) -> Any:
        """Add a node. `example` has its result's type, and its shape for one sample."""
        names = [(x if isinstance(x, Symbol) else self.constant(x)).name for x in inputs]
        key = operator, *names, repr(attributes)
        if key not in self._made:
            self._made[key] = next(self._names)
            self.nodes.append(helper.make_node(operator, names, [self._made[key]], **attributes))
        return Symbol(self, self._made[key], np.asarray(example))

    def cast(self, value: Any, dtype: Any) -> Any:
        if not isinstance(value, Symbol):
            return self.constant(np.asarray(value, dtype))
        if value.dtype == dtype:
            return value.copy()
        return self.emit("Cast", [value], np.zeros(value.shape, dtype), to=element_type(dtype))

    def output(self, value: "Symbol", name: str = "", shape: Any = None) -> ValueInfoProto:
        name = name or next(self._names)
        self.nodes.append(helper.make_node("Identity", [value.name], [name]))
        return helper.make_tensor_value_info(name, element_type(value.dtype), shape)

    def loop(self, steps: Any, state: Variables, body: Callable[[Any], list[Any]]) -> list[Any]:
        """Repeat `body(step)`, which changes `state`. What it returns is stacked by step."""
        trips = self.cast(steps, np.int64)
        before = [trips.name, self.constant(True).name, *(each.name for each in state.values())]
        outer, self.nodes, self._made = self.nodes, [], self._made.new_child()
        step, going = self._fresh(np.array(0)), self._fresh(np.array(True))
        state.update({key: self._fresh(value.example) for key, value in state.items()})
        inputs = [
            helper.make_tensor_value_info(x.name, element_type(x.dtype), [None] * x.ndim)
            for x in (step, going, *state.values())
        ]
        stacked = body(step)
        outputs = [self.output(each) for each in (going, *state.values(), *stacked)]
        graph = helper.make_graph(self.nodes, next(self._names), inputs, outputs)
        self.nodes, self._made = outer, self._made.parents
        state.update({key: self._fresh(value.example) for key, value in state.items()})
        stacks = [self._fresh(each.example[None]) for each in stacked]
        after = [each.name for each in (*state.values(), *stacks)]
        self.nodes.append(helper.make_node("Loop", before, after, body=graph))
        return stacks

    def _fresh(self, example: np.ndarray) -> "Symbol":
        return Symbol(self, next(self._names), example)


class Symbol(NDArrayOperatorsMixin):
    """A value in the graph. The first axis is the batch, which has size 1 in `example`."""

    def __init__(self, builder: Builder, name: str, example: np.ndarray) -> None:
        self.builder, self.name, self.example = builder, name, example
        self.shape, self.ndim, self.dtype = example.shape, example.ndim, example.dtype

    def __len__(self) -> int:
        return len(self.example)

    def __bool__(self) -> bool:
        raise TypeError("a rule that branches on its state cannot be traced")

    def copy(self) -> "Symbol":
        return Symbol(self.builder, self.name, self.example)

    def astype(self, dtype: Any) -> Any:
        return self.builder.cast(self, _widened(dtype))

    def sum(self) -> Any:
        return self.builder.emit("ReduceSum", [self], self.example.sum(), keepdims=0)

    def reshape(self, *shape: int) -> Any:
        result = self.example.reshape(shape)
        return self.builder.emit("Reshape", [self, [0, *result.shape[1:]]], result)

    def transpose(self, *axes: int) -> Any:
        return self.builder.emit("Transpose", [self], self.example.transpose(axes), perm=axes)

    def swapaxes(self, first: int, second: int) -> Any:
        swapped = {first: second, second: first}
        return self.transpose(*(swapped.get(axis, axis) for axis in range(self.ndim)))

    def take(self, index: Any, axis: int) -> Any:
        result = self.example.take(_example(index), axis)
        return self.builder.emit("Gather", [self, index], result, axis=axis)

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        if isinstance(key[-1], np.ndarray):
            return self.take(key[-1].astype(np.int32), len(key) - 1)
        axes = range(self.ndim - len(key), self.ndim) if key[0] is ... else range(len(key))
        cuts = [
            (*part.indices(self.shape[axis]), axis)
            for axis, part in zip(axes, key, strict=True)
            if isinstance(part, slice) and axis > 0
        ]
        starts, ends, strides, cut_axes = zip(*cuts, strict=True)
        return self.builder.emit(
            "Slice", [self, starts, ends, cut_axes, strides], self.example[key]
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        """Takes `...` or a mask. As in NumPy, a fraction is cut off in an integer array."""
        value = self.builder.cast(value, self.dtype)
        if key is not ... or value.shape != self.shape:
            value = _where(True if key is ... else key, value, self)
        self.name = value.name

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        result = self._elementwise(ufunc, inputs)
        for target in options.get("out", ()):
            if isinstance(target, Symbol):
                target[...] = result
                return target
        return result

    def _elementwise(self, ufunc: Any, inputs: Sequence[Any]) -> Any:
        examples = [_example(each) for each in inputs]
        with np.errstate(all="ignore"):
            result = np.asarray(ufunc(*examples))
        common = _widened(np.result_type(*examples, result))
        a, *others = operands = [self.builder.cast(each, common) for each in inputs]
        match ufunc.__name__:
            case "floor_divide" if common.kind == "f":
                return np.floor(a / others[0])
            case "floor_divide":  # ONNX rounds an integer quotient towards zero.
                return self.builder.emit("Div", [a - a % others[0], *others], result.astype(common))
            case "expm1":
                return np.exp(a) - 1
            case "logaddexp":
                gap = -abs(a - others[0])
                return np.maximum(a, *others) + self.builder.emit("Softplus", [gap], result)
        zeros = np.zeros(result.shape, _widened(result.dtype))
        return self.builder.emit(OPERATORS[ufunc.__name__], operands, zeros)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if function is np.asarray:  # With this symbol for its `like`.
            return self.builder.constant(*args)
        return _FUNCTIONS[function](*args, **options)


def _where(condition: Any, a: Any, b: Any) -> Any:
    builder = next(x.builder for x in (condition, a, b) if isinstance(x, Symbol))
    result = np.where(*map(_example, (condition, a, b)))
    dtype = _widened(result.dtype)
    branches = [builder.cast(each, dtype) for each in (a, b)]
    return builder.emit("Where", [condition, *branches], result.astype(dtype))


def _clip(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _pad(x: Symbol, widths: Any, constant_values: float) -> Any:
    fill = np.asarray(constant_values, x.dtype)
    return x.builder.emit("Pad", [x, np.ravel(widths, "F"), fill], np.pad(x.example, widths))


def _concatenate(parts: Sequence[Symbol], axis: int) -> Any:
    result = np.concatenate([each.example for each in parts], axis)
    return parts[0].builder.emit("Concat", parts, result, axis=axis)


def _reduction(operator: str) -> Callable[..., Any]:
    def reduce(x: Symbol, axis: int, keepdims: bool) -> Any:
        result = np.max(x.example, axis, keepdims=keepdims)
        return x.builder.emit(operator, [x, [axis]], result, keepdims=int(keepdims))

    return reduce


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.amax: _reduction("ReduceMax"),
    np.clip: _clip,
    np.concatenate: _concatenate,
    np.pad: _pad,
    np.sum: _reduction("ReduceSum"),
    np.where: _where,
    np.zeros_like: lambda x: _where(True, 0, x),
}
