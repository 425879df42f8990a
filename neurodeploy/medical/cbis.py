"""CBIS-DDSM: its tables of case descriptions, and the films and masks that they name."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from neurodeploy.data.images import size_and_orientation
from neurodeploy.data.text import read_lines
from neurodeploy.tasks.detection.formats import Object
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import Collection
from .headers import Header
from .outlines import ELLIPSE, Outlined, case_of, in_shares
from .patches import read_mask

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
    # A line that opens with a cell's closing quote belongs to the one before.
    for line in re.split(r'\n(?!"[,;\t|])', "\n".join(read_lines(table))):
        if paths := _PATH.findall(line.casefold()):
            pathologies = set(_PATHOLOGY.findall(line.casefold()))
            if len(paths) < 2 or len(pathologies) != 1:
                raise NeuroDeployError(
                    f"The row {line[:40]!r} of {table} needs one pathology and its mask's path."
                )
            # A mask's and a crop's folder is the film's, with the lesion's number after it.
            (folder, patient, series), *others = sorted(paths, key=lambda x: x[0][-1].isdigit())
            mask = tuple(name for each in others for name in each[::2])
            yield _Row(patient, pathologies.pop(), (folder, series), mask)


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

    by_film = defaultdict(list)
    for row in dict.fromkeys(rows):
        for film in files_of(row.film)[:1]:
            by_film[film].append(row)

    def lesion(film: Path, row: _Row) -> Outlined | None:
        """A crop lies beside each mask, under either name. Only the mask is the film's size."""
        size, _ = size_and_orientation(film)
        mask = next((x for x in files_of(row.mask) if size_and_orientation(x)[0] == size), None)
        if not (patches := read_mask(mask).boxes if mask else {}):
            return None
        lefts, tops, rights, bottoms = zip(*patches, strict=True)
        box = min(lefts), min(tops), max(rights), max(bottoms)
        return Object(row.label, in_shares(box, size)), patches.get(box, ELLIPSE)

    cases = []
    for film, listed in sorted(by_film.items()):
        lesions = [each for row in listed if (each := lesion(film, row))]
        cases.append(
            case_of(film, lesions if len(lesions) == len(listed) else None, listed[0].patient)
        )
    lacking = sum(case.objects is None for case in cases)
    note = f"Films with a mask that is missing or of another size: {lacking}."
    return Collection(root, cases, [note] * bool(lacking))
