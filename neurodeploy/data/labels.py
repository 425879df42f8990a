"""Which label belongs to which sample, in a table or a list."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal, get_args

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .arrays import StoredArray
from .columns import Column, as_number, heading_key, names_file, read_columns, tidy

LABEL_HEADINGS = ("label", "labels", "class", "classid", "classname", "category", "target")
FILE_HEADINGS = ("file", "filename", "path", "filepath", "image", "imageid", "name", "id")
ROW_HEADINGS = (*FILE_HEADINGS, "index", "idx", "row", "sample", "sampleid")
OTHER_HEADINGS = (*LABEL_HEADINGS, "split", "subset", "set", "fold", "patient", "patientid")
"""A column that says what it holds is not taken for anything else."""

Order = Literal["rows", "numeric", "text"]


class AmbiguousLabels(NeuroDeployError):
    """The labels can be read in several ways. The message names the option that settles it."""


def listed(things: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, things[:most])) + ", ..." * (len(things) > most)


def natural(name: str) -> list[str | int]:
    """A key that sorts as file managers do: 2 before 10, and whatever the letter case."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _folded(name: str) -> str:
    """Without its letter case, unless it is one letter: A and a can be two classes."""
    return name.casefold() if len(name) > 1 else name


def _in_one_spelling(cells: list[str]) -> list[str]:
    """Names that differ only in case get their commonest spelling, or else the table's style."""
    labels = list(map(tidy, cells))
    counts, styles = Counter(labels), Counter((x.islower(), x.isupper()) for x in labels)
    rising = sorted(counts, key=lambda x: (counts[x], styles[x.islower(), x.isupper()], x))
    usual = {_folded(label): label for label in rising}
    return [usual[_folded(label)] for label in labels]


def _spellings(name: str) -> list[str]:
    """The ways to refer to a file, from its whole path down to its name without the extension."""
    path = PurePosixPath(tidy(name).replace("\\", "/").casefold())
    tails = ["/".join(path.parts[start:]) for start in range(len(path.parts))]
    return [*tails, *(tail.removesuffix(path.suffix) for tail in tails)]


