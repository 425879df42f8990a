"""A Darknet detector with letter_box=1, whose weights are set by hand to find red squares."""

import json

import numpy as np
import pytest
from PIL import Image

import neurodeploy as nd
from neurodeploy import detection
from neurodeploy.cli import main

CFG = """[net]
width=32
height=32
letter_box=1
[convolutional]
size=8
stride=8
activation=relu
[convolutional]
filters=6
activation=linear
[yolo]
anchors=8,8
classes=1
"""
SQUARES = {
    "0.png": ((256, 128), (64, 0, 128, 64)),
    "1.png": ((80, 160), (40, 120, 80, 160)),
    "2.png": ((64, 64), (16, 32, 32, 48)),
}
"""Each image's size, and the square that fills one cell once the image is letterboxed."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("letterbox")
    red_less_green = np.repeat([1, -1, 0], 64) / 64
    values = [[0], red_less_green, [0, 0, 0, 0, -6, 6], [0, 0, 0, 0, 12, 0]]
    stored = np.concatenate(values).astype("<f4").tobytes()
    (folder / "net.weights").write_bytes(np.int32([0, 2, 0, 0, 0]).tobytes() + stored)
    (folder / "net.cfg").write_text(CFG)
    (folder / "images").mkdir()
    for name, (size, corners) in SQUARES.items():
        image = Image.new("RGB", size)
        image.paste("red", corners)
        image.save(folder / "images" / name)
        start, end = np.reshape(corners, (2, 2)) / size
        label = " ".join(map(str, [0, *(start + end) / 2, *(end - start)]))
        (folder / "images" / name).with_suffix(".txt").write_text(label)
    return folder


def test_pixels_are_those_of_darknets_letterbox_image():
    image = Image.fromarray(np.uint8(np.arange(15).reshape(3, 5) * 7 % 15 * 17))
    grey = [127.5] * 4
    recorded = [grey, [0, 158.7, 147.3, 221], [170, 73.7, 62.3, 136], grey, grey]
    found = nd.Preprocessing(1, letterbox=True).image(image, (1, 5, 4))
    np.testing.assert_allclose(found[0], recorded, atol=0.06)


def test_it_is_stored_and_boxes_come_back_in_the_images_pixels(folder, tmp_path, capsys):
    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments), "--json"])
        assert stop.value.code == 0
        return json.loads(capsys.readouterr().out)

    cfg, nir, images = folder / "net.cfg", tmp_path / "net.nir", folder / "images"
    run("convert", cfg, "--calibration", images, "--method", "quick", "--out", nir)
    assert nd.load(nir).metadata["preprocessing"]["letterbox"]
    table = detection.predict(cfg, nd.load(nir), images, tmp_path / "drawn")
    assert len(table.rows) == 2 * len(SQUARES)
    for name, *_, left, top, right, bottom in table.rows:
        np.testing.assert_allclose([left, top, right, bottom], SQUARES[name][1], atol=0.5)
    scored = run("detect", "evaluate", cfg, nir, images)
    assert scored["ann_map"] == scored["sweep"][-1]["snn_map"] == pytest.approx(1)
    assert run("parity", cfg, nir, images)["detection"]["ann_map"] == pytest.approx(1)


def test_images_opened_without_the_model_are_letterboxed_unless_stated(folder):
    def converted(steps):
        images = nd.open_data(folder / "images", (3, 32, 32), steps)
        return nd.convert(folder / "net.cfg", images, method="quick")

    snn = converted(None)
    assert detection.evaluate(folder / "net.cfg", snn, folder / "images").ann_map > 0.99
    assert not converted(nd.Preprocessing(letterbox=False)).metadata["preprocessing"]["letterbox"]
