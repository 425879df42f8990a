"""Spells a recurrent layer out, with cells of its own for each step."""

from collections.abc import Mapping

import numpy as np

from neurodeploy_sim.core.graph import Graph, Node

from ..builder import Builder, Value
from .cells import Scan, join, pick


def scans(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, Scan)]


def layer_names(graph: Graph) -> dict[str, str]:
    """For each scan, the name of its layer. The layers of one stacked module get a number."""
    plain = {node.name: node.name.partition("#")[0] for node in scans(graph)}
    return {
        name: f"{layer}.{[x for x in plain if plain[x] == layer].index(name)}"
        if list(plain.values()).count(layer) > 1
        else layer
        for name, layer in plain.items()
    }


def _steps(name: str, node: Node, operands: Mapping[str, Value]) -> Value:
    x, *given = (operands[each] for each in node.inputs)
    state = [pick(each, 0) if isinstance(each, Value) else each for each in node.op.starts(given)]
    steps = []
    for step in range(node.shape[0]):
        label = f"{name}.t{step}" if node.shape[0] > 1 else name
        x.builder.begin(f"{label}.x")
        x.builder.end(frame := pick(x, (0, step)))
        steps.append(state := node.op.cell.step(label, frame, state))
    x.builder.begin(node.name)
    parts = [each for state in steps for each in state]

    def side_by_side(places: list[np.ndarray], _: int) -> np.ndarray:
        count = len(state)
        return np.array([[np.hstack(places[n : n + count]) for n in range(0, len(parts), count)]])

    return join(parts, side_by_side)


def unrolled(graph: Graph) -> Graph:
    builder, names = Builder(), layer_names(graph)
    values = {name: builder.input(name, shape) for name, shape in graph.inputs.items()}
    for node in graph.nodes:
        if node.name in names:
            made = _steps(names[node.name], node, values)
        else:
            builder.begin(node.name)
            made = builder.add(node.op, [values[each] for each in node.inputs], (1, *node.shape))
        builder.end(made)
        values[node.name] = made
    return builder.finish([values[name] for name in graph.outputs], graph.outputs)
