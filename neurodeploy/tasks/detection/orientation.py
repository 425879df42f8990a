"""Puts boxes that were drawn in pixels onto the upright image.

Some tools show a photograph turned as its EXIF tag says, and others show its stored pixels. Only
the size that they write down tells which.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.data.images import size_and_orientation
from neurodeploy_sim.core.errors import NeuroDeployError

from .formats import MARGIN, Drawing, Object, Size

_SLACK = 0.02


def same_proportions(a: Size, b: Size) -> bool:
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < _SLACK


def _is_sideways(drawn: Size | None, shown: Size) -> bool | None:
    """Whether a size is the image's with its sides swapped. None if it does not tell."""
    if drawn is None:
        return None
    for alike in (tuple.__eq__, same_proportions):
        if (sideways := alike(drawn, shown[::-1])) != alike(drawn, shown):
            return sideways
    return None


def _turned(shares: np.ndarray, orientation: int) -> np.ndarray:
    """Boxes of shape (n, corners, axes), from the stored pixels to the upright image."""
    swapped = shares[..., ::-1] if orientation >= 5 else shares
    mirrored = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return np.sort(np.where(mirrored, 1 - swapped, swapped), axis=1)


def _placed(drawing: Drawing, image: Path, shown: Size, orientation: int) -> list[Object]:
    """`orientation` is what is still to be done to the boxes."""
    size = drawing.size or (shown[::-1] if orientation >= 5 else shown)
    pixels = np.reshape([each.corners for each in drawing.objects], (-1, 2, 2))
    shares = pixels / size
    # Overhang is common, but not one that the other way of turning would explain.
    outside = np.abs(shares - 0.5) > 0.5 + (_SLACK if orientation >= 5 else MARGIN)
    for box in pixels[outside.any(axis=(1, 2)) | (shares[:, 0] > 1).any(axis=1)][:1]:
        raise NeuroDeployError(
            f"{drawing.source} has the box {box.ravel().tolist()} for {image.name}, which lies "
            f"outside {size[0]:g} x {size[1]:g} pixels. Correct the box or the size."
        )
    corners = _turned(shares, orientation).reshape(-1, 4).tolist()
    return [x._replace(corners=tuple(box)) for x, box in zip(drawing.objects, corners, strict=True)]


def _frame(image: Path, drawing: Drawing) -> tuple[Size, int]:
    try:
        return size_and_orientation(image)
    except NeuroDeployError:
        if not drawing.size:
            raise
        return drawing.size, 1  # Whatever needs its pixels will say that it is damaged.


def upright_objects(
    images: Sequence[Path], drawings: Sequence[Drawing | None]
) -> list[list[Object] | None]:
    """Each drawing's objects, in shares of its upright image.

    A half turn, a mirroring or a square leaves the size as it is. Such an image goes the way of all
    the others whose size tells.
    """
    marked = {row: each for row, each in enumerate(drawings) if each and each.objects}
    frames = {row: _frame(images[row], each) for row, each in marked.items()}
    sideways = {row: _is_sideways(each.size, frames[row][0]) for row, each in marked.items()}
    telling = (row for row, each in marked.items() if frames[row][1] >= 5 and not each.upright)
    habits = {sideways[row] for row in telling} - {None}

    def objects(row: int, drawing: Drawing) -> list[Object]:
        image, (shown, orientation), on_stored = images[row], frames[row], sideways[row]
        if on_stored and orientation < 5 and drawing.size:
            raise NeuroDeployError(
                f"{drawing.source} is for {drawing.size[0]:g} x {drawing.size[1]:g} pixels, but "
                f"{image} has {shown[0]} x {shown[1]}. Either the image was turned since, or width "
                "and height are swapped. Turn it back, or correct the size."
            )
        if orientation == 1 or drawing.upright:
            return _placed(drawing, image, shown, 1)
        if on_stored is None or orientation < 5:
            if len(habits) != 1:
                raise NeuroDeployError(
                    f"{image} has the EXIF orientation {orientation}, and {drawing.source} does "
                    "not tell which way up it was marked. If as viewers show it, turn its pixels "
                    "(mogrify -auto-orient). If as it is stored, remove the tag (exiftool "
                    "-Orientation=)."
                )
            [on_stored] = habits
        return _placed(drawing, image, shown, orientation if on_stored else 1)

    return [x and (objects(row, x) if x.objects else []) for row, x in enumerate(drawings)]
