"""The mini-MIAS films and their info file."""

import re
from collections.abc import Sequence
from itertools import dropwhile
from pathlib import Path

from neurodeploy_sim.errors import NeuroDeployError

from ..data.labels import read_lines
from ..detection.formats import Object
from .cases import Case, Collection

_SIDE = 1024
"""The info file counts pixels of a film this size, from the bottom left."""
_FILM = re.compile(r"mdb(\d{3})", re.IGNORECASE)
_SEVERITY = {"B": "benign", "M": "malignant"}


def _cells(line: str) -> list[str]:
    """From the film's name on. Between semicolons or tabs, a comma is a decimal one."""
    spaced = line if ";" in line or "\t" in line else line.replace(",", " ")
    cells = re.findall(r"[^\s;\"'|]+", spaced.upper())
    return list(dropwhile(lambda cell: not _FILM.fullmatch(cell), cells))


def _lesion(cells: list[str], line: str, path: Path) -> Object | None:
    """None for a lesion that has no place, as where calcifications are widespread."""
    try:
        label, place = _SEVERITY[cells[3]], cells[4:7]
        if not place or "NOTE" in place[0]:
            return None
        x, y, radius = (float(cell.replace(",", ".")) / _SIDE for cell in place)
        if not (0 <= x <= 1 and 0 <= y <= 1 and 0 < radius <= 1):
            raise ValueError
    except (LookupError, ValueError):
        raise NeuroDeployError(
            f"The line {line[:60]!r} of {path} must be: film, tissue, kind, B or M, x, y, radius, "
            f"in pixels of a film of {_SIDE} x {_SIDE}."
        ) from None
    left, top = max(x - radius, 0), max(1 - y - radius, 0)
    return Object(label, (left, top, min(x + radius, 1), min(1 - y + radius, 1)))


def read_info(path: Path) -> dict[str, list[Object | None]]:
    films: dict[str, list[Object | None]] = {}
    for line in read_lines(path):
        cells = _cells(line)
        if len(cells) >= 3 and cells[1] in ("F", "G", "D"):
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
