"""DICOM pixels. No header's value may reach a message: headers identify patients."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import pixels

from neurodeploy_sim.errors import NeuroDeployError

from .images import MAX_PIXELS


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


def _stored_values(dataset: pydicom.Dataset, path: Path) -> np.ndarray:
    if "PixelData" not in dataset:
        raise NeuroDeployError(f"The DICOM file {path} holds no image.")
    if int(dataset.get("NumberOfFrames") or 1) > 1:
        raise NeuroDeployError(f"{path} holds several frames. Save each as an image of its own.")
    if dataset.Rows * dataset.Columns > MAX_PIXELS:
        raise NeuroDeployError(f"{path} has more than {MAX_PIXELS:,} pixels.")
    decoder = pixels.get_decoder(dataset.file_meta.TransferSyntaxUID)
    if not decoder.is_available:
        raise NeuroDeployError(
            f"{path} is compressed as {decoder.UID.name}. Run: pip install python-gdcm"
        )
    return dataset.pixel_array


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
        dataset = pydicom.dcmread(path)
        stored = _stored_values(dataset, path)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            stored = pixels.apply_color_lut(stored, dataset)
        if stored.ndim == 3:
            return Image.fromarray(_in_bytes(stored / np.iinfo(stored.dtype).max))
        if stored.itemsize > 2:
            return Image.fromarray(_in_bytes(_shown(dataset, stored)))
        # A film has millions of pixels, but few values.
        present, table = np.zeros(1 << 16, bool), np.zeros(1 << 16, np.uint8)
        present[stored] = True
        values = np.flatnonzero(present).astype(stored.dtype)
        table[values] = _in_bytes(_shown(dataset, values))
        return Image.fromarray(table[stored])
