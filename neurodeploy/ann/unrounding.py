"""Takes the quantisers out of a graph. Their rounding goes, and their clipping may stay.

Quantising tools fold a ReLU or a ReLU6 into the range that follows it, so a range that starts at
zero is an activation. Any other range stays only where that takes no further neurons.
"""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import (
    Add,
    Affine,
    Function,
    Gather,
    Graph,
    Multiply,
    Node,
    Reshape,
    Softmax,
)

from .builder import compact
from .ops import Convolution, MaxPooling, SumPooling
from .quantised import Quantiser


@dataclass(frozen=True, eq=False)
class _Bounds:
    """Quantisers, ReLUs and clips in a row. It is `stated` if one of them is no quantiser."""

    low: Any
    high: Any
    stated: bool

    def function(self) -> Function:
        if np.isinf(self.high).all() and not np.any(self.low):
            return Function("relu")
        return Function("clip", (compact(self.low), compact(self.high)))


def _bounds(op: Any) -> _Bounds | None:
    match op:
        case Quantiser(_, low, high):
            return _Bounds(low, high, False)
        case Function("relu"):
            return _Bounds(0, np.inf, True)
        case Function("clip", (low, high)):
            return _Bounds(low, high, True)
    return None


def is_nonnegative(op: Any, inputs_are: bool = False) -> bool:
    """Whether an operation's result is sure to be."""
    match op:
        case Function("abs" | "exp" | "sigmoid" | "softplus") | Softmax(log=False):
            return True
        case Affine(scale, shift):
            return inputs_are and scale.min() >= 0 and shift.min() >= 0
        case Add() | Multiply() | Reshape() | Gather() | SumPooling() | MaxPooling():
            return inputs_are
    bounds = op if isinstance(op, _Bounds) else _bounds(op)
    return bounds is not None and bool(np.min(bounds.low) >= 0)


def _without(graph: Graph, dropped: set[str]) -> Graph:
    """A part of a layer, such as `conv#affine`, takes the name of the node that goes after it."""
    sources: dict[str, str] = {}
    names: dict[str, str] = {}
    for node in graph.nodes:
        if node.name in dropped:
            source = sources[node.name] = sources.get(node.inputs[0], node.inputs[0])
            if "#" in source and "#" not in node.name and source not in graph.inputs:
                names.setdefault(source, node.name)

    def final(name: str) -> str:
        name = sources.get(name, name)
        return names.get(name, name)

    kept = (node for node in graph.nodes if node.name not in dropped)
    nodes = (replace(x, name=final(x.name), inputs=tuple(map(final, x.inputs))) for x in kept)
    return Graph(graph.inputs, tuple(nodes), tuple(map(final, graph.outputs)))


def _merged(graph: Graph) -> Graph:
    """With one `_Bounds` for each row of them."""
    uses, dropped = graph.count_uses(), set()
    nodes: dict[str, Node] = {}
    firsts: dict[str, str] = {}
    for node in graph.nodes:
        nodes[node.name] = node
        if not (bounds := _bounds(node.op)):
            continue
        first = firsts.get(node.inputs[0]) if uses[node.inputs[0]] == 1 else None
        if first:
            before = nodes[first].op
            low, high = (np.clip(x, bounds.low, bounds.high) for x in (before.low, before.high))
            bounds = _Bounds(low, high, before.stated or bounds.stated)
            dropped.add(node.name)
        first = firsts[node.name] = first or node.name
        nodes[first] = replace(nodes[first], op=bounds)
    return _without(replace(graph, nodes=tuple(nodes.values())), dropped)


def _costs_nothing(graph: Graph) -> set[str]:
    """Where a weighted sum must become spikes anyway, or is left to the host."""
    summed, spiking = set[str](), set[str]()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Convolution | SumPooling | MaxPooling) or node.name in spiking:
            spiking.update(node.inputs)
        passes = isinstance(node.op, Affine | Reshape | Gather) and node.name in summed
        if passes or isinstance(node.op, Convolution | SumPooling):
            summed.update(node.inputs)
    return summed | ({node.name for node in graph.nodes} - spiking)


def without_quantisers(graph: Graph) -> Graph:
    graph = _merged(graph)
    free, uses = _costs_nothing(graph), graph.count_uses()
    sizes = {node.name: prod(node.shape) for node in graph.nodes}
    weighted, sums, nonnegative, dropped = set[str](), set[str](), set[str](), set[str]()
    nodes = []
    for node in graph.nodes:
        name, op, inputs = node.name, node.op, set(node.inputs)
        is_sum = len(inputs) == 1 and inputs <= sums and uses[node.inputs[0]] == 1
        if isinstance(op, _Bounds):
            rectifies = np.min(op.low) >= 0 and not inputs <= nonnegative
            acts = rectifies or (is_sum and name in free and np.isfinite(op.high).all())
            idle = inputs <= nonnegative and op.function().name == "relu"
            if (op.stated and not idle) or (acts and inputs <= weighted):
                node = replace(node, op=op.function())
            else:
                dropped.add(name)
                op = Reshape(node.shape)
        moves = isinstance(op, Affine | Reshape | Gather) and is_sum
        if isinstance(op, Convolution | Add) or (moves and sizes[name] == sizes[node.inputs[0]]):
            sums.add(name)
        if isinstance(op, Convolution) or inputs & weighted:
            weighted.add(name)
        if is_nonnegative(op, inputs <= nonnegative):
            nonnegative.add(name)
        nodes.append(node)
    return _without(replace(graph, nodes=tuple(nodes)), dropped)
