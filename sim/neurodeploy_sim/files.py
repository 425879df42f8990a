"""Writing outputs whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import NeuroDeployError

PathLike = str | os.PathLike[str]

SCRATCH = ".staged-"


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Fail if writing to `path` would destroy something unasked. An empty folder is fine."""
    path = Path(path)
    empty = path.is_dir() and all(each.name.startswith(SCRATCH) for each in path.iterdir())
    if not overwrite and path.exists() and not empty:
        raise NeuroDeployError(
            f"{path} exists already. Choose another place, or pass overwrite=True (--overwrite)."
        )


@contextmanager
def staged(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a place to create a file or a folder, which moves to `path` if the block succeeds.

    A folder that exists keeps whatever the new one does not replace by name.
    """
    path = Path(path).resolve()
    refuse_existing(path, overwrite)
    nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
    with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=nearest) as scratch:
        fresh = Path(scratch, "new", path.name)
        fresh.parent.mkdir()
        yield fresh
        refuse_existing(path, overwrite)  # Another run may have got there meanwhile.
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (fresh.is_dir() and path.is_dir()):
            fresh.replace(path)
            return
        for entry in list(fresh.iterdir()):
            target = path / entry.name
            if target.is_dir():
                target.replace(Path(scratch, f"old-{entry.name}"))
            entry.replace(target)
