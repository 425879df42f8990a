"""Class names, and matching a data set's to a model's."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any
from unicodedata import normalize

import yaml

from neurodeploy.data.columns import tidy
from neurodeploy.data.text import read_lines
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

Names = PathLike | Sequence[str] | None

YAML_SUFFIXES = (".yaml", ".yml")

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def class_key(name: str) -> str:
    """What the spellings of one name have in common."""
    plain = re.sub(r"[\s_-]", "", normalize("NFC", name).casefold())
    return _VOC_TO_COCO.get(plain, plain)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        # This loader leaves every value as text, so a class called "no" stays one.
        content = yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise NeuroDeployError(f"{path} is not valid YAML: {cause}") from None
    return {tidy(k).lower(): v for k, v in content.items()} if isinstance(content, dict) else {}


def read_names(path: Path) -> list[str]:
    """Names, one a line, or the `names` of a YOLO data set's YAML file."""
    if not path.is_file():
        raise NeuroDeployError(f"There is no file of class names {path}.")
    if path.suffix.lower() not in YAML_SUFFIXES:
        return list(map(tidy, read_lines(path)))
    content = read_yaml(path)
    names = content.get("names", [])
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise NeuroDeployError(f"The names in {path} must be a list, or be numbered from 0.")
    if "" in (names := list(map(tidy, names))):
        raise NeuroDeployError(f"Class {names.index('')} has no name in {path}. Give it one.")
    if names and content.get("nc", str(len(names))) != str(len(names)):
        raise NeuroDeployError(f"{path} has {len(names)} names, but its nc is {content['nc']}.")
    return names


def _exported_names(model: Path) -> list[str]:
    """Ultralytics writes them into an ONNX file, numbered as in a data set's YAML file."""
    if model.suffix.lower() != ".onnx" or not model.is_file():
        return []
    import onnx
    from google.protobuf.message import DecodeError

    try:
        entries = onnx.load(model, "protobuf", load_external_data=False).metadata_props
        names = yaml.load(next((x.value for x in entries if x.key == "names"), ""), yaml.BaseLoader)
    except (DecodeError, yaml.YAMLError, RecursionError):
        return []  # The names are an extra, and opening the model says what is wrong with it.
    listed = [names.get(str(n)) for n in range(len(names))] if isinstance(names, dict) else []
    return [x for x in listed if isinstance(x, str) and not x.isdecimal()]


def model_classes(stated: Names, model: Any, count: int, optional: int = 0) -> list[str] | None:
    """The stated names, those of the one .names file beside the model that fits, or its own.

    Of the model's `count` classes, `optional` ones need no name.
    """
    counts = count, count - optional
    if stated is None:
        if not isinstance(model, str | os.PathLike):
            return None
        beside = map(read_names, Path(model).parent.glob("*.names"))
        if len(fitting := {tuple(names) for names in beside if len(names) in counts}) == 1:
            return list(fitting.pop())
        return own if len(own := _exported_names(Path(model))) == count else None
    names = read_names(Path(stated)) if isinstance(stated, str | os.PathLike) else list(stated)
    if len(names) not in counts:
        raise NeuroDeployError(f"There are {len(names)} class names, but the model has {count}.")
    return names


def backgrounds(names: Sequence[str] | None) -> list[int]:
    return [number for number, name in enumerate(names or ()) if class_key(name) == "background"]


def _in_order(names: set[str]) -> list[str]:
    return sorted(names, key=int) if all(map(str.isdecimal, names)) else sorted(names)


def match_classes(
    labels: Iterable[str | int], in_data: list[str] | None, in_model: list[str] | None, count: int
) -> tuple[dict[str | int, int], list[str], list[str]]:
    """The model's class for each label, the model's class names, and the names that it lacks.

    A model without names is taken to have the data's classes, if they are as many.
    """
    used = set(labels)
    numbers = {label for label in used if isinstance(label, int)}
    if numbers and max(numbers) >= (known := len(in_data) if in_data else count):
        raise NeuroDeployError(
            f"An annotation has class {max(numbers)}, but classes run from 0 to {known - 1}."
        )
    if numbers and not in_data:
        return {n: n for n in numbers}, in_model or list(map(str, range(count))), []
    named = {x: in_data[x] if isinstance(x, int) and in_data else str(x) for x in used}
    in_model = in_model or in_data or _in_order(set(named.values()))
    if len(in_model) != count:
        raise NeuroDeployError(
            f"The data has {len(in_model)} classes and the model {count}. List the model's classes "
            "in order, one a line, in a file, and pass that as --classes."
        )
    alike = {class_key(name): place for place, name in enumerate(in_model)}
    exact = {name: place for place, name in enumerate(in_model)}  # A and a can be two classes.
    places = {label: exact.get(name, alike.get(class_key(name))) for label, name in named.items()}
    matched = {label: place for label, place in places.items() if place is not None}
    lacking = sorted({name for label, name in named.items() if label not in matched})
    if not matched:
        raise NeuroDeployError(
            f"The model knows none of the data's classes ({', '.join(lacking[:5])}). "
            f"Its own are called {', '.join(in_model[:5])}{', ...' * (count > 5)}."
        )
    return matched, in_model, lacking
