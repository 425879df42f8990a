"""How much of a detector's accuracy its spiking network keeps."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike
from neurodeploy_sim.network import Network
from neurodeploy_sim.simulation import request_for

from ..backends import Backend, Simulator
from ..data.dataset import ImageFolder
from ..tables import Column, Report, Table
from .annotations import AnnotatedImages, Annotations, find_annotations
from .boxes import Boxes, count_shared
from .classes import Names, match_classes
from .detectors import CONFIDENCE, Detectors, on_images, open_images
from .formats import Object
from .metrics import RESAMPLES, Precision, kept_interval

LOWEST_SCORE = 0.005
"""Boxes down to this score count towards mAP, as in Darknet's own validation."""


@dataclass
class Outcome:
    """`kept` is the share of the ANN's mAP. `boxes_found` is the share of its detections."""

    steps: int
    snn_map: float | None
    kept: float | None
    kept_low: float | None
    kept_high: float | None
    boxes_found: float | None
    extra_boxes: int


@dataclass
class ClassPrecision:
    name: str
    objects: int
    ann: float
    snn: float


@dataclass(repr=False)
class Evaluation(Report):
    """`classes` is for the last of `sweep`. Without annotations, what needs them is None."""

    images: int
    ann_map: float | None
    ann_boxes: int
    sweep: list[Outcome]
    classes: list[ClassPrecision]
    notes: list[str]

    def tables(self) -> list[Table]:
        columns = [Column("Class"), Column("Objects", ",")]
        columns += [Column("ANN AP", ".3f"), Column("SNN AP", ".3f")]
        title = f"Average precision by class, at {self.sweep[-1].steps} steps"
        rows = [list(vars(each).values()) for each in self.classes]
        return [Table(title, columns, rows)] * bool(rows) + [self.summary()]

    def summary(self) -> Table:
        columns = [Column("Steps", ","), Column("ANN mAP@0.5", ".3f"), Column("SNN mAP@0.5", ".3f")]
        columns += [Column(title, ".1%") for title in ("Kept", "95% from", "95% to", "Boxes found")]
        columns += [Column("Extra boxes", ",")]
        rows = [[x.steps, self.ann_map, *list(vars(x).values())[1:]] for x in self.sweep]
        title = f"Detection on {self.images:,} images"
        return Table(title, columns, rows, self.notes).without_empty_columns()


def _truth(
    annotations: Annotations, detectors: Detectors
) -> tuple[list[list[Object]], list[str], list[str]]:
    """Each image's objects under the model's class numbers, its class names, and any doubts."""
    objects = [each or [] for each in annotations.objects]
    if all(x.ignored for each in objects for x in each):
        raise NeuroDeployError("The annotations of these images hold no object to find.")
    labels = (x.label for each in objects for x in each if not x.ignored)
    numbers, names, lacking = match_classes(
        labels, annotations.classes, detectors.names, detectors.classes
    )
    doubts = []
    if lacking:
        doubts.append(f"Left out, because the model has no such class: {', '.join(lacking)}.")
    if bare := annotations.objects.count(None):
        fate = "are left out of mAP" if annotations.lists_empty else "count as empty"
        doubts.append(f"Images without an annotation {fate}: {bare:,} of {len(objects):,}.")
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    truth = [
        [x._replace(label=numbers[x.label]) for x in each if x.label in numbers] for each in objects
    ]
    return truth, names, doubts


def _agreement(ann: Sequence[Boxes], snn: Sequence[Boxes]) -> tuple[float | None, int]:
    """The share of the ANN's detections that the SNN has too, and how many more it has."""
    pairs = [(a.above(CONFIDENCE), s.above(CONFIDENCE)) for a, s in zip(ann, snn, strict=True)]
    shared = sum(count_shared(*pair) for pair in pairs)
    wanted, offered = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    return shared / wanted if wanted else None, offered - shared


