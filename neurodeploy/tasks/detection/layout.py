"""How a detector's outputs hold its candidate boxes, and the one way to get them out."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy_sim.core.graph import Affine, Tensor

from .. import LayoutName

MAKERS_OPTIONS = {
    "yolox": "--scale 1 --bgr --letterbox top-left",
    "yolov5": "--letterbox centre",
    "yolov8": "--letterbox centre",
}
"""How each maker's own code prepares an image."""
LARGEST_LOGARITHM = 20
"""Of a box's size in cells. It keeps a wild candidate finite."""


@cache
def cells(grids: tuple[tuple[int, int], ...]) -> np.ndarray:
    """Each cell's column and row, and its grid's width and height. Cells go row by row."""
    return np.array(
        [(x, y, wide, high) for high, wide in grids for y, x in np.ndindex(high, wide)], np.float32
    )


def _affine(xp: Any, x: Tensor, scale: Any, shift: Any = 0) -> Tensor:
    return Affine(np.asarray(scale), np.asarray(shift)).apply(xp, x)


@dataclass(frozen=True)
class Layout:
    """The default is two outputs: corners in shares of the input, and scores.

    Attributes:
        outputs: Which outputs hold the boxes and the scores; one if the scores follow each box.
        transposed: For each of those, whether the candidates run along its last axis.
        centres: Whether a box is its centre and size, and not its corners.
        y_first: Whether y comes before x, as in TensorFlow.
        unit: The input's width and height in the boxes' units.
        grids: The rows and columns of each level, if the boxes still count from their cells.
        objectness: Whether the first score multiplies the others.
        background: The score that stands for no object.
    """

    name: LayoutName = "boxes"
    outputs: tuple[int, ...] = (0, 1)
    transposed: tuple[bool, ...] = (False, False)
    centres: bool = False
    y_first: bool = False
    unit: tuple[int, int] = (1, 1)
    grids: tuple[tuple[int, int], ...] = ()
    objectness: bool = False
    background: int | None = None

    def split(self, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The boxes and the scores as the model gives them, with a row for each candidate."""
        pairs = zip(self.outputs, self.transposed, strict=True)
        first, *other = (outputs[n].swapaxes(-1, -2) if turn else outputs[n] for n, turn in pairs)
        if not other:
            return first[..., :4], first[..., 4:]
        boxes = first.reshape(len(first), -1, 4)
        return boxes, other[0].reshape(*boxes.shape[:2], -1)

    def decode(self, xp: Any, outputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Corners in shares of the input, and a score for each class. `xp` is NumPy or torch."""
        boxes, scores = self.split(outputs)
        boxes = boxes[..., [1, 0, 3, 2]] if self.y_first else boxes
        first, second = boxes[..., :2], boxes[..., 2:]
        if self.grids:
            places, counts = np.split(cells(self.grids), 2, axis=1)
            first = _affine(xp, first, 1 / counts, places / counts)
            second = _affine(xp, xp.exp(second.clip(None, LARGEST_LOGARITHM)), 1 / counts)
        if self.centres:
            first, second = first - second / 2, first + second / 2
        corners = _affine(xp, xp.concatenate([first, second], axis=-1), 1 / np.tile(self.unit, 2))
        return corners, scores[..., :1] * scores[..., 1:] if self.objectness else scores

    def check(self, steps: Preprocessing) -> None:
        """Images prepared otherwise than in training lose boxes, and nothing else would tell."""
        unscaled = self.name == "yolox" and steps.scale is None and not steps.normalises
        if self.name in MAKERS_OPTIONS and (steps.letterbox is None or unscaled):
            warnings.warn(
                f"The outputs are laid out as {self.name}'s, whose makers prepare images as with "
                f"{MAKERS_OPTIONS[self.name]}. State how this model's were prepared; "
                "--letterbox none stretches them.",
                stacklevel=2,
            )

    def __str__(self) -> str:
        form = "centres and sizes" if self.centres else "corners"
        unit = "cells of its grids" if self.grids else "shares" if self.unit == (1, 1) else "pixels"
        parts = [f"{form} in {unit}{', y first' * self.y_first}"]
        parts += ["objectness"] * self.objectness + ["class scores"]
        behind = (
            "" if self.background is None else f", of which {self.background} is the background"
        )
        return f"The outputs are a detector's ({self.name}): {', then '.join(parts)}{behind}."
