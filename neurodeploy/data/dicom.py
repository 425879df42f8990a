"""DICOM pixels. No header's value may reach a message: headers identify patients."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import pixels, uid

from neurodeploy_sim.core.errors import NeuroDeployError

from .image_files import MAX_PIXELS, lacks_preamble

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PLAIN_SYNTAXES = {
    (each.is_implicit_VR, each.is_little_endian): each
    for each in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian, uid.ExplicitVRBigEndian)
}


@contextmanager
def discreetly(path: Path) -> Iterator[None]:
    """pydicom quotes the values that it dislikes, so its warnings and errors stop here."""
    logger = pydicom.config.logger
    before, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NeuroDeployError:
        raise
    except Exception as error:
        kind = type(error).__name__
        raise NeuroDeployError(f"{path} is damaged or is no DICOM file ({kind}).") from None
    finally:
        logger.disabled = before


def read_dataset(path: Path, header_only: bool = False) -> pydicom.Dataset:
    """Call it `discreetly`. Older archives hold bare data sets, without a file's own header."""
    dataset = pydicom.dcmread(path, stop_before_pixels=header_only, force=lacks_preamble(path))
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _PLAIN_SYNTAXES[dataset.original_encoding]  # type: ignore[index]
    return dataset


def _installs(dataset: pydicom.Dataset) -> list[str]:
    """A command for each plug-in that pydicom lists for this compression, and that is missing."""
    syntax, commands = dataset.file_meta.TransferSyntaxUID, []
    for line in pixels.get_decoder(syntax).missing_dependencies:
        if line.startswith("gdcm"):
            if syntax != uid.JPEGExtended12Bit:  # It is listed, but decodes only 8 bits.
                commands.append("pip install python-gdcm")  # Its name on PyPI.
        elif packages := re.findall(r"([\w-]+)>=", line):
            commands.append(f"pip install {' '.join(packages)}")
    return commands


def _decoded(dataset: pydicom.Dataset, path: Path) -> np.ndarray:
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        decoder = pixels.get_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.keyword else "a private transfer syntax"
        raise NeuroDeployError(
            f"{path} is stored as {name}, which pydicom cannot decode. Export it uncompressed."
        ) from None
    try:
        return dataset.pixel_array
    except RuntimeError:  # No plug-in is there, or each has failed.
        if not (installs := _installs(dataset)):
            raise
        twelve_bits = syntax == uid.JPEGExtended12Bit and dataset.BitsStored != 8
        doubt = ", unless the file is damaged" * (decoder.is_available and not twelve_bits)
        raise NeuroDeployError(
            f"{path} is compressed as {syntax.name}, and needs another decoder{doubt}. "
            f"Run: {', or '.join(installs)}"
        ) from None


def _stored_values(dataset: pydicom.Dataset, path: Path) -> np.ndarray:
    if not any(name in dataset for name in _PIXEL_ELEMENTS):
        raise NeuroDeployError(f"The DICOM file {path} holds no image.")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise NeuroDeployError(f"{path} holds several frames. Save each as an image of its own.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise NeuroDeployError(f"{path} has more than {MAX_PIXELS:,} pixels.")
    return _decoded(dataset, path)


def stored_values(path: Path) -> np.ndarray:
    """The numbers in the file, before any rescaling or window."""
    with discreetly(path):
        return _stored_values(read_dataset(path), path)


def dicom_size(path: Path) -> tuple[int, int]:
    with discreetly(path):
        dataset = read_dataset(path, header_only=True)
        return int(dataset.Columns), int(dataset.Rows)


def _shown(dataset: pydicom.Dataset, stored: np.ndarray) -> np.ndarray:
    """From 0 to 1: across the window if there is one, else across the image's own values."""
    values = pixels.apply_modality_lut(stored, dataset)
    ends = None
    if dataset.get("VOILUTSequence"):
        values = pixels.apply_voi_lut(values.astype(np.int64), dataset)
    elif dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        ends = pixels.apply_windowing(np.array([-np.inf, np.inf]), dataset)
        values = pixels.apply_windowing(values, dataset)
    low, high = map(float, (values.min(), values.max()) if ends is None else ends)
    shown = (values.astype(np.float32) - low) / ((high - low) or 1)
    return 1 - shown if dataset.PhotometricInterpretation == "MONOCHROME1" else shown


def _in_bytes(shown: np.ndarray) -> np.ndarray:
    return np.rint(shown * 255).astype(np.uint8)


def open_dicom(path: Path) -> Image.Image:
    """The image as a viewer shows it, in mode L or RGB, and without any header."""
    with discreetly(path):
        dataset = read_dataset(path)
        stored = _stored_values(dataset, path)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            colours = pixels.apply_color_lut(stored, dataset)[..., :3]
            return Image.fromarray(_in_bytes(colours / np.iinfo(colours.dtype).max))
        if stored.ndim == 3:
            return Image.fromarray(_in_bytes(stored / (2**dataset.BitsStored - 1)))
        if stored.itemsize > 2:
            return Image.fromarray(_in_bytes(_shown(dataset, stored)))
        # A film has millions of pixels, but few values.
        present, table = np.zeros(1 << 16, bool), np.zeros(1 << 16, np.uint8)
        present[stored] = True
        values = np.flatnonzero(present).astype(stored.dtype)
        table[values] = _in_bytes(_shown(dataset, values))
        return Image.fromarray(table[stored])
