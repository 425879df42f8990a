"""A detector and its spiking network, run side by side on image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Network

from ..analysis.decisions import output_shapes
from ..analysis.reference import open_reference
from ..ann.source import SourceModel
from ..backends import Simulator
from ..cluster import map_batches
from ..data.chunks import Chunk, chunks
from ..data.dataset import ImageFolder, open_data
from ..data.images import size_and_orientation
from ..data.letterbox import corners_in_image
from ..data.preprocessing import image_shape
from .annotations import images_within
from .boxes import Boxes, decode, is_detector
from .classes import Names, backgrounds, model_classes

CONFIDENCE = 0.25
"""The score from which a box counts as a detection."""
OVERLAP = 0.45
"""The intersection over union above which the lesser of two boxes is suppressed."""


def open_images(images: Any, snn: Network) -> ImageFolder:
    """`images` is a path, or what `open_data` made of one. `snn` must be a detector."""
    if not is_detector(shapes := output_shapes(snn.tail)):
        raise NeuroDeployError(
            f"The model's outputs have the shapes {shapes}, but a detector's are boxes of "
            "(n, 4) and scores of (n, classes)."
        )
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
        if folder.preprocessing.letterbox and shape:
            sizes = size_and_orientation(path)[0], (shape[2], shape[1])
            found = tuple(replace(x, corners=corners_in_image(x.corners, *sizes)) for x in found)
        yield found


@dataclass(frozen=True)
class Detectors:
    """Finds boxes with the source model, and with the spiking network at each of `steps`."""

    source: SourceModel
    simulator: Simulator
    steps: list[int]
    classes: int
    names: list[str] | None
    confidence: float

    @classmethod
    def open(
        cls, model: Any, simulator: Simulator, steps: list[int], names: Names, confidence: float
    ) -> "Detectors":
        shapes = output_shapes(simulator.network.tail)
        classes = shapes[1][1] if shapes[0][1] == 4 else shapes[0][1]
        known = model_classes(names, model, classes)
        source = open_reference(model, simulator.network)
        return cls(source, simulator, steps, classes, known, confidence)

    def _detect(self, chunk: Chunk) -> list[tuple[Boxes, ...]]:
        outputs = [self.source.run(chunk.inputs)]
        outputs += [list(replace(self.simulator, steps=n).run(chunk).outputs) for n in self.steps]
        return self.boxes_in(outputs)

    def boxes_in(self, outputs: Sequence[Sequence[np.ndarray]]) -> list[tuple[Boxes, ...]]:
        """For each image of a batch, the boxes in each network's outputs."""
        found = (decode(x, self.confidence, OVERLAP, backgrounds(self.names)) for x in outputs)
        return list(zip(*found, strict=True))

    def detect(self, images: ImageFolder, scheduler: Any = None) -> Iterator[tuple[Boxes, ...]]:
        """For each image, the source model's boxes and then the spiking network's."""
        pieces = chunks(self.simulator.network, images)
        for found in map_batches(Detectors._detect, self, pieces, scheduler):
            yield from found
