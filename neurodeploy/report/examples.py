"""The samples on which the two networks differ most, as pictures."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from neurodeploy.analysis.diagnosis import Exhibits
from neurodeploy.analysis.selection import Sample
from neurodeploy.data.images import as_scan, open_image
from neurodeploy.tasks.classification import Classifier
from neurodeploy.tasks.detection.boxes import count_shared
from neurodeploy.tasks.detection.task import Detection

from .boxes import side_by_side

THUMBNAIL, PANEL = 112, 420


@dataclass
class Example:
    name: str
    picture: Image.Image | None
    lines: list[str]


def _as_image(sample: Sample, bgr: bool) -> Image.Image | None:
    """The first input, stretched from its least to its greatest value, if it is like an image."""
    values = sample.inputs[0][0].squeeze()
    if values.ndim == 3 and values.shape[0] == 3:
        values = np.moveaxis(values, 0, -1)
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        return None
    values = values[..., ::-1] if values.ndim == 3 and bgr else values
    pixels = np.interp(values, (values.min(), values.max() + 1e-12), (0, 255))
    return Image.fromarray(pixels.round().astype(np.uint8))


def _picture(exhibits: Exhibits, name: str, size: int) -> Image.Image | None:
    """From the sample's file if it has one. The longer side gets `size` pixels."""
    image: Image.Image | None
    if name in exhibits.files:
        stored = open_image(exhibits.files[name])
        image = as_scan(stored) if stored.mode == "F" else stored
    elif (image := _as_image(exhibits.worst[name], exhibits.bgr)) is None:
        return None
    zoom = size / max(image.size)
    width, height = (max(round(side * zoom), 1) for side in image.size)
    how = Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.BILINEAR
    return image.convert("RGB").resize((width, height), how)


def _example(exhibits: Exhibits, name: str, source: str) -> Example:
    task, sample = exhibits.task, exhibits.worst[name]
    if isinstance(task, Detection):
        (ann,), (snn,) = task.boxes(sample.ann), task.boxes(sample.snn)
        shared, picture = count_shared(ann, snn), _picture(exhibits, name, PANEL)
        drawn = picture and side_by_side(picture, {source: ann, "SNN": snn}, task.names)
        counts = f"Boxes: {shared} shared, {len(ann) - shared} lost, {len(snn) - shared} extra"
        return Example(name, drawn, [counts])
    lines = [f"Off by {task.distance(sample.snn, sample.ann)[0]:.3g}"]
    if isinstance(task, Classifier):
        answers = {source: task.decide(sample.ann[0])[0], "SNN": task.decide(sample.snn[0])[0]}
        answers |= {} if sample.label is None else {"Label": sample.label}
        names = dict(enumerate(task.known_names or ()))
        lines = [f"{who}: {names.get(number, number)}" for who, number in answers.items()]
    return Example(name, _picture(exhibits, name, THUMBNAIL), lines)


def gallery(exhibits: Exhibits, source: str) -> tuple[str, list[Example]]:
    """A title, and the examples. `source` is what to call the source model."""
    title, count = {
        Classifier: (f"Samples on which the {source} and the SNN disagree", 16),
        Detection: ("Images on which the boxes differ most", 4),
    }.get(type(exhibits.task), ("The samples with the largest output error", 8))
    return title, [_example(exhibits, name, source) for name in list(exhibits.worst)[:count]]
