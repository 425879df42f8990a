"""Finds the annotations that belong to a folder of images, in the usual layouts."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

from neurodeploy_sim.errors import NeuroDeployError

from ..data.dataset import ImageFolder
from .classes import read_names
from .formats import Object, read_coco, read_voc, read_yolo

_IMAGE_FOLDERS = ("images", "jpegimages")
_ANNOTATION_FOLDERS = ("labels", "annotations")
_NAME_FILES = ("*.yaml", "*.yml", "classes.txt", "*.names")

Listing = Callable[[Path], dict[str, Path]]


@dataclass(frozen=True)
class Annotations:
    """Each image's objects; None where it has no annotation. `classes` is the data's own list."""

    objects: list[list[Object] | None]
    classes: list[str] | None = None


class AnnotatedImages(ImageFolder):
    """Images that bring their own annotations, and the classes of the model that they are for."""

    annotations: Annotations | None
    model_classes: list[str]


def _list(folder: Path) -> dict[str, Path]:
    return {entry.name.casefold(): entry for entry in folder.iterdir()} if folder.is_dir() else {}


def images_within(data: Path) -> Path:
    """The folder of photographs in a VOC data set, which holds masks too; else `data` itself."""
    return _list(data).get("jpegimages", data)


def _folders_for(image: Path, root: Path, stated: Path | None, listing: Listing) -> Iterator[Path]:
    if stated:
        yield from (stated / image.parent.relative_to(root), stated)
        return
    for parent in image.parents:
        if parent == image.parent or parent.name.casefold() in _IMAGE_FOLDERS:
            siblings = listing(parent.parent)
            for name in filter(siblings.__contains__, _ANNOTATION_FOLDERS):
                yield siblings[name] / image.parent.relative_to(parent)
    yield image.parent


def find_annotations(data: Path, images: Sequence[Path], stated: Path | None) -> Annotations | None:
    """The annotations of `images`, which lie in `data`. `stated` is a folder or a COCO file."""
    if stated and not stated.exists():
        raise NeuroDeployError(f"The annotations {stated} do not exist.")
    root = (data if data.is_dir() else data.parent).absolute()
    images = [image.absolute() for image in images]
    if stated and stated.is_file():
        return _from_coco([stated], root, images)
    listing = cache(_list)

    def file_for(image: Path, suffix: str) -> Path | None:
        name = (image.stem + suffix).casefold()
        folders = map(listing, _folders_for(image, root, stated, listing))
        return next((files[name] for files in folders if name in files), None)

    if any(files := [file_for(image, ".xml") for image in images]):
        pairs = zip(files, images, strict=True)
        return Annotations([read_voc(file, image) if file else None for file, image in pairs])
    if any(files := [file_for(image, ".txt") for image in images]):
        objects = [read_yolo(file) if file else None for file in files]
        return Annotations(objects, _yolo_classes(next(filter(None, files)).parent))
    near = (listing(folder).get("annotations") for folder in (root, *root.parents[:2]))
    folders = [stated] if stated else [root, *filter(None, near)]
    files = [file for each in folders for file in listing(each).values()]
    tables = [file for file in files if file and file.suffix.lower() == ".json"]
    return _from_coco(tables, root, images) if tables else None


def _yolo_classes(labels: Path) -> list[str] | None:
    """From the nearest list of names, looking no higher than the data set's own folder."""
    folders = [labels, *labels.parents[:2]]
    in_own_folder = any(folder.name.casefold() == "labels" for folder in folders[:2])
    for folder in folders if in_own_folder else folders[:2]:
        for file in (file for pattern in _NAME_FILES for file in sorted(folder.glob(pattern))):
            if names := read_names(file):
                return names
    return None


def _from_coco(files: list[Path], root: Path, images: Sequence[Path]) -> Annotations:
    # COCO itself has files for captions and key points too, and one of each for every split.
    split = images[0].parent.name
    files = [file for file in files if file.name.startswith("instances")] or files
    files = [file for file in files if split in file.stem] or files
    if len(files) > 1:
        raise NeuroDeployError(
            f"The annotations could be {' or '.join(map(str, files[:3]))}. Pass --annotations."
        )
    by_file, classes = read_coco(files[0])
    by_name: dict[str, list[list[Object]]] = {}
    for file, objects in by_file.items():
        by_name.setdefault(file.name.casefold(), []).append(objects)

    def objects_in(image: Path) -> list[Object] | None:
        alike = by_name.get(image.name.casefold(), [])
        exact = by_file.get(PureWindowsPath(image.relative_to(root)))
        if exact is None and len(alike) > 1:
            raise NeuroDeployError(f"{files[0]} lists several images called {image.name}.")
        return alike[0] if len(alike) == 1 else exact

    found = [objects_in(image) for image in images]
    if all(each is None for each in found):
        raise NeuroDeployError(f"{files[0]} lists none of the images in {root}.")
    return Annotations(found, classes)
