"""The interface of a task, with what suits plain numbers: a regression."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np

from neurodeploy.results.checks import Check
from neurodeploy.results.tables import Table
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Tensor
from neurodeploy_sim.core.network import Network

from .augmentation import blend, mix_images

Outputs = Sequence[np.ndarray]
Signs = Callable[[Tensor], Tensor]
"""Draws +1 or -1 for each of a tensor's values."""


class Score(Protocol):
    def summary(self) -> Table: ...

    def to_dict(self) -> dict[str, Any]: ...

    def check(self, steps: int) -> Check | None: ...

    def kept(self) -> tuple[str, list[float | None]]: ...


class Scorer(Protocol):
    """A score against ground truth that is more than one label a sample."""

    def read(self, outputs: list[Outputs]) -> list[Any]:
        """From a batch's outputs, the source's and then the sweep's, to one reading a sample."""

    def score(self, readings: Iterable[Any], /) -> Score: ...


class Task:
    """In the scores, `wanted` may go on with samples that `actual` lacks."""

    known_names: list[str] | None = None

    def agreement(self, actual: Outputs, wanted: Outputs) -> float | None:
        """The share of the source's answers that are kept, if the task has answers."""
        return None

    def answers(self, outputs: Outputs) -> int:
        """How many answers an agreement on these samples rests on."""
        return len(outputs[0])

    def distance(self, actual: Outputs, wanted: Outputs) -> np.ndarray:
        """How badly each sample fares; zero where there is nothing to show."""
        pairs = zip(actual, wanted, strict=True)
        return np.max([np.abs(a - w).reshape(len(a), -1).max(axis=1) for a, w in pairs], axis=0)

    def losses(self, actual: Sequence[Tensor], wanted: Sequence[Tensor]) -> list[Tensor]:
        """Each output's squared error over its variance, from torch tensors."""
        pairs = zip(actual, wanted, strict=True)
        return [(a - w).square().mean() / (w.var(correction=0) + 1e-20) for a, w in pairs]

    def targets(self, labels: np.ndarray, wanted: Outputs) -> np.ndarray:
        """Users' labels, checked, as `label_loss` takes them."""
        shape = wanted[0].shape[1:]
        fits = labels.dtype.kind in "biuf" and labels[0].size == wanted[0][0].size
        if len(wanted) > 1 or not fits or not np.isfinite(labels).all():
            raise NeuroDeployError(
                f"Labels must be classes, or finite values for a model's only output, here of "
                f"shape {shape}. Without labels, the network learns to follow the model."
            )
        return labels.reshape(-1, *shape).astype(np.float32)

    def label_loss(self, output: Tensor, targets: Tensor) -> Tensor:
        return Task.losses(self, [output], [targets])[0].log1p()

    def projection(self, outputs: Sequence[Tensor], signs: Signs, usual: Outputs) -> Tensor:
        """A random sum of torch outputs, which errors move by about the harm that they do.

        A move of 1 in each sample is useless. `usual` has the outputs for many samples.
        """
        spreads = (each.var(axis=0, dtype=float).sum() or 1 for each in usual)
        moved = ((x * signs(x)).sum() / s**0.5 for x, s in zip(outputs, spreads, strict=True))
        return sum(moved)

    def augment(
        self, rng: np.random.Generator, first: np.ndarray, second: np.ndarray, is_image: bool
    ) -> np.ndarray:
        """A new sample from two, all of (channels, height, width). The source model labels it."""
        return (mix_images if is_image else blend)(rng, first, second)

    def scorer(self, network: Network, inputs: Any, truth: Any, steps: Any) -> Scorer | None:
        """For these inputs and each of these step counts, if the task has such a score."""
        return None
