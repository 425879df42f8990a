"""The marked patches of a mask, whatever its colours."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, ImageOps
from scipy import ndimage

from neurodeploy.data.extras import require
from neurodeploy.data.images import is_dicom, stored_image
from neurodeploy.tasks.detection.formats import Corners
from neurodeploy_sim.core.errors import NeuroDeployError

from .outlines import silhouette

_SPECK = 0.02
"""A patch below this share of a mask's largest is a slip of the pen."""
_NOISE = 32
"""Smoothing and JPEG move a colour by up to this much. A mask within it holds label numbers."""
_ADVICE = "Save it as a PNG with the lesion white on black."


class Mask(NamedTuple):
    """`boxes` has each patch's silhouette, by its corners in pixels.

    `background` is None if it is black or clear, which marks nothing.
    It is `upright` if an EXIF tag of its own has turned it.
    """

    path: Path
    size: tuple[int, int]
    boxes: dict[Corners, np.ndarray]
    background: tuple[int, ...] | None
    upright: bool


def _pixels(path: Path) -> tuple[np.ndarray, bool, bool]:
    """Integers of (height, width, channels), whether a JPEG held them, and whether turned."""
    if is_dicom(path):  # A window that was copied from the film would hide the marks.
        require("pydicom", "Reading DICOM")
        from neurodeploy.data.dicom import stored_values

        values, lossy, turned = stored_values(path), False, False
    else:
        with stored_image(path) as stored:
            lossy = stored.format == "JPEG"
            turned = stored.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            image = ImageOps.exif_transpose(stored)
            if image.mode in ("P", "LA", "PA", "CMYK") or "transparency" in image.info:
                coloured = image.convert("RGBA")
                # A palette may give all its label numbers one colour.
                image = image if image.mode == "P" and coloured.getcolors(1) else coloured
            values = np.asarray(image.convert("L") if image.mode == "1" else image)
    if values.dtype.kind == "f":
        values = np.rint(np.nan_to_num(values) * 255).astype(np.int64)
    values = np.atleast_3d(values)
    if values.shape[2] == 4:
        colour, alpha = values[..., :3], values[..., 3:]
        if not alpha.any() and np.ptp(colour, axis=(0, 1)).any():
            raise NeuroDeployError(f"The mask {path} has marks, but is all transparent. {_ADVICE}")
        # What lies under a clear pixel is never seen, and may be anything.
        values = np.dstack([(colour * alpha.astype(np.uint16) + 254) // 255, alpha])
    return values, lossy, turned


def _background(values: np.ndarray, path: Path) -> np.ndarray:
    """The colour of most of the edge. Unless it is black, it must fill most of the mask too."""
    edge = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    colour = np.sort(edge, axis=0)[len(edge) // 2].astype(np.int64)
    tolerance = _NOISE if int(values.max()) - int(values.min()) > _NOISE else 0

    def share(pixels: np.ndarray) -> float:
        return (np.abs(pixels - colour) <= tolerance).all(axis=-1).mean()

    black = colour[:3].max() <= tolerance
    if share(edge) <= 0.5 or (not black and (share(edge) < 0.75 or share(values) <= 0.5)):
        raise NeuroDeployError(
            f"No colour of the mask {path} fills most of both its edge and its area, so the "
            f"background cannot be told from the lesion. {_ADVICE}"
        )
    return colour


def _marks(values: np.ndarray, background: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Which pixels are marked, which of them lie amid their own colour, and the colours' noise."""
    contrast = np.abs(values - background).max(axis=2)
    colours = values @ 256 ** np.arange(values.shape[2])
    flat = ndimage.minimum_filter(colours, 3) == ndimage.maximum_filter(colours, 3)
    # A colour that fills an area was painted. Others come of smoothing or compression.
    painted = np.isin(colours, colours[flat])
    if contrast.max() <= _NOISE or painted[contrast > 0].all():
        return contrast > 0, flat, 0
    return (contrast > contrast.max() / 4) | (painted & (contrast > _NOISE)), flat, _NOISE


def _boxes(
    values: np.ndarray, background: np.ndarray, lossy: bool, path: Path
) -> dict[Corners, np.ndarray]:
    inked = (values != background.astype(values.dtype)).any(axis=2)
    if not inked.any():
        return {}
    # A film's mask has millions of pixels, and few of them matter.
    rows, columns = (np.flatnonzero(inked.any(axis=axis)) for axis in (1, 0))
    top, left = max(int(rows[0]) - 1, 0), max(int(columns[0]) - 1, 0)
    values = values[top : rows[-1] + 2, left : columns[-1] + 2].astype(np.int64)
    if lossy and np.abs(values - background).max() <= _NOISE:
        raise NeuroDeployError(f"The marks of {path} are too faint for JPEG to keep. {_ADVICE}")
    marked, flat, noise = _marks(values, background)
    lighter = (values[marked & flat] - background).sum(axis=1) > 0
    if background[:3].any() and 0 < lighter.sum() < len(lighter) and values.shape[2] == 1:
        raise NeuroDeployError(
            f"The mask {path} has areas both darker and lighter than its background of "
            f"{background[0]}, and either could be the lesion. {_ADVICE}"
        )
    patches, _ = ndimage.label(marked, np.ones((3, 3)))
    areas = np.bincount(patches.ravel())
    boxes: dict[Corners, np.ndarray] = {}
    for number, (y, x) in enumerate(ndimage.find_objects(patches), 1):
        if areas[number] < _SPECK * areas[1:].max():
            continue
        patch = patches[y, x] == number
        paint = values[y, x][patch & flat[y, x]]
        if len(paint) and np.ptp(paint, axis=0).max() > noise:
            found = " and ".join(
                str(x.squeeze().tolist()) for x in np.unique(paint, axis=0)[[0, -1]]
            )
            raise NeuroDeployError(
                f"Areas of {found} touch in the mask {path}. They could be one lesion, two, or a "
                "lesion within an organ. Save each lesion white on black, in a mask of its own: "
                "NAME_mask.png, NAME_mask_1.png."
            )
        boxes[left + x.start, top + y.start, left + x.stop, top + y.stop] = silhouette(patch)
    return boxes


def read_mask(path: Path) -> Mask:
    """The smallest box around each patch."""
    values, lossy, turned = _pixels(path)
    background = _background(values, path)
    colour = tuple(background.tolist()) if background[:3].any() else None
    return Mask(path, values.shape[1::-1], _boxes(values, background, lossy, path), colour, turned)
