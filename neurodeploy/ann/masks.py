"""Attention masks that come with the data: an input of 0 and 1, or a test of the token ids.

Whatever a model works out from one such number is a column of a table, in which the host looks the
number up. Where the mask adds minus infinity before a softmax, it adds what a potential can hold.
"""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Add, Affine, Gather, Graph, Lookup, Node, Reshape, Softmax

from .builder import Inexpressible, Value, compact, positions
from .ops import Convolution, Unsupported

HUGE, ENDLESS, HIDING = 1000, 1e30, 256
"""A greater factor or constant before a softmax hides; what stands for infinity; and what is left
of either. A score would have to lead all others by nearly as much to show through."""

COMPARISON = "gives true or false, which rates cannot carry"
_ELSEWHERE = "it fills in a huge number, which can spike only as a mask just before a softmax"


@dataclass(frozen=True)
class Equals:
    """1 or 0. `with_masks` makes it a column of a table, or a blocker."""

    value: float


def equals(a: Any, b: Any) -> Value:
    x, other = (a, b) if isinstance(a, Value) else (b, a)
    if isinstance(other, Value) or np.size(other) > 1:
        raise Inexpressible(f"a comparison {COMPARISON}")
    return x.then(Equals(float(np.ravel(other)[0])))


def truth(mask: Any) -> Any:
    """A tensor of truth values as 1 and 0. If they come from the data, the host checks them."""
    if not isinstance(mask, Value):
        return np.float32(mask)
    tested = any(isinstance(node.op, Equals) for node in mask.builder.upstream([mask]))
    return mask if tested else 1 - equals(mask, 0)


def choose(mask: Value, a: Any, b: Any) -> Value:
    """`a` where the mask is true, and else `b`."""
    shares, terms = (truth(mask), 1 - truth(mask)), []
    hides = any(not isinstance(x, Value) and np.max(x) < -HUGE for x in (a, b))
    for x, share in zip((a, b), shares, strict=True):
        if isinstance(x, Value):
            terms.append(x if hides else x * share)
        elif np.any(x):
            terms.append(share * (np.where(x < -HUGE, -ENDLESS, x) if hides else x))
    return sum(terms[1:], terms[0] if terms else shares[0] * 0)


@dataclass(frozen=True)
class _Column:
    """A tensor that has the `values` of the numbers at these `places` of an input."""

    source: str
    places: np.ndarray
    values: np.ndarray


def _columns(graph: Graph, rows: dict[str, int]) -> dict[str, _Column]:
    found = {
        name: _Column(name, positions(graph.inputs[name]), np.arange(count, dtype=np.float32))
        for name, count in rows.items()
    }
    for node in graph.nodes:
        if len(node.inputs) != 1 or not (given := found.get(node.inputs[0])):
            continue
        match op := node.op:
            case Equals(value):
                found[node.name] = replace(given, values=(given.values == value).astype("f4"))
            case Affine(scale, shift) if scale.size == shift.size == 1:
                with np.errstate(all="ignore"):
                    found[node.name] = replace(given, values=op.apply(np, given.values))
            case Gather() | Reshape() if np.min(getattr(op, "index", 0)) >= 0:
                found[node.name] = replace(given, places=op.apply(np, given.places[None])[0])
    return found


def _softmax_gains(graph: Graph) -> dict[str, tuple[float, bool]]:
    """For what is only added to softmaxes' inputs: its least factor, and whether via a sum."""
    uses: dict[str, list[Any]] = defaultdict(list, {name: [None] for name in graph.outputs})
    gains = {}
    for node in reversed(graph.nodes):
        op, onward = node.op, None
        if uses[node.name] and None not in uses[node.name]:
            factors, sums = zip(*uses[node.name], strict=True)
            gain, summed = gains[node.name] = min(factors), any(sums)
            if isinstance(op, Add | Gather | Reshape):
                onward = gain, summed or isinstance(op, Add)
            elif isinstance(op, Affine) and op.scale.min() > 0 and op.scale.max() <= HUGE:
                onward = gain * float(op.scale.min()), summed
        for name in node.inputs:
            uses[name].append((1.0, False) if isinstance(op, Softmax) and not op.log else onward)
    return gains


