import csv
import io

import numpy as np
import pytest
from PIL import Image

from neurodeploy import NeuroDeployError, stdp
from neurodeploy.stdp.coding import grey_images
from neurodeploy.stdp.copies import are_among, sketches_of
from tests.neurodeploy.stdp.samples import bars, small_preset
from tests.scans import tissue

PIXELS = np.uint8([(tissue(n, 40) + bar / 4).clip(0, 255) for n, bar in enumerate(bars(32, 40)[0])])
LABELS = np.arange(32) % 2


def write_folder(folder, suffix, change=lambda image: image):
    for number, (pixels, label) in enumerate(zip(PIXELS, LABELS, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        change(Image.fromarray(pixels)).save(folder / str(label) / f"{number}.{suffix}")
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    scores = stdp.train(write_folder(folder / "png", "png"), folder / "run", preset=small_preset())
    return folder / "run", scores


@pytest.mark.parametrize("form", ["npz", "floats", "jpg", "larger", "dimmer"])
def test_training_images_are_known_in_another_form(trained, tmp_path, form):
    changes = {"larger": lambda x: x.resize((90, 70)), "dimmer": lambda x: x.point(lambda v: v / 2)}
    if form in changes:
        data = write_folder(tmp_path, "png", changes[form])
    elif form == "jpg":
        data = write_folder(tmp_path, form)
    else:
        images = PIXELS if form == "npz" else PIXELS / 100 - 1
        np.savez(data := tmp_path / "all.npz", images=images, labels=LABELS)
    scores = stdp.evaluate(trained[0], data)
    assert scores.samples == trained[1].samples == 8 and "left out: 24" in scores.notes[-1]


def test_an_image_and_its_jpeg_stay_on_one_side(tmp_path):
    data = write_folder(write_folder(tmp_path / "both", "png"), "jpg")
    scores = stdp.train(data, tmp_path / "run", preset=small_preset())
    with open(tmp_path / "run" / "split.csv", newline="") as table:
        sides = {(row["file"][:-4], row["split"]) for row in csv.DictReader(table)}
    assert (len(sides), scores.samples) == (32, 16)


def test_the_sketches_of_stored_runs_stay_comparable():
    ramp = np.add.outer(np.arange(16.0) ** 2, np.arange(16.0))[None]
    np.testing.assert_allclose(sketches_of(ramp)[0, :3], [0.1161, 0.1136, 0.1179], atol=1e-4)


def test_damaged_sketches_are_named(trained, tmp_path):
    stdp.load(trained[0]).write(tmp_path)
    np.save(tmp_path / "sketches.npy", np.zeros((3, 64)))
    with pytest.raises(NeuroDeployError, match=r"sketches\.npy is damaged"):
        stdp.load(tmp_path)


def test_digits_are_told_from_their_look_alikes(data):
    def compressed(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG")
        return np.asarray(Image.open(file))

    seen, others = (np.load(data / "mnist" / f"{x}.npz")["images"] for x in ("train", "test"))
    sketches = sketches_of(grey_images(seen, 32))
    assert are_among(grey_images(np.array([*map(compressed, seen)]), 32), sketches).all()
    assert not are_among(grey_images(others, 32), sketches).any()
