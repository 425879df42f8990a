"""CBIS-DDSM: its tables of case descriptions, and the films and masks that they name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from neurodeploy_sim.errors import NeuroDeployError

from ..data.images import open_image
from ..data.labels import read_lines
from ..detection.formats import Object
from .cases import Case, Collection
from .headers import Header
from .masks import boxes_in

# Rows are read by what their cells hold, since the published tables break lines within cells.
_PATH = re.compile(r"((?:mass|calc)-[a-z]+_(p_\d+)_\w+)[/\\][\d.]+[/\\]([\d.]+)[/\\]")
_PATHOLOGY = re.compile(r"\b(benign|malignant)(?:_without_callback)?\b")


class _Row(NamedTuple):
    """`film` and `mask` are the names that their files may go by: folders and series."""

    patient: str
    label: str
    film: tuple[str, ...]
    mask: tuple[str, ...]


def _rows(table: Path) -> Iterator[_Row]:
    for line in read_lines(table):
        if paths := _PATH.findall(line.casefold()):
            pathology = _PATHOLOGY.search(line.casefold())
            if len(paths) < 2 or not pathology:
                raise NeuroDeployError(
                    f"The row {line[:40]!r} of {table} lacks its pathology or its mask's path."
                )
            # A mask's and a crop's folder is the film's, with the lesion's number after it.
            (folder, patient, series), *others = sorted(paths, key=lambda x: x[0][-1].isdigit())
            mask = tuple(name for each in others for name in each[::2])
            yield _Row(patient, pathology[1], (folder, series), mask)


def read_cbis(
    root: Path, files: Sequence[Path], headers: Sequence[Header], tables: Sequence[Path]
) -> Collection | None:
    named = (table for table in tables if "case_description" in table.name.casefold())
    rows = [row for table in named for row in _rows(table)]
    if not rows:
        return None
    # Each way of downloading names the files differently, but keeps one of these.
    places = defaultdict(set)
    for file in files:
        for name in file.relative_to(root).parent.parts:
            places[name.casefold()].add(file)
    for header in headers:
        for name in (header.patient, header.series):
            places[name.casefold()].add(header.path)

    def files_of(names: Sequence[str]) -> list[Path]:
        return sorted({file for name in names for file in places[name]})

    sizes = {header.path: header.size for header in headers}
    by_film = defaultdict(list)
    for row in dict.fromkeys(rows):
        for film in files_of(row.film)[:1]:
            by_film[film].append(row)

    def lesion(film: Path, row: _Row) -> Object | None:
        """A crop lies beside each mask, under either name. Only the mask is the film's size."""
        size = sizes.get(film) or open_image(film).size
        fitting = (file for file in files_of(row.mask) if sizes.get(file, size) == size)
        mask = next((image for image in map(open_image, fitting) if image.size == size), None)
        boxes = [each.corners for each in boxes_in(mask, row.label)] if mask else []
        if not boxes:
            return None
        lefts, tops, rights, bottoms = zip(*boxes, strict=True)
        return Object(row.label, (min(lefts), min(tops), max(rights), max(bottoms)))

    cases = []
    for film, listed in sorted(by_film.items()):
        lesions = [each for row in listed if (each := lesion(film, row))]
        cases.append(
            Case(film, lesions if len(lesions) == len(listed) else None, listed[0].patient)
        )
    lacking = sum(case.objects is None for case in cases)
    note = f"Films with a mask that is missing or of another size: {lacking}."
    return Collection(root, cases, [note] * bool(lacking))
