"""What DICOM headers say: whose image it is, and what presentation states have drawn on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.data.extras import require
from neurodeploy.tasks.detection.formats import Object
from neurodeploy_sim.core.errors import NeuroDeployError

from .cases import LESION, Case, Collection

_PRESENTATION_STATES = "1.2.840.10008.5.1.4.1.1.11."


@dataclass(frozen=True)
class Header:
    """`size` is None for a file that is no image. `drawn` has boxes in pixels, by image."""

    path: Path
    size: tuple[int, int] | None
    patient: str = field(repr=False)
    series: str = field(repr=False)
    instance: str = field(repr=False)
    drawn: dict[str, list[np.ndarray]] = field(repr=False)


def _referenced(item: Any, state: Any) -> list[str]:
    """An item that names no image applies to all that its presentation state names."""
    everything = (x for s in state.ReferencedSeriesSequence for x in s.ReferencedImageSequence)
    images = item.get("ReferencedImageSequence") or everything
    return [str(image.ReferencedSOPInstanceUID) for image in images]


def _points(graphic: Any, state: Any, image: str, path: Path) -> np.ndarray:
    points = np.reshape(graphic.GraphicData, (-1, 2)).astype(float)
    if graphic.GraphicAnnotationUnits == "PIXEL":
        return points
    if state.get("ImageRotation") or state.get("ImageHorizontalFlip") == "Y":
        raise NeuroDeployError(f"{path} draws on a turned display. Save its marks in PIXEL units.")
    areas = state.DisplayedAreaSelectionSequence
    area = next(each for each in areas if image in _referenced(each, state))
    first = np.subtract(area.DisplayedAreaTopLeftHandCorner, 1)  # These count pixels from 1.
    return first + points * (area.DisplayedAreaBottomRightHandCorner - first)


def _drawings(state: Any, path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """The box around each circle and ellipse, with the image that it is drawn on."""
    for item in state.get("GraphicAnnotationSequence") or ():
        graphics = item.get("GraphicObjectSequence") or ()
        for graphic in (each for each in graphics if each.GraphicType in ("CIRCLE", "ELLIPSE")):
            for image in _referenced(item, state):
                points = _points(graphic, state, image, path)
                if graphic.GraphicType == "CIRCLE":  # Its centre, and a point on its edge.
                    centre, half = points[0], np.hypot(*(points[1] - points[0]))
                else:  # The ends of one axis, then of the other.
                    centre, half = points.mean(axis=0), np.hypot(*(points[1::2] - points[::2]) / 2)
                yield image, np.concatenate([centre - half, centre + half])


def read_header(path: Path) -> Header:
    require("pydicom", "Reading DICOM")
    from neurodeploy.data.dicom import discreetly, read_dataset

    with discreetly(path):
        dataset = read_dataset(path, header_only=True)
        drawn: dict[str, list[np.ndarray]] = {}
        if str(dataset.get("SOPClassUID")).startswith(_PRESENTATION_STATES):
            drawn = {image: [] for image in _referenced({}, dataset)}
            for image, box in _drawings(dataset, path):
                drawn.setdefault(image, []).append(box)
        size = (int(dataset.Columns), int(dataset.Rows)) if "Rows" in dataset else None
        patient = dataset.get("PatientID") or dataset.get("PatientName")
        keys = (dataset.get(key) for key in ("SeriesInstanceUID", "SOPInstanceUID"))
        person, series, instance = (str(each or "") for each in (patient, *keys))
        return Header(path, size, person, series, instance, drawn)


def read_presented(root: Path, headers: Sequence[Header]) -> Collection | None:
    """An image is normal if a presentation state names it and draws nothing on it."""
    drawn: dict[str, list[np.ndarray]] = defaultdict(list)
    for header in headers:
        for image, boxes in header.drawn.items():
            drawn[image] += boxes
    if not drawn:
        return None
    cases = []
    for header in headers:
        if header.size:
            boxes = [(box / (header.size * 2)).clip(0, 1) for box in drawn.get(header.instance, ())]
            distinct = dict.fromkeys(Object(LESION, tuple(box.tolist())) for box in boxes)
            cases.append(Case(header.path, list(distinct) if header.instance in drawn else None))
    return Collection(root, cases)
