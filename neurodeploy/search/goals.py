"""What a search aims for, and how far a network can be relied on to reach it on new samples."""

from dataclasses import dataclass
from functools import cached_property, partial
from math import ceil, log, sqrt
from typing import Any

import numpy as np
import torch

from neurodeploy.conversion.job import Job
from neurodeploy.tasks.classification import Classifier
from neurodeploy.tasks.held_out import DOUBT, HeldOut
from neurodeploy_sim.core.graph import Lookup

RANKED_SAMPLES = 512
BLEND = 0.2
"""A model has fewer close calls on its training samples than on new ones, and calibration samples
often are those. Mixing this much of another sample in about doubles the close calls of new samples.
What it adds beyond that shows how many the training has hidden."""


def samples_needed(goal: float) -> int:
    """With fewer samples, even a network that agrees on all may well fall short of the goal."""
    return ceil(log(DOUBT) / log(min(goal, 0.999)))


def _standard_error(values: np.ndarray) -> float:
    return float(values.std() / sqrt(len(values)))


@dataclass(frozen=True, eq=False)
class Judge:
    """Gives a network's agreement or, with `labels` for the job's samples, its accuracy."""

    job: Job
    labels: np.ndarray | None = None

    def _mixed(self, own: np.ndarray, other: np.ndarray, share: float) -> np.ndarray:
        """Token ids cannot be averaged, so that share of them is swapped."""
        if any(isinstance(node.op, Lookup) for node in self.job.graph.nodes):
            return np.where(np.random.default_rng(0).random(own.shape) < share, other, own)
        return own + share * (other - own)

    def _of_source(self, blend: float) -> np.ndarray:
        samples, scores = self.job.samples[:RANKED_SAMPLES], []
        others = samples[np.random.default_rng(0).permutation(len(samples))]
        for own, other in zip(samples.batches(16), others.batches(16), strict=True):
            mixed = [
                torch.tensor(self._mixed(*pair, blend)) for pair in zip(own, other, strict=True)
            ]
            with torch.no_grad():
                scores.append(self.job.graph.run(torch, mixed)[0].numpy())
        return np.concatenate(scores)

    @cached_property
    def _scores(self) -> np.ndarray:
        return self._of_source(0)

    @cached_property
    def _blended(self) -> np.ndarray:
        return self._of_source(BLEND)

    @cached_property
    def best(self) -> float:
        """What the source model itself reaches."""
        task: Any = self.job.task
        if self.labels is None:
            return 1.0
        return float(np.mean(task.decide(self._scores) == self.labels[:RANKED_SAMPLES]))

    def __call__(self, held_out: HeldOut) -> float:
        """A standard error below the estimate. Without answers to agree on, one less the error."""
        task: Any = self.job.task
        found = held_out.agreement
        if found is None and self.labels is None:
            return 1 - held_out.error
        wanted = [each[: held_out.samples] for each in self.job.wanted]
        if found is not None and not isinstance(task, Classifier):
            return found - sqrt(found * (1 - found) / task.answers(wanted))
        chances = partial(task.chances, held_out.outputs[0], wanted[0])
        classes, shares = chances(self._scores)
        if self.labels is not None:
            right = classes == self.labels[:RANKED_SAMPLES, None]
            lost = right[:, 0] - (shares * right).sum(axis=1)
            return self.best - max(float(lost.mean()) + _standard_error(lost), 0)
        own, blended = 1 - shares[:, 0], 1 - chances(self._blended)[1][:, 0]
        hidden = blended.mean() - own.mean() + _standard_error(blended)
        return min(found or 0, 1 - float(max(own.mean() + _standard_error(own), hidden)))
