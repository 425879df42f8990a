"""The original DDSM: its films, and the chain codes around their lesions."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from neurodeploy.data.ddsm import SUFFIX, describe
from neurodeploy.data.text import read_lines
from neurodeploy.results.progress import track
from neurodeploy.tasks.detection.formats import parsing

from .cases import Collection
from .outlines import Outlined, case_of, outlined

_MOVES = np.array([(0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1)])
"""Each digit's step in x and y: clockwise, from upwards."""
_LABELS = {"BENIGN": "benign", "BENIGN_WITHOUT_CALLBACK": "benign", "MALIGNANT": "malignant"}


def _read_overlay(path: Path, size: tuple[int, int]) -> list[Outlined] | None:
    """None if a lesion's pathology is unproven. A CORE lies within its BOUNDARY, and is skipped."""
    text = " ".join(" ".join(read_lines(path)).upper().split())
    start, *abnormalities = re.split(r"\bABNORMALITY \d+", text)
    lesions = []
    with parsing(path, "as a DDSM overlay"):
        if start.split() != ["TOTAL_ABNORMALITIES", str(len(abnormalities))]:
            raise ValueError(f"it holds {len(abnormalities)}, which is not its TOTAL_ABNORMALITIES")
        for number, each in enumerate(abnormalities, 1):
            pathology = re.search(rf"PATHOLOGY ({'|'.join(_LABELS)}|UNPROVEN) ", each)
            chain = re.search(r"BOUNDARY (-?\d+) (-?\d+)((?: [0-7])*) ?#", each)
            if not (pathology and chain):
                raise ValueError(
                    f"abnormality {number} needs a known PATHOLOGY, and a BOUNDARY of x, y, digits "
                    "from 0 to 7, and #"
                )
            if pathology[1] == "UNPROVEN":
                return None
            steps = _MOVES[list(map(int, chain[3].split()))]
            points = np.vstack([(float(chain[1]), float(chain[2])), steps]).cumsum(0)
            lesions.append(outlined(_LABELS[pathology[1]], points, size))
    return lesions


def read_ddsm(root: Path, files: Sequence[Path]) -> Collection | None:
    if not (paths := [file for file in files if file.suffix.lower() == SUFFIX]):
        return None
    overlays = {(x.parent, x.stem.upper()): x for x in files if x.suffix.upper() == ".OVERLAY"}
    cases = []
    for path in track(paths, "Reading outlines"):
        film, overlay = describe(path), overlays.get((path.parent, path.stem.upper()))
        unmarked: list[Outlined] | None = None if film.marked else []
        lesions = _read_overlay(overlay, film.size) if overlay else unmarked
        cases.append(case_of(path, lesions, film.case.rpartition("-")[0]))
    lacking = sum(case.objects is None for case in cases)
    note = f"Films whose .OVERLAY file is missing, or has an unproven lesion: {lacking}."
    return Collection(root, cases, [note] * bool(lacking))
