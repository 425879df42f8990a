"""Recognises an image that has been saved again: as an array, as a JPEG or at another size."""

from hashlib import shake_128

import numpy as np
from scipy.fft import dctn
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from neurodeploy.data.groups import linked_groups

SKETCH_LENGTH = 64
_FREQUENCIES, _NEIGHBOURS = 12, 10


def sketches_of(pixels: np.ndarray) -> np.ndarray:
    """A random projection of each image's low spatial frequencies, at unit length.

    Stored runs hold these, so the projection comes from a hash, which no library can change.
    """
    low = dctn(pixels, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]
    low = low.reshape(len(pixels), -1)[:, 1:]  # Without the mean brightness.
    bits = np.frombuffer(shake_128().digest(low.shape[1] * SKETCH_LENGTH), np.uint8) & 1
    return normalize(low @ (2.0 * bits - 1).reshape(-1, SKETCH_LENGTH)).astype(np.float32)


def _copies(sketches: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of a row of `sketches` and one of `others` that show one picture.

    No fixed distance will do: two handwritten ones lie nearer than a photograph and its JPEG. So a
    copy must be near, and much nearer than the tenth nearest image.
    """
    distinct, firsts = np.unique(others.astype(float), axis=0, return_index=True)
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(distinct))).fit(distinct)
    apart, nearest = search.kneighbors(sketches.astype(float))
    usual = apart[:, -1:]
    rows, ranks = np.nonzero(apart <= np.minimum(usual / 3, np.sqrt(usual) / 8) + 1e-6)
    return rows, firsts[nearest[rows, ranks]]


def are_among(pixels: np.ndarray, sketches: np.ndarray) -> np.ndarray:
    """Whether each image is a copy of one that was sketched."""
    return np.isin(np.arange(len(pixels)), _copies(sketches_of(pixels), sketches)[0])


def first_copies(pixels: np.ndarray) -> np.ndarray:
    """For each image, the row of the first that shows the same picture."""
    sketches = sketches_of(pixels)
    groups = linked_groups(_copies(sketches, sketches), len(pixels))
    return np.unique(groups, return_index=True)[1][groups]
