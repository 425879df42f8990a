"""Reading a class off a model's output, and off users' labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, get_args

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph, Reshape, Tensor
from neurodeploy_sim.core.network import Network

from . import TaskName
from .task import Outputs, Signs, Task

RIVALS = 8
MANY = 32
"""So many samples in a row do not all get a classifier's class 1."""
TASKS = get_args(TaskName)
NEAR_CHANCE = (
    "The accuracy is near chance, so the labels probably do not fit the model. Check their order "
    "(--classes, --class-order, --label-order) and the preprocessing."
)


def is_near_chance(accuracy: float, tally: np.ndarray) -> bool:
    """Whether Cohen's kappa is under 0.2. `tally` counts the answers and the labels by class."""
    chance = float(tally[0] @ tally[1] / tally[1].sum() ** 2)
    return accuracy < min(chance + 0.2 * (1 - chance), 0.75)


def _are_probabilities(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1)


@dataclass(frozen=True)
class Classifier(Task):
    """The greatest of `outputs` scores wins. A single score means class 1 above `threshold`."""

    outputs: int
    threshold: float = 0
    known_names: list[str] | None = None

    @property
    def is_certain(self) -> bool:
        """One score that is no probability may be a regression's, whose sign says nothing."""
        return self.outputs > 1 or bool(self.threshold)

    def agreement(self, actual: Outputs, wanted: Outputs) -> float | None:
        ours, theirs = self.decide(actual[0]), self.decide(wanted[0])
        return (
            float(np.mean(ours == theirs[: len(ours)]))
            if self.is_certain or np.ptp(theirs)
            else None
        )

    def _logits(self, scores: Any, probabilities: bool) -> Any:
        """One for each class, of an array or a tensor."""
        scores = scores.reshape(len(scores), -1)
        if self.outputs == 1:
            scores = scores[:, [0, 0]] * 1
            scores[:, 0] = 1 - scores[:, 1] if self.threshold else 0
        if not (self.threshold or (probabilities and self.outputs > 1)):
            return scores
        return (
            np.log(scores.clip(1e-30))
            if isinstance(scores, np.ndarray)
            else scores.clip(1e-30).log()
        )

    def chances(
        self, actual: np.ndarray, wanted: np.ndarray, others: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best classes of `others`, and how often each wins if their scores get these errors.

        Errors meet scores rank by rank. Few samples hold few close calls, so this varies far less
        between draws than their own agreement does.
        """
        ours, theirs, scores = (
            self._logits(each.astype(float), _are_probabilities(others))
            for each in (actual, wanted[: len(actual)], others)
        )
        ranks, classes = (
            np.argsort(-x, axis=1, kind="stable")[:, :RIVALS] for x in (theirs, scores)
        )
        errors = np.take_along_axis(ours - theirs, ranks, 1)
        winners = (np.take_along_axis(scores, classes, 1)[:, None] + errors).argmax(axis=2)
        return classes, (winners[..., None] == np.arange(classes.shape[1])).mean(axis=1)

    def targets(self, labels: np.ndarray, wanted: Outputs) -> np.ndarray:
        classes = self.classes_of(labels)
        return super().targets(labels, wanted) if classes is None else classes.astype(np.int64)

    def label_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        """The cross-entropy."""
        if targets.is_floating_point():
            return super().label_loss(output, targets)
        logits = self._logits(output, _are_probabilities(output.detach()))
        return -logits.log_softmax(dim=1).gather(1, targets[:, None]).mean()

    def projection(self, outputs: Sequence[Tensor], signs: Signs, usual: Outputs) -> Tensor:
        """What counts is the winner's lead over its nearest rivals, against the usual lead."""
        if self.outputs == 1:
            return super().projection(outputs, signs, usual)
        scores, known = outputs[0].flatten(1), usual[0].reshape(len(usual[0]), -1)
        if _are_probabilities(known):
            scores, known = scores.clamp(min=1e-30).log(), np.log(known.clip(1e-30))
        lead = float(np.diff(np.sort(known)[:, -2:]).mean()) or 1
        ranked = scores.topk(min(self.outputs, RIVALS)).values
        leads = (ranked[:, :1] - ranked[:, 1:]) / lead
        shares = (-4 * leads.detach()).softmax(dim=1).sqrt()
        rest = super().projection(outputs[1:], signs, usual[1:])
        return (leads * shares * signs(leads)).sum() + rest

    def distance(self, actual: Outputs, wanted: Outputs) -> np.ndarray:
        differ = self.decide(actual[0]) != self.decide(wanted[0])
        return differ * super().distance(actual[:1], wanted[:1])

    def decide(self, output: np.ndarray) -> np.ndarray:
        """Each sample's class, or -1 if it got no answer."""
        scores = output.reshape(len(output), -1)
        classes = scores.argmax(axis=1) if self.outputs > 1 else scores[:, 0] > self.threshold
        return np.where(np.isnan(scores[:, 0]), -1, classes)

    def tally(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        classes = (each[each >= 0].astype(int) for each in (answers, labels))
        return np.stack([np.bincount(each, minlength=max(self.outputs, 2)) for each in classes])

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


def recognise_task(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> TaskName:
    """A model that gives its input back, as an autoencoder does, is no classifier. Nor is one whose
    one output is no probability and yet always positive, as a price or a length is.
    """
    given, answer = (each[0].reshape(len(each[0]), -1) for each in (inputs, outputs))
    if answer.shape[1] == 1 and len(answer) >= MANY and answer.min() > 0 and answer.max() > 1:
        return "regression"
    if given.shape == answer.shape and given.shape[1] > 1 and answer.std() > 0:
        return "regression" if np.corrcoef(given.ravel(), answer.ravel())[0, 1] > 0.5 else "auto"
    return "auto"


def is_mask(outputs: np.ndarray) -> bool:
    """Whether these are many shares between 0 and 1, of which no one is meant to win."""
    rows = outputs.reshape(len(outputs), -1)
    return _are_probabilities(rows) and float(np.median(rows.sum(axis=1))) > 2


def task_of(network: Network) -> str:
    return network.metadata.get("conversion", {}).get("task", "auto")


def classifier_for(graph: Graph, labelled: bool = False, task: str = "auto") -> Classifier | None:
    """A model, or a network's tail, classifies if its first output is one vector of scores."""
    shape = graph.output_shapes[0]
    if task not in TASKS:
        raise NeuroDeployError(f"task is {task!r}. Choose from {', '.join(map(repr, TASKS))}.")
    if task not in ("auto", "classification"):
        return None
    if prod(shape) != max(shape, default=1):
        if labelled or task == "classification":
            raise NeuroDeployError(
                f"Labels and classes need a classifier, but the model's first output has shape "
                f"{shape}. Leave them out to compare the outputs numerically."
            )
        return None
    nodes = {node.name: node for node in graph.nodes}
    last = nodes.get(graph.outputs[0])
    while last and isinstance(last.op, Reshape):
        last = nodes.get(last.inputs[0])
    probability = last is not None and getattr(last.op, "name", "") == "sigmoid"
    return Classifier(prod(shape), 0.5 * probability)
