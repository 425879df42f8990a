"""A graph of tensor operations, and the weightless operations that the host can run.

The source model is such a graph, and so is the tail that turns a spiking network's read-out into
the model's outputs. Shapes leave out the batch axis. `apply` takes `xp`, which is either NumPy or
torch, so that both use one definition.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from math import pi, sqrt
from types import ModuleType
from typing import Any

import numpy as np

from .errors import NeuroDeployError

Tensor = Any


def _constant(xp: ModuleType, value: np.ndarray, like: Tensor) -> Tensor:
    if xp is np:  # Lava bundles run this under NumPy 1, whose arrays have no device.
        return np.asarray(value, like.dtype)
    return xp.asarray(value, dtype=like.dtype, device=like.device)


def _erf(xp: ModuleType, x: Tensor) -> Tensor:
    if xp is np:
        from scipy.special import erf  # Slow to import, and rarely needed.

        return erf(x)
    return xp.erf(x)


def _softplus(xp: ModuleType, x: Tensor) -> Tensor:
    return xp.logaddexp(x, xp.zeros_like(x))


def _sigmoid(xp: ModuleType, x: Tensor) -> Tensor:
    if xp is not np:
        return xp.sigmoid(x)
    with np.errstate(over="ignore"):  # An infinite divisor gives the right answer.
        return 1 / (1 + np.exp(-x))


def _staircase(xp: ModuleType, x: Tensor, step: Tensor, top: Tensor) -> Tensor:
    """x to the nearest step, from 0 to `top`. Its gradient is the clip's, as in QCFS training."""
    ramp = xp.clip(x, xp.zeros_like(top), top)
    stairs = xp.clip(xp.floor(x / step + 0.5) * step, xp.zeros_like(top), top)
    return stairs if xp is np else stairs.detach() + (ramp - ramp.detach())


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "abs": lambda xp, x: xp.abs(x),
    "clip": lambda xp, x, low, high: xp.clip(x, low, high),
    "elu": lambda xp, x, alpha: xp.where(x > 0, x, alpha * xp.expm1(xp.clip(x, None, 0))),
    "erf": _erf,
    "exp": lambda xp, x: xp.exp(x),
    "floor": lambda xp, x: xp.floor(x),
    "gelu": lambda xp, x: x * (1 + _erf(xp, x / sqrt(2))) / 2,
    "gelu_tanh": lambda xp, x: x * (1 + xp.tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))) / 2,
    "hardswish": lambda xp, x: x * xp.clip(x + 3, 0, 6) / 6,
    "leaky_relu": lambda xp, x, slope: xp.where(x > 0, x, x * slope),
    "log": lambda xp, x: xp.log(x),
    "mish": lambda xp, x: x * xp.tanh(_softplus(xp, x)),
    "power": lambda xp, x, exponent: x**exponent,
    "relu": lambda xp, x: np.maximum(x, 0) if xp is np else xp.relu(x),
    "round": lambda xp, x: np.rint(x) if xp is np else xp.round(x),
    "sigmoid": _sigmoid,
    "silu": lambda xp, x: x * _sigmoid(xp, x),
    "softplus": _softplus,
    "staircase": _staircase,
    "tanh": lambda xp, x: xp.tanh(x),
}


@dataclass(frozen=True, eq=False)
class Function:
    """One of `FUNCTIONS`, element by element. Parameters broadcast against the input."""

    name: str
    parameters: tuple[np.ndarray, ...] = ()

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        return FUNCTIONS[self.name](xp, x, *(_constant(xp, p, x) for p in self.parameters))


@dataclass(frozen=True, eq=False)
class Affine:
    """x * scale + shift, with constants that broadcast against the input."""

    scale: np.ndarray
    shift: np.ndarray

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        return x * _constant(xp, self.scale, x) + _constant(xp, self.shift, x)


@dataclass(frozen=True)
class Add:
    """The sum of two tensors of one shape."""

    def apply(self, xp: ModuleType, a: Tensor, b: Tensor) -> Tensor:
        return a + b


@dataclass(frozen=True)
class Multiply:
    """The product of two tensors of one shape."""

    def apply(self, xp: ModuleType, a: Tensor, b: Tensor) -> Tensor:
        return a * b


@dataclass(frozen=True)
class Reshape:
    shape: tuple[int, ...]

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self.shape)


