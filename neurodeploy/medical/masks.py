"""Images with masks: BUSI's layout, and folders of images beside folders of masks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.data.images import MASK_FOLDERS, masked_stem, size_and_orientation
from neurodeploy.results.progress import track
from neurodeploy.tasks.detection.formats import Corners, Drawing, Object
from neurodeploy.tasks.detection.orientation import same_proportions, upright_objects
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import LESION, Case, Collection
from .outlines import in_shares
from .patches import Mask, read_mask

_NEUTRAL = re.compile(r"images?|imgs?|data(set)?|train(ing)?|val(id(ation)?)?|test(ing)?")
_NORMAL = ("normal", "healthy")
_DIAGNOSES = ("benign", "malignant", *_NORMAL)


def _folders(path: Path, root: Path) -> tuple[str, ...]:
    """The folders that say something of a file, and so are the same for its masks."""
    names = (part.casefold() for part in path.relative_to(root).parent.parts)
    return tuple(name for name in names if name not in (*MASK_FOLDERS, "images", "image", "imgs"))


def _label(image: Path, root: Path) -> str:
    telling = [name for name in _folders(image, root) if not _NEUTRAL.fullmatch(name)]
    nearby = (root.resolve().name.casefold(), re.split(r"[\W_\d]", image.stem.casefold())[0])
    diagnoses = [name for name in (*reversed(telling), *nearby) if name in _DIAGNOSES]
    words = [name for name in reversed(telling) if not re.search(r"\d", name)]
    return next(iter(diagnoses or words), LESION)


def _drawing(mask: Mask, image: Path, label: str, backgrounds: set[object]) -> Drawing:
    """`backgrounds` are those of the masks that mark something."""
    if not mask.boxes and label not in _NORMAL and mask.background not in {None, *backgrounds}:
        raise NeuroDeployError(
            f"The mask {mask.path} is all of one colour, which could mark everything or nothing. "
            "Make it black if the image is normal, or else mark the lesion."
        )
    if mask.boxes and label in _NORMAL:
        raise NeuroDeployError(f"{mask.path} marks a lesion in a normal image. Move or clear it.")
    if mask.boxes:
        size, orientation = size_and_orientation(image)
        stored = size[::-1] if orientation >= 5 and not mask.upright else size
        if not any(same_proportions(mask.size, each) for each in (size, stored)):
            raise NeuroDeployError(
                f"The mask {mask.path} is {mask.size[0]} x {mask.size[1]}, but its image is "
                f"{size[0]} x {size[1]}. Save the mask over the whole image."
            )
    return Drawing(mask.path, [Object(label, box) for box in mask.boxes], mask.size, mask.upright)


def _cases(files: dict[Path, list[Path]], root: Path) -> list[Case]:
    """`files` has each image's masks."""
    labels = {image: _label(image, root) for image in files}
    masks = [(x, read_mask(y)) for x, own in track(files.items(), "Reading masks") for y in own]
    backgrounds: set[object] = {mask.background for _, mask in masks if mask.boxes}
    drawings = [_drawing(mask, image, labels[image], backgrounds) for image, mask in masks]
    images = [image for image, _ in masks]
    objects: dict[Path, list[Object]] = {x: [] for x in files if files[x] or labels[x] in _NORMAL}
    for image, found in zip(images, upright_objects(images, drawings), strict=True):
        objects[image] += found or []
    # A box that was turned with its photograph has other corners, and so goes without a shape.
    shapes: dict[Path, dict[Corners, np.ndarray]] = defaultdict(dict)
    for image, mask in masks:
        shapes[image] |= {in_shares(box, mask.size): x for box, x in mask.boxes.items()}
    return [Case(image, objects.get(image), shapes=shapes[image]) for image in files]


def _masked(file: Path, root: Path) -> str | None:
    """The stem of the image that a file is the mask of, if it is a mask."""
    apart = any(part.casefold() in MASK_FOLDERS for part in file.relative_to(root).parent.parts)
    return masked_stem(file) or (file.stem if apart else None)


def without_masks(root: Path, files: Sequence[Path]) -> list[Path]:
    return [file for file in files if not _masked(file, root)]


def read_masked(root: Path, files: Sequence[Path]) -> Collection | None:
    masks = defaultdict(list)
    for file in files:
        if stem := _masked(file, root):
            masks[_folders(file, root), stem.casefold()].append(file)
    if not masks:
        return None
    keys = {x: (_folders(x, root), x.stem.casefold()) for x in without_masks(root, files)}
    cases = _cases({image: masks.get(key, []) for image, key in keys.items()}, root)
    orphans = [masks[key][0].name for key in sorted(masks.keys() - set(keys.values()))]
    notes = [f"Masks without an image: {len(orphans)}, such as {orphans[0]}."] if orphans else []
    return Collection(root, cases, notes)
