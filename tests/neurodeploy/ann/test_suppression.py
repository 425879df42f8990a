"""Our choice among the candidates at the cut, against onnxruntime's run of the whole file."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.analysis.structure import describe
from neurodeploy.ann.source import open_model
from neurodeploy.tasks.choice import task_for
from tests.detectors import CLASSES, IMAGES, SIZE, Then, corners, exported

pytestmark = pytest.mark.filterwarnings("ignore")


class Select(torch.autograd.Function):
    """ONNX's operator, which gives rows of sample, class and box."""

    @staticmethod
    def forward(*_):
        return torch.zeros(2, 3, dtype=torch.long)

    @staticmethod
    def symbolic(graph, boxes, scores, centres, *rules):
        constants = (graph.op("Constant", value_t=torch.tensor([each])) for each in rules)
        return graph.op("NonMaxSuppression", boxes, scores, *constants, center_point_box_i=centres)


def by_class(y, form):
    rows = y.transpose(1, 2)
    given = {"y first": corners(rows)[..., [1, 0, 3, 2]] / SIZE.flip(0), "centres": rows[..., :4]}
    boxes, scores = given[form], y[:, 4:]
    _, label, row = Select.apply(boxes, scores, int(form == "centres"), 4, 0.3, 0.6).unbind(1)
    return boxes[0, row], scores[0, label, row], label


def best_class(y, apart):
    """As Ultralytics exports it."""
    rows = y.transpose(1, 2)[0]
    boxes, (scores, labels) = corners(rows), rows[:, 4:].max(1)
    keep = scores > 0.5
    boxes, scores, labels, rest = (x[keep] for x in (boxes, scores, labels, rows[:, 4 + CLASSES :]))
    moved = boxes + labels[:, None] * 1000.0 if apart else boxes
    row = Select.apply(moved[None], scores[None, None], 0, 2**62, 0.6)[:, 2][:9]
    return torch.cat([boxes[row], rest[row]], 1), scores[row], labels[row]


def with_matrix(y):
    """As YOLOv7 exports it."""
    to_corners = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]])
    boxes, (scores, labels) = y[..., :4] @ to_corners, (y[..., 5:] * y[..., 4:5]).max(2)
    row = Select.apply(boxes + labels[..., None] * 1000.0, scores[:, None], 0, 12, 0.45, 0.3)[:, 2]
    return boxes[0, row], scores[0, row], labels[0, row]


def top_k(y):
    rows = y.transpose(1, 2)
    scores, places = rows[..., 4:].flatten(1).topk(20)
    return corners(rows)[0, places[0] // CLASSES], scores[0], places[0] % CLASSES


ENDINGS = {
    "y first": ("yolov8", lambda y: by_class(y, "y first")),
    "centres": ("yolov8", lambda y: by_class(y, "centres")),
    "best class": ("yolov8", lambda y: best_class(y, apart=True)),
    "across classes": ("yolov8", lambda y: best_class(y, apart=False)),
    "matrix": ("yolov5", with_matrix),
    "top-k": ("yolov8", top_k),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_host_chooses_the_boxes_that_the_file_does(ending, tmp_path):
    source = open_model(path := exported(Then(*ENDINGS[ending]), tmp_path))
    source.verify(IMAGES[:2])
    whole = onnxruntime.InferenceSession(path)
    for image, ours in zip(IMAGES, task_for(source).boxes(source.run(IMAGES), 0), strict=True):
        boxes, scores, labels = whole.run(None, {whole.get_inputs()[0].name: image[None]})
        order = np.argsort(-scores, kind="stable")
        boxes = corners(torch.tensor(boxes)).numpy() if ending == "centres" else boxes
        boxes = boxes[:, [1, 0, 3, 2]] if ending == "y first" else boxes / SIZE.numpy()
        assert len(ours) > 2 and ours.classes.tolist() == labels[order].tolist()
        np.testing.assert_allclose(ours.scores, scores[order], atol=1e-6)
        np.testing.assert_allclose(ours.corners, boxes[order], atol=1e-5)


def test_the_rules_are_shown_and_stored(tmp_path):
    source = open_model(exported(Then(*ENDINGS["best class"]), tmp_path))
    snn = nd.convert(source, IMAGES, spikes="graded", steps=4, method="channel-percentile")
    nd.save(snn, tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    assert task_for(snn) == task_for(source)
    for shown in nd.inspect(source), describe(snn):
        text = " ".join(shown.render().split())
        assert "stays on the host" in text and "from 0.5, overlaps up to 0.6 within a class" in text


def test_a_second_stage_and_a_classifiers_top_five_are_not_cut(tmp_path):
    two_stages = nn.Sequential(Then("yolov8", lambda y: by_class(y, "centres")[0]), nn.Linear(4, 2))
    assert "NonMaxSuppression" in str(nd.inspect(exported(two_stages, tmp_path)).blockers)
    top_five = Then("yolov8", lambda y: y.flatten(1).topk(5))
    assert "TopK" in str(nd.inspect(exported(top_five, tmp_path)).blockers)


def test_a_damaged_choice_is_read_or_refused(tmp_path):
    whole = (path := exported(Then(*ENDINGS["best class"]), tmp_path)).read_bytes()
    rng = np.random.default_rng(0)
    for _ in range(12):
        model = onnx.load_from_string(whole)
        for place in rng.integers(-40, 0, 2):
            node, other = model.graph.node[place], model.graph.node[rng.integers(-60, 0)]
            node.input[:] = [*node.input[: rng.integers(2)], *other.output[: rng.integers(2)]]
        onnx.save(model, path)
        try:
            assert open_model(path).output_shapes
        except nd.NeuroDeployError as error:
            assert "model.onnx" in str(error)
