"""Annotation files: VOC XML, YOLO text and COCO JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import isfinite
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree import ElementTree

from neurodeploy_sim.errors import NeuroDeployError

from ..data.images import open_image
from ..data.labels import read_lines

_YOLO_MARGIN = 0.5
"""How far beyond the image a YOLO coordinate may lie before it is taken for a count of pixels."""


class Object(NamedTuple):
    """`label` is a class's name or number. An `ignored` object is neither a hit nor a miss."""

    label: str | int
    corners: tuple[float, float, float, float]
    ignored: bool = False


@contextmanager
def _parsing(where: object, kind: str) -> Iterator[None]:
    try:
        yield
    except NeuroDeployError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, SyntaxError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise NeuroDeployError(f"{where} is not valid {kind}: {cause}.") from None


def _number(text: Any) -> float:
    value = float(str(text).replace(",", "."))  # Some tools write the locale's decimal comma.
    if not isfinite(value):
        raise ValueError(f"{text} is no coordinate")
    return value


def _corners(box: list[float], width: float, height: float) -> tuple[float, float, float, float]:
    if min(width, height) <= 0:
        raise ValueError(f"an image has the size {width:g} x {height:g}")
    (left, right), (top, bottom) = sorted(box[::2]), sorted(box[1::2])
    return left / width, top / height, right / width, bottom / height


def _text(element: ElementTree.Element, path: str) -> str:
    if not (text := element.findtext(path, "").strip()):
        raise KeyError(path)
    return text


def read_voc(path: Path, image: Path) -> list[Object]:
    with _parsing(path, "VOC XML"):
        root = ElementTree.fromstring("\n".join(read_lines(path)).strip())
        if root.tag != "annotation":
            raise KeyError("annotation")
        size = [_number(root.findtext(f"size/{side}") or 0) for side in ("width", "height")]
        width, height = size if all(size) else open_image(image).size  # LabelImg may write zeros.
        objects = []
        for item in root.findall("object"):
            box = [_number(_text(item, f"bndbox/{x}")) for x in ("xmin", "ymin", "xmax", "ymax")]
            difficult = item.findtext("difficult", "").strip().lower() in ("1", "true")
            objects.append(Object(_text(item, "name"), _corners(box, width, height), difficult))
        return objects


def read_yolo(path: Path) -> list[Object]:
    objects = []
    for line in read_lines(path):
        if line.lstrip().startswith("#"):
            continue
        if re.search(r"[^\W\d_]{2}", line):  # It may be a patient's report, so it is not quoted.
            raise NeuroDeployError(
                f"{path} holds words, but each line of YOLO text is five numbers: class, centre x, "
                "centre y, width, height. If it is no annotation, move it."
            )
        with _parsing(f"The line {line[:60]!r} of {path}", "YOLO text"):
            cells = line.replace(";", " ").split()
            cells = cells if len(cells) > 1 else line.split(",")
            label, *values = (_number(cell.strip(',"')) for cell in cells)
            if label < 0 or not label.is_integer():
                raise ValueError("a class is a whole number from 0")
            if not all(abs(value - 0.5) <= 0.5 + _YOLO_MARGIN for value in values):
                raise ValueError("coordinates must be shares of the image's size, not pixels")
            if len(values) == 4:
                x, y, width, height = values
                box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            elif len(values) >= 6 and len(values) % 2 == 0:  # A polygon.
                box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
            else:
                raise ValueError("it must be: class, centre x, centre y, width, height")
            objects.append(Object(int(label), _corners(box, 1, 1)))
    return objects


@dataclass(frozen=True, eq=False)
class Coco:
    """Each listed image's objects, and the classes in the order of their ids.

    Windows paths are the keys because they ignore case, and take either kind of slash.
    """

    path: Path
    images: dict[PureWindowsPath, list[Object]]
    classes: list[str]


def read_coco(path: Path) -> Coco | None:
    """None for JSON of another kind, such as an image's metadata."""
    with _parsing(path, "COCO JSON"):
        content = json.loads(path.read_bytes())
        if not (isinstance(content, dict) and "annotations" in content):
            return None
        names = {each["id"]: str(each["name"]).strip() for each in content["categories"]}
        images = {each["id"]: each for each in content["images"]}
        objects: dict[Any, list[Object]] = {key: [] for key in images}
        for each in content["annotations"]:
            if each["image_id"] not in images or each["category_id"] not in names:
                raise ValueError(f"annotation {each.get('id')} has an unlisted image or category")
            image = images[each["image_id"]]
            x, y, width, height = map(_number, each["bbox"])
            size = _number(image["width"]), _number(image["height"])
            corners = _corners([x, y, x + width, y + height], *size)
            ignored = any(each.get(key) in (1, "1") for key in ("iscrowd", "ignore"))
            objects[each["image_id"]].append(Object(names[each["category_id"]], corners, ignored))
        by_file = {PureWindowsPath(images[key]["file_name"]): x for key, x in objects.items()}
        return Coco(path, by_file, [names[key] for key in sorted(names)])
