"""From a folder of images to a run folder."""

import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike, refuse_existing, require_kind, staged

from ..medical import open_cases
from ..medical.scans import Scans
from ..medical.splits import split
from ..runs import Recipe
from .detector import (
    CHECKPOINT,
    NETWORK,
    RECORD,
    SPLIT,
    WEIGHTS,
    Detector,
    build,
    open_run,
    preprocessing_of,
    reading,
    write_description,
)
from .fitting import Fitting

PARTS = ("train", "validation", "test")
MAX_IMAGES = 15_000
"""All are held in memory, and each is compared with every other."""


def read_scans(data: PathLike, recipe: Recipe) -> Scans:
    found = open_cases(data).annotated()
    if len(found) > MAX_IMAGES:
        raise NeuroDeployError(
            f"{data} has {len(found):,} images. Train on at most {MAX_IMAGES:,}."
        )
    for note in found.notes:
        warnings.warn(note, stacklevel=2)
    found = found.as_one_class() if recipe.one_class else found
    return Scans.read(found, recipe.size, preprocessing_of(recipe))


def parts_of(scans: Scans, recipe: Recipe) -> dict[str, Scans]:
    choices = recipe.folds, recipe.fold, recipe.validate, recipe.seed
    parts = split(scans.collection.cases, scans.signatures, *choices)
    return {part: scans.take(np.flatnonzero(parts == part)) for part in PARTS}


def best_device(device: str | None = None) -> torch.device:
    if device not in (None, "cpu") and not torch.cuda.is_available():
        raise NeuroDeployError(f"torch sees no GPU, so '{device}' cannot be used. Choose cpu.")
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def _transferred(recipe: Recipe, classes: list[str], earlier: Detector) -> nn.Module:
    """Every weight is kept but the predictors' of other classes."""
    weights = earlier.model.state_dict()
    model = build(recipe, len(classes), weights)
    if classes != earlier.classes:
        fresh = build(recipe, len(classes) + 1, weights).state_dict()
        own = model.state_dict()
        weights = {k: v if own[k].shape == fresh[k].shape else own[k] for k, v in weights.items()}
    model.load_state_dict(weights)
    return model


def _start(recipe: Recipe, parts: dict[str, Scans], earlier: Detector | None) -> Detector:
    classes = sorted({label for each in parts.values() for label in each.collection.classes})
    if not parts["train"].collection.classes:
        raise NeuroDeployError("No lesion is left to train on. Add images, or try another --fold.")
    described = {
        part: {
            name: np.packbits(bits).tobytes().hex()
            for name, bits in zip(scans.collection.names, scans.signatures, strict=True)
        }
        for part, scans in parts.items()
    }
    if earlier:
        recipe = inherit(recipe, earlier)
        # What the earlier run saw is not held out, whatever this run's split says.
        seen = (x for part, each in earlier.split.items() if part != "test" for x in each.values())
        described = {"earlier": {str(n): x for n, x in enumerate(seen)}} | described
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        model = _transferred(recipe, classes, earlier) if earlier else build(recipe, len(classes))
    return Detector(recipe, classes, model, described)


def inherit(recipe: Recipe, earlier: Detector) -> Recipe:
    """The recipe with the earlier run's architecture."""
    own = {k: getattr(earlier.recipe, k) for k in ("model", "backbone", "pyramid", "saliency")}
    for key, value in own.items():
        if getattr(recipe, key) not in (value, getattr(Recipe, key)):
            raise NeuroDeployError(f"The earlier run's {key} is {value}, which a transfer keeps.")
    return replace(recipe, **own)


def _is_same_run(folder: Path, detector: Detector) -> bool:
    with reading(folder):
        record, described = (json.loads((folder / name).read_bytes()) for name in (RECORD, SPLIT))
    return described == detector.split and record | detector.record() == record


def is_unfinished(folder: Path) -> bool:
    return (folder / RECORD).is_file() and not (folder / WEIGHTS).is_file()


def check_place(out: Path, overwrite: bool) -> None:
    require_kind(out, folder=True)
    refuse_existing(out, overwrite or is_unfinished(out))


def train_on(
    parts: dict[str, Scans],
    out: Path,
    recipe: Recipe,
    earlier: Detector | None = None,
    device: str | None = None,
    overwrite: bool = False,
    report: Callable[[dict[str, Any]], None] = lambda row: None,
) -> Detector:
    """`train`, on images that are read and split already."""
    place, detector = best_device(device), _start(recipe, parts, earlier)
    fitting = Fitting(detector, parts["train"], place)
    # A finished run that is being replaced stays whole until the new one is.
    work = out / ".next" if (out / WEIGHTS).is_file() else out
    if is_unfinished(work) and _is_same_run(work, detector):
        if (work / CHECKPOINT).is_file():
            fitting.restore(work / CHECKPOINT)
    elif is_unfinished(out) and not overwrite:
        raise NeuroDeployError(
            f"{out} holds an unfinished run of other settings or images. Repeat its command to "
            "resume it, or pass --overwrite."
        )
    else:
        with staged(work, overwrite) as fresh:
            write_description(fresh, detector.record(), detector.split)
            (work / CHECKPOINT).unlink(missing_ok=True)
    try:
        fitting.run(parts["validation"], work / CHECKPOINT, report)
    except torch.OutOfMemoryError:
        raise NeuroDeployError("The GPU is out of memory. Lower the --batch-size.") from None
    detector.save(out)
    for stale in (work / CHECKPOINT, out / NETWORK):
        stale.unlink(missing_ok=True)
    if work != out:
        rmtree(work)
    return detector


def train(
    data: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    transfer: PathLike | Detector | None = None,
    device: str | None = None,
    overwrite: bool = False,
    report: Callable[[dict[str, Any]], None] = lambda row: None,
) -> Detector:
    """Train a detector into the folder `out`, or resume the same run if it was interrupted there.

    `transfer` is an earlier run, whose architecture and weights this one starts from. `report` gets
    each epoch's figures.
    """
    recipe = recipe or Recipe()
    check_place(Path(out), overwrite)
    earlier = None if transfer is None else open_run(transfer)
    parts = parts_of(read_scans(data, recipe), recipe)
    return train_on(parts, Path(out), recipe, earlier, device, overwrite, report)


def cross_validate(
    data: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    transfer: PathLike | Detector | None = None,
    device: str | None = None,
    overwrite: bool = False,
    report: Callable[[dict[str, Any]], None] = lambda row: None,
) -> None:
    """`train` with each fold held out in turn, into `out`/fold-N. Finished folds are kept."""
    recipe, out = recipe or Recipe(), Path(out)
    folders = {fold: out / f"fold-{fold}" for fold in range(1, recipe.folds + 1)}
    present = set(out.glob("fold-*"))
    check_place(out, overwrite or bool(present))
    if (out / RECORD).exists():
        raise NeuroDeployError(f"{out} is a single run, which would hide the folds. Move it away.")
    if others := present - set(folders.values()):
        raise NeuroDeployError(f"{min(others)} is of another number of folds. Move it away.")
    earlier = None if transfer is None else open_run(transfer)
    scans = read_scans(data, recipe)
    for fold, folder in folders.items():
        own = replace(recipe, fold=fold)
        parts = parts_of(scans, own)
        finished = (folder / WEIGHTS).is_file() and not overwrite
        if not (finished and _is_same_run(folder, _start(own, parts, earlier))):
            check_place(folder, overwrite)
            train_on(parts, folder, own, earlier, device, overwrite, report)
