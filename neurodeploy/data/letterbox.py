"""Darknet's letterbox: the whole image in its own proportions, centred on grey."""

import numpy as np
from PIL import Image

GREY = 127.5

Size = tuple[int, int]
"""Width and height."""


def placement(image: Size, canvas: Size) -> tuple[int, int, int, int]:
    """The image's left, top, width and height on the canvas, in whole pixels."""
    (width, height), (wide, high) = image, canvas
    if wide * height < high * width:
        width, height = wide, max(height * wide // width, 1)
    else:
        width, height = max(width * high // height, 1), high
    return (wide - width) // 2, (high - height) // 2, width, height


def _resampled(pixels: np.ndarray, axis: int, size: int) -> np.ndarray:
    """As Darknet resizes: linear from corner to corner, without smoothing."""
    last = pixels.shape[axis] - 1
    places = np.linspace(0, last, size)
    before = places.astype(int)
    share = (places - before).astype(np.float32).reshape(-1, *[1] * (pixels.ndim - 1 - axis))
    after = np.minimum(before + 1, last)
    return pixels.take(before, axis) * (1 - share) + pixels.take(after, axis) * share


def letterboxed(image: Image.Image, channels: int, height: int, width: int) -> np.ndarray:
    """Float32 (channels, height, width), from 0 to 255."""
    if channels == 1 and image.mode == "RGB":
        image = image.convert("L")
    left, top, wide, high = placement(image.size, (width, height))
    pixels = _resampled(_resampled(np.atleast_3d(np.asarray(image)), 1, wide), 0, high)
    canvas = np.full((channels, height, width), GREY, np.float32)
    canvas[:, top : top + high, left : left + wide] = pixels.transpose(2, 0, 1)
    return canvas


def corners_in_image(corners: np.ndarray, image: Size, canvas: Size) -> np.ndarray:
    """Boxes in shares of the canvas, as shares of the image."""
    left, top, width, height = placement(image, canvas)
    return (corners * np.tile(canvas, 2) - [left, top] * 2) / ([width, height] * 2)
