"""A table or a list in a text file, as columns of text."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize

from neurodeploy_sim.core.errors import NeuroDeployError

from .images import is_image
from .text import read_lines

TITLE_ROWS = 10


def tidy(name: str) -> str:
    """With one form of each accent, and one ordinary space between words."""
    return " ".join(normalize("NFC", name).split())


def heading_key(heading: str) -> str:
    """What the spellings of one heading have in common."""
    return re.sub(r"[\W_]", "", tidy(heading).casefold())


def as_number(cell: str) -> float | None:
    found = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", cell, re.IGNORECASE)
    return float(cell.replace(",", ".")) if found else None


@dataclass(frozen=True, eq=False)
class Column:
    """`number` counts from 1. `heading` is None in a table without a header."""

    number: int
    heading: str | None
    cells: list[str]

    @property
    def key(self) -> str:
        return heading_key(self.heading or "")

    @property
    def is_index(self) -> bool:
        """pandas and R write their row numbers first, without a heading."""
        unnamed = self.heading is not None and self.key in ("", "unnamed0")
        return self.number == 1 and unnamed and all(map(str.isdecimal, self.cells))

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"{self.number} ({self.cells[0]!r}, ...)"


def names_file(cell: str) -> bool:
    return is_image(Path(cell))


def _is_value(cell: str) -> bool:
    return as_number(cell) is not None or names_file(cell)


def _spaced_rows(lines: list[str]) -> list[list[str]]:
    """Either a file or a number and what follows it in each line, or names such as "sea lion"."""
    rows = [line.split() for line in lines]
    if len(set(map(len, rows))) > 1:
        rows = [line.strip().rsplit(maxsplit=1) for line in lines]
    keys = {tuple(row[:-1]) for row in rows if len(row) > 1 and re.search(r"[\d.]", "".join(row))}
    if 2 * len(keys) >= len(rows):
        return rows
    return [[line.strip()] for line in lines]


def _rows(path: Path) -> list[list[str]]:
    lines = read_lines(path)
    # A comment that comes last before the rows may be their header, as NumPy writes it.
    first = next((number for number, line in enumerate(lines) if line[0] != "#"), 0)
    comment = lines[first - 1][1:] if first else ""
    lines = [line for line in lines if line[0] != "#"]
    # The separator is the one that most lines have, so a title above the table does no harm.
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in lines))
    if 2 * sum(separator in line for line in lines) <= len(lines):
        return [[cell.strip('"') for cell in row] for row in _spaced_rows(lines)]
    if comment.count(separator) == lines[0].count(separator) and any(
        _is_value(cell.strip(' "')) for cell in lines[0].split(separator)
    ):
        lines.insert(0, comment)
    try:
        table = csv.reader((f"{x}\n" for x in lines), delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in table]
    except csv.Error as error:
        raise NeuroDeployError(f"{path} is no table: {error}. Check its quotes.") from None


def _header_row(rows: list[list[str]], headings: Collection[str]) -> int | None:
    """The row with most of `headings`, or else a first row of words above numbers or files."""

    def known(row: list[str]) -> int:
        # A word that recurs in its column is a class, as "target" may be.
        return sum(
            heading_key(cell) in headings and sum(x[at : at + 1] == [cell] for x in rows) == 1
            for at, cell in enumerate(row)
        )

    scores = []
    for row in rows[:TITLE_ROWS]:
        if any(map(names_file, row)):
            break
        scores.append((known(row), sum(map(bool, row))))
    if scores and max(scores)[0]:
        return scores.index(max(scores))
    columns = (list(filter(None, cells)) for cells in zip(*rows[1:], strict=False))
    above_values = any(cells and all(map(_is_value, cells)) for cells in columns)
    return 0 if above_values and not any(map(_is_value, rows[0])) else None


def read_columns(path: Path, headings: Collection[str]) -> list[Column]:
    """`headings` are those to expect, as `heading_key` has them. Other empty columns go."""
    rows = _rows(path)
    filled = [sum(map(bool, row)) for row in rows]
    if 2 * sum(count > 1 for count in filled) > len(rows):
        while rows[0][0] and sum(map(bool, rows[0])) == 1 and not _is_value(rows[0][0]):
            del rows[0]  # A title.
    at = _header_row(rows, headings)
    header, rows = (None, rows) if at is None else (rows[at], rows[at + 1 :])
    if not rows:
        raise NeuroDeployError(f"{path} has no rows.")
    width = len(header) if header else max(map(len, rows))
    for row in (row for row in rows if any(row[width:])):
        raise NeuroDeployError(
            f"The row {row} of {path} has more cells than the header. Give each column a heading, "
            "and put quotes around a name that holds the separator."
        )
    columns = (
        Column(at + 1, header[at] if header else None, ["".join(row[at : at + 1]) for row in rows])
        for at in range(width)
    )
    return [column for column in columns if any(column.cells) or column.key in headings]
