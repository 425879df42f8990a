"""The letterbox: the whole image in its own proportions on grey, as each maker draws it."""

from fractions import Fraction

import numpy as np
from PIL import Image

from . import Letterbox

GREY = {"centre": 114, "top-left": 114, "darknet": 127.5}

Size = tuple[int, int]
"""Width and height."""


def placement(image: Size, canvas: Size, style: Letterbox) -> tuple[int, int, int, int]:
    """The image's left, top, width and height on the canvas, in whole pixels."""
    (width, height), (wide, high) = image, canvas
    zoom = min(Fraction(wide, width), Fraction(high, height))
    whole = round if style == "centre" else int
    width, height = max(whole(width * zoom), 1), max(whole(height * zoom), 1)
    if style == "top-left":
        return 0, 0, width, height
    return (wide - width) // 2, (high - height) // 2, width, height


def _resampled(pixels: np.ndarray, axis: int, size: int, style: Letterbox) -> np.ndarray:
    """Linear, without smoothing. Darknet aligns the corner pixels, and OpenCV the edges."""
    last = pixels.shape[axis] - 1
    places = np.linspace(0, last, size)
    if style != "darknet":
        places = ((np.arange(size) + 0.5) * (last + 1) / size - 0.5).clip(0, last)
    before = places.astype(int)
    share = (places - before).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - 1 - axis))
    after = np.minimum(before + 1, last)
    return pixels.take(before, axis) * (1 - share) + pixels.take(after, axis) * share


def letterboxed(
    image: Image.Image, channels: int, height: int, width: int, style: Letterbox
) -> np.ndarray:
    """Float32 (channels, height, width), from 0 to 255."""
    if channels == 1 and image.mode == "RGB":
        image = image.convert("L")
    left, top, wide, high = placement(image.size, (width, height), style)
    pixels = _resampled(
        _resampled(np.atleast_3d(np.asarray(image)), 1, wide, style), 0, high, style
    )
    pixels = pixels if style == "darknet" or image.mode == "F" else np.rint(pixels)
    canvas = np.full((channels, height, width), GREY[style], np.float32)
    canvas[:, top : top + high, left : left + wide] = pixels.transpose(2, 0, 1)
    return canvas


def corners_in_image(
    corners: np.ndarray, image: Size, canvas: Size, style: Letterbox
) -> np.ndarray:
    """Boxes in shares of the canvas, as shares of the image."""
    left, top, width, height = placement(image, canvas, style)
    return (corners * np.tile(canvas, 2) - [left, top] * 2) / ([width, height] * 2)
