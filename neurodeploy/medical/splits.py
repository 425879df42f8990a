"""Folds that keep a patient's images, and copies of an image, on one side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from neurodeploy_sim.errors import NeuroDeployError

from .cases import Case

BITS = 256
SAME_IMAGE = 24
"""Signatures this near are of one picture, resized or compressed."""
SAME_VIEW = 64
"""Signatures this near are, in BUSI, frames of one examination. Others differ by about 128."""


def signature(image: Image.Image) -> np.ndarray:
    """A perceptual hash: the signs of the image's lowest spatial frequencies."""
    small = np.asarray(image.convert("F").resize((32, 32), Image.Resampling.BOX))
    return dctn(small)[:16, :16].ravel() > 0


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return cdist(a, b, "hamming") * BITS


def groups_of(cases: Sequence[Case], signatures: np.ndarray) -> np.ndarray:
    """A number for each image, shared by those that must stay together."""
    apart = distances(signatures, signatures)
    patients = np.array([case.patient or "" for case in cases])
    known = patients != ""
    # Likeness stands in for unknown patients. Where all images are alike, as mammograms are, it
    # would chain them into one group, and must be stricter.
    for limit in range(SAME_VIEW, 0, -8):
        alike = apart <= np.where(known & known[:, None], min(limit, SAME_IMAGE), limit)
        if np.bincount(connected_components(coo_array(alike))[1]).max() <= max(len(cases) / 20, 4):
            break
    return connected_components(coo_array(alike | (known & (patients == patients[:, None]))))[1]


def deal(groups: np.ndarray, kinds: Sequence[Hashable], folds: int, seed: int) -> np.ndarray:
    """Each image's fold. A group goes whole to the fold that has the fewest images of its kinds.

    scikit-learn's StratifiedGroupKFold refuses the smallest data sets, and leaves folds empty.
    """
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    order = list(members.values())
    np.random.default_rng(seed).shuffle(order)  # type: ignore[arg-type]
    held: list[Counter[Hashable]] = [Counter() for _ in range(folds)]
    dealt = np.zeros(len(groups), int)
    for rows in sorted(order, key=len, reverse=True):
        own = [kinds[row] for row in rows]
        loads = [(sum(fold[kind] for kind in own), fold.total()) for fold in held]
        dealt[rows] = chosen = loads.index(min(loads))
        held[chosen].update(own)
    return dealt


def split(
    cases: Sequence[Case], signatures: np.ndarray, folds: int, fold: int, validate: bool, seed: int
) -> np.ndarray:
    """Each image's part: "test" in `fold` (from 1), else "train" or (an eighth) "validation"."""
    groups, kinds = groups_of(cases, signatures), [case.labels for case in cases]
    if (count := groups.max() + 1) < folds:
        raise NeuroDeployError(
            f"The {len(cases)} images are of only {count} distinct patients or pictures, which is "
            f"too few for {folds} folds. Add images, or pass fewer --folds."
        )
    parts = np.where(deal(groups, kinds, folds, seed) == fold - 1, "test", "train").astype(object)
    rest = np.flatnonzero(parts == "train")
    if validate and len(set(groups[rest])) >= 8:
        eighths = deal(groups[rest], [kinds[row] for row in rest], 8, seed)
        parts[rest[eighths == 7]] = "validation"
    return parts
