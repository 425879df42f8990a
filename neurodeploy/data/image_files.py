"""What the readers of images and of DICOM share."""

import re
from pathlib import Path

MAX_PIXELS = 1 << 26
_FIRST_ELEMENT = re.compile(
    rb"(\x02\x00[\x00-\x02]\x00|\x08\x00[\x00-\x20]\x00|\x00\x08\x00[\x00-\x20])"
    rb"(UL|OB|UI|CS|DA|TM|.\x00\x00\x00)",
    re.DOTALL,
)
"""How a DICOM data set starts: an early tag of group 2 or 8, then its type or a short length."""


def start_of(path: Path, length: int = 132) -> bytes:
    with path.open("rb") as file:
        return file.read(length)


def lacks_preamble(path: Path) -> bool:
    return bool(_FIRST_ELEMENT.match(start_of(path)))
