"""From labels, and from the names of folders, to the numbers of a model's classes."""

import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .columns import as_number, tidy
from .labels import AmbiguousLabels, listed, natural
from .text import read_lines

ClassOrder = Literal["numeric", "text"]

_SPLIT = re.compile(
    r"(?<![a-z])(train(ing)?|val(id|idation)?|test(ing)?|dev|eval|holdout|calibration)"
    r"(?=set|[^a-z]|$)"
)


def refuse_splits(folder: Path, subfolders: Sequence[str]) -> None:
    """Refuse names that differ only in their split, such as train2017 and val2017."""
    splits: dict[str, list[str]] = {}
    for name in sorted(set(subfolders)):
        if _SPLIT.search(name.casefold()):
            splits.setdefault(_SPLIT.sub("", name.casefold()), []).append(name)
    for names in (names for names in splits.values() if len(names) > 1):
        raise AmbiguousLabels(
            f"The subfolders {' and '.join(names)} of {folder} are splits, not classes. Name one "
            f"of them, as in {folder / names[-1]}."
        )


def read_classes(classes: PathLike | Sequence[str], outputs: int) -> list[str]:
    """The names in a file or a list, which must be as many as the model's classes."""
    if isinstance(classes, str | os.PathLike):
        source, names = str(classes), read_lines(Path(classes))
    else:
        source, names = "classes", list(map(str, classes))
    if len(names) != max(outputs, 2):
        raise NeuroDeployError(
            f"{source} lists {len(names)} names, but the model has {max(outputs, 2)} classes. "
            "List them all in its order, one a line."
        )
    return list(map(tidy, names))


def _whole_number(label: str) -> int | None:
    if re.fullmatch(r"[1-9]\d*[.,]000", label):
        raise NeuroDeployError(f"The label '{label}' is ambiguous. Write it with digits only.")
    value = as_number(label)
    return int(value) if value is not None and value.is_integer() else None


def _spellings(name: str) -> list[tuple[str, object]]:
    """From the strictest to the loosest."""
    number = as_number(name)
    return [("exact", name), ("loose", name.casefold() if number is None else number)]


def _by_list(numbers: dict[str, int | None], classes: list[str]) -> dict[str, int | None]:
    """Labels are all names in the list, or all numbers that count along it."""
    known: dict[object, list[int]] = {}
    for place, name in enumerate(classes):
        for spelling in _spellings(name):
            known.setdefault(spelling, []).append(place)
    places: dict[str, int | None] = {}
    for label in numbers:
        found = next((known[each] for each in _spellings(tidy(label)) if each in known), [])
        if len(found) > 1:
            raise NeuroDeployError(
                f"The label {label!r} is listed {len(found)} times in --classes. Tell them apart."
            )
        places[label] = found[0] if found else None
    counting = None not in numbers.values() and None in map(as_number, classes)
    if None in places.values() and counting:
        return numbers
    for label in (label for label, place in places.items() if place is None):
        raise NeuroDeployError(f"The label {label!r} is not listed in --classes.")
    return places


def _by_rank(names: Sequence[str], order: ClassOrder | None) -> dict[str, int | None]:
    rising = sorted(names, key=natural if order == "numeric" else str)
    return {name: place for place, name in enumerate(rising)}


def _numbered_folders(numbers: dict[str, int | None], count: int) -> dict[str, int | None]:
    """torchvision and Keras number folders in their order as text, whatever they are called."""
    as_text, by_value = _by_rank([*numbers], "text"), _by_rank([*numbers], "numeric")
    question = (
        "Pass --class-order text (class_order='text') if the model was trained on folders by "
        "torchvision or Keras (0, 1, 10, 2), or numeric (0, 1, 2, 10)."
    )
    if len(numbers) == count:
        if as_text != by_value:
            raise AmbiguousLabels(f"The {count} numbered folders have two orders. {question}")
        return by_value
    in_full = _by_rank(list(map(str, range(count))), "text")
    if any(in_full.get(name, number) != number for name, number in numbers.items()):
        warnings.warn(f"The folders' numbers are taken for the classes'. {question}", stacklevel=4)
    return numbers


def class_numbers(
    labels: Sequence[str],
    outputs: int,
    classes: list[str] | None = None,
    order: ClassOrder | None = None,
    folders: bool = False,
) -> np.ndarray:
    """Numbers stand for themselves, and names count in sorted order, unless the user says more.

    `folders` says that the labels are the names of folders. Many numbers for one output are a
    regression's targets, and come back as floats.
    """
    if order not in (None, *get_args(ClassOrder)):
        raise NeuroDeployError(f"class_order must be one of {get_args(ClassOrder)}, not {order!r}.")
    distinct, count = sorted(set(labels)), max(outputs, 2)
    are_numbers = not (classes or folders) and None not in map(as_number, distinct)
    if outputs == 1 and are_numbers and len(set(map(as_number, distinct))) > count:
        return np.array(list(map(as_number, labels)))
    numbers = {label: _whole_number(label) for label in distinct}
    named = [label for label in distinct if numbers[label] is None]
    if classes:
        numbers = _by_list(numbers, classes)
    elif len(distinct) == count and (order or named == distinct or (named and folders)):
        numbers = _by_rank(distinct, order)
    elif named == distinct or (named and folders):
        raise NeuroDeployError(
            f"The labels name {len(distinct)} classes ({listed(distinct, 4)}), but the model has "
            f"{outputs} outputs. List its classes in order, one a line, in a file, and pass that "
            "as --classes."
        )
    elif named:
        raise NeuroDeployError(
            f"The label {named[0]!r} is neither a number nor listed in --classes."
        )
    elif order == "text":
        in_full = _by_rank(list(map(str, range(count))), order)
        numbers = {label: in_full.get(label, number) for label, number in numbers.items()}
    elif folders and not order:
        numbers = _numbered_folders(numbers, count)
    return np.array([numbers[label] for label in labels])
