"""Labelled images from a folder or an array file, and a held-out share of them."""

from hashlib import blake2b
from math import prod
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
from scipy.ndimage import affine_transform
from scipy.sparse import coo_array

from neurodeploy.data.arrays import StoredArray, array_names
from neurodeploy.data.dataset import Dataset
from neurodeploy.data.groups import linked_groups
from neurodeploy.data.labels import labels_by_file
from neurodeploy.data.opening import open_any_scale
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .coding import grey_images

GROUP_HEADINGS = ("patient", "patientid", "group", "groupid", "subject", "subjectid")


class Images(NamedTuple):
    """Grey `pixels` of shape (samples, size, size). Names and labels are text."""

    pixels: np.ndarray
    names: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Images":
        return Images(*(part[rows] for part in self))

    def fingerprints(self) -> np.ndarray:
        """A number for each image, which its copies share."""
        digests = (blake2b(each.tobytes(), digest_size=8).digest() for each in self.pixels)
        return np.frombuffer(b"".join(digests), "<i8")


def _open(path: Path, size: int) -> Dataset:
    suffix = path.suffix.lower()
    if not path.is_file() or suffix not in (".npy", ".npz"):
        return open_any_scale(path, (1, size, size))
    names = array_names(path) if suffix == ".npz" else []
    shapes = [StoredArray(path, name).shape for name in names] or [StoredArray(path).shape]
    return open_any_scale(path, max(shapes, key=prod)[1:])


def _pixels(data: Dataset, size: int) -> np.ndarray:
    return np.concatenate([grey_images(batch, size) for batch in data])


def read_images(path: PathLike, size: int) -> tuple[np.ndarray, list[str]]:
    """The pixels and the names."""
    data = _open(Path(path), size)
    return _pixels(data, size), data.names


def read_labelled(path: PathLike, size: int, labels: PathLike | None = None) -> Images:
    data = _open(Path(path), size)
    found = data.stated_labels(labels)
    if found is None:
        raise NeuroDeployError(
            f"{path} has no labels. Give each of two or more classes a subfolder, or pass --labels."
        )
    if found.size != len(found) or (found.dtype.kind == "f" and (found != found.round()).any()):
        raise NeuroDeployError(f"{labels or path} must give one class name or number an image.")
    stated = found.ravel() if found.dtype.kind == "U" else found.ravel().astype(int)
    names = [normalize("NFC", str(label)) for label in stated]
    return Images(_pixels(data, size), np.array(data.names), np.array(names))


def with_jittered_copies(pixels: np.ndarray, copies: int, seed: int) -> np.ndarray:
    """The images, then `copies` times all of them slightly turned, stretched and moved."""
    rng, size = np.random.default_rng(seed), pixels.shape[-1]
    centre, jittered = np.full(2, (size - 1) / 2), np.tile(pixels, (copies + 1, 1, 1))
    for image in jittered[len(pixels) :]:
        matrix = np.eye(2) + rng.uniform(-0.15, 0.15, (2, 2))
        offset = centre - matrix @ centre + rng.uniform(-0.04, 0.04, 2) * size
        image[...] = affine_transform(image, matrix, offset, order=1, mode="nearest")
    return jittered


def hold_out(images: Images, share: float, groups: PathLike | None, seed: int) -> np.ndarray:
    """Whether each image is for testing: about `share` of every class.

    Copies of an image stay on one side, as do the images that the table `groups` gives one patient.
    """
    if not 0 < share < 1:
        raise NeuroDeployError(f"The test share must lie between 0 and 1, not at {share}.")
    count, ties = len(images.names), [images.fingerprints()]
    if groups is not None:
        ties.append(np.array(labels_by_file(Path(groups), images.names.tolist(), GROUP_HEADINGS)))
    # Each image is linked to the first that shares its pixels, and to its patient's first.
    indexed = (np.unique(each, return_index=True, return_inverse=True) for each in ties)
    firsts = np.concatenate([first[inverse] for _, first, inverse in indexed])
    group = linked_groups((np.arange(len(firsts)) % count, firsts), count)
    classes, kind = np.unique(images.labels, return_inverse=True)
    members = coo_array((np.ones(count), (group, kind))).toarray()
    sizes = members.sum(axis=0)
    wanted, held, chosen = np.maximum(share * sizes, 1), np.zeros(len(classes)), []
    for each in np.random.default_rng(seed).permutation(len(members)):
        grown = held + members[each]
        closer = np.abs(wanted - grown).sum() < np.abs(wanted - held).sum()
        if (closer or not held[members[each] > 0].any()) and (grown < sizes).all():
            held = grown
            chosen.append(each)
    if not held.all():
        raise NeuroDeployError(
            f"The class {str(classes[held.argmin()])!r} has too few distinct "
            f"{'patients' if groups else 'images'} to hold any out. Add some, or pass --test."
        )
    return np.isin(group, chosen)
