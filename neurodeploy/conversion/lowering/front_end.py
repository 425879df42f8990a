"""Leaves to the host an embedding, and a recurrent model's front end that has learnt nothing."""

from dataclasses import replace

import numpy as np

from neurodeploy.ann.builder import positions
from neurodeploy.ann.ops import Convolution, keeps
from neurodeploy_sim.core.graph import HOST_OPERATIONS, Gather, Graph, Lookup, Node, Project


def is_fourier(rows: np.ndarray) -> bool:
    """Whether the rows are sines and cosines under one window."""
    window = np.sqrt(np.square(rows, dtype=float).mean(axis=0))
    waves = (rows / window.clip(1e-30))[:, window > 1e-3 * window.max()]
    if min(waves.shape) < 8:
        return False
    # Only a sinusoid is, at each place, the same multiple of its two neighbours' sum.
    middle, sides = waves[:, 1:-1], waves[:, :-2] + waves[:, 2:]
    factor = (middle * sides).sum(axis=1) / np.square(middle).sum(axis=1).clip(1e-30)
    return bool(np.abs(sides - factor[:, None] * middle).max() < 1e-3)


def _on_host(node: Node, shape: tuple[int, ...]) -> list[Node] | None:
    """The host's operations for a node whose input has this shape."""
    op = node.op
    if type(op) in HOST_OPERATIONS:
        return [node]
    rows = op.weight.reshape(len(op.weight), -1) if isinstance(op, Convolution) else None
    if rows is None or op.groups > 1 or not is_fourier(rows):
        return None
    taps = np.stack(list(op.window.taps(op.window.pad(positions(shape), -1))), axis=1)
    index = np.moveaxis(taps.reshape(rows.shape[1], *node.shape[1:]), 0, -1)
    windows = Node(f"{node.name}#windows", Gather(index), node.inputs, index.shape)
    size = (*node.shape[1:], len(rows))
    waves = Node(f"{node.name}#fourier", Project(rows), (windows.name,), size)
    back = Gather(np.moveaxis(positions(size), -1, 0))
    return [windows, waves, replace(node, op=back, inputs=(waves.name,))]


def _front_of(graph: Graph, name: str, stuck: set[str]) -> Graph | None:
    """From the input to the last of the `stuck` nodes that nothing learnt or kept precedes."""
    shapes, hosted = {name: graph.inputs[name]}, {}
    for node in graph.nodes:
        own = shapes.keys() >= set(node.inputs) and node.inputs
        if own and (parts := _on_host(node, shapes[node.inputs[0]])):
            shapes[node.name], hosted[node.name] = node.shape, parts
    for last in reversed([each for each in hosted if each in stuck]):
        inner = [node.name for node in graph.upstream({last})]
        read = {x for node in graph.nodes if node.name not in inner for x in node.inputs}
        if not {name, *inner[:-1]} & {*read, *graph.outputs}:
            nodes = tuple(part for each in inner for part in hosted[each])
            return Graph({name: shapes[name]}, nodes, (last,))
    return None


def _embeddings(graph: Graph) -> set[str]:
    """The lookups, and the nodes that join several of them."""
    found, tables = set(), dict[str, set[str]]()
    for node in graph.nodes:
        given = [tables.get(name, set()) for name in node.inputs]
        tables[node.name] = {node.name} if isinstance(node.op, Lookup) else set().union(*given)
        if tables[node.name] and tables[node.name] not in given:
            found.add(node.name)
    return found


def split_front_ends(graph: Graph, stuck: set[str]) -> tuple[Graph, dict[str, Graph]]:
    """The rest of the graph, in which an input stands for its front end's result."""
    fronts, stuck = {}, (stuck if keeps(graph) else set()) | _embeddings(graph)
    for name in graph.inputs if stuck else ():
        if name not in keeps(graph) and (front := _front_of(graph, name, stuck)):
            last, gone = front.nodes[-1], {node.name for node in front.nodes}
            nodes = (
                replace(x, inputs=tuple(name if each == last.name else each for each in x.inputs))
                for x in graph.nodes
                if x.name not in gone
            )
            outputs = tuple(name if each == last.name else each for each in graph.outputs)
            graph = Graph(graph.inputs | {name: last.shape}, tuple(nodes), outputs)
            fronts[name] = front
    return graph, fronts
