"""mAP, precision and recall of a trained detector, on images that it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from neurodeploy.medical import Collection, open_cases
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.runs import RESEARCH_ONLY
from neurodeploy.tasks.detection.boxes import CONFIDENCE, Boxes
from neurodeploy.tasks.detection.classes import match_classes
from neurodeploy.tasks.detection.formats import Object
from neurodeploy.tasks.detection.metrics import Precision
from neurodeploy.tasks.detection.scoring import LOWEST_SCORE
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike

from .detector import RECORD, Detector, open_run


@dataclass
class ClassScore:
    """`precision` is None if no box has this class."""

    lesions: int
    ap50: float
    precision: float | None
    recall: float


@dataclass(repr=False)
class Scores(Report):
    """Precision, recall and false alarms are of the boxes that score `confidence` or more."""

    images: int
    map50: float
    map50_low: float
    map50_high: float
    classes: dict[str, ClassScore]
    confidence: float
    normal_images: int
    normal_images_marked: int
    notes: list[str] = field(default_factory=list)

    def tables(self) -> list[Table]:
        columns = [Column("Class"), Column("Lesions", ",")]
        columns += [Column(title, ".3f") for title in ("AP@0.5", "Precision", "Recall")]
        rows = [[name, *vars(each).values()] for name, each in self.classes.items()]
        title = (
            f"mAP@0.5 is {self.map50:.3f} on {self.images:,} images "
            f"(95% from {self.map50_low:.3f} to {self.map50_high:.3f})"
        )
        notes = [f"Precision and recall count the boxes that score {self.confidence:g} or more."]
        if self.normal_images:
            marked = f"{self.normal_images_marked} of {self.normal_images}"
            notes.append(f"Normal images with such a box: {marked}.")
        return [Table(title, columns, rows, [*notes, *self.notes])]


@dataclass(repr=False)
class CrossValidation(Report):
    map50: float
    map50_deviation: float
    folds: list[Scores]

    @classmethod
    def of(cls, folds: list[Scores]) -> "CrossValidation":
        values = [fold.map50 for fold in folds]
        return cls(float(np.mean(values)), float(np.std(values, ddof=len(values) > 1)), folds)

    def tables(self) -> list[Table]:
        title = f"Over {len(self.folds)} folds, mAP@0.5 is {self.map50:.3f}"
        rows = [[number, fold.images, fold.map50] for number, fold in enumerate(self.folds, 1)]
        columns = [Column("Fold", "d"), Column("Images", ","), Column("mAP@0.5", ".3f")]
        spread = f"The standard deviation is {self.map50_deviation:.3f}."
        return [*(x for f in self.folds for x in f.tables()), Table(title, columns, rows, [spread])]


def truth_of(found: Collection, classes: list[str]) -> list[list[Object]]:
    """Each image's objects under the model's class numbers. Other classes are left out."""
    numbers, _, _ = match_classes(found.classes, None, classes, len(classes))
    return [
        [x._replace(label=numbers[x.label]) for x in case.objects or () if x.label in numbers]
        for case in found.cases
    ]


def score(
    boxes: Sequence[Boxes], found: Collection, classes: list[str], confidence: float = CONFIDENCE
) -> Scores:
    precision = Precision(boxes, truth_of(found, classes))
    counts = precision.counts(confidence)
    by_class = {
        classes[label]: ClassScore(
            objects, precision.by_class[label], hits / marks if marks else None, hits / objects
        )
        for label, (hits, marks, objects) in counts.items()
    }
    normal = [each for each, case in zip(boxes, found.cases, strict=True) if not case.objects]
    marked = sum(bool(len(each.above(confidence))) for each in normal)
    notes = [*found.notes, RESEARCH_ONLY]
    if lacking := match_classes(found.classes, None, classes, len(classes))[2]:
        notes.insert(0, f"Left out, because the model has no such class: {', '.join(lacking)}.")
    figures = precision.mean, *precision.interval()
    return Scores(len(found), *figures, by_class, confidence, len(normal), marked, notes)


def _folds_in(run: PathLike | Detector) -> list[Detector]:
    if isinstance(run, Detector) or Path(run, RECORD).exists():
        return []
    folds = sorted(map(open_run, Path(run).glob("fold-*")), key=lambda each: each.recipe.fold)
    kinds = {
        (replace(x.recipe, fold=1), x.digests.get("images"), x.digests.get("lesions"))
        for x in folds
    }
    if len(kinds) > 1:
        raise NeuroDeployError(
            f"The folds in {run} were trained with different settings, images or lesions. Finish "
            "the cross-validation by repeating its command without --overwrite, or name one fold."
        )
    return folds


def evaluate(
    run: PathLike | Detector,
    data: PathLike,
    confidence: float = CONFIDENCE,
    include_seen: bool = False,
    limit: int | None = None,
) -> Scores | CrossValidation:
    """Score a run, or each fold of a cross-validation, on the images that it was not trained on."""
    folds = _folds_in(run)
    detectors, found, scores = folds or [open_run(run)], open_cases(data).annotated(), []
    for detector in detectors:
        images = detector.images(found, "all" if include_seen else "unseen", limit)
        if not images.collection.classes:
            raise NeuroDeployError(f"The {images.samples} images to score hold no lesion.")
        boxes = detector.find(images, min(confidence, LOWEST_SCORE))
        scores.append(score(boxes, images.collection, detector.classes, confidence))
    return CrossValidation.of(scores) if folds else scores[0]
