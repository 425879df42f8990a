"""Boxes, and how they come out of a detector.

A detector is any model with two outputs for an image: candidate boxes of shape (n, 4), and their
scores of shape (n, classes). A box is (left, top, right, bottom), in shares of the image's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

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


def is_detector(shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether outputs of these shapes, without the batch axis, are boxes and scores."""
    if [len(shape) for shape in shapes] != [2, 2]:
        return False
    return shapes[0][0] == shapes[1][0] and 4 in (shapes[0][1], shapes[1][1])


def boxes_first(pair: Sequence[Any]) -> tuple[Any, Any]:
    """A detector's outputs as boxes and scores. With four classes, the boxes must come first."""
    first, second = pair
    return (first, second) if first.shape[-1] == 4 else (second, first)


def with_sizes(corners: np.ndarray) -> np.ndarray:
    """(left, top, width, height), as pycocotools has boxes."""
    corners = np.asarray(corners, np.float64).reshape(-1, 4)
    return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])


def overlaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union, for every pair."""
    found = mask.iou(with_sizes(a), with_sizes(b), np.zeros(len(b), np.uint8))
    return np.reshape(found, (len(a), len(b)))


def suppress(candidates: Boxes, overlap: float) -> Boxes:
    """Drop each box that overlaps a better, kept one of its class by more than `overlap`."""
    kept = np.ones(len(candidates), bool)
    for label in np.unique(candidates.classes):
        rows = np.flatnonzero(candidates.classes == label)
        while len(rows) > 1:
            best, rows = rows[:1], rows[1:]
            covered = overlaps(candidates.corners[best], candidates.corners[rows])[0] > overlap
            kept[rows[covered]] = False
            rows = rows[~covered]
    return candidates[kept]


def decode(
    outputs: Sequence[np.ndarray], confidence: float, overlap: float, skip: Sequence[int] = ()
) -> list[Boxes]:
    """Each image's boxes that reach `confidence`, after non-maximum suppression.

    `skip` lists classes that are no objects, such as an SSD's background.
    """
    found = []
    for corners, scores in zip(*boxes_first(outputs), strict=True):
        eligible = (scores >= confidence) & np.isfinite(corners).all(axis=1, keepdims=True)
        eligible[:, list(skip)] = False
        rows, classes = np.nonzero(eligible)
        candidates = Boxes(corners[rows], classes, scores[rows, classes])
        best = np.argsort(-candidates.scores, kind="stable")[:MOST_CANDIDATES]
        found.append(suppress(candidates[best], overlap))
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
