"""New inputs from the few calibration samples. The source model labels them, so any will do."""

import numpy as np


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
    mirrored = rng.random() < 0.5
    return image[:, rows][:, :, columns[::-1] if mirrored else columns]


def blend(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Keep the first, or move it part of the way to the second."""
    return first + np.float32(max(rng.uniform(-0.25, 0.5), 0)) * (second - first)


def mix_images(rng: np.random.Generator, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Keep the first, blend the two, or paste a patch of the second."""
    first, second, choice = _vary(rng, first), _vary(rng, second), rng.integers(3)
    if choice == 1:
        return first + np.float32(rng.uniform(0, 0.5)) * (second - first)
    if choice == 2:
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
