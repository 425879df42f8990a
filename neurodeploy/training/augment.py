"""Random changes to a batch. Pixels move on the device, and boxes in NumPy."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F


@dataclass(frozen=True)
class Augmentation:
    """Ranges, with angles in degrees, and then the chances of flips and of a mosaic.

    Of hue, saturation and value, only the last changes a grey image: that is `brightness`.
    """

    brightness: float = 0
    translation: float = 0
    rotation: float = 0
    scale: float = 0
    shear: float = 0
    flip_vertically: float = 0
    flip_horizontally: float = 0
    mosaic: float = 0
    stretch: float = 0
    gamma: float = 0
    sharpness: float = 0


PRESETS = {
    "none": Augmentation(),
    "low": Augmentation(0, 0.1, 5, 0.1, 5, 0.5, 0.5, 0),
    "medium": Augmentation(0.2, 0.3, 10, 0.3, 5, 0.5, 0.5, 1),
    "high": Augmentation(0.4, 0.3, 20, 0.3, 10, 0.5, 0.5, 0.5),
    # An ultrasound image has the skin at the top, and shadows below what casts them.
    "upright": Augmentation(0.4, 0.15, 10, 0.35, 5, 0, 0.5, 0.1),
    "strong": Augmentation(0.3, 0.15, 15, 0.4, 8, 0, 0.5, 0.15, 0.25, 0.45, 1),
}
_LEAST_VISIBLE = 0.3
_QUARTERS = np.array([[0, 0], [0.5, 0], [0, 0.5], [0.5, 0.5]])


def _transforms(rng: np.random.Generator, how: Augmentation, count: int) -> np.ndarray:
    """Affine maps of an image that runs from -1 to 1."""

    def spread(limit: float, *shape: int) -> np.ndarray:
        return rng.uniform(-limit, limit, (count, *shape))

    angle = np.radians(spread(how.rotation))
    turn = np.stack([np.cos(angle), -np.sin(angle), np.sin(angle), np.cos(angle)], 1)
    shear = np.eye(2) + np.tan(np.radians(spread(how.shear, 2, 2))) * (1 - np.eye(2))
    flips = rng.random((count, 1, 2)) < (how.flip_horizontally, how.flip_vertically)
    maps = np.tile(np.eye(3), (count, 1, 1))
    zoom = (1 + spread(how.scale, 1, 1)) * np.where(flips, -1, 1)
    zoom = zoom * np.exp(spread(how.stretch, 1, 1) * (0.5, -0.5))
    maps[:, :2, :2] = shear @ turn.reshape(-1, 2, 2) * zoom
    maps[:, :2, 2] = 2 * spread(how.translation, 2)
    return maps


def _moved(objects: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Boxes around the ellipses in the old ones, which fit a lesion better than turned corners."""
    linear, corners = transform[:2, :2], objects[:, :4]
    centre = ((corners[:, :2] + corners[:, 2:] - 1) @ linear.T + transform[:2, 2] + 1) / 2
    half = np.sqrt(((corners[:, 2:] - corners[:, :2]) / 2) ** 2 @ linear.T**2)
    seen = np.hstack([centre - half, centre + half]).clip(0, 1)
    visible = (seen[:, 2:] - seen[:, :2]).prod(1) > _LEAST_VISIBLE * 4 * half.prod(1)
    return np.hstack([seen, objects[:, 4:]])[visible]


def _tiled(tiles: list[np.ndarray]) -> np.ndarray:
    pairs = zip(tiles, _QUARTERS, strict=True)
    return np.vstack([each * (0.5, 0.5, 0.5, 0.5, 1) + (*at, *at, 0) for each, at in pairs])


def augmented(
    rng: np.random.Generator,
    how: Augmentation,
    pixels: torch.Tensor,
    objects: list[np.ndarray],
    rows: np.ndarray,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The images `rows`, their masks, and their objects: corners and class, or -1 as padding.

    `pixels` has two channels: the image and its mask.
    """

    def sent(array: np.ndarray, kind: torch.dtype = torch.float32) -> torch.Tensor:
        return torch.tensor(array, dtype=kind).to(pixels.device, non_blocking=True)

    count, size = len(rows), pixels.shape[-1]
    images, found = pixels[sent(rows, torch.int64)] / 255, [objects[row] for row in rows]
    if len(mosaics := np.flatnonzero(rng.random(count) < how.mosaic)):
        others = rng.integers(len(pixels), size=(len(mosaics), 3))
        tiles = rng.permuted(np.column_stack([rows[mosaics], others]), axis=1)
        small = F.avg_pool2d(pixels[sent(tiles.ravel(), torch.int64)] / 255, 2)
        grid = small.unflatten(0, (-1, 2, 2)).permute(0, 3, 1, 4, 2, 5).reshape(-1, 2, size, size)
        images[sent(mosaics, torch.int64)] = grid
        for place, four in zip(mosaics, tiles, strict=True):
            found[place] = _tiled([objects[row] for row in four])
    transforms = _transforms(rng, how, count)
    inverse = sent(np.linalg.inv(transforms)[:, :2])
    places = F.affine_grid(inverse, list(images.shape), align_corners=False)
    images, masks = F.grid_sample(images, places, align_corners=False).split(1, 1)
    limits = np.reshape([how.brightness, how.gamma, how.sharpness], (3, 1, 1, 1, 1))
    gain, gamma, sharpness = sent(limits * rng.uniform(-1, 1, (3, count, 1, 1, 1)))
    images = images.lerp(F.avg_pool2d(images, 3, 1, 1), sharpness).clamp(0, 1)
    images = (images ** gamma.exp() * (1 + gain)).clamp(0, 1)
    found = list(map(_moved, found, transforms))
    padded = np.tile([0.0, 0, 1, 1, -1], (count, max(1, *map(len, found)), 1))
    for target, each in zip(padded, found, strict=True):
        target[: len(each)] = each
    return images, masks, sent(padded)


def balanced(kinds: list[tuple[str, ...]], rng: np.random.Generator) -> np.ndarray:
    """All rows, with repeats of the rarer classes' until each has the commonest one's number."""
    labels = sorted({label for kind in kinds for label in kind})
    members = [[row for row, kind in enumerate(kinds) if label in kind] for label in labels]
    most = max(map(len, members))
    repeats = (np.resize(rng.permutation(rows), most - len(rows)) for rows in members)
    return np.concatenate([np.arange(len(kinds)), *repeats])
