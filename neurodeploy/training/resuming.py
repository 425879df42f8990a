"""Whether a folder holds the very run that is asked for, and who may write there."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from neurodeploy.medical.scans import Scans
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import SCRATCH, contested, refuse_existing, require_kind, staged

from .detector import CHECKPOINT, RECORD, SPLIT, WEIGHTS, Detector, reading, write_description

_NEXT = ".next"


class Description(NamedTuple):
    """What run.json and split.json say of a run before it starts."""

    record: dict[str, Any]
    split: dict[str, dict[str, str]]


def _digest(pieces: Iterable[bytes]) -> str:
    return sha256(b"".join(sorted(sha256(piece).digest() for piece in pieces))).hexdigest()[:32]


def _weights(run: Detector) -> list[bytes]:
    return [key.encode() + x.cpu().numpy().tobytes() for key, x in run.model.state_dict().items()]


def digests_of(
    parts: Iterable[Scans], backbone: Path, earlier: Detector | None, teacher: Detector | None
) -> dict[str, str]:
    """Of all that decides the weights besides the recipe and the split."""
    rows = [
        (
            name.encode(errors="replace"),
            pixels,
            case.objects,
            b"".join(map(bytes, case.shapes.values())),
        )
        for scans in parts
        for name, pixels, case in zip(
            scans.collection.names, scans.pixels, scans.collection.cases, strict=True
        )
    ]
    file = [backbone.read_bytes()] if backbone.is_file() else []
    return {
        "images": _digest(name + pixels.tobytes() for name, pixels, *_ in rows),
        "lesions": _digest(
            name + json.dumps(objects).encode() + outline for name, _, objects, outline in rows
        ),
        "starting weights": _digest(_weights(earlier) if earlier else file),
        "teachers": _digest(_weights(teacher) if teacher else []),
    }


def _difference(folder: Path, wanted: Description) -> str | None:
    """How the run in `folder` differs, in words that follow "a run"."""
    with reading(folder):
        record, split = (json.loads((folder / name).read_bytes()) for name in (RECORD, SPLIT))
        if "digests" not in record:
            return "of 0.2.0, which does not record the lesions that it was trained on"
        if record["recipe"] != wanted.record["recipe"]:
            return "of other settings"
        for name, digest in wanted.record["digests"].items():
            if record["digests"].get(name) != digest:
                return f"of other {name}"
        return None if split == wanted.split else "with another split"


def is_finished(folder: Path) -> bool:
    return (folder / WEIGHTS).is_file()


def work_folder(out: Path) -> Path:
    """A finished run that is being replaced stays whole until the new one is."""
    return out / _NEXT if is_finished(out) else out


def is_under_way(out: Path) -> bool:
    return (work_folder(out) / RECORD).is_file()


def check_place(out: Path, overwrite: bool) -> None:
    require_kind(out, folder=True)
    refuse_existing(out, overwrite or is_under_way(out))


def require_same(out: Path, wanted: Description) -> None:
    """Fail if `out` holds another run, which going on would mix with this one."""
    begun = is_under_way(out)
    if not (begun or is_finished(out)):
        check_place(out, overwrite=False)
    elif difference := _difference(work_folder(out) if begun else out, wanted):
        raise NeuroDeployError(
            f"{out} holds {'an unfinished' if begun else 'a'} run {difference}. Pass --overwrite "
            "to train afresh, or choose another place."
        )


def begin(out: Path, wanted: Description) -> None:
    """Mark the run as under way, from its first epoch."""
    work = work_folder(out)
    with staged(work, overwrite=True) as fresh:
        write_description(fresh, *wanted)
        (work / CHECKPOINT).unlink(missing_ok=True)


@contextmanager
def claimed(out: Path) -> Iterator[None]:
    """Two trainings in one folder would take each other's checkpoints."""
    new, file = not out.exists(), out / f"{SCRATCH}lock"
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(file).acquire(blocking=False)
    except Timeout:
        raise contested(out) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows keeps an open file, and the run is in the folder.
                file.unlink()
                if new:
                    out.rmdir()