def _rows_by_file(column: Column) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(column.cells):
        spellings = _spellings(cell)
        for spelling in spellings[: len(spellings) // 2]:
            rows.setdefault(spelling, []).append(row)
    return rows


def _rank(column: Column, headings: Sequence[str]) -> int:
    return headings.index(column.key) if column.key in headings else len(headings)


def _file_column(columns: list[Column], names: Sequence[str]) -> Column:
    """The one that names the most images. With their extension, they count double."""
    spellings = list(map(_spellings, names))

    def named(column: Column) -> int:
        known = _rows_by_file(column)
        return sum(
            (each[len(each) // 2 - 1] in known) + any(x in known for x in each)
            for each in spellings
        )

    return min(columns, key=lambda column: (-named(column), _rank(column, FILE_HEADINGS)))


def _id_column(columns: list[Column]) -> Column | None:
    """The one that tells an array's samples apart."""
    for column in sorted(columns, key=lambda column: _rank(column, ROW_HEADINGS)):
        measured = any((as_number(cell) or 0) % 1 for cell in column.cells)
        if len(set(column.cells)) == len(column.cells) and not measured:
            return column
    return None


@dataclass(frozen=True)
class LabelFile(os.PathLike[str]):
    """The path of a file of labels, and how to read it. It serves wherever the path does.

    `column` is a heading, or a number from 1. `order` says how rows that name no files meet the
    samples: as both stand ("rows"), or with names and ids sorted as "numeric" or as "text".
    """

    path: PathLike
    column: str | int | None = None
    order: Order | None = None
    headings: Sequence[str] = LABEL_HEADINGS

    def __post_init__(self) -> None:
        if self.order not in (None, *get_args(Order)):
            raise NeuroDeployError(f"order must be one of {get_args(Order)}, not {self.order!r}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path)

    def for_images(self, names: Sequence[str]) -> np.ndarray:
        """The label of each image. `names` are paths within the folder."""
        if Path(self).suffix.lower() == ".npy":
            return self._by_place(self._stored(len(names)), names)
        columns = self._columns()
        label = self._named_column(columns)
        columns = [each for each in columns if not each.is_index or each is label]
        if len(columns) < 2:
            label = label or self._only_other(columns, None)
            return self._by_place(self._all_of(label, len(names)), names)
        files = _file_column([each for each in columns if each is not label], names)
        label = label or self._only_other(columns, files)
        return self._by_name(files, _in_one_spelling(label.cells), names)

    def for_rows(self, samples: int) -> np.ndarray:
        """The label of each of an array's samples."""
        if Path(self).suffix.lower() == ".npy":
            return self._stored(samples)
        columns = self._columns()
        label = self._named_column(columns)
        ids = _id_column([x for x in columns if x is not label]) if len(columns) > 1 else None
        labels = self._all_of(label or self._only_other(columns, ids), samples)
        if ids is None or self.order == "rows":
            return labels
        key = str if self.order == "text" else natural
        rows = sorted(range(samples), key=lambda row: key(ids.cells[row]))
        if self.order is None and (labels[rows] != labels).any():
            raise AmbiguousLabels(
                f"The column {ids} of {self} is not in order: {listed(ids.cells, 4)} If the "
                "samples stand as its rows do, pass --label-order rows (order='rows'). If they are "
                "sorted by that column, pass numeric (1, 2, 10) or text (1, 10, 2)."
            )
        return labels[rows]

    def _columns(self) -> list[Column]:
        stated = [heading_key(self.column)] if isinstance(self.column, str) else []
        known = {*self.headings, *OTHER_HEADINGS, *ROW_HEADINGS, *stated}
        return read_columns(Path(self), {x for x in known if x and not x.isdecimal()})

    def _stored(self, samples: int) -> np.ndarray:
        if self.column is not None:
            raise NeuroDeployError(f"{self} has no column {self.column!r}. Save that one alone.")
        labels = StoredArray(Path(self)).read()
        if len(labels) != samples:
            raise NeuroDeployError(f"{self} has {len(labels)} labels for {samples} samples.")
        return labels

    def _all_of(self, column: Column, samples: int) -> np.ndarray:
        if len(column.cells) != samples or not all(column.cells):
            found = sum(map(bool, column.cells))
            gaps = f", in {len(column.cells)} rows" * (found < len(column.cells))
            raise NeuroDeployError(f"{self} has {found} labels for {samples} samples{gaps}.")
        return np.array(_in_one_spelling(column.cells))

    def _named_column(self, columns: list[Column]) -> Column | None:
        """The column that the user or its own heading names as the labels'."""
        if self.column is None:
            found = [each for each in columns if each.key == self.headings[0]]
            found = found or [each for each in columns if each.key in self.headings]
        else:
            wanted = str(self.column)
            found = [each for each in columns if each.heading == wanted]
            found = found or [x for x in columns if x.key and x.key == heading_key(wanted)]
            found = found or [each for each in columns if str(each.number) == wanted]
            if not found:
                raise NeuroDeployError(
                    f"{self} has no column {wanted!r}. Its columns are {listed(columns)}."
                )
        if len(found) > 1:
            raise self._which_of(found)
        return found[0] if found else None

    def _only_other(self, columns: list[Column], key: Column | None) -> Column:
        others = [each for each in columns if each is not key and not each.is_index]
        if len(others) != 1 or others[0].key in OTHER_HEADINGS:
            raise self._which_of(columns)
        if key is None and (others[0].key in ROW_HEADINGS or names_file(others[0].cells[0])):
            raise NeuroDeployError(f"{self} only lists samples. Add a column '{self.headings[0]}'.")
        return others[0]

    def _which_of(self, columns: list[Column]) -> AmbiguousLabels:
        option = "Name it with --label-column (column=), or call"
        return AmbiguousLabels(
            f"Which column of {self} holds the {self.headings[0]}: {listed(columns)}? "
            f"{option if self.headings == LABEL_HEADINGS else 'Call'} it '{self.headings[0]}'."
        )

    def _by_place(self, labels: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """`names` are sorted as text. A plain list may follow them, or their numbers."""
        if self.order in ("rows", "text"):
            return labels
        rising = sorted(range(len(names)), key=lambda row: natural(names[row]))
        numeric = labels[np.argsort(rising)]
        if self.order is None and (numeric != labels).any():
            at = next(place for place, row in enumerate(rising) if place != row)
            raise AmbiguousLabels(
                f"{self} names no files, so its entry {at + 1} may be that of {names[rising[at]]} "
                f"or of {names[at]}. Pass --label-order numeric (order='numeric') for the first, "
                "or text for the second; or give it the columns 'file' and "
                f"'{self.headings[0]}'."
            )
        return numeric

    def _by_name(self, files: Column, labels: list[str], names: Sequence[str]) -> np.ndarray:
        known, what = _rows_by_file(files), self.headings[0]
        found, owners = [], dict[int, str]()
        for name in names:
            rows = next((known[each] for each in _spellings(name) if each in known), [])
            given = sorted({labels[row] for row in rows} - {""})
            if len(given) != 1:
                problem = f"the {what}s {' and '.join(given)}" if given else f"no {what}"
            elif len(rows) == 1 and owners.setdefault(rows[0], name) != name:
                problem = f"one row, {files.cells[rows[0]]!r}, both for {owners[rows[0]]} and"
            else:
                found.append(given[0])
                continue
            raise NeuroDeployError(
                f"{self} gives {problem} for {name}. It needs the columns 'file' and '{what}', "
                "and one row for each image."
            )
        return np.array(found)


def labels_by_file(
    path: Path, names: Sequence[str], headings: Sequence[str] = LABEL_HEADINGS
) -> list[str]:
    """Each image's entry in the column with one of `headings`."""
    return list(map(str, LabelFile(path, headings=headings).for_images(names)))
