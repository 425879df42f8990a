"""Reading a class off a model's output, and off users' labels."""

from dataclasses import dataclass
from math import prod

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.graph import Graph, Reshape


@dataclass(frozen=True)
class Classifier:
    """The greatest of `outputs` scores wins. A single score means class 1 above `threshold`."""

    outputs: int
    threshold: float = 0

    def decide(self, output: np.ndarray) -> np.ndarray:
        scores = output.reshape(len(output), -1)
        return scores.argmax(axis=1) if self.outputs > 1 else 1 * (scores[:, 0] > self.threshold)

    def classes_of(self, labels: np.ndarray | None) -> np.ndarray | None:
        """Class numbers, or None for targets that are not classes, as a regression's are."""
        if labels is None:
            return None
        if labels.dtype.kind not in "biuf":
            raise NeuroDeployError(f"The labels are {labels.dtype}. Pass class numbers.")
        rows = labels.reshape(len(labels), -1)
        if rows.shape[1] > 1:
            one_hot = rows.shape[1] == self.outputs and np.allclose(rows.sum(axis=1), 1, atol=1e-3)
            return rows.argmax(axis=1) if one_hot else None
        known = np.isin(rows[:, 0], np.arange(max(self.outputs, 2)))
        if known.all():
            return rows[:, 0]
        if self.outputs == 1 and labels.dtype.kind == "f":
            return None
        raise NeuroDeployError(
            f"A label is {rows[known.argmin(), 0]}, but the model's classes run from 0 to "
            f"{max(self.outputs - 1, 1)}."
        )


def output_shapes(graph: Graph) -> list[tuple[int, ...]]:
    shapes = graph.inputs | {node.name: node.shape for node in graph.nodes}
    return [shapes[name] for name in graph.outputs]


def classifier_for(graph: Graph, labelled: bool = False) -> Classifier | None:
    """A model, or a network's tail, classifies if its first output is one vector of scores."""
    shape = output_shapes(graph)[0]
    if prod(shape) != max(shape, default=1):
        if labelled:
            raise NeuroDeployError(
                f"Labels need a classifier, but the model's first output has shape {shape}. "
                "Leave them out to compare the outputs numerically."
            )
        return None
    nodes = {node.name: node for node in graph.nodes}
    last = nodes.get(graph.outputs[0])
    while last and isinstance(last.op, Reshape):
        last = nodes.get(last.inputs[0])
    probability = last is not None and getattr(last.op, "name", "") == "sigmoid"
    return Classifier(prod(shape), 0.5 * probability)
