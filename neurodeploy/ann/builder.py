"""Builds a graph from arithmetic on symbolic tensors. Every reader goes through it.

Readers trace one sample, so a `Value` has the source model's shape at batch 1. Its node has that
shape without the leading 1, or all of it where the model has folded the batch axis away.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Add, Affine, Function, Gather, Graph, Multiply, Node, Reshape

from .ops import Unsupported

Shape = tuple[int, ...]


class Inexpressible(Exception):
    """An operator, as it is used here, has no equivalent in the graph. The message says why."""


MISFITS = (AttributeError, TypeError, ValueError, IndexError, ZeroDivisionError)
"""What an operator's entry raises on arguments that it was not written for.

A tensor where it wants a constant is one case, and the empty result of a blocker is another.
"""


def per_sample(shape: Shape) -> Shape:
    return shape[1:] if shape[:1] == (1,) else shape


def positions(shape: Shape) -> np.ndarray:
    return np.arange(prod(shape), dtype=np.int32).reshape(shape)


def compact(constant: Any) -> np.ndarray:
    """The smallest float32 array that broadcasts to the same values."""
    array = np.asarray(constant, np.float32)
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and (array == array.take([0], axis)).all():
            array = array.take([0], axis)
    while array.shape[:1] == (1,):
        array = array.reshape(array.shape[1:])
    return array.copy()


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that depends on the model's input. Arithmetic on it adds nodes to the graph."""

    builder: "Builder"
    name: str
    shape: Shape

    __array_ufunc__ = None  # Makes `array + value` call `__radd__`.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def core(self) -> "Value":
        """The tensor that an operation's name goes to, if this one is only another form of it."""
        return self

    def then(self, op: Any, shape: Shape | None = None) -> "Value":
        return self.builder.add(op, [self], self.shape if shape is None else shape)

    def reshape(self, shape: Sequence[int]) -> "Value":
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        if per_sample(shape) == per_sample(self.shape):
            return replace(self, shape=shape)
        return self.then(Reshape(per_sample(shape)), shape)

    def rearrange(self, move: Callable[[np.ndarray], np.ndarray]) -> "Value":
        """Do to this tensor what `move` does to an array of positions; -1 stands for zero."""
        node = self.builder.producer(self)
        if node is None or not isinstance(node.op, Gather) or len(node.inputs) > 1:
            return self.builder.gather([self], move(positions(self.shape)))
        # Rearranging the earlier index lets two moves that undo each other vanish.
        return self.builder.gather(
            [self.builder.value(node.inputs[0])], move(node.op.index.reshape(self.shape))
        )

    def transpose(self, axes: Sequence[int]) -> "Value":
        return self.rearrange(lambda index: index.transpose(axes))

    def broadcast(self, *shapes: Shape) -> "Value":
        shape = np.broadcast_shapes(self.shape, *shapes)
        if prod(shape) == self.size:
            return self.reshape(shape)
        return self.rearrange(lambda index: np.broadcast_to(index, shape))

    def function(self, name: str, *parameters: Any) -> "Value":
        x = self.broadcast(*(np.shape(constant(each)) for each in parameters))
        return x.then(Function(name, tuple(map(compact, parameters))))

    def affine(self, scale: Any = 1, shift: Any = 0) -> "Value":
        x = self.broadcast(np.shape(constant(scale)), np.shape(constant(shift)))
        op = Affine(compact(scale), compact(shift))
        if not np.isfinite(op.scale).all():
            raise Inexpressible("it scales by NaN or infinity; check its weights and variances")
        return x.then(op) if (op.scale != 1).any() or op.shift.any() else x

    def _combine(self, op: Add | Multiply, other: "Value") -> "Value":
        a, b = self.broadcast(other.shape), other.broadcast(self.shape)
        return self.builder.add(op, [a, b], a.shape)

    def __add__(self, other: Any) -> "Value":
        return self._combine(Add(), other) if isinstance(other, Value) else self.affine(1, other)

    def __mul__(self, other: Any) -> "Value":
        return self._combine(Multiply(), other) if isinstance(other, Value) else self.affine(other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Value":
        return self.affine(-1)

    def __sub__(self, other: Any) -> "Value":
        return self + -other

    def __rsub__(self, other: Any) -> "Value":
        return self.affine(-1, other)

    def __truediv__(self, other: Any) -> "Value":
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> "Value":
        return self**-1 * other

    def __mod__(self, other: Any) -> "Value":
        return self - (self / other).function("floor") * other

    def __pow__(self, exponent: Any) -> "Value":
        return self.function("power", exponent)

    def __rpow__(self, base: Any) -> "Value":
        return (self * np.log(base)).function("exp")


def constant(operand: Any) -> Any:
    if isinstance(operand, Value):
        raise Inexpressible("its weights or settings depend on the input")
    return operand


class Builder:
    """Collects nodes. A reader calls `begin` before each source operation and `end` after it."""

    def __init__(self) -> None:
        self._inputs: dict[str, Shape] = {}
        self._nodes: dict[str, Node] = {}
        self._taken: set[str] = set()
        self._final_names: dict[str, str] = {}
        self._operation = ""
        self._unnamed: set[str] = set()

    def _unique(self, wanted: str) -> str:
        name, repeats = wanted, 0
        while name in self._taken:
            repeats += 1
            name = f"{wanted}_{repeats}"
        self._taken.add(name)
        return name

    def input(self, name: str, shape: Shape, has_batch_axis: bool = True) -> Value:
        self._operation = name = self._unique(name)
        self._inputs[name] = shape
        x = Value(self, name, (1, *shape))
        return x if has_batch_axis else x.reshape(shape)

    def begin(self, name: str) -> None:
        self._operation = self._unique(name)
        self._unnamed = set()

    def end(self, *results: Any) -> None:
        """Give the operation's name to the nodes that hold its results."""
        cores = (x.core for x in results if isinstance(x, Value))
        made = [x.name for x in cores if x.name in self._unnamed]
        for number, name in enumerate(dict.fromkeys(made)):
            self._final_names[name] = self._unique(self._operation) if number else self._operation

    def add(self, op: Any, inputs: Sequence[Value], shape: Shape) -> Value:
        name = self._unique(f"{self._operation}#{type(op).__name__.lower()}")
        shape = tuple(map(int, shape))
        self._nodes[name] = Node(name, op, tuple(x.name for x in inputs), per_sample(shape))
        self._unnamed.add(name)
        return Value(self, name, shape)

    def unsupported(self, reason: str, operands: Sequence[Any], shape: Shape) -> Value:
        return self.add(Unsupported(reason), [x for x in operands if isinstance(x, Value)], shape)

    def value(self, name: str) -> Value:
        shape = self._inputs[name] if name in self._inputs else self._nodes[name].shape
        return Value(self, name, (1, *shape))

    def producer(self, x: Any) -> Node | None:
        return self._nodes.get(x.name) if isinstance(x, Value) else None

    def gather(self, operands: Sequence[Value | np.ndarray], index: np.ndarray) -> Value:
        """Pick from the operands, flattened and joined, constants among them; -1 gives zero."""
        sources: list[Value] = []
        picks = np.full(index.shape, -1, np.int32)
        fill = np.zeros(index.shape, np.float32)
        start = 0
        for operand in operands:
            here = (index >= start) & (index < start + operand.size)
            if not isinstance(operand, Value):
                fill[here] = operand.reshape(-1)[index[here] - start]
            elif here.any():
                picks[here] = index[here] + (sum(x.size for x in sources) - start)
                sources.append(operand)
            start += operand.size
        sources = sources or [x for x in operands if isinstance(x, Value)][:1]
        if len(sources) == 1 and np.array_equal(picks.ravel(), np.arange(sources[0].size)):
            return sources[0].reshape(index.shape)
        gathered = self.add(Gather(picks.reshape(per_sample(index.shape))), sources, index.shape)
        return gathered + fill if fill.any() else gathered

    def finish(self, outputs: Sequence[Value | np.ndarray], names: Sequence[str]) -> Graph:
        """The graph, without the nodes that no output needs. `names` are the outputs'."""
        varying = [x for x in outputs if isinstance(x, Value)]
        if not varying:
            raise NeuroDeployError("The model returns no tensor that depends on its input.")
        self.begin("constant")
        results = [
            x if isinstance(x, Value) else self.gather([x, varying[0]], positions(x.shape))
            for x in outputs
        ]
        for place, (name, x) in enumerate(zip(names, results, strict=True)):
            # A blocker such as non-maximum suppression finds nothing in the zeros that we trace.
            if not x.size and not any(isinstance(n.op, Unsupported) for n in self.upstream([x])):
                self.begin(f"output '{name}'")
                reason = f"it is empty, of shape {x.shape}; leave it out of the model's outputs"
                results[place] = self.unsupported(reason, [x], x.shape)
                self.end(results[place])
        kept = self.upstream(results)
        needed = [*self._inputs, *(node.name for node in kept)]
        final = {name: self._final_names.get(name, name) for name in needed}
        nodes = tuple(
            replace(node, name=final[node.name], inputs=tuple(final[x] for x in node.inputs))
            for node in kept
        )
        return Graph(self._inputs, nodes, tuple(final[x.name] for x in results))

    def upstream(self, results: Sequence[Value]) -> tuple[Node, ...]:
        return Graph({}, tuple(self._nodes.values()), ()).upstream(x.name for x in results)


def number(operands: Sequence[Value | np.ndarray]) -> list[np.ndarray]:
    """Stand-ins to run a rearranging operator on: every element's position, counted from 1.

    They are floats, which every operator takes, and zero padding stays recognisable as 0.
    """
    starts = np.cumsum([1, *(x.size for x in operands)])
    dtype = np.float32 if starts[-1] <= 2**24 else np.float64
    return [
        np.arange(start, start + x.size).astype(dtype).reshape(x.shape)
        for x, start in zip(operands, starts, strict=False)
    ]


def follow(operands: Sequence[Value | np.ndarray], moved: np.ndarray) -> Value:
    """The tensor that an operator makes of `operands`, if it made `moved` of their `number`s."""
    builder = next(x.builder for x in operands if isinstance(x, Value))
    return builder.gather(operands, np.asarray(moved.astype(np.int32) - 1))
