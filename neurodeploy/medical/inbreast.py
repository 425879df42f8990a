"""INbreast: its DICOM images, the outlines that OsiriX saved, and its table of BI-RADS scores."""

import plistlib
import re
from collections.abc import Sequence
from pathlib import Path
from xml.parsers.expat import ExpatError

import numpy as np

from neurodeploy.data.columns import as_number, read_columns
from neurodeploy.data.image_files import start_of
from neurodeploy.results.progress import track
from neurodeploy.tasks.detection.formats import parsing
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import LESION, Collection
from .headers import Header
from .outlines import Outlined, case_of, outlined

_NAME = re.compile(r"(\d+)(?:_([0-9a-f]{16}))?(?:_.*)?", re.IGNORECASE)
"""An image's number, and the code that stands for its patient."""
_HEADINGS = ("filename", "birads")
_LAST_BENIGN = 3


def _read_table(path: Path) -> dict[int, int]:
    """Each image's BI-RADS score, by its number. 4a, 4b and 4c are 4."""
    columns = read_columns(path, _HEADINGS)
    found = [[column.cells for column in columns if column.key == key] for key in _HEADINGS]
    if any(len(each) != 1 for each in found):
        raise NeuroDeployError(f"{path} needs one column 'File Name' and one column 'Bi-Rads'.")
    scores: dict[int, int] = {}
    rows = zip(found[0][0], found[1][0], strict=True)
    for name, score in (row for row in rows if row[1]):
        number, grade = as_number(name), re.fullmatch(r"([1-6])(?: ?[a-c]|[.,]0+)?", score.lower())
        if not (number and number.is_integer() and grade):
            raise NeuroDeployError(
                f"{path} has the File Name {name!r} with the Bi-Rads {score!r}. Each row needs an "
                "image's number in plain digits, and a score from 1 to 6."
            )
        if scores.setdefault(int(number), int(grade[1])) != int(grade[1]):
            raise NeuroDeployError(f"{path} gives {name} two Bi-Rads scores. Keep one.")
    return scores


def _read_outlines(path: Path, label: str, size: tuple[int, int]) -> list[Outlined]:
    """Masses are the lesions. Other findings, most of them single calcifications, are ignored."""
    with parsing(path, "as OsiriX's outlines"):
        try:
            images = plistlib.loads(path.read_bytes(), fmt=plistlib.FMT_XML)["Images"]
        except ExpatError as error:
            raise ValueError(error) from None
        lesions = []
        for region in (region for image in images for region in image["ROIs"]):
            pairs = (point.strip("() ").split(",") for point in region["Point_px"])
            points = np.array([(float(x), float(y)) for x, y in pairs])
            ignored = region.get("Name", "").strip().casefold() != "mass"
            lesions += [outlined(label, points, size, ignored)] if len(points) else []
        return lesions


def read_inbreast(
    root: Path, files: Sequence[Path], headers: Sequence[Header]
) -> Collection | None:
    named = [
        (x.path, x.size, name) for x in headers if x.size and (name := _NAME.fullmatch(x.path.stem))
    ]
    numbered = (x for x in files if named and x.suffix.lower() == ".xml" and x.stem.isdecimal())
    outlines = {int(x.stem): x for x in numbered if b"<plist" in start_of(x, 512)}
    if not outlines:
        return None
    tables = [x for x in files if re.fullmatch(r"inbreast.*\.(csv|tsv)", x.name.casefold())]
    if len(tables) > 1:
        raise NeuroDeployError(f"Both {tables[0]} and {tables[1]} could be the table. Keep one.")
    scores, cases = _read_table(tables[0]) if tables else {}, []
    for path, size, name in track(named, "Reading outlines"):
        score, file = scores.get(int(name[1])), outlines.get(int(name[1]))
        lesions: list[Outlined] | None = [] if score == 1 else None
        if file and (score or not tables):
            label = LESION if not score else "benign" if score <= _LAST_BENIGN else "malignant"
            lesions = _read_outlines(file, label, size)
        cases.append(case_of(path, lesions, name[2]))
    ignored = sum(each.ignored for case in cases for each in case.objects or ())
    notes = [f"Findings other than masses, which need not be found: {ignored}."] * bool(ignored)
    notes += ["Without INbreast.csv, the masses have no class."] * (not tables)
    return Collection(root, cases, notes)
