"""Text files as people save them."""

from pathlib import Path
from unicodedata import normalize

import chardet

from neurodeploy_sim.core.errors import NeuroDeployError

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
"""A few words cannot tell one 8-bit code page from another, so there is only one."""


def read_lines(path: Path) -> list[str]:
    """The lines of a text file that are not blank, whatever its line ends."""
    try:
        data = path.read_bytes()
        found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)
        text = data.decode(found["encoding"] or "")
    except OSError as error:
        raise NeuroDeployError(f"{path} cannot be read: {error.strerror}.") from None
    except (LookupError, UnicodeError):
        raise NeuroDeployError(f"{path} is not a text file. Save it as text in UTF-8.") from None
    return [line for line in normalize("NFC", text).splitlines() if line.strip(' \t,;"\x1a')]