def _tabled(graph: Graph, name: str, rows: int, tests: set[str]) -> Graph:
    """With one lookup of the input, from which its embedding, its `tests` and all else read."""
    own, table, numbers = _columns(graph, {name: rows}), f"{name}#table", f"{name}#numbers"
    parts = {numbers: (own[name].places, own[name].values)}
    for node in graph.nodes:
        if isinstance(node.op, Lookup) and node.inputs[0] in own:
            parts[node.name] = own[node.inputs[0]].places, node.op.table
        elif node.name in tests and node.name in own:
            parts[node.name] = own[node.name].places, own[node.name].values
    columns = [values.reshape(rows, -1) for _, values in parts.values()]
    whole, shape = np.hstack(columns), graph.inputs[name]
    starts = dict(zip(parts, np.cumsum([0, *(x.shape[1] for x in columns)]), strict=False))
    nodes = [Node(table, Lookup(whole), (name,), (*shape, whole.shape[1]))]
    for node in (Node(numbers, None, (), shape), *graph.nodes):
        if node.name in parts:
            places, values = parts[node.name]
            index = places.reshape(-1, 1) * whole.shape[1] + starts[node.name]
            index = (index + np.arange(values[0].size)).reshape(node.shape).astype(np.int32)
            nodes.append(replace(node, op=Gather(index), inputs=(table,)))
        else:
            inputs = tuple(numbers if each == name else each for each in node.inputs)
            nodes.append(replace(node, inputs=inputs))
    return replace(graph, nodes=tuple(nodes))


def _scales_hugely(node: Node) -> bool:
    return isinstance(node.op, Affine) and bool(np.abs(node.op.scale).max() > HUGE)


def _masking_inputs(graph: Graph, added: Container[str]) -> dict[str, int]:
    """The inputs from which masks are made, each with how many different numbers it takes."""
    columns = _columns(graph, dict.fromkeys(graph.inputs, 2))
    lengths, masked, weighted = defaultdict(set), set(), set()
    for node in graph.nodes:
        if given := node.inputs and columns.get(node.inputs[0]):
            if isinstance(node.op, Lookup):
                lengths[given.source].add(len(node.op.table) * (given.values.tolist() == [0, 1]))
            elif isinstance(node.op, Convolution):
                weighted.add(given.source)
            elif isinstance(node.op, Equals) or (node.name in added and _scales_hugely(node)):
                masked.add(given.source)
    found = {name: lengths[name] or {2} for name in sorted(masked - weighted)}
    return {name: min(each) for name, each in found.items() if len(each) == 1 and min(each)}


def with_masks(graph: Graph) -> Graph:
    gains = _softmax_gains(graph)
    if not any(isinstance(x.op, Equals) or gains.get(x.name, (0, 0))[1] for x in graph.nodes):
        return graph
    rows = _masking_inputs(graph, gains)
    columns, binary = _columns(graph, rows), {name for name in rows if rows[name] == 2}
    nodes, tests = [], set()
    for node in graph.nodes:
        op, (gain, summed) = node.op, gains.get(node.name, (0, False))
        if isinstance(op, Equals) and node.name not in columns:
            op = Unsupported(f"a comparison {COMPARISON}")
        follows = node.inputs and binary >= set(node.inputs) and not isinstance(op, Lookup)
        if isinstance(op, Equals) or follows:
            binary.add(node.name)
        if isinstance(op, Affine) and summed:
            op = _lessened(op, HIDING / gain, node.name in binary)
        elif isinstance(op, Affine) and node.name in binary and op.scale.min() <= -ENDLESS / 2:
            op = Unsupported(_ELSEWHERE)
        # In a column of its own, a token that is not hidden gets exactly zero.
        if isinstance(op, Equals) or (summed and node.name in binary and isinstance(op, Affine)):
            tests.add(node.name)
        nodes.append(replace(node, op=op))
    graph = replace(graph, nodes=tuple(nodes))
    for name, count in rows.items():
        graph = _tabled(graph, name, count, tests)
    return replace(graph, nodes=graph.upstream(graph.outputs))


def _lessened(op: Affine, size: float, of_mask: bool) -> Affine:
    if not of_mask:
        return Affine(op.scale, compact(np.where(op.shift < -HUGE, -size, op.shift)))
    parts = (np.where(np.abs(x) > HUGE, np.sign(x) * size, x) for x in (op.scale, op.shift))
    return Affine(*map(compact, parts))
