"""Trained detectors, against OpenCV's preparation and suppression and pycocotools' own files."""

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.detection.scoring import Scoring
from tests.small_classifier import classifier

YOLOX = nd.Preprocessing(scale=1, bgr=True, letterbox="top-left")


def yolox_boxes(session, path):
    """Rows of left, top, width, height, score and class, in the image's pixels."""
    photo, canvas = cv2.imread(str(path)), np.full((416, 416, 3), 114, np.uint8)
    zoom = 416 / max(photo.shape)
    height, width = (int(side * zoom) for side in photo.shape[:2])
    canvas[:height, :width] = cv2.resize(photo, (width, height))
    (rows,) = session.run(None, {"images": cv2.dnn.blobFromImage(canvas)})[0]
    cells = np.array([(x, y, s) for s in (8, 16, 32) for y, x in np.ndindex(416 // s, 416 // s)])
    sizes = np.exp(rows[:, 2:4]) * cells[:, 2:]
    boxes = np.c_[(rows[:, :2] + cells[:, :2]) * cells[:, 2:] - sizes / 2, sizes] / zoom
    row, label = np.nonzero((scores := rows[:, 4:5] * rows[:, 5:]) >= 0.005)
    kept = cv2.dnn.NMSBoxesBatched(boxes[row], scores[row, label], label, 0, 0.45)
    return np.c_[boxes[row], scores[row, label], label][kept]


def independent_map(model, table, paths):
    session, truth = onnxruntime.InferenceSession(model), COCO(table)
    ids, categories = [int(path.stem) for path in paths], sorted(truth.getCatIds())
    found = [
        {"image_id": image, "bbox": box, "score": score, "category_id": categories[int(label)]}
        for image, path in zip(ids, paths, strict=True)
        for *box, score, label in yolox_boxes(session, path).tolist()
    ]
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.params.imgIds, scoring.params.iouThrs = ids, np.array([0.5])
    scoring.evaluate()
    scoring.accumulate()
    precision = scoring.eval["precision"][0, :, :, 0, -1]
    return precision[precision >= 0].mean()


def test_yolox_nano_has_the_map_of_an_independent_decoder(data):
    model, table = data / "yolox" / "yolox_nano.onnx", next(data.glob("coco_tiny_val/*/*.json"))
    source = open_model(model)
    task = task_for(source, classes=data / "darknet_cfg" / "coco.names")
    images = nd.open_data(data / "coco_tiny_val", (3, 416, 416), YOLOX, limit=6)
    # The model stands in for its spiking network, which takes minutes to make.
    scoring = Scoring.open(task, classifier()[1], images, table, None)
    readings = [each for batch in images for each in scoring.read([source.run(batch)] * 2)]
    wanted = independent_map(model, table, images.paths)
    assert scoring.score(readings).ann_map == pytest.approx(wanted, abs=1e-6) and wanted > 0.3


def test_the_face_detector_gives_a_face_and_no_background(data):
    source = open_model(data / "onnx_models" / "ultraface_slim_320.onnx")
    steps = nd.Preprocessing(1, (127,), (128,))
    photo = nd.open_data(data / "voc100" / "JPEGImages" / "2007_000170.jpg", (3, 240, 320), steps)
    task = task_for(source, classes=["face"])
    (found,) = task.boxes(source.run(photo.head), 0.7)
    assert [task.names[label] for label in found.classes] == ["face"] * len(found)
    # From onnxruntime, on the image as the maker's script prepares it with OpenCV.
    in_pixels = found.corners[0] * (Image.open(photo.path).size * 2)
    np.testing.assert_allclose(in_pixels, [184, 56, 285, 217], atol=3)


@pytest.mark.parametrize("size", [(53, 31), (20, 75), (9, 7), (96, 64)])
@pytest.mark.parametrize("style", ["centre", "top-left"])
def test_letterboxes_are_those_that_the_makers_draw_with_opencv(style, size):
    photo = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    zoom, whole = min(48 / size[0], 32 / size[1]), round if style == "centre" else int
    width, height = (whole(side * zoom) for side in size)
    left, top = ((48 - width) // 2, (32 - height) // 2) if style == "centre" else (0, 0)
    canvas = np.full((32, 48, 3), 114)
    canvas[top : top + height, left : left + width] = cv2.resize(photo, (width, height))
    found = nd.Preprocessing(1, letterbox=style).image(Image.fromarray(photo), (32, 48, 3))
    np.testing.assert_array_equal(found, canvas)
    with pytest.raises(nd.NeuroDeployError, match="Choose from 'centre'"):
        nd.Preprocessing(letterbox="middle")
