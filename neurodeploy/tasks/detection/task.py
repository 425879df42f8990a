"""Detection as a task: answers are boxes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neurodeploy.ann.suppression import Suppression
from neurodeploy.data.sources import ImageFolder
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Affine, Tensor
from neurodeploy_sim.core.network import Network

from ..task import Outputs, Signs, Task
from .boxes import CONFIDENCE, OVERLAP, Boxes, count_shared, decode, share_found
from .classes import backgrounds
from .layout import Layout
from .scoring import Scoring


@dataclass(frozen=True)
class Detection(Task):
    """`classes` counts a candidate's scores, with any background's. `known_names` may not."""

    classes: int
    known_names: list[str] | None = None
    layout: Layout = field(default_factory=Layout)
    suppression: Suppression | None = None

    @property
    def backgrounds(self) -> list[int]:
        """The scores that stand for no object."""
        own = [] if self.layout.background is None else [self.layout.background]
        return backgrounds(self.known_names) or own

    @property
    def names(self) -> list[str]:
        names = list(self.known_names or map(str, range(self.classes)))
        if len(names) < self.classes:
            names.insert(self.backgrounds[0], "background")
        return names

    def candidates(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """From a batch of the model's outputs: corners of (batch, n, 4), and scores by class.

        Corners are in shares of the input, and a background scores zero. Torch tensors keep their
        gradients.
        """
        xp: Any = np
        if not isinstance(outputs[0], np.ndarray):
            import torch as xp
        corners, scores = self.layout.decode(xp, outputs)
        is_object = ~np.isin(range(self.classes), self.backgrounds)
        return corners, Affine(is_object, np.zeros(())).apply(xp, scores)

    def boxes(self, outputs: Outputs, confidence: float = CONFIDENCE) -> list[Boxes]:
        return decode(self.candidates(outputs), confidence, OVERLAP, self.suppression)

    def agreement(self, actual: Outputs, wanted: Outputs) -> float | None:
        """The share of the source's boxes that are found."""
        ours = self.boxes(actual)
        return share_found(self.boxes([each[: len(ours)] for each in wanted]), ours)[0]

    def answers(self, outputs: Outputs) -> int:
        return sum(map(len, self.boxes(outputs)))

    def distance(self, actual: Outputs, wanted: Outputs) -> np.ndarray:
        pairs = zip(self.boxes(wanted), self.boxes(actual), strict=True)
        return np.array([len(a) + len(s) - 2 * count_shared(a, s) for a, s in pairs])

    def losses(self, actual: Sequence[Tensor], wanted: Sequence[Tensor]) -> list[Tensor]:
        """A box counts as far as the source believes in it."""
        (boxes, scores), (true_boxes, true_scores) = map(self.candidates, (actual, wanted))
        weights = (true_scores.amax(dim=-1, keepdim=True).clamp(0, 1) + 1e-3).sqrt()
        return super().losses([boxes * weights, scores], [true_boxes * weights, true_scores])

    def projection(self, outputs: Sequence[Tensor], signs: Signs, usual: Outputs) -> Tensor:
        """The log-odds of likely boxes, and their corners against their size."""
        boxes, scores = self.candidates(outputs)
        scores = scores.clamp(1e-6, 1 - 1e-6)
        belief = scores.detach() * (scores.detach() / 0.1).clamp(max=1)
        size = (boxes[..., 2:] - boxes[..., :2]).detach().abs().repeat(1, 1, 2) + 0.01
        parts = (scores.logit(), belief), (boxes / size, belief.amax(-1, keepdim=True))
        moved = ((x * signs(x) * (w * len(x) / w.sum()).sqrt()).sum() for x, w in parts)
        return sum(moved)

    def augment(
        self, rng: np.random.Generator, first: np.ndarray, second: np.ndarray, is_image: bool
    ) -> np.ndarray:
        return super().augment(rng, first, second, min(first.shape[1:]) > 1)

    def scorer(self, network: Network, inputs: Any, truth: Any, steps: Any) -> Scoring | None:
        """`truth` names the annotations, if they are not in a usual place."""
        try:
            is_files = isinstance(inputs, ImageFolder)
            return Scoring.open(self, network, inputs, truth, steps) if is_files else None
        except NeuroDeployError as error:
            if truth:
                raise
            warnings.warn(f"mAP is left out. {error}", stacklevel=3)  # Nobody asked for it.
            return None
