"""Images with masks: BUSI's layout, and folders of images beside folders of masks."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from neurodeploy_sim.errors import NeuroDeployError

from ..data.images import MASK_FOLDERS, masked_stem, open_image
from ..detection.formats import Object
from ..progress import track
from .cases import LESION, Case, Collection

_SPECK = 0.02
"""A patch below this share of a mask's largest is a slip of the pen."""
_NEUTRAL = re.compile(r"images?|imgs?|data(set)?|train(ing)?|val(id(ation)?)?|test(ing)?")
_NORMAL = ("normal", "healthy")
_DIAGNOSES = ("benign", "malignant", *_NORMAL)


def boxes_in(mask: Image.Image, label: str) -> list[Object]:
    """The smallest box around each patch of a mask."""
    inked = mask.getbbox()
    if not inked:
        return []
    values = np.atleast_3d(np.asarray(mask.crop(inked))).max(axis=2)
    # Small values number the lesions. Among large ones, the low are smoothing or JPEG noise.
    marked = values > (values.max() / 4 if values.max() > 32 else 0)
    patches, _ = ndimage.label(marked, np.ones((3, 3)))
    areas = np.bincount(patches.ravel())[1:]
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(patches)]
    shares = (np.reshape(boxes, (-1, 4)) + inked[:2] * 2) / (mask.size * 2)
    large = areas >= _SPECK * areas.max(initial=0)
    return [Object(label, tuple(corners)) for corners in shares[large].tolist()]


def _same_proportions(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return abs(a[0] * b[1] / (a[1] * b[0]) - 1) < 0.02


def _folders(path: Path, root: Path) -> tuple[str, ...]:
    """The folders that say something of a file, and so are the same for its masks."""
    names = (part.casefold() for part in path.relative_to(root).parent.parts)
    return tuple(name for name in names if name not in (*MASK_FOLDERS, "images", "image", "imgs"))


def _case(image: Path, size: tuple[int, int] | None, masks: Sequence[Path], root: Path) -> Case:
    telling = [name for name in _folders(image, root) if not _NEUTRAL.fullmatch(name)]
    nearby = (root.resolve().name.casefold(), re.split(r"[\W_\d]", image.stem.casefold())[0])
    diagnoses = [name for name in (*reversed(telling), *nearby) if name in _DIAGNOSES]
    words = [name for name in reversed(telling) if not re.search(r"\d", name)]
    label = next(iter(diagnoses or words), LESION)
    if not masks:
        return Case(image, [] if label in _NORMAL else None)
    size, objects = size or open_image(image).size, []
    for path in masks:
        mask = open_image(path)
        found = boxes_in(mask, label)
        if found and not _same_proportions(mask.size, size):
            raise NeuroDeployError(
                f"The mask {path} is {mask.width} x {mask.height}, but its image is "
                f"{size[0]} x {size[1]}. Save the mask over the whole image."
            )
        if found and label in _NORMAL:
            raise NeuroDeployError(f"{path} marks a lesion in a normal image. Move or clear it.")
        objects += found
    return Case(image, objects)


def _masked(file: Path, root: Path) -> str | None:
    """The stem of the image that a file is the mask of, if it is a mask."""
    apart = any(part.casefold() in MASK_FOLDERS for part in file.relative_to(root).parent.parts)
    return masked_stem(file) or (file.stem if apart else None)


def without_masks(root: Path, files: Sequence[Path]) -> list[Path]:
    return [file for file in files if not _masked(file, root)]


def read_masked(
    root: Path, files: Sequence[Path], sizes: Mapping[Path, tuple[int, int] | None]
) -> Collection | None:
    """`sizes` are those that are known already, which spares decoding large images."""
    masks = defaultdict(list)
    for file in files:
        if stem := _masked(file, root):
            masks[_folders(file, root), stem.casefold()].append(file)
    if not masks:
        return None
    keys = {x: (_folders(x, root), x.stem.casefold()) for x in without_masks(root, files)}
    cases = [
        _case(image, sizes.get(image), masks.get(key, ()), root)
        for image, key in track(keys.items(), "Reading masks")
    ]
    orphans = [masks[key][0].name for key in sorted(masks.keys() - set(keys.values()))]
    notes = [f"Masks without an image: {len(orphans)}, such as {orphans[0]}."] if orphans else []
    return Collection(root, cases, notes)