@dataclass(frozen=True, eq=False)
class Gather:
    """Any rearrangement. `index` points into the inputs, flattened and joined; -1 gives zero."""

    index: np.ndarray

    def apply(self, xp: ModuleType, *inputs: Tensor) -> Tensor:
        flat = [x.reshape(len(x), -1) for x in inputs]
        if self.index.min(initial=0) < 0:
            flat.append(xp.zeros_like(flat[0][:, :1]))
        joined = xp.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]
        if xp is np:
            return joined.take(self.index, axis=1)
        return joined[:, xp.asarray(self.index, device=joined.device)]


@dataclass(frozen=True)
class Softmax:
    """Softmax, or its logarithm, along `axis`, which is negative: it counts from the end."""

    axis: int
    log: bool = False

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        shifted = x - xp.amax(x, axis=self.axis, keepdims=True)
        logarithm = shifted - xp.log(xp.sum(xp.exp(shifted), axis=self.axis, keepdims=True))
        return logarithm if self.log else xp.exp(logarithm)


@dataclass(frozen=True, eq=False)
class Project:
    """The last axis onto each row of a fixed `basis`, such as Fourier's.

    It sums in float64, so that the result does not depend on the batch or on the library.
    """

    basis: np.ndarray

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        wide = xp.asarray(x, dtype=xp.float64)
        return xp.asarray(wide @ _constant(xp, self.basis.T, wide), dtype=x.dtype)


@dataclass(frozen=True, eq=False)
class Lookup:
    """An embedding: each value is the number of a row of the `table`."""

    table: np.ndarray

    def check(self, x: Tensor) -> None:
        if (wrong := (x % 1 != 0) | (x < 0) | (x >= len(self.table))).any():
            raise NeuroDeployError(
                f"The data holds {float(x[wrong][0]):g}, where the model takes whole numbers from "
                f"0 to {len(self.table) - 1}. Pass token ids and masks as they are, unscaled."
            )

    def apply(self, xp: ModuleType, x: Tensor) -> Tensor:
        if xp is not np or isinstance(x, np.ndarray):  # The ONNX export has no values.
            self.check(x)
        if xp is np:
            return np.asarray(self.table, like=x).take(x.astype(np.int64), 0)
        return _constant(xp, self.table, x)[x.long()]


HOST_OPERATIONS = (Function, Affine, Add, Multiply, Reshape, Gather, Softmax, Project, Lookup)


@dataclass(frozen=True, eq=False)
class Node:
    """An operation and the shape of its result. `name` is unique, and is the source model's."""

    name: str
    op: Any
    inputs: tuple[str, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which they can run, between named inputs and outputs."""

    inputs: dict[str, tuple[int, ...]]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of every tensor."""
        return self.inputs | {node.name: node.shape for node in self.nodes}

    @property
    def output_shapes(self) -> list[tuple[int, ...]]:
        return list(map(self.shapes.__getitem__, self.outputs))

    def count_uses(self) -> Counter[str]:
        """How often each tensor is read, by a node or as an output."""
        return Counter([name for node in self.nodes for name in node.inputs] + list(self.outputs))

    def upstream(self, names: Iterable[str], stop: Collection[str] = ()) -> tuple[Node, ...]:
        """The named nodes and all that they depend on, short of those in `stop`."""
        needed, found = set(names), []
        for node in reversed(self.nodes):
            if node.name in needed and node.name not in stop:
                needed.update(node.inputs)
                found.append(node)
        return tuple(reversed(found))

    def run(
        self,
        xp: ModuleType,
        inputs: Sequence[Tensor],
        observe: Callable[[Node, list[Tensor]], None] | None = None,
    ) -> list[Tensor]:
        """Evaluate a batch. `observe` sees each node with its arguments, and may replace them."""
        values = dict(zip(self.inputs, inputs, strict=True))
        last_use = {name: node for node in self.nodes for name in node.inputs}
        for node in self.nodes:
            arguments = [values[name] for name in node.inputs]
            if observe:
                observe(node, arguments)
            values[node.name] = node.op.apply(xp, *arguments)
            for name in set(node.inputs).difference(self.outputs):
                if last_use[name] is node:
                    del values[name]
        return [values[name] for name in self.outputs]
