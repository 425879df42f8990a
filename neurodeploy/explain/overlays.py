"""Boxes and maps drawn over an image."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from neurodeploy.data.images import as_scan
from neurodeploy.report.boxes import panel
from neurodeploy.tasks.detection.boxes import Boxes
from neurodeploy.tasks.detection.formats import Object

from .maps import resized

SIDE = 384
_OPACITY = 0.6


def _tinted(grey: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Low values leave the tissue as it is."""
    heat = resized(values, *grey.shape[1::-1])
    colours = colormaps["turbo"](heat, bytes=True)
    share = _OPACITY * np.sqrt(heat)[..., None]
    return np.rint(grey * (1 - share) + colours[..., :3] * share).astype(np.uint8)


def row_of_panels(
    image: Image.Image,
    lesions: Sequence[Object],
    title: str,
    boxes: Boxes,
    names: Sequence[str],
    maps: dict[str, np.ndarray],
) -> np.ndarray:
    """The boxes, then each map. Known lesions are outlined in white."""
    size = tuple(max(round(side * SIDE / max(image.size)), 1) for side in image.size)
    grey = np.asarray(as_scan(image).resize((size[0], size[1])).convert("RGB"))
    views = {"Boxes": grey} | {name: _tinted(grey, values) for name, values in maps.items()}
    panels = []
    for name, pixels in views.items():
        picture = Image.fromarray(pixels)
        for lesion in lesions:
            corners = np.multiply(lesion.corners, size * 2).tolist()
            ImageDraw.Draw(picture).rectangle(corners, outline="white")
        drawn = panel(picture, f"{title}: {name}", boxes if name == "Boxes" else boxes[:0], names)
        panels.append(np.pad(np.asarray(drawn), ((0, 0), (2, 2), (0, 0)), constant_values=255))
    return np.hstack(panels)
