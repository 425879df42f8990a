"""Finds the annotations that belong to a folder of images, in the usual layouts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

from neurodeploy.data.sources import ImageFolder
from neurodeploy_sim.core.errors import NeuroDeployError

from .formats import Coco, Drawing, Object, read_coco, read_voc
from .orientation import upright_objects
from .yolo import read_yolo

_IMAGE_FOLDERS = ("images", "jpegimages")
_ANNOTATION_FOLDERS = ("labels", "annotations")

Listing = Callable[[Path], dict[str, Path]]


@dataclass(frozen=True)
class Annotations:
    """Each image's objects; None where it has no annotation. `classes` is the data's own list.

    If the format `lists_empty` images too, nothing is known of one without an annotation.
    """

    objects: list[list[Object] | None]
    classes: list[str] | None = None
    lists_empty: bool = False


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
        if not (table := read_coco(stated)):
            raise NeuroDeployError(f"{stated} is not valid COCO JSON: it lacks 'annotations'.")
        return _from_coco({table: images}, root, images)
    listing = cache(_list)

    def file_for(image: Path, suffix: str) -> Path | None:
        name = (image.stem + suffix).casefold()
        folders = map(listing, _folders_for(image, root, stated, listing))
        return next((files[name] for files in folders if name in files), None)

    if any(files := [file_for(image, ".xml") for image in images]):
        return Annotations(upright_objects(images, [read_voc(x) if x else None for x in files]))
    if any(files := [file_for(image, ".txt") for image in images]):
        return Annotations(*read_yolo(files))
    near = (listing(folder).get("annotations") for folder in (root, *root.parents[:2]))
    tables = _coco_tables(images, [stated] if stated else [root, *filter(None, near)], not stated)
    return _from_coco(tables, root, images) if tables else None


def _coco_tables(images: Sequence[Path], places: list[Path], own: bool) -> dict[Coco, list[Path]]:
    """Each folder of images goes with one COCO file: its `own`, or else one in `places`."""
    read, listing = cache(read_coco), cache(_list)

    def fitting(folders: list[Path], split: str) -> list[Coco]:
        # COCO itself has files for captions and key points too, and one of each for every split.
        files = [x for y in folders for x in listing(y).values() if x.suffix.lower() == ".json"]
        files = [file for file in files if file.name.startswith("instances")] or files
        named = [file for file in files if split in file.stem]
        return list(filter(None, map(read, named))) or list(filter(None, map(read, files)))

    @cache
    def candidates(folder: Path) -> list[Coco]:
        return fitting([folder] if own else [], folder.name) or fitting(places, folder.name)

    tables = defaultdict(list)
    for image in images:
        if len(found := candidates(image.parent)) == 1:
            tables[found[0]].append(image)
    if not tables and (found := candidates(images[0].parent)):
        names = " or ".join(str(table.path) for table in found[:3])
        raise NeuroDeployError(f"The annotations could be {names}. Pass --annotations.")
    return tables


def _entries(table: Coco, root: Path, images: Sequence[Path]) -> dict[Path, Drawing]:
    """An entry is found by its path, or by its name if no other image or entry has that."""
    by_name = defaultdict(list)
    for file in table.images:
        by_name[file.name.casefold()].append(file)
    on_disk, found = Counter(image.name.casefold() for image in images), {}
    for image in images:
        name, path = image.name.casefold(), PureWindowsPath(image.relative_to(root))
        if path in table.images:
            found[image] = table.images[path]
        elif len(by_name[name]) == on_disk[name] == 1:
            found[image] = table.images[by_name[name][0]]
        elif by_name[name]:
            raise NeuroDeployError(
                f"Several images are called {image.name}, and {table.path} does not tell them "
                f"apart. List each by its path from {root}."
            )
    if not found:
        raise NeuroDeployError(f"{table.path} lists none of the images in {images[0].parent}.")
    return found


def _from_coco(tables: dict[Coco, list[Path]], root: Path, images: Sequence[Path]) -> Annotations:
    found = {k: v for table, own in tables.items() for k, v in _entries(table, root, own).items()}
    classes = dict.fromkeys(name for table in tables for name in table.classes)
    objects = upright_objects(images, list(map(found.get, images)))
    return Annotations(objects, list(classes), lists_empty=True)
