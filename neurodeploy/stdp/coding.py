"""From images to the network's input: filters, local normalisation, and the spike code."""

from functools import cache
from math import ceil
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from neurodeploy.data.images import fitted_pixels
from neurodeploy.data.preprocessing import image_shape
from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.samples import to_numpy

from .presets import Coding, Filters

CHANNELS = 6
POISSON_LEVELS = 4095
POISSON_SPIKES = 2
"""How many spikes the strongest response sends in a run, on average."""


def _grid(radius: int) -> np.ndarray:
    return np.mgrid[-radius : radius + 1, -radius : radius + 1]


def gabor(degrees: float, wavelength: float = 5, sigma: float = 1.2) -> np.ndarray:
    """The odd part of a Gabor filter, which answers to an edge that brightens in that direction."""
    (y, x), angle = _grid(2), np.radians(degrees)
    across = x * np.cos(angle) + y * np.sin(angle)
    return np.exp(-(x * x + y * y) / (2 * sigma**2)) * np.sin(2 * np.pi * across / wavelength)


def difference_of_gaussians(sigma: float) -> np.ndarray:
    """A bright centre in a dark surround of twice the width."""
    squares = (_grid(4) ** 2).sum(axis=0)
    centre, surround = (np.exp(-squares / (2 * width**2)) for width in (sigma, 2 * sigma))
    return centre / centre.sum() - surround / surround.sum()


@cache
def filter_bank(filters: Filters) -> np.ndarray:
    """Six kernels that sum to 0, and answer with at most 1 to pixels from 0 to 1."""
    if filters == "gabor":
        bank = np.array([gabor(degrees) for degrees in range(0, 360, 60)])
    else:
        scales = [difference_of_gaussians(sigma) for sigma in (0.5, 1, 1.5)]
        bank = np.array([sign * kernel for kernel in scales for sign in (1, -1)])
    return bank / bank.clip(0).sum(axis=(1, 2), keepdims=True)


def grey_images(images: Any, size: int) -> np.ndarray:
    """Float32 (samples, size, size), from grey, colour or flattened square images of any scale."""
    array = to_numpy(images)
    shape = image_shape(array.shape[1:]) if array.ndim > 1 and array.size else None
    if shape is None or array.dtype.kind not in "biuf":
        raise NeuroDeployError(
            f"Expected images as numbers of shape (samples, height, width), with or without 1 or "
            f"3 channels, but got {array.dtype} of shape {array.shape}."
        )
    array = array.astype(np.float32, copy=False)
    finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise NeuroDeployError(f"Image {finite.argmin()} holds NaN or infinity. Remove it.")
    if shape[0] == 3:
        planes = array if array.shape[1:] == shape else np.moveaxis(array, -1, 1)
        array = 0.299 * planes[:, 0] + 0.587 * planes[:, 1] + 0.114 * planes[:, 2]
    array = array.reshape(len(array), *shape[1:])
    if shape[1:] == (size, size):
        return array
    return np.concatenate([fitted_pixels(Image.fromarray(a), 1, size, size, None) for a in array])


def responses(images: np.ndarray, coding: Coding) -> np.ndarray:
    """Filtered and locally normalised grey images, as (samples, 6, size, size)."""
    pixels = images.astype(np.float64) - images.min(axis=(1, 2), keepdims=True)
    pixels /= pixels.max(axis=(1, 2), keepdims=True).clip(np.finfo(np.float32).tiny)
    bank, size = filter_bank(coding.filters), coding.size
    margin = bank.shape[-1] // 2
    # Repeating the border keeps the frame of the picture from looking like an edge.
    padded = np.pad(pixels, [(0, 0), (margin, margin), (margin, margin)], mode="edge")
    taps = sliding_window_view(padded, (size, size), (1, 2)).reshape(len(images), -1, size * size)
    filtered = (bank.reshape(CHANNELS, -1) @ taps).reshape(-1, CHANNELS, size, size)
    filtered *= filtered >= coding.floor
    near = np.abs(np.arange(size)[:, None] - np.arange(size)) <= coding.radius
    averaging = near / near.sum(axis=1, keepdims=True)
    return filtered / (averaging @ filtered @ averaging.T + coding.floor)


def input_for(coding: Coding, seed: int) -> Input:
    shape = (CHANNELS, coding.size, coding.size)
    if coding.code == "latency":
        return Input("input", shape, shape, limit=1, signed=False)
    return Input(
        "input",
        shape,
        shape,
        scale=1 / POISSON_LEVELS,
        limit=POISSON_LEVELS,
        encoding="poisson",
        full_rate=POISSON_LEVELS,
        signed=False,
        seed=seed,
    )


def network_input(images: np.ndarray, coding: Coding) -> np.ndarray:
    """Spikes (samples, steps, 6, size, size), or for the Poisson code each one's chance a step.

    The latency code sends one spike for each response, strongest first, equally many a step.
    """
    values = responses(images, coding)
    # Rounding makes responses that differ only by the order of their sums equal.
    flat = values.reshape(len(values), -1).astype(np.float32)
    ranked = np.sort(flat, axis=1)[:, ::-1]
    counts = np.minimum(np.count_nonzero(flat, axis=1), ceil(coding.density * flat.shape[1]))
    sent = -(-counts[:, None] * np.arange(1, coding.steps + 1) // coding.steps)
    weakest = np.take_along_axis(ranked, np.maximum(sent - 1, 0), axis=1)
    weakest[counts == 0] = np.inf
    if coding.code == "poisson":
        peak = np.maximum(ranked[:, :1], weakest[:, -1:])
        chances = flat * (flat >= weakest[:, -1:]) / peak * min(POISSON_SPIKES / coding.steps, 1)
        return chances.reshape(values.shape)
    reached = flat[:, None] >= weakest[:, :, None]
    reached[:, 1:] ^= reached[:, :-1].copy()
    return reached.reshape(len(values), coding.steps, *values.shape[1:])


def spike_trains(images: np.ndarray, coding: Coding, source: Input) -> np.ndarray:
    """The spikes that the first layer gets. Poisson spikes are drawn as the engines draw them."""
    values = network_input(images, coding)
    return encode(source, values).block(0, coding.steps) if coding.code == "poisson" else values
