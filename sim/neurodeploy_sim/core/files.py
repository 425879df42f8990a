"""Writing outputs whole or not at all. docs/limits.md says what that guarantees."""

import errno
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from .errors import NeuroDeployError

PathLike = str | os.PathLike[str]

SCRATCH, EARLIER = ".staged-", "earlier-outputs-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
CONTESTED = (errno.EWOULDBLOCK, errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST)
"""While outputs move into place, these mean that someone else is moving things there too."""


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Fail if writing to `path` would destroy something unasked. An empty folder is fine."""
    path = Path(path)
    if not path.exists():
        return
    if not (path.is_file() or path.is_dir()):
        raise NeuroDeployError(f"{path} is a device, pipe or socket. Name a file or a folder.")
    if overwrite or (path.is_dir() and all(x.name.startswith(SCRATCH) for x in path.iterdir())):
        return
    raise NeuroDeployError(
        f"{path} exists already. Choose another place, or pass overwrite=True (--overwrite)."
    )


def require_kind(path: PathLike, folder: bool) -> None:
    """A file never replaces a folder, nor a folder a file."""
    if Path(path).exists() and Path(path).is_dir() != folder:
        found, wanted = ("file", "folder") if folder else ("folder", "file")
        raise NeuroDeployError(
            f"{path} is a {found}, but a {wanted} is to go there. Move it, or choose another place."
        )


@contextmanager
def staged(path: PathLike, overwrite: bool = False) -> Iterator[Path]:
    """Yield a place to create a file or a folder, which moves to `path` if the block succeeds.

    A folder that exists keeps, at any depth, the files that the new one does not replace by name.
    """
    target = Path(os.path.realpath(path))
    with _writing(path):
        refuse_existing(path, overwrite)
        nearest = target if target.is_dir() else next(filter(Path.exists, target.parents))
        scratch = tempfile.TemporaryDirectory(prefix=SCRATCH, dir=nearest)
    with scratch:
        # Writers go by the suffix, and that of a link's target may differ.
        fresh = Path(scratch.name, f"new{Path(path).suffix}")
        with _writing(path, only_if_full=True):
            yield fresh
        with _writing(path):
            _flush(fresh)
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                _move_in(fresh, path, target, overwrite)
            except OSError as error:
                if error.errno not in CONTESTED:
                    raise
                raise contested(path) from None


def contested(path: PathLike) -> NeuroDeployError:
    return NeuroDeployError(
        f"Another run is writing to {path} at the same time. Let it end, or choose another place."
    )


def _move_in(fresh: Path, path: PathLike, target: Path, overwrite: bool) -> None:
    merging = target.is_dir()
    with _locked(target) if merging else nullcontext():
        refuse_existing(path, overwrite)  # Another run may have got there meanwhile.
        require_kind(path, fresh.is_dir())
        if merging:
            _merge(fresh, target)
        else:
            _inherit_mode(fresh, target)
            fresh.replace(target)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Two merges at once would mix their files. Lava bundles carry this module, but no filelock."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in CONTESTED:  # Else it is a file system that locks no folders.
                raise
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _writing(path: PathLike, only_if_full: bool = False) -> Iterator[None]:
    """Name the user's path in an error, and not the scratch folder's."""
    try:
        yield
    except OSError as error:
        if only_if_full and error.errno not in NO_ROOM:
            raise
        raise NeuroDeployError(f"Cannot write {path}: {error.strerror or error}.") from None


def _flush(fresh: Path) -> None:
    """Or a power cut could leave empty files, and a network drive report a full disk too late."""
    for each in filter(Path.is_file, fresh.rglob("*")) if fresh.is_dir() else [fresh]:
        with each.open("r+b") as file:
            os.fsync(file.fileno())


def _inherit_mode(new: Path, old: Path) -> None:
    """A file that its owner made private stays so."""
    if new.is_file() and old.is_file():
        with suppress(OSError):  # Some file systems have no permissions.
            shutil.copymode(old, new)


def _arrivals(fresh: Path, folder: Path, inside: Path = Path()) -> Iterator[Path]:
    """What moves into `folder`, relative to it. A link in there is replaced, and never followed."""
    for new in sorted((fresh / inside).iterdir()):
        name = inside / new.name
        old = folder / name
        if not old.is_symlink():
            require_kind(old, new.is_dir())
        if old.is_dir() and not old.is_symlink():
            yield from _arrivals(fresh, folder, name)
        else:
            _inherit_mode(new, old)
            yield name


def _merge(fresh: Path, folder: Path) -> None:
    """All old files leave before a new one comes, so that the two are never mixed.

    They wait outside the scratch folder, which would take them along if putting them back failed.
    """
    names = list(_arrivals(fresh, folder))
    replaced = [name for name in names if os.path.lexists(folder / name)]
    earlier = Path(tempfile.mkdtemp(prefix=EARLIER, dir=folder))
    moves = [(folder / name, earlier / name) for name in replaced]
    moves += [(fresh / name, folder / name) for name in names]
    try:
        for name in replaced:
            (earlier / name).parent.mkdir(parents=True, exist_ok=True)
        for source, destination in moves:
            source.rename(destination)
    except BaseException:
        try:
            # An interruption can fall between a move and any note of it, so ask the disk.
            for source, destination in reversed(moves):
                if os.path.lexists(destination) and not os.path.lexists(source):
                    destination.rename(source)
        except OSError as error:
            raise NeuroDeployError(
                f"Cannot write {folder}: {error.strerror or error}. The earlier outputs that are "
                f"missing there are in {earlier}."
            ) from None
        shutil.rmtree(earlier, ignore_errors=True)
        raise
    shutil.rmtree(earlier, ignore_errors=True)
