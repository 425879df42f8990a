"""Detection as a task: answers are boxes."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy.data.dataset import ImageFolder
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph, Tensor
from neurodeploy_sim.core.network import Network

from ..classification import output_shapes
from ..task import Outputs, Signs, Task
from .boxes import (
    CONFIDENCE,
    OVERLAP,
    Boxes,
    boxes_first,
    count_shared,
    decode,
    is_detector,
    share_found,
)
from .classes import Names, backgrounds, model_classes
from .scoring import Scoring


@dataclass(frozen=True)
class Detection(Task):
    classes: int
    known_names: list[str] | None = None

    @classmethod
    def of(cls, graph: Graph, names: Names = None, model: Any = None) -> "Detection":
        if not is_detector(shapes := output_shapes(graph)):
            raise NeuroDeployError(
                f"The model's outputs have the shapes {shapes}, but a detector's are boxes of "
                "(n, 4) and scores of (n, classes)."
            )
        classes = shapes[1][1] if shapes[0][1] == 4 else shapes[0][1]
        return cls(classes, model_classes(names, model, classes))

    @property
    def names(self) -> list[str]:
        return self.known_names or list(map(str, range(self.classes)))

    def boxes(self, outputs: Outputs, confidence: float = CONFIDENCE) -> list[Boxes]:
        return decode(outputs, confidence, OVERLAP, backgrounds(self.known_names))

    def agreement(self, actual: Outputs, wanted: Outputs) -> float | None:
        """The share of the source's boxes that are found."""
        ours = self.boxes(actual)
        return share_found(self.boxes([each[: len(ours)] for each in wanted]), ours)[0]

    def distance(self, actual: Outputs, wanted: Outputs) -> np.ndarray:
        pairs = zip(self.boxes(wanted), self.boxes(actual), strict=True)
        return np.array([len(a) + len(s) - 2 * count_shared(a, s) for a, s in pairs])

    def losses(self, actual: Sequence[Tensor], wanted: Sequence[Tensor]) -> list[Tensor]:
        """A box counts as far as the source believes in it."""
        (boxes, scores), (true_boxes, true_scores) = boxes_first(actual), boxes_first(wanted)
        weights = (true_scores.amax(dim=-1, keepdim=True).clamp(0, 1) + 1e-3).sqrt()
        return super().losses([boxes * weights, scores], [true_boxes * weights, true_scores])

    def projection(self, outputs: Sequence[Tensor], signs: Signs, usual: Outputs) -> Tensor:
        """The log-odds of likely boxes, and their corners against their size."""
        boxes, scores = boxes_first(outputs)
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
            return (
                Scoring.open(network, inputs, truth, self.known_names, self.classes, steps)
                if is_files
                else None
            )
        except NeuroDeployError as error:
            if truth:
                raise
            warnings.warn(f"mAP is left out. {error}", stacklevel=3)  # Nobody asked for it.
            return None
