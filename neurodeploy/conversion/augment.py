"""New inputs from the few calibration samples. The source model labels them, so any will do."""

import numpy as np

from neurodeploy_sim.network import Input
from neurodeploy_sim.samples import Batch

from .data import Samples


def _vary(rng: np.random.Generator, image: np.ndarray) -> np.ndarray:
    """Shift by up to an eighth, and perhaps mirror. The shape is (channels, height, width)."""
    height, width = image.shape[1:]
    rows, columns = (
        np.abs(
            size
            - 1
            - np.abs(size - 1 - np.arange(size) - rng.integers(-(size // 8), size // 8 + 1))
        )
        for size in (height, width)
    )
    mirrored = height > 1 and rng.random() < 0.5
    return image[:, rows][:, :, columns[::-1] if mirrored else columns]


def _mix(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Keep the first, blend the two, or paste a patch of the second."""
    first, second, choice = _vary(rng, first), _vary(rng, second), rng.integers(3)
    if choice == 1:
        return first + np.float32(rng.uniform(0, 0.5)) * (second - first)
    if choice == 2 and first.shape[2] > 1:
        sides = [max(int(size * rng.uniform(0.3, 0.8)), 1) for size in first.shape[1:]]
        corner = [
            rng.integers(size - side + 1) for size, side in zip(first.shape[1:], sides, strict=True)
        ]
        patch = (
            slice(None),
            *(slice(at, at + side) for at, side in zip(corner, sides, strict=True)),
        )
        first[patch] = second[patch]
    return first


def augmented(
    rng: np.random.Generator, samples: Samples, inputs: tuple[Input, ...], size: int
) -> Batch:
    pairs = rng.integers(len(samples), size=(size, 2))
    seed = rng.integers(1 << 62)
    batch = []
    for source, array in zip(inputs, samples.arrays, strict=True):
        same = np.random.default_rng(seed)  # Inputs of one shape vary together.
        out = np.empty((size, *source.source_shape), np.float32)
        axes = source.axes or range(len(source.source_shape))
        for target, pair in zip(out, pairs, strict=True):
            first, second = (array[index].transpose(axes).reshape(source.shape) for index in pair)
            view = target.transpose(axes)
            view[...] = _mix(same, first, second).reshape(view.shape)
        batch.append(out)
    return tuple(batch)
