"""How much of a detector's accuracy its spiking network keeps."""

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Protocol

from neurodeploy.data.images import size_and_orientation
from neurodeploy.data.letterbox import corners_in_image
from neurodeploy.data.opening import open_data
from neurodeploy.data.preprocessing import image_shape
from neurodeploy.data.sources import ImageFolder
from neurodeploy.results.checks import DOUBTFUL, Check, grade
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import request_for

from ..task import Outputs
from .annotations import AnnotatedImages, Annotations, find_annotations, images_within
from .boxes import CONFIDENCE, Boxes, share_found
from .classes import match_classes
from .formats import Object
from .metrics import RESAMPLES, Precision, kept_interval

LOWEST_SCORE = 0.005
"""Boxes down to this score count towards mAP, as in Darknet's own validation."""


class Detector(Protocol):
    """What scoring needs of the task."""

    @property
    def classes(self) -> int: ...

    @property
    def known_names(self) -> list[str] | None: ...

    @property
    def backgrounds(self) -> list[int]: ...

    def boxes(self, outputs: Outputs, confidence: float) -> list[Boxes]: ...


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

    def check(self, steps: int) -> Check | None:
        found = next(each for each in self.sweep if each.steps == steps)
        images = f"on {self.images:,} images"
        if found.kept is not None:
            detail = f"mAP@0.5 is {found.snn_map:.3f} against the ANN's {self.ann_map:.3f} {images}"
            status = grade(found.kept)
            if found.kept_low is not None:
                detail += f"; 95% interval {found.kept_low:.0%} to {found.kept_high:.0%}"
                if status == "good" and found.kept_low < DOUBTFUL:
                    status, detail = "doubtful", f"{detail}, so test on more"
            return Check("mAP kept", f"{found.kept:.1%}", detail, status)
        if (share := found.boxes_found) is None:
            return None
        extra = f"with {found.extra_boxes:,} extra boxes {images}"
        return Check("ANN's boxes found", f"{share:.1%}", extra, grade(share))

    def kept(self) -> tuple[str, list[float | None]]:
        """What `check` grades, at each step count of the sweep."""
        if self.ann_map:
            return "of the mAP", [each.kept for each in self.sweep]
        return "of the boxes", [each.boxes_found for each in self.sweep]

    def summary(self) -> Table:
        columns = [Column("Steps", ","), Column("ANN mAP@0.5", ".3f"), Column("SNN mAP@0.5", ".3f")]
        columns += [Column(title, ".1%") for title in ("Kept", "95% from", "95% to", "Boxes found")]
        columns += [Column("Extra boxes", ",")]
        rows = [[x.steps, self.ann_map, *list(vars(x).values())[1:]] for x in self.sweep]
        title = f"Detection on {self.images:,} images"
        return Table(title, columns, rows, self.notes).without_empty_columns()


def open_images(images: Any, snn: Network) -> ImageFolder:
    """`images` is a path, or what `open_data` made of one."""
    if isinstance(images, str | Path):
        images = open_data(images_within(Path(images)), snn)
    if not isinstance(images, ImageFolder):
        raise NeuroDeployError("Detection needs image files. Pass an image or a folder of them.")
    if images.preprocessing.crop:
        raise NeuroDeployError("Detection needs whole images. Convert the model without --crop.")
    return images


def on_images(
    folder: ImageFolder, detected: Iterable[tuple[Boxes, ...]]
) -> Iterator[tuple[Boxes, ...]]:
    """Each image's boxes in shares of that image, which a letterbox makes less than the input."""
    shape = image_shape(folder.shapes[0])
    for path, found in zip(folder.paths, detected, strict=True):
        if (style := folder.preprocessing.letterbox_style) and shape:
            fit = size_and_orientation(path)[0], (shape[2], shape[1]), style
            found = tuple(replace(x, corners=corners_in_image(x.corners, *fit)) for x in found)
        yield found


def _counted(task: Detector, annotations: Annotations, labels: set[str | int]) -> list[int]:
    """The model's classes that the names, or else the data, count: with its background, or not."""
    with_background = len(task.known_names or annotations.classes or ()) == task.classes
    if not annotations.classes and all(isinstance(label, int) for label in labels):
        with_background |= task.classes - 1 in labels
        with_background &= labels.isdisjoint(task.backgrounds)
    return [n for n in range(task.classes) if with_background or n not in task.backgrounds]


def _truth(
    annotations: Annotations, task: Detector
) -> tuple[list[list[Object]], dict[int, str], list[str]]:
    """Each image's objects under the model's class numbers, its class names, and any doubts."""
    objects = [each or [] for each in annotations.objects]
    if all(x.ignored for each in objects for x in each):
        raise NeuroDeployError("The annotations of these images hold no object to find.")
    labels = {x.label for each in objects for x in each if not x.ignored}
    counted, names = _counted(task, annotations, labels), task.known_names
    if names and len(names) > len(counted):
        names = [names[number] for number in counted]
    places, names, lacking = match_classes(labels, annotations.classes, names, len(counted))
    numbers = {label: counted[place] for label, place in places.items()}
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
    return truth, dict(zip(counted, names, strict=True)), doubts


@dataclass(frozen=True)
class Scoring:
    """An evaluation that waits for its boxes, which parity's pass over the images can find too."""

    steps: list[int]
    task: Detector
    folder: ImageFolder
    found: Annotations | None
    truth: list[list[Object]]
    names: dict[int, str]
    doubts: list[str]

    @classmethod
    def open(
        cls,
        task: Detector,
        snn: Network,
        images: Any,
        annotations: PathLike | None,
        steps: int | Iterable[int] | None,
    ) -> "Scoring":
        asked = list(steps) if isinstance(steps, Iterable) else [] if steps is None else [steps]
        sweep = sorted({request_for(snn, each).steps for each in asked or [snn.steps]})
        folder = open_images(images, snn)
        if isinstance(folder, AnnotatedImages) and not annotations:
            found = folder.annotations
        else:
            stated = Path(annotations) if annotations else None
            found = find_annotations(folder.path, folder.paths, stated)
        if annotations and not found:
            raise NeuroDeployError(
                f"{annotations} has no annotation for any image in {folder.path}."
            )
        truth, names, notes = _truth(found, task) if found else ([], {}, [])
        return cls(sweep, task, folder, found, truth, names, notes)

    def read(self, outputs: list[Outputs]) -> list[tuple[Boxes, ...]]:
        """For each image of a batch, the boxes in each network's outputs."""
        return list(zip(*(self.task.boxes(x, LOWEST_SCORE) for x in outputs), strict=True))

    def score(self, detected: Iterable[tuple[Boxes, ...]]) -> Evaluation:
        """`detected` has each image's boxes, as `read` gives them."""
        found, truth, names, notes = self.found, self.truth, self.names, list(self.doubts)
        ann, *spiking = zip(*on_images(self.folder, detected), strict=True)
        outcomes = [
            Outcome(each, None, None, None, None, *share_found(ann, boxes))
            for each, boxes in zip(self.steps, spiking, strict=True)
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
            if interval := kept_interval(reference, precision):
                outcome.kept_low, outcome.kept_high = interval
        notes.append(
            f"The interval of the kept share is from {RESAMPLES:,} resamples of the images."
        )
        counts = Counter(x.label for objects in truth for x in objects if not x.ignored)
        by_class = [
            ClassPrecision(names[label], counts[label], value, precision.by_class[label])
            for label, value in reference.by_class.items()
        ]
        return Evaluation(len(ann), reference.mean, ann_boxes, outcomes, by_class, notes)
