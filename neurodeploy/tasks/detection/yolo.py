"""YOLO text: boxes, polygons and poses, and the files that describe a data set of them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from neurodeploy.data.text import read_lines
from neurodeploy_sim.core.errors import NeuroDeployError

from .classes import YAML_SUFFIXES, read_names, read_yaml
from .formats import MARGIN, Object, number, ordered, parsing

_NAME_FILES = (YAML_SUFFIXES, ("classes.txt",), (".names",))
_BOX = "class, centre x, centre y, width, height"


class _Line(NamedTuple):
    """`where` names it in a message."""

    where: str
    label: int
    values: list[float]


def _lines(path: Path) -> Iterator[_Line]:
    for line in read_lines(path):
        if line.lstrip().startswith("#"):
            continue
        if re.search(r"[^\W\d_]{2}", line):  # It may be a patient's report, so it is not quoted.
            raise NeuroDeployError(
                f"{path} holds words, but each line of YOLO text is five numbers: {_BOX}. If it is "
                "no annotation, move it."
            )
        with parsing(where := f"The line {line[:60]!r} of {path}", "YOLO text"):
            cells = line.replace(";", " ").split()
            cells = cells if len(cells) > 1 else line.split(",")
            label, *values = (number(cell.strip(',"')) for cell in cells)
            if label < 0 or not label.is_integer():
                raise ValueError("a class is a whole number from 0")
            if len(values) < 4 or len(values) == 5:
                raise ValueError(f"it must be: {_BOX}")
        yield _Line(where, int(label), values)


def _descriptions(labels: Path) -> Iterator[list[Path]]:
    """The files of each kind, from the nearest folder up to the data set's own."""
    folders = [labels, *labels.parents[:2]]
    in_own_folder = any(folder.name.casefold() == "labels" for folder in folders[:2])
    for folder in folders if in_own_folder else folders[:2]:
        files = sorted(x for x in folder.glob("[!.]*") if x.is_file())
        for ends in _NAME_FILES:
            yield [x for x in files if x.name.lower() in ends or x.suffix.lower() in ends]


def _class_names(labels: Path) -> tuple[list[str] | None, Path | None]:
    """The nearest list of names, and its file."""
    for files in _descriptions(labels):
        for file in (file for file in files if not read_lines(file)):
            raise NeuroDeployError(f"{file} is empty. List the classes in it, or remove it.")
        lists = {tuple(names): file for file in files if (names := read_names(file))}
        if len(lists) > 1:
            raise NeuroDeployError(
                f"{' and '.join(map(str, lists.values()))} list different classes for the labels "
                f"in {labels}. Put the right list into that folder, as data.yaml or classes.txt."
            )
        for listed, file in lists.items():
            return list(listed), file
    return None, None


def _pose_length(labels: Path) -> int | None:
    """How many numbers follow the class, if the nearest YAML files give a `kpt_shape`."""
    files = (x for kind in _descriptions(labels) for x in kind if x.suffix.lower() in YAML_SUFFIXES)
    for file in files:
        content = read_yaml(file)
        if "kpt_shape" in content:
            with parsing(f"The kpt_shape of {file}", "as [key points, 2 or 3]"):
                points, axes = map(int, content["kpt_shape"])
            return 4 + points * axes
        if "names" in content:
            break
    return None


def _has_visibilities(values: list[float]) -> bool:
    return len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _could_be_pose(points: np.ndarray) -> bool:
    """Its box lies in the image, and holds a key point if any is marked."""
    centre, size, marked = points[0], points[1], points[2:][(points[2:] > 0).any(axis=1)]
    inside = (np.abs(marked - centre) <= size / 2).all(axis=1)
    return (np.abs(centre - 0.5) + size / 2 <= 0.51).all() and (inside.any() or not len(marked))


def _could_be_outline(points: np.ndarray) -> bool:
    """No edge crosses another."""
    starts = points @ (1, 1j)
    ends = np.roll(starts, -1)
    left, right = (
        ((x - starts[:, None]) * (ends - starts).conj()[:, None]).imag for x in (starts, ends)
    )
    straddles = left * right < -1e-12
    return not (straddles & straddles.T).any()


def _is_turned_box(points: np.ndarray) -> bool:
    return len(points) == 4 and np.allclose(points[0] + points[2], points[1] + points[3], 0, 2e-3)


def _are_poses(lines: Sequence[_Line], described: bool) -> bool:
    """Whether lines of more than a box, without a `kpt_shape`, are poses or else polygons.

    Poses are all of one length. A YAML file `described` the set, so it would have had to say so.
    """
    if all(_has_visibilities(line.values) for line in lines):
        return True
    length, *others = {len(line.values) for line in lines}
    if others or length % 2:
        return False
    shapes = [np.reshape(line.values, (-1, 2)) for line in lines]
    poses, outlines = (
        np.mean([*map(x, shapes)]) > 0.5 for x in (_could_be_pose, _could_be_outline)
    )
    if poses != outlines:
        return bool(poses)
    if outlines and (described or all(map(_is_turned_box, shapes))):
        return False
    raise NeuroDeployError(
        f"{lines[0].where} could be a polygon, or a box with key points. A data.yaml with the "
        f"names settles it: for key points, it also has `kpt_shape: [{length // 2 - 2}, 2]`."
    )


def _object(line: _Line, pose: bool, length: int | None) -> Object:
    with parsing(line.where, "YOLO text"):
        if length and len(line.values) not in (4, length):
            raise ValueError(f"by the data's kpt_shape, {length} numbers follow the class")
        values = line.values[:4] if pose else line.values
        if len(values) % 2:
            raise ValueError(f"it must be: {_BOX}. Key points need a kpt_shape in data.yaml")
        if not all(abs(value - 0.5) <= 0.5 + MARGIN for value in values):
            raise ValueError("coordinates must be shares of the image's size, not pixels")
    if len(values) > 4:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        x, y, width, height = values
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    return Object(line.label, ordered(box))


def read_yolo(files: Sequence[Path | None]) -> tuple[list[list[Object] | None], list[str] | None]:
    """Each file's objects, and the class names. One line seldom tells a pose from a polygon."""
    read = [list(_lines(file)) if file else None for file in files]
    labels = next(filter(None, files)).parent
    names, source = _class_names(labels)
    long = [line for lines in read for line in lines or () if len(line.values) > 4]
    length = _pose_length(labels) if long else None
    described = source is not None and source.suffix.lower() in YAML_SUFFIXES
    pose = bool(length or (long and _are_poses(long, described)))
    return [None if x is None else [_object(y, pose, length) for y in x] for x in read], names
