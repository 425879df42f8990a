"""Lesions found, missed and falsely marked. Boxes and maps are judged by one rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from neurodeploy.tasks.detection.boxes import OVERLAP, Boxes, suppress
from neurodeploy.tasks.detection.formats import Object

LEVEL = 0.5
"""A map marks the regions that reach this."""


def box_marks(boxes: Boxes) -> np.ndarray:
    """The boxes' centres. A place that is boxed under two classes is marked once."""
    corners = suppress(Boxes(boxes.corners, 0 * boxes.classes, boxes.scores), OVERLAP).corners
    return (corners[:, :2] + corners[:, 2:]) / 2


def map_marks(values: np.ndarray) -> np.ndarray:
    """Each region's centre of mass, as (x, y) in shares of the image."""
    regions, count = ndimage.label(values >= LEVEL, np.ones((3, 3)))
    centres = np.reshape(ndimage.center_of_mass(values, regions, range(1, count + 1)), (-1, 2))
    return ((centres + 0.5) / values.shape)[:, ::-1]


@dataclass
class Count:
    network: str
    method: str
    found: int = 0
    missed: int = 0
    false: int = 0

    def add(self, marks: np.ndarray, lesions: Sequence[Object]) -> None:
        """A lesion is found if a mark lies in its box. A mark in no box is false."""
        corners = np.reshape([each.corners for each in lesions], (-1, 1, 4))
        inside = np.asarray(((corners[..., :2] <= marks) & (marks <= corners[..., 2:])).all(axis=2))
        hit = inside[[not each.ignored for each in lesions]].any(axis=1)
        self.found += int(hit.sum())
        self.missed += int((~hit).sum())
        self.false += int((~inside.any(axis=0)).sum())
