"""Folds that keep a patient's images, and copies of an image, on one side."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np
from PIL import Image
from scipy.fft import dctn

from neurodeploy.data.groups import linked_groups
from neurodeploy.data.images import open_image
from neurodeploy.results.progress import track
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import Case, Collection

SAME_IMAGE = 24
"""Signatures this near are of one picture, resized or compressed."""
SAME_VIEW = 64
"""Signatures this near are, in BUSI, frames of one examination. Others differ by about 128."""


def signature(image: Image.Image) -> np.ndarray:
    """A perceptual hash: the signs of the image's lowest spatial frequencies."""
    small = np.asarray(image.convert("F").resize((32, 32), Image.Resampling.BOX))
    return dctn(small)[:16, :16].ravel() > 0


def signatures_of(found: Collection) -> np.ndarray:
    """Each image's signature. No image is read for it twice."""
    known = found.signatures
    for path in track([x.path for x in found.cases if x.path not in known], "Recognising images"):
        known[path] = signature(open_image(path))
    return np.array([known[case.path] for case in found.cases])


def distances(signatures: Iterable[np.ndarray], others: np.ndarray) -> Iterator[np.ndarray]:
    """For one signature after another, in how many bits it differs from each of `others`."""
    words = np.packbits(others, axis=1).view(np.uint64).T.copy()
    for bits in signatures:
        own = np.packbits(bits).view(np.uint64)[:, None]
        yield np.bitwise_count(words ^ own).sum(axis=0, dtype=np.int16)


def groups_of(cases: Sequence[Case], signatures: np.ndarray) -> np.ndarray:
    """A number for each image, shared by those that must stay together."""
    known = np.array([bool(case.patient) for case in cases])
    close = []
    for row, apart in enumerate(distances(signatures, signatures)):
        others = np.flatnonzero(apart[:row] <= SAME_VIEW)
        # Likeness stands in for unknown patients. Between known ones, only a copy counts.
        others = others[~(known[row] & known[others]) | (apart[others] <= SAME_IMAGE)]
        close.append(np.column_stack([np.full_like(others, row), others, apart[others]]))
    pairs = np.concatenate(close)
    # Where all images are alike, as mammograms are, likeness would chain them into one group.
    for limit in range(SAME_VIEW, 0, -8):
        alike = pairs[pairs[:, 2] <= limit, :2]
        if np.bincount(linked_groups(alike.T, len(cases))).max() <= max(len(cases) / 20, 4):
            break
    last = {case.patient: row for row, case in enumerate(cases) if case.patient}
    same_patient = [(row, last.get(case.patient or "", row)) for row, case in enumerate(cases)]
    return linked_groups(np.vstack([alike, same_patient]).T, len(cases))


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
            f"too few for {folds} folds. Add images, or pass fewer --folds. If anonymising gave "
            "everyone the same ID, tell the patients apart in a patients.csv."
        )
    parts = np.where(deal(groups, kinds, folds, seed) == fold - 1, "test", "train").astype(object)
    rest = np.flatnonzero(parts == "train")
    if validate and len(set(groups[rest])) >= 8:
        eighths = deal(groups[rest], [kinds[row] for row in rest], 8, seed)
        parts[rest[eighths == 7]] = "validation"
    return parts
