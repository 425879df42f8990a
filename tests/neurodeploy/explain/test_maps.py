import sys
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from torch import nn

from neurodeploy.explain import eigen_cam, occlusion
from neurodeploy.explain.counting import Count, box_marks, map_marks
from neurodeploy.explain.maps import resized
from neurodeploy.tasks.detection.boxes import Boxes
from neurodeploy.tasks.detection.formats import Object


@pytest.fixture
def grad_cam(monkeypatch):
    """It imports torchvision, which Eigen-CAM never calls."""
    for name in ("torchvision", "torchvision.transforms", "torchvision.transforms.functional"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    return pytest.importorskip("pytorch_grad_cam")


def test_eigen_cam_is_that_of_the_grad_cam_package(grad_cam, monkeypatch):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(1, 12, 4, 4), nn.ReLU(), nn.Flatten())
    images = torch.rand(6, 1, 32, 48)
    with torch.no_grad():
        features = model[:2](images).numpy()
    ours = np.array([resized(eigen_cam(each), 48, 32) for each in features])
    ours = (ours - ours.min((1, 2), keepdims=True)) / np.ptp(ours, (1, 2), keepdims=True)
    # Its EigenCAM takes whichever sign the SVD gives. It has the rule that we follow too.
    oriented = grad_cam.utils.svd_on_activations.get_2d_projection_with_sign_correction
    with grad_cam.EigenCAM(model, [model[1]]) as theirs:
        as_it_is = np.isclose(theirs(images, None), ours, atol=1e-4).all((1, 2))
        monkeypatch.setattr(grad_cam.eigen_cam, "get_2d_projection", oriented)
        np.testing.assert_allclose(theirs(images, None), ours, atol=1e-4)
    assert as_it_is.any()


def test_a_silent_layer_gives_an_empty_map():
    assert not eigen_cam(np.zeros((4, 3, 3))).any()


def test_occlusion_peaks_where_the_score_comes_from():
    image = np.zeros((1, 64, 64), np.float32)
    image[0, 16:24, 40:48] = 1
    found = occlusion(lambda batch: batch[:, :, 20, 44, None], image)
    assert found[2, 5] == 1 and np.count_nonzero(found) == 9
    np.testing.assert_allclose(map_marks(found), [[44 / 64, 20 / 64]])


def test_boxes_and_maps_are_counted_by_one_rule():
    lesions = [Object("a", (0, 0, 0.5, 0.25)), Object("a", (0.6, 0.6, 0.8, 0.8))]
    values = np.zeros((8, 8))
    values[0, 2:4], values[7, 0], values[5, 5] = 1, 0.5, 0.4
    corners = np.array([[0.2, 0, 0.5, 0.2], [0, 0.8, 0.2, 1], [0, 0.8, 0.2, 1]])
    boxes = Boxes(corners, np.array([0, 0, 1]), np.array([0.9, 0.8, 0.7]))
    for marks in (map_marks(values), box_marks(boxes)):
        count = Count("ANN", "")
        count.add(marks, lesions)
        count.add(marks, [])
        count.add(marks[:0], lesions[:1])
        assert (count.found, count.missed, count.false) == (1, 2, 3)
