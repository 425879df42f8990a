"""Mean average precision at an overlap of 0.5, by pycocotools, and its spread over images."""

from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from .boxes import MATCHING_OVERLAP, Boxes, with_sizes
from .formats import Object

RESAMPLES = 1000
MOST_BOXES = 100
"""COCO's limit, for each image and class."""


def _as_coco(images: int, classes: list[int], entries: list[dict[str, Any]]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(images)],
        "categories": [{"id": label} for label in classes],
        "annotations": [entry | {"id": number} for number, entry in enumerate(entries, 1)],
    }
    coco.createIndex()
    return coco


def _entry(image: int, label: Any, box: list[float], **more: Any) -> dict[str, Any]:
    return {"image_id": image, "category_id": int(label), "bbox": box, "area": 1, **more}


def _offered(image: int, boxes: Boxes, classes: list[int]) -> Iterator[dict[str, Any]]:
    """Only what pycocotools will count, since it takes a kilobyte for each box."""
    for label in set(boxes.classes.tolist()).intersection(classes):
        own = boxes[boxes.classes == label]
        best = own[np.argsort(-own.scores, kind="stable")[:MOST_BOXES]]
        for box, score in zip(with_sizes(best.corners).tolist(), best.scores.tolist(), strict=True):
            yield _entry(image, label, box, score=score)


@dataclass(frozen=True, eq=False)
class _Matches:
    """One class's boxes, best first: their images and whether they hit. `objects` is by image."""

    images: np.ndarray
    hits: np.ndarray
    scores: np.ndarray
    objects: np.ndarray


class Precision:
    """How well `found` meets `truth`, image by image. Labels must be the model's class numbers.

    Classes without an object are left out of the mean, as COCO leaves them out.
    """

    def __init__(self, found: Sequence[Boxes], truth: Sequence[Sequence[Object]]) -> None:
        self.images = len(truth)
        classes = sorted({int(x.label) for objects in truth for x in objects if not x.ignored})
        wanted = [
            _entry(
                image, x.label, with_sizes(np.array(x.corners))[0].tolist(), iscrowd=int(x.ignored)
            )
            for image, objects in enumerate(truth)
            for x in objects
        ]
        offered = [x for image, boxes in enumerate(found) for x in _offered(image, boxes, classes)]
        with redirect_stdout(StringIO()):
            sides = (_as_coco(self.images, classes, side) for side in (wanted, offered))
            judge = COCOeval(*sides, "bbox")
            judge.params.iouThrs = np.array([MATCHING_OVERLAP])
            judge.params.areaRng, judge.params.maxDets = [[0, np.inf]], [MOST_BOXES]
            judge.evaluate()
            judge.accumulate()
        averages = judge.eval["precision"][0, :, :, 0, 0].mean(axis=0)
        self.by_class: dict[int, float] = dict(zip(classes, averages.tolist(), strict=True))
        self.mean = float(averages.mean())
        self._recalls = judge.params.recThrs
        judged = list(filter(None, judge.evalImgs))
        self._matches = [
            self._collect([x for x in judged if x["category_id"] == label]) for label in classes
        ]

    def _collect(self, judged: list[dict[str, Any]]) -> _Matches:
        objects = np.zeros(self.images)
        rows = []
        for each in judged:
            objects[each["image_id"]] = np.sum(each["gtIgnore"] == 0)
            boxes = zip(each["dtScores"], each["dtMatches"][0], each["dtIgnore"][0], strict=True)
            rows += [(score, each["image_id"], hit) for score, hit, skip in boxes if not skip]
        scores, images, hits = np.reshape(rows, (-1, 3)).T
        order = np.argsort(-scores, kind="stable")
        return _Matches(images[order].astype(int), hits[order] > 0, scores[order], objects)

    def counts(self, confidence: float) -> dict[int, tuple[int, int, int]]:
        """For each class: its hits and its boxes from that score up, and its objects."""
        kept = [each.hits[each.scores >= confidence] for each in self._matches]
        return {
            label: (int(hits.sum()), len(hits), int(each.objects.sum()))
            for label, each, hits in zip(self.by_class, self._matches, kept, strict=True)
        }

    def interval(self) -> tuple[float, float]:
        """A 95% interval of `mean`."""
        low, high = np.nanpercentile(list(map(self.resampled, _draws(self.images))), [2.5, 97.5])
        return float(low), float(high)

    def resampled(self, repeats: np.ndarray) -> float:
        """The mean if each image occurred `repeats` times; NaN if no object is left.

        This reuses pycocotools' matches, because its own sums are too slow for a bootstrap.
        """
        averages = []
        for each in self._matches:
            if objects := each.objects @ repeats:
                weights = repeats[each.images]
                hits, boxes = (weights * each.hits).cumsum(), weights.cumsum()
                precision = np.append(hits / np.maximum(boxes, 1), 0)
                envelope = np.maximum.accumulate(precision[::-1])[::-1]
                averages.append(envelope[np.searchsorted(hits / objects, self._recalls)].mean())
        return float(np.mean(averages)) if averages else np.nan


def _draws(images: int) -> Iterator[np.ndarray]:
    """How often each image occurs, in one resample after another."""
    rng, chances = np.random.default_rng(0), np.full(images, 1 / images)
    return (rng.multinomial(images, chances) for _ in range(RESAMPLES))


def kept_interval(reference: Precision, other: Precision) -> tuple[float, float] | None:
    """A 95% interval of `other.mean / reference.mean`, resampling the same images for both."""
    draws = _draws(reference.images)
    pairs = [(reference.resampled(repeats), other.resampled(repeats)) for repeats in draws]
    shares = [kept / whole for whole, kept in pairs if whole > 0]
    if not shares:
        return None
    low, high = np.percentile(shares, [2.5, 97.5]).tolist()
    return low, high