@dataclass(frozen=True)
class Scoring:
    """An evaluation that waits for its boxes, which parity's pass over the images can find too."""

    detectors: Detectors
    folder: ImageFolder
    found: Annotations | None
    truth: list[list[Object]]
    names: list[str]
    doubts: list[str]

    @classmethod
    def open(
        cls,
        model: Any,
        simulator: Simulator,
        images: Any,
        annotations: PathLike | None,
        classes: Names,
        steps: int | Iterable[int] | None,
    ) -> "Scoring":
        snn = simulator.network
        asked = list(steps) if isinstance(steps, Iterable) else [] if steps is None else [steps]
        sweep = sorted({request_for(snn, each).steps for each in asked or [snn.steps]})
        folder = open_images(images, snn)
        if isinstance(folder, AnnotatedImages) and not annotations:
            found, classes = folder.annotations, classes or folder.model_classes or None
        else:
            stated = Path(annotations) if annotations else None
            found = find_annotations(folder.path, folder.paths, stated)
        if annotations and not found:
            raise NeuroDeployError(
                f"{annotations} has no annotation for any image in {folder.path}."
            )
        detectors = Detectors.open(model, simulator, sweep, classes, LOWEST_SCORE)
        truth, names, notes = _truth(found, detectors) if found else ([], [], [])
        return cls(detectors, folder, found, truth, names, notes)

    def score(self, detected: Iterable[tuple[Boxes, ...]]) -> Evaluation:
        """`detected` has each image's boxes, as `Detectors.detect` gives them."""
        found, truth, names, notes = self.found, self.truth, self.names, list(self.doubts)
        ann, *spiking = zip(*on_images(self.folder, detected), strict=True)
        outcomes = [
            Outcome(each, None, None, None, None, *_agreement(ann, boxes))
            for each, boxes in zip(self.detectors.steps, spiking, strict=True)
        ]
        ann_boxes = sum(len(boxes.above(CONFIDENCE)) for boxes in ann)
        notes.append(
            f"Boxes found: of the ANN's {ann_boxes:,} that score {CONFIDENCE} or more, those that "
            "the SNN has too, with that score, the same class and an overlap of 0.5. Extra: its "
            "others."
        )
        if not found:
            notes.append("There is no mAP, because no annotations were found. Pass --annotations.")
            return Evaluation(len(ann), None, ann_boxes, outcomes, [], notes)
        scored = [objects is not None or not found.lists_empty for objects in found.objects]
        truth = list(compress(truth, scored))
        reference = Precision(list(compress(ann, scored)), truth)
        for outcome, boxes in zip(outcomes, spiking, strict=True):
            precision = Precision(list(compress(boxes, scored)), truth)
            outcome.snn_map = precision.mean
            outcome.kept = precision.mean / reference.mean if reference.mean else None
            outcome.kept_low, outcome.kept_high = kept_interval(reference, precision) or (
                None,
                None,
            )
        notes.append(
            f"The interval of the kept share is from {RESAMPLES:,} resamples of the images."
        )
        counts = Counter(x.label for objects in truth for x in objects if not x.ignored)
        by_class = [
            ClassPrecision(names[label], counts[label], value, precision.by_class[label])
            for label, value in reference.by_class.items()
        ]
        return Evaluation(len(ann), reference.mean, ann_boxes, outcomes, by_class, notes)


def evaluate(
    model: Any,
    snn: Network,
    images: Any,
    annotations: PathLike | None = None,
    classes: Names = None,
    steps: int | Iterable[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
) -> Evaluation:
    """Compare a spiking detector with its source model on a folder of images.

    Annotations are looked for in the usual places, unless `annotations` names a folder or a COCO
    file. `classes` are the model's class names, or a file of them. A list of `steps` gives mAP
    against steps.
    """
    scoring = Scoring.open(
        model, Simulator(snn, backend, threads), images, annotations, classes, steps
    )
    return scoring.score(scoring.detectors.detect(scoring.folder, scheduler))
