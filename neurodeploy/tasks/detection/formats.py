"""Annotation files: VOC XML and COCO JSON, and what YOLO text shares with them."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

from neurodeploy.data.columns import tidy
from neurodeploy.data.text import read_lines
from neurodeploy_sim.core.errors import NeuroDeployError

MARGIN = 0.5
"""How far beyond the image a box may reach, in shares, before its units are in doubt."""

Corners = tuple[float, float, float, float]
Size = tuple[float, float]


class Object(NamedTuple):
    """`label` is a class's name or number. An `ignored` object is neither a hit nor a miss."""

    label: str | int
    corners: Corners
    ignored: bool = False


class Drawing(NamedTuple):
    """Objects in pixels of a picture of `size`, which may be known to be `upright`."""

    source: Path
    objects: list[Object]
    size: Size | None
    upright: bool = False


@contextmanager
def parsing(where: object, kind: str) -> Iterator[None]:
    try:
        yield
    except NeuroDeployError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise NeuroDeployError(f"{where} is not valid {kind}: {cause}.") from None


def number(text: Any) -> float:
    value = float(str(text).replace(",", "."))  # Some tools write the locale's decimal comma.
    if not isfinite(value):
        raise ValueError(f"{text} is no coordinate")
    return value


def ordered(box: list[float]) -> Corners:
    (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
    return left, top, right, bottom


def _drawing(path: Path, objects: list[Object], width: Any, height: Any) -> Drawing:
    size = number(width or 0), number(height or 0)
    if min(size) < 0:
        raise ValueError(f"an image has the size {width} x {height}")
    values = {value for each in objects for value in each.corners}
    if values - {0, 1} and 0 < max(values) <= 1 != max(size):
        raise ValueError("coordinates must be pixels, not shares of the image's size")
    return Drawing(path, objects, size if all(size) else None)  # LabelImg may write zeros.


def _is_set(flag: Any) -> bool:
    return str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise KeyError(path)
    return text


def read_voc(path: Path) -> Drawing:
    with parsing(path, "VOC XML"):
        root = ElementTree.fromstring("\n".join(read_lines(path)).strip())
        if root.tag != "annotation":
            raise KeyError("annotation")
        objects = []
        for item in root.findall("object"):
            box = [number(_text(item, f"bndbox/{x}")) for x in ("xmin", "ymin", "xmax", "ymax")]
            difficult = _is_set(item.findtext("difficult"))
            objects.append(Object(tidy(_text(item, "name")), ordered(box), difficult))
        size = (root.findtext(f"size/{side}", "").strip() for side in ("width", "height"))
        return _drawing(path, objects, *size)


@dataclass(frozen=True, eq=False)
class Coco:
    """Each listed image's objects, and the classes in the order of their ids.

    Windows paths are the keys because they ignore case, and take either kind of slash.
    """

    path: Path
    images: dict[PureWindowsPath, Drawing]
    classes: list[str]


def _id(value: Any) -> Any:
    """Numbers may be written as text, where 10 would come before 2."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _name(category: dict[str, Any]) -> str:
    if category["name"] is None or not (name := tidy(str(category["name"]).strip("\0"))):
        raise ValueError(f"category {category['id']} has no name")
    return name


def _by_id(content: dict[str, Any], key: str) -> dict[Any, dict[str, Any]]:
    entries: dict[Any, dict[str, Any]] = {}
    for each in content[key]:
        if entries.setdefault(_id(each["id"]), each) != each:
            raise ValueError(f"two {key} have the id {each['id']}")
    return entries


def read_coco(path: Path) -> Coco | None:
    """None for JSON of another kind, such as an image's metadata."""
    with parsing(path, "COCO JSON"):
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and "annotations" in content):
            return None
        categories, images = (_by_id(content, key) for key in ("categories", "images"))
        names = {key: _name(each) for key, each in categories.items()}
        objects: dict[Any, list[Object]] = {key: [] for key in images}
        for each in content["annotations"]:
            image, category = _id(each["image_id"]), _id(each["category_id"])
            if image not in images or category not in names:
                raise ValueError(f"annotation {each.get('id')} has an unlisted image or category")
            x, y, width, height = map(number, each["bbox"])
            ignored = any(_is_set(each.get(key)) for key in ("iscrowd", "ignore"))
            corners = ordered([x, y, x + width, y + height])
            objects[image].append(Object(names[category], corners, ignored))
        by_file: dict[PureWindowsPath, Drawing] = {}
        for key, each in images.items():
            drawing = _drawing(path, objects[key], each.get("width"), each.get("height"))
            if by_file.setdefault(PureWindowsPath(each["file_name"]), drawing) != drawing:
                raise ValueError(f"{each['file_name']} is listed twice, with different boxes")
        return Coco(path, by_file, [names[key] for key in sorted(names)])
