"""The shapes of lesions, which teach a detector's saliency."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from neurodeploy.tasks.detection.formats import Corners, Object

from .cases import Case

_OVERHANG = 0.1
"""How far beyond its image an outline may run, in shares, before it is taken for another's."""

Outlined = tuple[Object, np.ndarray]


def in_shares(box: Corners, size: tuple[int, int]) -> Corners:
    return box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1]


def silhouette(marked: np.ndarray) -> np.ndarray:
    """A lesion's pixels within its box, from 0 to 255, at a size that is cheap to keep."""
    image = Image.fromarray(marked.astype(np.uint8) * 255)
    return np.array(image.resize((32, 32), Image.Resampling.BOX))


ELLIPSE = silhouette(np.hypot(*np.ogrid[-1:1:128j, -1:1:128j]) <= 1)
"""It stands in where only a box is known."""


def outlined(
    label: str, points: np.ndarray, size: tuple[int, int], ignored: bool = False
) -> Outlined:
    """A lesion and its silhouette, from each point's x and y in pixels. One point is one pixel."""
    if not (np.abs(points / size - 0.5) <= 0.5 + _OVERHANG).all():
        raise ValueError(f"an outline lies outside its image of {size[0]} x {size[1]}")
    pixels = np.floor(points).clip(0, np.subtract(size, 1)).astype(int)
    first, last = pixels.min(0), pixels.max(0) + 1
    drawn = Image.new("1", (last - first).tolist())
    ImageDraw.Draw(drawn).polygon((np.vstack([pixels, pixels[0]]) - first).ravel().tolist(), 1, 1)
    corners = in_shares((*first.tolist(), *last.tolist()), size)
    return Object(label, corners, ignored), silhouette(np.asarray(drawn))


def case_of(image: Path, lesions: Iterable[Outlined] | None, patient: str | None) -> Case:
    if lesions is None:
        return Case(image, None, patient)
    shapes = dict(lesions)
    return Case(image, list(shapes), patient, {x.corners: shape for x, shape in shapes.items()})
