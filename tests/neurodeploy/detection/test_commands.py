"""A detector with weights set by hand, which finds red and green squares, through the CLI."""

import json

import numpy as np
import pytest
from PIL import Image

import neurodeploy as nd
from neurodeploy import detection
from neurodeploy.cli import main
from tests.zoo import ZOO, samples

CFG = """[net]
width=32
height=32
[convolutional]
filters=2
size=8
stride=8
activation=leaky
[convolutional]
filters=7
activation=linear
[yolo]
anchors=8,8
classes=2
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("detector")
    redness_and_greenness = np.broadcast_to(np.eye(2, 3)[..., None, None] / 64, (2, 3, 8, 8))
    head = [[0, 0]] * 4 + [[12, 12], [4, -4], [-4, 4]]
    values = [[0, 0], redness_and_greenness, [0, 0, 0, 0, -6, 0, 0], head]
    stored = np.concatenate(values, axis=None).astype("<f4").tobytes()
    (folder / "net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + stored)
    (folder / "net.cfg").write_text(CFG)
    (folder / "net.names").write_text("red\n=green\n")
    (folder / "images").mkdir()
    for number, (row, column) in enumerate(np.ndindex(2, 3)):
        pixels = np.zeros((128, 256, 3), np.uint8)
        pixels[32 * row : 32 * row + 32, 64 * column : 64 * column + 64, number % 2] = 255
        Image.fromarray(pixels).save(folder / "images" / f"{number}.png")
        # The last label is wrong, so that mAP is not simply 1.
        label = f"{number % 2} {(column + 0.5) / 4} {(row + 0.5 + (number == 5)) / 4} 0.25 0.25"
        (folder / "images" / f"{number}.txt").write_text(label)
    images = nd.open_data(folder / "images", (3, 32, 32))
    nd.save(nd.convert(folder / "net.cfg", images, method="quick"), folder / "net.nir")
    return folder


@pytest.fixture
def run(folder, capsys):
    def run(command, *options, images=folder / "images", status=0):
        files = (folder / "net.cfg", folder / "net.nir", images)
        with pytest.raises(SystemExit) as stop:
            main([*command.split(), *map(str, (*files, *options)), "--backend", "reference"])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_evaluate_gives_map_against_steps(run):
    result = json.loads(run("detect evaluate", "--json"))
    assert [each["steps"] for each in result["sweep"]] == [8, 16, 32]
    red, green = result["classes"]
    assert (red["name"], red["objects"], red["ann"]) == ("red", 3, pytest.approx(1))
    assert 0.4 < green["ann"] < 0.67
    assert result["ann_map"] == pytest.approx((1 + green["ann"]) / 2)
    last = result["sweep"][-1]
    assert last["kept"] == pytest.approx(last["snn_map"] / result["ann_map"])
    assert (result["ann_boxes"], last["boxes_found"], last["extra_boxes"]) == (6, 1, 0)
    assert "'=green" in run("detect evaluate", "--format", "csv", "--steps", "32")


def test_the_report_has_the_map_of_an_evaluation_on_its_own(run, tmp_path):
    page = f"--report={tmp_path / 'report.html'}"
    both = json.loads(run("parity", "--json", "--steps=4,8", page))
    assert both["detection"] == json.loads(run("detect evaluate", "--json", "--steps=4,8"))


def test_parity_gives_map_too(run):
    result = json.loads(run("parity", "--json"))
    assert result["layers"] and result["detection"]["sweep"][0]["snn_map"] > 0.7


def test_without_annotations_boxes_are_still_compared(run, folder, tmp_path):
    Image.open(folder / "images" / "0.png").save(tmp_path / "only.png")
    text = run("detect evaluate", images=tmp_path / "only.png")
    assert "no annotations were found" in text and "100.0%" in text and "SNN mAP" not in text
    assert "no annotation for" in run("detect evaluate", "--annotations", tmp_path, status=1)


def test_predict_draws_both_and_overwrites_nothing(run, tmp_path):
    out = tmp_path / "drawn"
    rows = json.loads(run("detect predict", "--out", out, "--json"))["rows"]
    ann, snn = (row for row in rows if row["Image"] == "5.png")
    for row, network in ((ann, "ANN"), (snn, "SNN")):
        assert (row["Network"], row["Class"]) == (network, "=green")
        corners = [row[side] for side in ("Left", "Top", "Right", "Bottom")]
        assert corners == pytest.approx([128, 32, 192, 64], abs=1)
    picture = np.asarray(Image.open(out / "5.png.png"))[-128:]
    for panel in (picture[:, :256], picture[:, -256:]):
        assert panel[55, 128:130, 2].any() and not panel[100].any()  # The photo has no blue.
    assert "exists already" in run("detect predict", "--out", out, status=1)


def test_a_damaged_image_leaves_no_output(run, folder, tmp_path):
    Image.open(folder / "images" / "0.png").save(tmp_path / "a.png")
    (tmp_path / "b.png").write_text("not a picture")
    assert "b.png" in run("detect predict", "--out", tmp_path / "out", images=tmp_path, status=1)
    assert not (tmp_path / "out").exists()


def test_other_models_are_refused(folder):
    model = ZOO["relu"][0]()
    network = nd.convert(model, samples("relu", 16), method="quick")
    with pytest.raises(nd.NeuroDeployError, match="a detector's are boxes"):
        detection.evaluate(model, network, folder / "images")


def test_images_that_a_coco_file_does_not_list_are_left_out(run, tmp_path):
    table = {
        "images": [{"id": 1, "file_name": "4.png", "width": 256, "height": 128}],
        "categories": [{"id": 1, "name": "red"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [64, 32, 64, 32]}],
    }
    (tmp_path / "one.json").write_text(json.dumps(table))
    result = json.loads(run("detect evaluate", "--annotations", tmp_path / "one.json", "--json"))
    assert result["ann_map"] == pytest.approx(1) and "left out of mAP: 5 of 6" in result["notes"][0]
