"""Boxes, and the choice among them.

A box is (left, top, right, bottom), in shares of the image's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

from neurodeploy.ann.suppression import Suppression

CONFIDENCE = 0.25
"""The score from which a box counts as a detection."""
OVERLAP = 0.45
"""The intersection over union above which the lesser of two boxes is suppressed."""
MATCHING_OVERLAP = 0.5
MOST_CANDIDATES = 10_000
"""Of an image's pairs of box and class, only this many of the best enter suppression."""


@dataclass(frozen=True, eq=False)
class Boxes:
    """What a detector found in one image, best first."""

    corners: np.ndarray
    classes: np.ndarray
    scores: np.ndarray

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, chosen: Any) -> "Boxes":
        return Boxes(self.corners[chosen], self.classes[chosen], self.scores[chosen])

    def above(self, confidence: float) -> "Boxes":
        return self[self.scores >= confidence]


def with_sizes(corners: np.ndarray) -> np.ndarray:
    """(left, top, width, height), as pycocotools has boxes."""
    corners = np.asarray(corners, np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, for every pair."""
    found = mask.iou(with_sizes(a), with_sizes(b), np.zeros(len(b), np.uint8))
    return np.reshape(found, (len(a), len(b)))


def suppress(candidates: Boxes, overlap: float, across_classes: bool = False) -> Boxes:
    """Drop each box that overlaps a better, kept one of its class by more than `overlap`."""
    kept, groups = np.ones(len(candidates), bool), candidates.classes * (not across_classes)
    for label in np.unique(groups) if overlap < 1 else ():
        rows = np.flatnonzero(groups == label)
        while len(rows) > 1:
            best, rows = rows[:1], rows[1:]
            covered = overlaps(candidates.corners[best], candidates.corners[rows])[0] > overlap
            kept[rows[covered]] = False
            rows = rows[~covered]
    return candidates[kept]


def decode(
    candidates: Sequence[np.ndarray],
    confidence: float,
    overlap: float,
    rules: Suppression | None = None,
) -> list[Boxes]:
    """From corners and scores, each image's boxes that reach `confidence`, after suppression.

    The `rules` of the model's own file come before these numbers.
    """
    rules, found = rules or Suppression(), []
    overlap = overlap if rules.overlap is None else rules.overlap
    for corners, scores in zip(*candidates, strict=True):
        eligible = (scores >= max(confidence, rules.confidence)) & (scores > 0)
        eligible &= np.isfinite(corners).all(axis=1, keepdims=True)
        if rules.best_class:
            eligible &= scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        rows, classes = np.nonzero(eligible)
        boxes = Boxes(corners[rows], classes, scores[rows, classes])
        best = np.argsort(-boxes.scores, kind="stable")[:MOST_CANDIDATES]
        boxes = suppress(boxes[best], overlap, rules.across_classes)
        if rules.most_per_class:
            is_class = boxes.classes[:, None] == np.unique(boxes.classes)
            boxes = boxes[is_class.cumsum(axis=0)[is_class] <= rules.most_per_class]
        found.append(boxes[: rules.most])
    return found


def count_shared(a: Boxes, b: Boxes) -> int:
    """How many boxes can be paired off, one to one, by class and overlap."""
    alike = (overlaps(a.corners, b.corners) >= MATCHING_OVERLAP) & (a.classes[:, None] == b.classes)
    return int(alike[linear_sum_assignment(alike, maximize=True)].sum())


def share_found(ann: Sequence[Boxes], snn: Sequence[Boxes]) -> tuple[float | None, int]:
    """The share of the ANN's detections that the SNN has too, and how many more it has."""
    pairs = [(a.above(CONFIDENCE), s.above(CONFIDENCE)) for a, s in zip(ann, snn, strict=True)]
    shared = sum(count_shared(*pair) for pair in pairs)
    wanted, offered = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    return shared / wanted if wanted else None, offered - shared
