"""Exporters write the shape of the tensor that they traced, often with its batch and time axes."""

from math import prod

import networkx as nx
import numpy as np

from .nodes import NEURON_NODES
from .parts import Axes, sizes

WINDOW_AXES = {"AvgPool2d": 3, "Conv1d": 2, "Conv2d": 3, "SumPool2d": 3}
PARAMETERS = ("scale", "delay", "threshold", "v_threshold", "r", "tau", "tau_mem", "tau_syn")


def sample_axes(graph: nx.DiGraph, source: str) -> Axes:
    """An Input's shape without the leading axes that no node reads."""
    axes = sizes(graph.nodes[source]["fields"], "shape")
    ranks: list[int] = []
    waiting, seen = [(source, False)], {source}
    while waiting:
        name, flat = waiting.pop()
        kind, fields = graph.nodes[name]["kind"], graph.nodes[name]["fields"]
        if kind in WINDOW_AXES:
            ranks.append(WINDOW_AXES[kind])
        elif kind in ("Affine", "Linear"):
            ranks.append(_holding(axes, np.shape(fields.get("weight"))[-1:]) or len(axes))
        else:
            if kind in (*NEURON_NODES, "Scale", "Delay"):
                shapes = (np.shape(fields[key]) for key in PARAMETERS if key in fields)
                ranks += [_of_parameter(axes, shape, flat) for shape in shapes]
            following = [each for each in graph.successors(name) if each not in seen]
            waiting += [(each, flat or kind == "Flatten") for each in following]
            seen.update(following)
    return axes[-max(ranks, default=0) :]


def _holding(axes: Axes, shape: Axes) -> int:
    """The fewest last axes that hold as many values as `shape`, or 0 if none do."""
    rank = next((n for n in range(1, len(axes) + 1) if prod(axes[-n:]) == prod(shape)), 0)
    # Before an image's two axes, a 1 is its channel.
    return 3 if rank == 2 and axes[-3:-2] == (1,) else rank


def _of_parameter(axes: Axes, shape: Axes, flat: bool) -> int:
    """One number fits any shape, so it tells nothing."""
    if flat or len(shape) == 1:
        return _holding(axes, shape) if prod(shape) > 1 else 0
    return len(shape) - (shape[:1] == (1,) and len(shape) != 3)
