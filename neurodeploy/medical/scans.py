"""A collection's images as a model's input."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from PIL import Image

from neurodeploy.data.dataset import Dataset
from neurodeploy.data.images import open_image
from neurodeploy.data.preprocessing import Preprocessing, Shape
from neurodeploy.results.progress import track
from neurodeploy.tasks.detection.annotations import AnnotatedImages, Annotations

from .cases import Collection
from .outlines import ELLIPSE
from .splits import signature


@dataclass(frozen=True, eq=False)
class Scans:
    """Prepared images in memory: `pixels` is uint8 of (images, 1, size, size)."""

    collection: Collection
    pixels: np.ndarray
    signatures: np.ndarray

    @classmethod
    def read(cls, collection: Collection, size: int, steps: Preprocessing) -> "Scans":
        pixels, signatures = np.empty((len(collection), 1, size, size), np.uint8), []
        for row, case in enumerate(track(collection.cases, "Reading images")):
            image = open_image(case.path)
            pixels[row] = np.rint(steps.image(image, (1, size, size)) * 255)
            signatures.append(signature(image))
        return cls(collection, pixels, np.array(signatures))

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: np.ndarray) -> "Scans":
        return Scans(self.collection.take(rows), self.pixels[rows], self.signatures[rows])

    def masks(self) -> np.ndarray:
        """Like `pixels`, with the lesions white. One without an outline is its box's ellipse."""
        masks = np.zeros_like(self.pixels)
        size = masks.shape[-1]
        for (mask,), case in zip(masks, self.collection.cases, strict=True):
            for lesion in (each for each in case.objects or () if not each.ignored):
                left, top, right, bottom = (round(size * x) for x in np.clip(lesion.corners, 0, 1))
                if (within := mask[top:bottom, left:right]).size:
                    shape = Image.fromarray(case.shapes.get(lesion.corners, ELLIPSE))
                    drawn = shape.resize(within.shape[::-1], Image.Resampling.BILINEAR)
                    np.maximum(within, np.asarray(drawn), out=within)
        return masks

    def batches(self, size: int = 32) -> Iterator[np.ndarray]:
        for start in range(0, len(self), size):
            yield self.pixels[start : start + size] / np.float32(255)


class CaseImages(AnnotatedImages):
    """A collection as the data of `convert`, `deploy`, `parity` and the detection commands."""

    def __init__(
        self,
        found: Collection,
        classes: list[str],
        shape: Shape,
        steps: Preprocessing,
        limit: int | None,
    ) -> None:
        self.model_classes = classes
        Dataset.__init__(self, found.root, len(found), [shape], steps, limit)
        self._all_names, self.collection = found.names, found.take(self.rows)
        self.paths = [case.path for case in self.collection.cases]
        objects = [None if x.objects is None else list(x.objects) for x in self.collection.cases]
        self.annotations = Annotations(objects, lists_empty=True) if any(objects) else None
