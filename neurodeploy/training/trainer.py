"""From a folder of images to a run folder."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from shutil import rmtree
from typing import Any

import numpy as np
import torch
from torch import nn

from neurodeploy.medical import open_cases
from neurodeploy.medical.scans import Scans
from neurodeploy.medical.splits import split
from neurodeploy.runs import SHAPE, Recipe
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .detector import (
    CHECKPOINT,
    NETWORK,
    RECORD,
    Detector,
    build,
    open_run,
    preprocessing_of,
    record_of,
)
from .fitting import Fitting
from .resuming import (
    Description,
    begin,
    check_place,
    claimed,
    digests_of,
    is_finished,
    is_under_way,
    require_same,
    work_folder,
)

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


def _check_teacher(teacher: Detector, recipe: Recipe, classes: list[str]) -> None:
    for whose, own in (("teacher", teacher.recipe), ("student", recipe)):
        if own.anchors or not (own.pyramid and own.saliency):
            raise NeuroDeployError(
                f"The {whose} must be the whole saliency detector, trained with --no-anchors."
            )
    if (teacher.recipe.size, teacher.classes) != (recipe.size, classes):
        raise NeuroDeployError(
            f"The teacher has size {teacher.recipe.size} and the classes {teacher.classes}. The "
            f"student must have the same, not {recipe.size} and {classes}."
        )


def _describe(
    recipe: Recipe,
    parts: dict[str, Scans],
    earlier: Detector | None,
    teacher: Detector | None = None,
) -> Description:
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
    recipe = inherit(recipe, earlier) if earlier else recipe
    if teacher:
        _check_teacher(teacher, recipe, classes)
    # What an earlier run or a teacher saw is not held out, whatever this run's split says.
    if splits := [item for run in (earlier, teacher) if run for item in run.split.items()]:
        seen = (x for part, each in splits if part != "test" for x in each.values())
        described = {"earlier": {str(n): x for n, x in enumerate(seen)}} | described
    digests = digests_of(parts.values(), Path(recipe.backbone), earlier, teacher)
    return Description(record_of(recipe, classes, digests), described)


def _start(wanted: Description, earlier: Detector | None) -> Detector:
    recipe, classes = Recipe(**wanted.record["recipe"]), wanted.record["classes"]
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.seed)
        model = _transferred(recipe, classes, earlier) if earlier else build(recipe, len(classes))
    return Detector(recipe, classes, model, wanted.split, digests=wanted.record["digests"])


def inherit(recipe: Recipe, earlier: Detector) -> Recipe:
    """The recipe with the earlier run's architecture."""
    own = {k: getattr(earlier.recipe, k) for k in ("model", *SHAPE)}
    for key, value in own.items():
        if getattr(recipe, key) not in (value, getattr(Recipe, key)):
            raise NeuroDeployError(f"The earlier run's {key} is {value}, which a transfer keeps.")
    return replace(recipe, **own)


def train_on(
    parts: dict[str, Scans],
    out: Path,
    recipe: Recipe,
    earlier: Detector | None = None,
    device: str | None = None,
    overwrite: bool = False,
    report: Callable[[dict[str, Any]], None] = lambda row: None,
    teacher: Detector | None = None,
) -> Detector:
    """`train`, on images that are read and split already."""
    wanted = _describe(recipe, parts, earlier, teacher)
    place, detector = best_device(device), _start(wanted, earlier)
    fitting = Fitting(detector, parts["train"], place, teacher)
    with claimed(out):
        check_place(out, overwrite)
        work = work_folder(out)
        if is_under_way(out) and not overwrite:
            require_same(out, wanted)
        else:
            begin(out, wanted)
        if (work / CHECKPOINT).is_file():
            fitting.restore(work / CHECKPOINT)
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
    teacher: PathLike | Detector | None = None,
) -> Detector:
    """Train a detector into the folder `out`, or resume the same run if it was interrupted there.

    `transfer` is an earlier run, whose architecture and weights this one starts from. `report` gets
    each epoch's figures. With `overwrite`, training always starts afresh. A `teacher` is a run
    whose answers this one learns to follow, besides the annotations.
    """
    recipe = recipe or Recipe()
    check_place(Path(out), overwrite)
    earlier, taught_by = (None if x is None else open_run(x) for x in (transfer, teacher))
    parts = parts_of(read_scans(data, recipe), recipe)
    return train_on(parts, Path(out), recipe, earlier, device, overwrite, report, taught_by)


def cross_validate(
    data: PathLike,
    out: PathLike,
    recipe: Recipe | None = None,
    transfer: PathLike | Detector | None = None,
    device: str | None = None,
    overwrite: bool = False,
    report: Callable[[dict[str, Any]], None] = lambda row: None,
) -> None:
    """`train` with each fold held out in turn, into `out`/fold-N.

    Without `overwrite`, finished folds of the same images, lesions and settings are kept.
    """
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
    recipes = {folder: replace(recipe, fold=fold) for fold, folder in folders.items()}
    wanted = {x: _describe(own, parts_of(scans, own), earlier) for x, own in recipes.items()}
    best_device(device)  # A wrong device or backbone must fail before any fold is touched.
    _start(wanted[folders[1]], earlier)
    with claimed(out):
        # Every fold is checked or marked first, so that repeating the command finishes them all.
        for folder in recipes:
            (begin if overwrite and folder in present else require_same)(folder, wanted[folder])
        for folder, own in recipes.items():
            if is_under_way(folder) or not is_finished(folder):
                train_on(parts_of(scans, own), folder, own, earlier, device, report=report)
