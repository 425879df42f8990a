import cv2
import numpy as np
import pytest

from neurodeploy.ann.source import open_model
from neurodeploy.data.images import find_images
from neurodeploy.tasks.detection.annotations import find_annotations
from neurodeploy.tasks.detection.boxes import Boxes, count_shared, decode, with_sizes
from neurodeploy.tasks.detection.classes import match_classes, model_classes
from neurodeploy.tasks.detection.formats import Object
from neurodeploy.tasks.detection.metrics import Precision, kept_interval

LEFT, RIGHT, LOW = (0, 0, 0.4, 0.4), (0.5, 0, 0.9, 0.4), (0, 0.6, 0.4, 1)


def boxes(*rows):
    corners = np.reshape([row[0] for row in rows], (-1, 4))
    return Boxes(corners, np.array([row[1] for row in rows]), np.array([row[2] for row in rows]))


def random_corners(random, count):
    origins = random.uniform(0, 0.6, (count, 2))
    return np.hstack([origins, origins + random.uniform(0.2, 0.4, (count, 2))])


@pytest.mark.parametrize("seed", range(5))
def test_suppression_matches_opencv(seed):
    random = np.random.default_rng(seed)
    corners, scores = random_corners(random, 60), random.random((60, 3))
    (found,) = decode([corners[None], scores[None] * [0, 1, 1]], 0.3, 0.45)
    assert set(found.classes) == {1, 2}
    for label in (1, 2):
        kept = cv2.dnn.NMSBoxes(with_sizes(corners), scores[:, label], 0.3, 0.45)
        np.testing.assert_array_equal(found.corners[found.classes == label], corners[kept])


def test_boxes_are_paired_one_to_one_and_by_class():
    ann = boxes((LEFT, 0, 1), (LEFT, 0, 1), (RIGHT, 1, 1), (LOW, 0, 1))
    assert count_shared(ann, boxes((LEFT, 0, 1), (RIGHT, 0, 1))) == 1
    assert count_shared(ann, boxes()) == count_shared(boxes(), ann) == 0


def test_average_precision_by_hand():
    truth = [[Object(0, LEFT), Object(0, RIGHT), Object(0, LOW, ignored=True)], [Object(1, LEFT)]]
    found = [boxes((LEFT, 0, 0.9), (LOW, 0, 0.8), (RIGHT, 0, 0.6)), boxes((LOW, 0, 0.7))]
    # Recalls up to a half have precision 1, and the other 50 of the 101 have 2/3.
    wanted = (51 + 50 * 2 / 3) / 101
    assert Precision(found, truth).by_class == pytest.approx({0: wanted, 1: 0})
    assert Precision([boxes(), boxes()], truth).mean == 0


def scene(random, images, jitter):
    truth = [random_corners(random, 3) for _ in range(images)]
    found = [
        Boxes(x + random.normal(0, jitter, x.shape), np.arange(3) % 2, random.random(3))
        for x in truth
    ]
    return found, [[Object(n % 2, x, n == 2) for n, x in enumerate(each)] for each in truth]


@pytest.mark.parametrize("seed", range(5))
def test_a_resample_equals_pycocotools_on_repeated_images(seed):
    random = np.random.default_rng(seed)
    found, truth = scene(random, 12, 0.05)
    drawn = random.integers(12, size=12)
    repeated = Precision([found[n] for n in drawn], [truth[n] for n in drawn])
    resampled = Precision(found, truth).resampled(np.bincount(drawn, minlength=12))
    assert 0 < resampled < 1 and resampled == pytest.approx(repeated.mean)


def test_the_interval_is_paired():
    better, worse = (Precision(*scene(np.random.default_rng(0), 40, x)) for x in (0.04, 0.05))
    assert kept_interval(better, better) == (1, 1)
    low, high = kept_interval(better, worse)
    assert low < worse.mean / better.mean < high


def test_yolo_fastest_has_the_map_that_opencv_measures(data):
    cfg = data / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg"
    model, names = open_model(cfg), model_classes(None, cfg, 80)
    for folder, wanted in (("voc100", 0.738), ("coco128_val", 0.451)):
        paths = find_images(data / folder)
        annotations = find_annotations(data / folder, paths, None)
        labels = (x.label for each in annotations.objects for x in each)
        numbers, _, lacking = match_classes(labels, annotations.classes, names, 80)
        truth = [[x._replace(label=numbers[x.label]) for x in each] for each in annotations.objects]
        found = []
        for path in paths:
            image = cv2.dnn.blobFromImage(cv2.imread(str(path)), 1 / 255, (320, 320), swapRB=True)
            found += decode(model.run(image), 0.005, 0.45)
        assert not lacking and Precision(found, truth).mean == pytest.approx(wanted, abs=1e-3)
