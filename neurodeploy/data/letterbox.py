"""The letterbox: the whole image in its own proportions on grey, as each maker draws it."""

from fractions import Fraction
from operator import truediv
from typing import Any

import numpy as np
from PIL import Image

from . import Letterbox

GREY = {"centre": 114, "top-left": 114, "darknet": 127.5}

Size = tuple[int, int]
"""Width and height."""


def placement(image: Size, canvas: Size, style: Letterbox) -> tuple[int, int, int, int]:
    """The image's left, top, width and height on the canvas, in whole pixels."""
    (width, height), (wide, high) = image, canvas
    # The others compute in floats, in which a side may come out one pixel short.
    divide: Any = Fraction if style == "darknet" else truediv
    zoom = min(divide(wide, width), divide(high, height))
    whole = round if style == "centre" else int
    width, height = max(whole(width * zoom), 1), max(whole(height * zoom), 1)
    if style == "top-left":
        return 0, 0, width, height
    return (wide - width) // 2, (high - height) // 2, width, height


def _neighbours(
    pixels: np.ndarray, axis: int, size: int, style: Letterbox
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each new pixel: the two that it lies between, and the second one's share."""
    last = pixels.shape[axis] - 1
    places = np.linspace(0, last, size)  # Darknet aligns the corner pixels, and OpenCV the edges.
    if style != "darknet":
        places = ((np.arange(size) + 0.5) * (last + 1) / size - 0.5).astype(np.float32)
    before = np.floor(places).astype(int)
    share = (places - before).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - 1 - axis))
    return pixels.take(before, axis, mode="clip"), pixels.take(before + 1, axis, mode="clip"), share


def _resized(pixels: np.ndarray, width: int, height: int, style: Letterbox) -> np.ndarray:
    """Linear, without smoothing."""
    if style == "darknet" or pixels.dtype != np.uint8:
        for axis, size in ((1, width), (0, height)):
            first, second, share = _neighbours(pixels, axis, size, style)
            pixels = first * (1 - share) + second * share
        return pixels
    # OpenCV's integers, with shares of 11 bits, so that a model sees the very pixels it is used to.
    first, second, share = _neighbours(pixels, 1, width, style)
    share = np.rint(share * 2048).astype(np.int32)
    rows = first * (2048 - share) + second * share >> 4
    first, second, share = _neighbours(rows, 0, height, style)
    share = np.rint(share * 2048).astype(np.int32)
    return (first * (2048 - share) >> 16) + (second * share >> 16) + 2 >> 2


def letterboxed(
    image: Image.Image, channels: int, height: int, width: int, style: Letterbox
) -> np.ndarray:
    """Float32 (channels, height, width), from 0 to 255."""
    if channels == 1 and image.mode == "RGB":
        image = image.convert("L")
    left, top, wide, high = placement(image.size, (width, height), style)
    pixels = _resized(np.atleast_3d(np.asarray(image)), wide, high, style)
    canvas = np.full((channels, height, width), GREY[style], np.float32)
    canvas[:, top : top + high, left : left + wide] = pixels.transpose(2, 0, 1)
    return canvas


def corners_in_image(
    corners: np.ndarray, image: Size, canvas: Size, style: Letterbox
) -> np.ndarray:
    """Boxes in shares of the canvas, as shares of the image."""
    left, top, width, height = placement(image, canvas, style)
    size = np.array([width, height])
    if style != "darknet":  # The others undo the zoom as it was before rounding.
        size = np.multiply(image, np.divide(canvas, image).min())
    return (corners * np.tile(canvas, 2) - [left, top] * 2) / np.tile(size, 2)
