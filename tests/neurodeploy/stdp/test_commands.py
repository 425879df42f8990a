import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from neurodeploy import NeuroDeployError, stdp
from neurodeploy.cli import main
from neurodeploy.stdp.images import hold_out, read_labelled, with_jittered_copies
from tests.neurodeploy.stdp.samples import bars, small_preset

CLASSES = ("=$left", "right")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bars")
    for number, (pixels, label) in enumerate(zip(*bars(48, 40), strict=True)):
        (folder / CLASSES[label]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / CLASSES[label] / f"{number}.png")
    return folder


@pytest.fixture(scope="module")
def trained(images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    stdp.train(images, folder, preset=small_preset())
    return folder


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stop:
            main([*map(str, arguments)])
        printed = capsys.readouterr()
        assert stop.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_train_then_evaluate_and_predict(images, run, tmp_path):
    out = tmp_path / "run"
    report = json.loads(run("stdp", "train", "--data", images, "--out", out, "--json"))
    assert report["samples"] == 12 and report["accuracy"] > 0.9 and report["f1"] > 0.9
    assert "research only" in report["notes"][0]
    for name in ("kernels", "convergence", "confusion"):
        assert np.asarray(Image.open(out / f"{name}.png")).std() > 0
    assert all(a.size for a in np.load(out / "forest.npz", allow_pickle=False).values())

    again = json.loads(run("stdp", "evaluate", out, "--data", images, "--json"))
    assert again["confusion"] == report["confusion"] and "left out: 36" in again["notes"][-1]
    table = run("stdp", "predict", out, "--data", images / CLASSES[0] / "0.png", "--format", "csv")
    assert table.splitlines()[1].startswith("0.png,'=$left,")


def test_the_ordinary_commands_take_the_network(images, trained, run, tmp_path):
    spikes, network = tmp_path / "spikes.npz", trained / "network.nir"
    run("stdp", "encode", trained, "--data", images, "--out", spikes)
    wanted = stdp.encode(stdp.load(trained).network, read_labelled(images, 18).pixels)
    np.testing.assert_array_equal(np.load(spikes)["inputs"], wanted, strict=True)
    energy = json.loads(run("energy", network, spikes, "--json"))
    assert energy["accumulates"] > 1000 and energy["macs"] == 0
    assert "Loihi" in run("latency", network, spikes, "--seconds", 0)


def test_training_images_are_scored_only_when_asked(images, trained, tmp_path):
    with open(trained / "split.csv", newline="") as table:
        rows = [row for row in csv.DictReader(table) if row["split"] == "train"]
    for row in rows:
        name = row["file"].lstrip("'")
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(images / name, tmp_path / name)
    with pytest.raises(NeuroDeployError, match="Every one of these images was used in training"):
        stdp.evaluate(trained, tmp_path)
    scores = stdp.evaluate(trained, tmp_path, include_seen=True)
    assert scores.samples == 36 and "inflate" in scores.notes[-1]


def test_arrays_with_a_test_set_of_their_own(tmp_path):
    for seed, name in enumerate(("train", "test")):
        pixels, labels = bars(20 + seed, 24, seed)
        np.savez(tmp_path / name, images=pixels, labels=labels + 3)
    options = {"test": tmp_path / "test.npz", "preset": small_preset(), "features": "spikes"}
    scores = stdp.train(tmp_path / "train.npz", tmp_path / "run", copies=2, **options)
    assert (scores.samples, scores.classes) == (21, ["3", "4"])


@pytest.mark.parametrize("seed", range(4))
def test_patients_and_copies_stay_on_one_side(images, tmp_path, seed):
    found = read_labelled(images, 8)
    found.pixels[-1] = found.pixels[0]
    patients = np.arange(48) // 3
    lines = [f"{name};x;P{each}" for name, each in zip(found.names, patients, strict=True)]
    (tmp_path / "p.csv").write_text("\r\n".join(["File;Label;Patient ID", *lines]))
    held = hold_out(found, 0.25, tmp_path / "p.csv", seed)
    assert not set(patients[held]) & set(patients[~held]) and held[0] == held[-1]
    assert held[:24].sum() == pytest.approx(6, abs=3) == held[24:].sum()


def test_jittered_copies_resemble_their_originals():
    pixels = bars(4, 32)[0].astype(np.float32)
    more = with_jittered_copies(pixels, 2, 0)
    np.testing.assert_array_equal(more[:4], pixels)
    likeness = np.corrcoef(more.reshape(12, -1))[np.arange(4, 12), np.arange(8) % 4]
    assert likeness.min() > 0.5 and likeness.max() < 0.999


def test_covid_ct_is_split_by_patient(data):
    found = read_labelled(data / "covid_ct", 8)
    held = hold_out(found, 0.25, data / "covid_ct" / "patients.csv", 0)
    with open(data / "covid_ct" / "patients.csv", newline="", encoding="utf-8") as table:
        patient = {row["file"]: row["patient_id"] for row in csv.DictReader(table)}
    sides = [{patient[name] for name in found.names[side]} for side in (held, ~held)]
    assert len(held) == 746 and held.mean() == pytest.approx(0.25, abs=0.01)
    assert not sides[0] & sides[1]


def test_mistakes_get_a_message_and_write_nothing(images, trained, run, tmp_path):
    def refusal(data, *options, out=tmp_path / "run"):
        return run("stdp", "train", "--data", data, "--out", out, *options, status=1)

    for part in ("train", "test"):
        shutil.copytree(images, tmp_path / "parts" / part)
    assert "splits, not classes" in refusal(tmp_path / "parts")
    assert "has no labels" in refusal(images / "right")
    assert "exists already" in refusal(images, out=trained)
    assert "between 0 and 1" in refusal(images, "--test-share", 1)
    assert "from 4 to 256" in refusal(images, "--size", 10_000)
    odd = tmp_path / "parts" / "test"
    (odd / "rare").mkdir()
    Image.new("L", (9, 9)).save(odd / "rare" / "one.png")
    assert "'rare' has too few" in refusal(odd)
    assert "has the label 'rare'" in refusal(images, "--test", odd)
    assert "has no network.nir" in run("stdp", "predict", images, "--data", images, status=1)
    assert not (tmp_path / "run").exists()
