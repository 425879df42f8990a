import json
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import neurodeploy as nd
from neurodeploy import detection
from neurodeploy.ann.source import open_model
from neurodeploy.cli import main
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.detection.task import Detection
from tests import detectors
from tests.detectors import IMAGES, MAKERS, SIZE, Detector, Then, corners, exported, on_grid

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore:The network loses", "ignore::torch.jit.TracerWarning"
)
QUICK = {"spikes": "graded", "steps": 4, "method": "channel-percentile"}


def with_objectness(rows):
    return corners(rows) / SIZE, rows[..., 4:5] * rows[..., 5:]


READINGS = {
    "yolox raw": lambda y: with_objectness(on_grid(y)),
    "yolox": with_objectness,
    "yolov5": with_objectness,
    "yolov8": lambda y: (corners(y.mT) / SIZE, y.mT[..., 4:]),
    "ssd": lambda y: (y[1], y[0] * torch.tensor([0, 1, 1, 1])),
}


def assert_reads_as(maker, source, stated="auto"):
    task, outputs = task_for(source, stated), source.run(IMAGES)
    with torch.no_grad():
        wanted = READINGS[maker](MAKERS[maker]()(torch.tensor(IMAGES)))
    for ours, theirs in zip(task.candidates(outputs), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    return task, outputs


@pytest.mark.parametrize("maker", MAKERS)
def test_a_layout_is_recognised_decoded_and_stored(maker, tmp_path):
    source = open_model(exported(MAKERS[maker](), tmp_path))
    task, outputs = assert_reads_as(maker, source)
    assert task.layout.name == maker.split()[0]
    assert f"({task.layout.name})" in nd.inspect(source).render()

    wanted = [torch.tensor(each) for each in outputs]
    moved = [(each * 0.9).requires_grad_() for each in wanted]
    sum(task.losses(moved, wanted)).backward()
    assert all(each.grad.isfinite().all() and each.grad.any() for each in moved)

    nd.save(nd.convert(source, IMAGES, **QUICK), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    spiking = nd.simulate(snn, IMAGES, "reference").outputs
    assert [x.shape for x in spiking] == [x.shape for x in outputs]
    assert task_for(snn) == task and task.agreement(spiking, outputs) > 0.7
    assert task_for(replace(snn, metadata={})) == task  # As earlier versions stored it.
    with pytest.raises(nd.NeuroDeployError, match="stored layout"):
        task_for(replace(snn, metadata={"detector": {"outputs": [7]}}))


@pytest.mark.parametrize("maker", MAKERS)
def test_a_layout_has_the_sensitivities_of_its_decoded_boxes(maker, tmp_path):
    source = open_model(exported(MAKERS[maker](), tmp_path))
    outputs = [torch.tensor(each, requires_grad=True) for each in source.run(IMAGES)]
    decoded = READINGS[maker](outputs if maker == "ssd" else outputs[0])
    ours, wanted = (
        torch.autograd.grad(task.projection(given, torch.ones_like, []), outputs)
        for task, given in ((task_for(source), outputs), (Detection(decoded[1].shape[2]), decoded))
    )
    torch.testing.assert_close(ours, wanted, rtol=1e-2, atol=1e-4)
    assert all(each.any() for each in ours)


def test_the_expectation_of_yolov8_stays_on_the_host_but_learnt_weights_do_not(tmp_path):
    model = MAKERS["yolov8"]()
    found = nd.inspect(model, IMAGES)
    assert any(name.startswith("bins") for name in found.host_tail)
    model.bins.weight.data[0, 2] = 7
    assert "softmax" in {each.kind for each in nd.inspect(exported(model, tmp_path)).layers}


@pytest.mark.parametrize(
    ("maker", "change"),
    [
        ("yolov8", lambda y: y.transpose(1, 2)),
        ("yolov8", lambda y: torch.cat([y[:, :4] / SIZE[:, None], y[:, 4:]], 1)),
        ("yolov8", lambda y: (y[:, 4:], corners(y.transpose(1, 2)))),
        ("yolov5", lambda y: y.transpose(1, 2)),
        ("yolov5", lambda y: (y, y[..., 4])),
    ],
    ids=["by rows", "in shares", "split", "by columns", "with more outputs"],
)
def test_variants_give_the_same_boxes(maker, change, tmp_path):
    assert_reads_as(maker, open_model(exported(Then(maker, change), tmp_path)))


@pytest.mark.parametrize(
    "model",
    [
        Detector(detectors.yolov8, 4 * 6, 1, 6),
        Detector(lambda _, boxes, classes: (boxes, classes.softmax(2)), 4, 3),
        Detector(lambda _, maps: maps.sigmoid(), 8),
        Then("yolox raw", lambda y: y.flip(1)),
    ],
    ids=["key points", "no priors", "no grid", "another order"],
)
def test_what_is_in_doubt_is_no_detector(model, tmp_path):
    assert not isinstance(task_for(open_model(exported(model, tmp_path))), Detection)


def test_a_layout_can_be_named(tmp_path):
    source = open_model(exported(Detector(lambda _, x: x.sigmoid().transpose(1, 2), 6), tmp_path))
    snn = nd.convert(source, IMAGES, **QUICK)
    with pytest.raises(nd.NeuroDeployError, match="name the layout with --task"):
        detection.evaluate(source, snn, tmp_path)
    (rows,) = outputs = source.run(IMAGES)
    for task in (
        task_for(snn, "yolov8"),
        task_for(nd.convert(source, IMAGES, task="yolov8", **QUICK)),
    ):
        boxes, scores = task.candidates(outputs)
        np.testing.assert_allclose(boxes, corners(torch.tensor(rows).mT), atol=1e-6)
        np.testing.assert_array_equal(scores, rows[:, 4:].swapaxes(1, 2))
    with pytest.raises(nd.NeuroDeployError, match=r"task is 'ssd'.*\(6, 126\)"):
        task_for(source, "ssd")


def test_a_background_that_comes_last_is_found(tmp_path):
    model = MAKERS["ssd"]()
    model.maps[1].bias.data[-1] = 20
    task = task_for(open_model(exported(model, tmp_path)), classes=["a", "b", "c"])
    assert task.names == ["a", "b", "c", "background"]


def test_names_come_from_an_ultralytics_file(tmp_path):
    model = onnx.load(path := exported(MAKERS["yolov8"](), tmp_path))
    onnx.helper.set_model_props(model, {"names": str({0: "no", 1: "it's", 2: "a, b"})})
    onnx.save(model, path)
    assert task_for(open_model(path), model=path).names == ["no", "it's", "a, b"]


@pytest.mark.parametrize(
    ("maker", "letterbox", "top"), [("yolox raw", "top-left", 0), ("ssd", "centre", 8)]
)
def test_the_commands_give_boxes_in_the_images_pixels(maker, letterbox, top, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        assert stop.value.code == 0, capsys.readouterr().err
        return json.loads(capsys.readouterr().out)

    model, nir, folder = exported(MAKERS[maker](), tmp_path), tmp_path / "net.nir", tmp_path / "in"
    folder.mkdir()
    canvas = np.full_like(IMAGES, 114)
    canvas[:, :, top : top + 48] = np.rint(IMAGES[:, :, :48] * 255)
    with torch.no_grad():
        boxes, scores = READINGS[maker](MAKERS[maker]()(torch.tensor(canvas / 255)))
    boxes = (boxes * SIZE - torch.tensor([0, top] * 2)).numpy() * 2
    best = []
    for n, pixels in enumerate(np.uint8(canvas[:, :, top : top + 48])):
        Image.fromarray(pixels.transpose(1, 2, 0).repeat(2, 0).repeat(2, 1)).save(
            folder / f"{n}.png"
        )
        row, label = divmod(int(scores[n].argmax()), scores.shape[2])
        best.append(boxes[n, row].clip(0, [192, 96] * 2))
        start, end = best[-1].reshape(2, 2) / [192, 96]
        marked = [label - (maker == "ssd"), *(start + end) / 2, *(end - start)]
        (folder / f"{n}.txt").write_text(" ".join(map(str, marked)))
    settings = "--spikes=weighted", "--scale=1/255"
    run("convert", model, "--calibration", folder, "--letterbox", letterbox, "-o", nir, *settings)
    how = model, nir, folder, "--backend", "reference"
    rows = run("detect", "predict", *how, "--out", tmp_path / "drawn")["rows"]
    for n, wanted in enumerate(best):
        first = next(row for row in rows if row["Image"] == f"{n}.png")
        np.testing.assert_allclose(list(first.values())[-4:], wanted, atol=0.01)
    assert "0" not in {row["Class"] for row in rows} or maker != "ssd"
    if maker == "ssd":  # The data counts its classes without the background.
        assert run("detect", "evaluate", *how)["ann_map"] > 0.3
    else:
        with pytest.warns(UserWarning, match="--scale 1 --bgr --letterbox top-left"):
            nd.convert(model, nd.open_data(folder, IMAGES.shape[1:]), **QUICK)
