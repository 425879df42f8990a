"""Finding and decoding image files."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from . import ddsm
from .extras import require
from .image_files import MAX_PIXELS, lacks_preamble, start_of

DICOM_SUFFIXES = (".dcm", ".dicom")
SUFFIXES = {
    *DICOM_SUFFIXES,
    ddsm.SUFFIX,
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
MASK_FOLDERS = ("masks", "mask")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def is_dicom(path: Path) -> bool:
    """Scanners write DICOM files under any name, so only their content tells."""
    if is_image(path):
        return path.suffix.lower() in DICOM_SUFFIXES
    return start_of(path)[128:] == b"DICM" or lacks_preamble(path)


def masked_stem(path: Path) -> str | None:
    """NAME, if the file is called as its mask is: NAME_mask or NAME_mask_1."""
    found = re.fullmatch(r"(.+)[_ -]mask[_ -]?\d*", path.stem, re.IGNORECASE)
    return found[1] if found else None


def find_files(folder: PathLike) -> list[Path]:
    """The files at any depth, sorted. Hidden ones, and links back up, are passed over."""
    found: list[Path] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        above = (
            {each.resolve() for each in (Path(parent), *Path(parent).parents)} if folders else ()
        )
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in above
        ]
        found += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(filter(Path.is_file, found))


def find_images(folder: PathLike) -> list[Path]:
    """The images among `find_files`, without the masks that lie beside them."""
    images = list(filter(is_image, find_files(folder)))
    stems = {(image.parent, image.stem) for image in images}
    images = [image for image in images if (image.parent, masked_stem(image)) not in stems]
    if not images:
        raise NeuroDeployError(f"{folder} holds no images ({' '.join(sorted(SUFFIXES))}).")
    return images


@contextmanager
def stored_image(path: PathLike) -> Iterator[Image.Image]:
    """The file as Pillow opens it. An error within the block is put down to the file."""
    try:
        # Given a name, Pillow maps an uncompressed TIFF, and scrambles it if it is turned.
        with open(path, "rb") as file, Image.open(file) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            yield stored
    except UnidentifiedImageError:
        raise NeuroDeployError(f"The image {path} cannot be read: its format is unknown.") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise NeuroDeployError(f"The image {path} cannot be read: {error}.") from None


def size_and_orientation(path: Path) -> tuple[tuple[int, int], int]:
    """The size that `open_image` gives, and the EXIF orientation that it undoes: 1 for none."""
    if is_dicom(path):
        require("pydicom", "Reading DICOM")
        from .dicom import dicom_size

        return dicom_size(path), 1
    if path.suffix.lower() == ddsm.SUFFIX:
        return ddsm.describe(path).size, 1
    with stored_image(path) as stored:
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
        if orientation not in range(2, 9):
            return stored.size, 1
        return ImageOps.exif_transpose(stored).size, int(orientation)


def open_image(path: PathLike) -> Image.Image:
    """The image upright, in mode RGB, L or, if it has 16 bits, F. Values run from 0 to 255.

    Transparency is dropped, as the usual training loaders drop it.
    """
    if Path(path).is_file() and is_dicom(Path(path)):
        require("pydicom", "Reading DICOM")
        from .dicom import open_dicom

        return open_dicom(Path(path))
    if Path(path).is_file() and Path(path).suffix.lower() == ddsm.SUFFIX:
        return ddsm.open_film(Path(path))
    with stored_image(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I"):
            return Image.fromarray(np.asarray(image, np.float32) / 257)
        if image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range; save them as .npy")
        if image.mode == "P":
            image = image.convert("RGBA")
        return image.convert("L" if image.mode in ("1", "L", "LA") else "RGB")


def as_scan(image: Image.Image) -> Image.Image:
    """In mode L. A 16-bit image seldom uses its whole range, so what it uses becomes 0 to 255."""
    if image.mode != "F":
        return image.convert("L")
    values = np.asarray(image) - np.asarray(image).min()
    return Image.fromarray(np.rint(values * (255 / (values.max() or 1))).astype(np.uint8))


def equalised(image: Image.Image) -> Image.Image:
    """CLAHE with a limit of 1 on 2 x 2 tiles, then a 3 x 3 Gaussian filter."""
    require("cv2", "CLAHE")
    import cv2

    even = cv2.createCLAHE(1, (2, 2)).apply(np.asarray(as_scan(image)))
    return Image.fromarray(cv2.GaussianBlur(even, (3, 3), 0))


def fitted_pixels(
    image: Image.Image,
    channels: int,
    height: int,
    width: int,
    crop: float | None,
    scan: bool = False,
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
    resampling = Image.Resampling.BILINEAR
    if scan:
        image, resampling = as_scan(image), Image.Resampling.LANCZOS
    pixels = np.asarray(image.resize((width, height), resampling, box), np.float32)
    return np.broadcast_to(np.atleast_3d(pixels).transpose(2, 0, 1), (channels, height, width))
