"""The films of the original DDSM: lossless JPEG, which only their case's .ics file explains."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from neurodeploy_sim.core.errors import NeuroDeployError

from .extras import require
from .image_files import MAX_PIXELS
from .text import read_lines

SUFFIX = ".ljpeg"

Calibration = Callable[[np.ndarray], np.ndarray]
_DENSITY: dict[str, Calibration] = {
    "DBA": lambda grey: (4.80662 - np.log10(grey.clip(1))) / 1.07553,
    "HOWTEK A": lambda grey: 3.789 - 0.00094568 * grey,
    "HOWTEK D": lambda grey: 3.96604095 - 0.000990558 * grey,
    "LUMISYS": lambda grey: (4096.99 - grey) / 1009.01,
}
"""Each digitiser's optical density. A case's first letter tells the two Howteks apart."""
_CLEAR, _DARK = 0.05, 3.0
"""The densities that become white and black. Beyond them, the digitisers give noise."""


class Film(NamedTuple):
    """It is `marked` if it should have an .OVERLAY file."""

    case: str
    size: tuple[int, int]
    marked: bool
    density: Calibration


def describe(path: Path) -> Film:
    """From the header A-0001-1.ics, for the film A_0001_1.LEFT_CC.LJPEG beside it."""
    case, _, view = path.stem.upper().replace("_", "-", 2).partition(".")
    headers = (
        x for x in path.parent.iterdir() if x.name.upper().replace("_", "-") == f"{case}.ICS"
    )
    if not (header := next(headers, None)):
        raise NeuroDeployError(f"{path} needs its case's header, {case}.ics, in the same folder.")
    lines = {key: rest for key, *rest in (line.upper().split() for line in read_lines(header))}
    try:
        words, digitiser = lines[view], lines["DIGITIZER"][0]
        width, height = (int(words[words.index(key) + 1]) for key in ("PIXELS_PER_LINE", "LINES"))
        marked = {"OVERLAY": True, "NON_OVERLAY": False}[words[-1]]
        if min(width, height) < 1 or width * height > MAX_PIXELS:
            raise ValueError
    except (LookupError, ValueError):
        raise NeuroDeployError(
            f"{header} needs a line DIGITIZER, and a line {view} with its LINES, its "
            "PIXELS_PER_LINE, and OVERLAY or NON_OVERLAY. Download it again."
        ) from None
    if not (density := _DENSITY.get(digitiser) or _DENSITY.get(f"{digitiser} {case[0]}")):
        raise NeuroDeployError(
            f"The digitiser {digitiser} of {header} has no known calibration. DDSM has DBA, "
            "LUMISYS, and HOWTEK for cases that start with A or D."
        )
    return Film(case, (width, height), marked, density)


def _grey_levels(path: Path, width: int, height: int) -> np.ndarray:
    require("imagecodecs", "Reading DDSM's films")
    from .ljpeg import decode

    try:
        # Some films state their sides the wrong way round.
        return decode(path.read_bytes(), width * height).reshape(height, width)
    except (OSError, ValueError) as error:
        raise NeuroDeployError(f"The film {path} cannot be read: {error}.") from None


def open_film(path: Path) -> Image.Image:
    """In mode L. A grey level stands for the same density on every digitiser."""
    film = describe(path)
    shown = np.interp(film.density(np.arange(1 << 16)), (_CLEAR, _DARK), (255, 0))
    return Image.fromarray(np.rint(shown).astype(np.uint8)[_grey_levels(path, *film.size)])
