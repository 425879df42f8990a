"""The samples on which the two networks differ most, as pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from neurodeploy_sim.graph import Graph
from neurodeploy_sim.network import Network

from ..analysis.decisions import Classifier, classifier_for, output_shapes
from ..analysis.keeping import Outputs, Sample
from ..data.dataset import ImageFolder, stored_preprocessing
from ..data.images import as_scan, open_image
from ..detection.boxes import Boxes, boxes_first, count_shared, decode, is_detector
from ..detection.classes import Names, backgrounds, model_classes
from ..detection.detectors import CONFIDENCE, OVERLAP
from ..detection.prediction import side_by_side

THUMBNAIL, PANEL = 112, 420


@dataclass
class Example:
    name: str
    picture: Image.Image | None
    lines: list[str]


def _as_image(network: Network, sample: Sample) -> Image.Image | None:
    """The first input, stretched from its least to its greatest value, if it is like an image."""
    values = sample.inputs[0][0].squeeze()
    if values.ndim == 3 and values.shape[0] == 3:
        values = np.moveaxis(values, 0, -1)
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)):
        return None
    if values.ndim == 3 and stored_preprocessing(network).bgr:
        values = values[..., ::-1]
    pixels = np.interp(values, (values.min(), values.max() + 1e-12), (0, 255))
    return Image.fromarray(pixels.round().astype(np.uint8))


def picture_of(network: Network, data: Any, sample: Sample, size: int) -> Image.Image | None:
    """From the sample's file if it has one. The longer side gets `size` pixels."""
    image: Image.Image | None
    if isinstance(data, ImageFolder) and not data.preprocessing.letterbox:  # Or boxes would miss.
        stored = open_image(data.paths[sample.number])
        image = as_scan(stored) if stored.mode == "F" else stored
    elif (image := _as_image(network, sample)) is None:
        return None
    zoom = size / max(image.size)
    width, height = (max(round(side * zoom), 1) for side in image.size)
    how = Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.BILINEAR
    return image.convert("RGB").resize((width, height), how)


class Values:
    """How any model's outputs differ. Subclasses know classes and boxes."""

    title = "The samples with the largest output error"
    size, count = THUMBNAIL, 8

    def distance(self, ann: Outputs, snn: Outputs) -> np.ndarray:
        """For each sample; zero where there is nothing to show."""
        gaps = [
            np.abs(a - s).reshape(len(a), -1).max(axis=1) for a, s in zip(ann, snn, strict=True)
        ]
        return np.max(gaps, axis=0)

    def example(self, name: str, picture: Image.Image | None, sample: Sample) -> Example:
        return Example(name, picture, [f"Off by {self.distance(sample.ann, sample.snn)[0]:.3g}"])


@dataclass
class Classes(Values):
    classifier: Classifier
    names: Sequence[str] | None
    source: str

    title = "Samples on which the source and the SNN disagree"
    count = 16

    def distance(self, ann: Outputs, snn: Outputs) -> np.ndarray:
        differ = self.classifier.decide(ann[0]) != self.classifier.decide(snn[0])
        return differ * super().distance(ann[:1], snn[:1])

    def example(self, name: str, picture: Image.Image | None, sample: Sample) -> Example:
        decide = self.classifier.decide
        answers = {self.source: decide(sample.ann[0])[0], "SNN": decide(sample.snn[0])[0]}
        answers |= {} if sample.label is None else {"Label": sample.label}
        names = dict(enumerate(self.names or ()))
        return Example(name, picture, [f"{who}: {names.get(n, n)}" for who, n in answers.items()])


@dataclass
class Detections(Values):
    names: list[str]

    title = "Images on which the boxes differ most"
    size, count = PANEL, 4

    def _boxes(self, outputs: Outputs) -> list[Boxes]:
        return decode(outputs, CONFIDENCE, OVERLAP, backgrounds(self.names))

    def distance(self, ann: Outputs, snn: Outputs) -> np.ndarray:
        pairs = zip(self._boxes(ann), self._boxes(snn), strict=True)
        return np.array([len(a) + len(s) - 2 * count_shared(a, s) for a, s in pairs])

    def example(self, name: str, picture: Image.Image | None, sample: Sample) -> Example:
        (ann,), (snn,) = self._boxes(sample.ann), self._boxes(sample.snn)
        shared = count_shared(ann, snn)
        drawn = picture and side_by_side(picture, {"ANN": ann, "SNN": snn}, self.names)
        counts = f"Boxes: {shared} shared, {len(ann) - shared} lost, {len(snn) - shared} extra"
        return Example(name, drawn, [counts])


def class_names(graph: Graph, stated: Names, model: Any = None) -> list[str] | None:
    """For a model or a network's tail: the stated names, or those in a file beside `model`."""
    shapes = output_shapes(graph)
    if is_detector(shapes):
        return model_classes(stated, model, boxes_first(list(map(np.empty, shapes)))[1].shape[1])
    classifier = classifier_for(graph)
    return model_classes(stated, model, max(classifier.outputs, 2)) if classifier else None


def differences_for(graph: Graph, names: list[str] | None, task: str, source: str) -> Values:
    shapes = output_shapes(graph)
    if is_detector(shapes):
        return Detections(names or list(map(str, range(max(shape[1] for shape in shapes)))))
    classifier = classifier_for(graph, task=task)
    return Classes(classifier, names, source) if classifier else Values()
