"""The mini-MIAS films and their info file."""

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile
from pathlib import Path

from neurodeploy.data.columns import heading_key, read_columns
from neurodeploy.data.text import read_lines
from neurodeploy.tasks.detection.formats import Object
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import Case, Collection

_SIDE = 1024
"""The info file counts pixels of a film this size, from the bottom left."""
_FILM = re.compile(r"mdb(\d{3})", re.IGNORECASE)
_SEVERITY = {"B": "benign", "M": "malignant"}
_TISSUES = ("F", "G", "D")
_KINDS = ("NORM", "CALC", "CIRC", "SPIC", "MISC", "ARCH", "ASYM")
_PLACE = ("x", "y", "radius")


def _cells(line: str) -> list[str]:
    """From the film's name on. Between semicolons or tabs, a comma is a decimal one."""
    spaced = line if ";" in line or "\t" in line else line.replace(",", " ")
    cells = re.findall(r"[^\s;\"'|]+", spaced.upper())
    return list(dropwhile(lambda cell: not _FILM.fullmatch(cell), cells))


def _rows(path: Path) -> Iterator[tuple[list[str], str]]:
    """Each row's cells in the published order, and its text. A header may give another order."""
    lines = read_lines(path)
    for line in lines:
        headings = [heading_key(each) for each in re.split(r"[\s,;|]+", line)]
        if set(_PLACE) <= set(headings):
            if re.search(r"[\t,;|]", line):
                return _rows_by_heading(path)
            if tuple(x for x in headings if x in _PLACE) != _PLACE:
                raise NeuroDeployError(f"{path} must have x, y and radius in that order.")
    return ((_cells(line), line) for line in lines)


def _rows_by_heading(path: Path) -> Iterator[tuple[list[str], str]]:
    """The other columns go by many names, but their values tell them apart."""
    columns = read_columns(path, _PLACE)
    if not any(_FILM.fullmatch(cell) for column in columns for cell in column.cells):
        raise NeuroDeployError(f"{path} needs a column of the films' names, such as mdb001.")
    for row in zip(*(column.cells for column in columns), strict=True):
        cells = [cell.upper() for cell in row]
        named = {column.key: cell for column, cell in zip(columns, cells, strict=True)}
        words = [" ".join({*cells} & {*each}) for each in (_TISSUES, _KINDS, _SEVERITY)]
        place = [named.get(key, "") for key in _PLACE]
        if film := next(filter(_FILM.fullmatch, cells), None):
            yield [film, *words, *(place if any(place) else ())], " ".join(row)


def _pixels(cell: str) -> float:
    if re.fullmatch(r"1[.,]0[0-2]\d", cell):  # 1.010 may be a thousand and ten.
        raise ValueError
    return float(cell.replace(",", "."))


def _lesion(cells: list[str], line: str, path: Path) -> Object | None:
    """None for a lesion that has no place, as where calcifications are widespread."""
    try:
        label, place = _SEVERITY[cells[3]], cells[4:7]
        if not place or "NOTE" in place[0]:
            return None
        x, y, radius = (_pixels(cell) / _SIDE for cell in place)
        if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < radius <= 1):
            raise ValueError
    except (LookupError, ValueError):
        raise NeuroDeployError(
            f"The line {line[:60]!r} of {path} must be: film, tissue, kind, B or M, x, y, radius, "
            f"in pixels of a film of {_SIDE} x {_SIDE}, without a mark for thousands."
        ) from None
    left, top = max(x - radius, 0), max(1 - y - radius, 0)
    return Object(label, (left, top, min(x + radius, 1), min(1 - y + radius, 1)))


def read_info(path: Path) -> dict[str, list[Object | None]]:
    films: dict[str, list[Object | None]] = {}
    for cells, line in _rows(path):
        if len(cells) >= 3 and (cells[1] in _TISSUES or {*cells[1:3]} & {*_KINDS}):
            lesions = films.setdefault(cells[0], [])
            if cells[2] != "NORM":
                lesions.append(_lesion(cells, line, path))
    return films


def read_mias(root: Path, files: Sequence[Path], tables: Sequence[Path]) -> Collection | None:
    copies = [file for file in files if _FILM.fullmatch(file.stem)]
    films = {file.stem.upper(): file for file in reversed(copies)}
    named = sorted(tables, key=lambda table: "info" not in table.name.casefold())
    info = next(filter(None, map(read_info, named)), None) if films else None
    if not info:
        return None
    cases = []
    for name, file in sorted(films.items()):
        lesions = info.get(name, [None])
        located = [each for each in lesions if each]
        patient = str((int(name[3:]) + 1) // 2)  # A woman's two films are an odd one and the next.
        cases.append(Case(file, located if located == lesions else None, patient))
    extra = len(copies) - len(films)
    return Collection(root, cases, [f"Second copies of a film left out: {extra}."] * bool(extra))
