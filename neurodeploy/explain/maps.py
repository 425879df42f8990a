"""Maps of an image, from 0 to 1, that need no gradients."""

from collections.abc import Callable
from itertools import product

import numpy as np
from PIL import Image

PATCHES = 4
"""An occluding square's side is the image's over this. It moves by half of that."""


def _unit(values: np.ndarray) -> np.ndarray:
    values = values.clip(min=0).astype(np.float32)
    return values / (values.max() or 1)


def resized(values: np.ndarray, width: int, height: int) -> np.ndarray:
    image = Image.fromarray(values.astype(np.float32))
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))


def eigen_cam(features: np.ndarray) -> np.ndarray:
    """A layer's (channels, height, width), projected on their first principal component.

    A component has no sign of its own, so the place that stands out most is made positive.
    """
    places = features.reshape(len(features), -1).T.astype(np.float64)
    places -= places.mean(axis=0)
    projection = places @ np.linalg.svd(places, full_matrices=False)[2][0]
    projection *= np.sign(projection[np.abs(projection).argmax()])
    return _unit(projection.reshape(features.shape[1:]))


def occlusion(scores_of: Callable[[np.ndarray], np.ndarray], image: np.ndarray) -> np.ndarray:
    """The most that any box's score falls when a place is hidden, averaged over what hides it.

    `scores_of` maps a batch of images like `image` to (samples, candidates, classes).
    """
    cells = 2 * PATCHES
    rows, columns = (np.arange(side) * cells // side for side in image.shape[1:])
    covers = np.zeros(((cells - 1) ** 2, cells, cells), bool)
    for cover, (top, left) in zip(covers, product(range(cells - 1), repeat=2), strict=True):
        cover[top : top + 2, left : left + 2] = True
    whole = scores_of(image[None]).sum(axis=2)
    falls = []
    for some in np.split(covers, cells - 1):
        hidden = np.where(some[:, None, rows[:, None], columns], image.mean(), image)
        falls += list((whole - scores_of(hidden).sum(axis=2)).max(axis=1))
    return _unit(np.tensordot(falls, covers, 1) / covers.sum(axis=0))
