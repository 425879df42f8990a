"""Closes the loops of a model that takes its state as an input, and returns the next one."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy.optimize import linear_sum_assignment

from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import Gather, Graph, Node, Reshape

from ..builder import Shape, positions
from ..ops import Keep

_NEVER = 1e9


def _squeezed(shape: Shape) -> Shape:
    return tuple(size for size in shape if size != 1)


def _distances(graph: Graph, start: str) -> list[float]:
    """For each output, the mean number of operations on the shortest ways from an input to it."""
    far = _NEVER / 1e3
    found = {
        name: np.full((1, *shape), far * (name != start)) for name, shape in graph.inputs.items()
    }
    for node in graph.nodes:
        operands = [found[name] - far for name in node.inputs]  # Padding is then far away.
        if isinstance(node.op, Gather | Reshape):
            found[node.name] = node.op.apply(np, *operands) + far
        else:
            nearest = min(each.min(initial=0) for each in operands) + far
            found[node.name] = np.full((1, *node.shape), min(nearest + 1, far))
    return [float(found[name].mean()) for name in graph.outputs]


def pair_states(graph: Graph, states: Sequence[str]) -> list[int]:
    """For each state input, the place of the output that is its next value.

    Among outputs of one shape, the pairs are those with the shortest ways between them, so that an
    LSTM's h and c are told apart in whatever order they come. Of equals, the later output wins.
    """
    shapes, costs = graph.shapes, []
    for rank, name in enumerate(states):
        fits = [_squeezed(shapes[each]) == _squeezed(shapes[name]) for each in graph.outputs]
        disorder = np.abs(np.arange(len(fits)) - (len(fits) - len(states) + rank))
        costs.append(np.where(fits, _distances(graph, name) + 1e-3 * disorder, _NEVER))
    places = dict(zip(*linear_sum_assignment(costs), strict=True))
    reason = (
        "the data has no array for this input, and the model returns nothing of its shape that "
        "could be the next state"
    )
    lone = [x for n, x in enumerate(states) if n not in places or costs[n][places[n]] >= _NEVER]
    if lone:
        raise UnsupportedError(dict.fromkeys(lone, reason))
    return [int(places[rank]) for rank in range(len(states))]


def answers_among(graph: Graph, nexts: Sequence[int]) -> list[int]:
    """The outputs that are no state. A bare cell has none, and answers with its state."""
    places = range(len(graph.outputs))
    return [place for place in places if place not in nexts] or list(places)


def closed(graph: Graph, states: Sequence[str], nexts: Sequence[int]) -> Graph:
    """Each state input becomes a view of what computed tensors were some frames ago.

    A buffer that is only shifted along thus needs no neurons: its places are longer delays.
    """
    shapes = graph.shapes
    moves = {x.name: x for x in graph.nodes if isinstance(x.op, Gather | Reshape)}
    computed = [name for name in shapes if name not in moves and name not in states]
    starts = np.cumsum([1, *(prod(shapes[name]) for name in [*states, *computed])])
    ids = {
        name: start + positions((1, *shapes[name]))
        for name, start in zip([*states, *computed], starts, strict=False)
    }
    for name, node in moves.items():
        ids[name] = node.op.apply(np, *(ids[each] for each in node.inputs))
    follows = np.concatenate([[0], *(ids[graph.outputs[place]].ravel() for place in nexts)])
    origins, delays, first = follows.copy(), np.ones(len(follows), int), starts[len(states)]
    while len(waiting := np.flatnonzero((origins > 0) & (origins < first))):
        done = waiting[~np.isin(origins[waiting], waiting)]
        if not len(done):  # The rest only pass their first zeros round.
            origins[waiting] = 0
        delays[done], origins[done] = delays[origins[done]] + 1, origins[origins[done]]

    inputs = {name: shape for name, shape in graph.inputs.items() if name not in states}
    keeps: dict[str, list[Node]] = {name: [] for name in computed}
    owners, index = np.searchsorted(starts, origins, "right") - 1, np.full(len(origins), -1)
    pasts: dict[str, Shape] = {}
    for owner, delay in np.unique(np.stack([owners, delays], 1)[origins > 0], axis=0).tolist():
        name, here = computed[owner - len(states)], (owners == owner) & (delays == delay)
        index[here] = origins[here] - starts[owner] + sum(map(prod, pasts.values()))
        keep = Keep(shapes[name], f"{name}@{delay}", delay)
        keeps[name].append(Node(f"{keep.past}#keep", keep, (name,), keep.shape))
        pasts[keep.past] = keep.shape
    nodes = [keep for name in inputs for keep in keeps[name]]
    nodes += [Node(x, Gather(index[ids[x][0]]), tuple(pasts), shapes[x]) for x in states]
    nodes += [each for node in graph.nodes for each in (node, *keeps.get(node.name, ()))]
    outputs = tuple(graph.outputs[place] for place in answers_among(graph, nexts))
    return replace(graph, inputs=inputs | pasts, nodes=tuple(nodes), outputs=outputs)
