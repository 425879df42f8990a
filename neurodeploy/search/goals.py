"""What a search aims for, and how far a network can be relied on to reach it on new samples."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil, log, sqrt
from typing import Any

import numpy as np
import torch

from neurodeploy.conversion.job import Job
from neurodeploy.tasks.classification import Classifier
from neurodeploy.tasks.held_out import DOUBT, HeldOut

RANKED_SAMPLES = 512
BLEND = 0.2
"""A model is surer of its training samples than of new ones, and calibration samples often are
those. With this much of another sample mixed in, its leads are about as small as on new ones."""


def samples_needed(goal: float) -> int:
    """With fewer samples, even a network that agrees on all may well fall short of the goal."""
    return ceil(log(DOUBT) / log(min(goal, 0.999)))


def _less_its_error(values: np.ndarray) -> float:
    return float(values.mean() - values.std() / sqrt(len(values)))


@dataclass(frozen=True, eq=False)
class Judge:
    """Gives a network's agreement or, with `labels` for the job's samples, its accuracy."""

    job: Job
    labels: np.ndarray | None = None

    def _of_source(self, blend: float) -> np.ndarray:
        samples, scores = self.job.samples[:RANKED_SAMPLES], []
        others = samples[np.random.default_rng(0).permutation(len(samples))]
        for own, other in zip(samples.batches(16), others.batches(16), strict=True):
            mixed = [torch.tensor(a + blend * (b - a)) for a, b in zip(own, other, strict=True)]
            with torch.no_grad():
                scores.append(self.job.graph.run(torch, mixed)[0].numpy())
        return np.concatenate(scores)

    @cached_property
    def _scores(self) -> np.ndarray:
        return self._of_source(BLEND if self.labels is None else 0)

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
        classes, shares = task.chances(held_out.outputs[0], wanted[0], self._scores)
        if self.labels is None:
            return min(found or 0, _less_its_error(shares[:, 0]))
        right = classes == self.labels[:RANKED_SAMPLES, None]
        return self.best + min(_less_its_error((shares * right).sum(axis=1) - right[:, 0]), 0)
