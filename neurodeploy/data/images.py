"""Finding and decoding image files."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike

SUFFIXES = {
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
MAX_PIXELS = 1 << 26


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def find_images(folder: PathLike) -> list[Path]:
    """The images at any depth, sorted. Hidden files, and files of other kinds, are passed over."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += (Path(parent, name) for name in files if not name.startswith("."))
    images = sorted(filter(is_image, found))
    if not images:
        raise NeuroDeployError(f"{folder} holds no images ({' '.join(sorted(SUFFIXES))}).")
    return images


def open_image(path: PathLike) -> Image.Image:
    """The image upright, in mode RGB, L or, if it has 16 bits, F. Values run from 0 to 255.

    Transparency is dropped, as the usual training loaders drop it.
    """
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            return Image.fromarray(np.asarray(image, np.float32) / 257)
        if image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range; save them as .npy")
        if image.mode == "P":
            image = image.convert("RGBA")
        return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise NeuroDeployError(f"The image {path} cannot be read: {error}.") from None


def fitted_pixels(
    image: Image.Image, channels: int, height: int, width: int, crop: float | None
) -> np.ndarray:
    """Float32 (channels, height, width), from 0 to 255. See `Preprocessing` for `crop`."""
    box = (0, 0, *image.size)
    if crop:
        zoom = crop * min(image.width / width, image.height / height)
        wide, high = max(round(width * zoom), 1), max(round(height * zoom), 1)
        left, top = (image.width - wide) // 2, (image.height - high) // 2
        box = (left, top, left + wide, top + high)
    if channels == 1 and image.mode == "RGB":
        image = image.convert("L")
    pixels = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR, box), np.float32)
    return np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), (channels, height, width))
