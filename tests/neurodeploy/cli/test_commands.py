import csv
import json
import os
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

import neurodeploy as nd
from neurodeploy import deployment
from neurodeploy.cli import main
from neurodeploy.report import presenter
from tests.small_classifier import ann_outputs, classifier

CONVERT = "convert model.onnx --method quick --calibration"
DEPLOY = "deploy model.onnx --method quick --out new --calibration"


def export_onnx(model, path):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(1, 3, 8, 6),), path, dynamo=False)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    model, snn, images = classifier()
    pixels = np.rint(images * 255).astype(np.uint8).transpose(0, 2, 3, 1)
    labels = ann_outputs(model, images).argmax(1)
    export_onnx(model, folder / "model.onnx")
    export_onnx(torch.nn.Sequential(model[0], torch.nn.Softshrink()), folder / "odd.onnx")
    nd.save(snn, folder / "net.nir")
    np.savez(folder / "test.npz", images=pixels, labels=labels)
    faults = {"nan": images * np.nan, "wide": images[..., :5], "bright": images * 255}
    for name, array in {**faults, "faint": images / 255}.items():
        np.save(folder / name, array)
    for number, (picture, label) in enumerate(zip(pixels, labels, strict=True)):
        (folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / "images" / str(label) / f"{number}.png")
    for name in ("model.onnx", "net.nir", "test.npz"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:900])
    return folder


@pytest.fixture
def run(files, capsys, monkeypatch):
    """Runs a command among the files, checks its exit status, and returns what it printed."""
    monkeypatch.chdir(files)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(command, *more, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*command.split(), *map(str, more)])
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_simulate_saves_what_the_api_returns_and_never_imports_torch(files, tmp_path):
    command = f"simulate net.nir test.npz --json --record spikes --out {tmp_path / 'run.npz'}"
    python = [sys.executable, "-X", "importtime", "-m", "neurodeploy"]
    done = subprocess.run([*python, *command.split()], cwd=files, capture_output=True, text=True)
    assert done.returncode == 0 and " numpy\n" in done.stderr and " torch\n" not in done.stderr
    _, snn, images = classifier()
    expected, saved = nd.simulate(snn, images, record="spikes"), np.load(tmp_path / "run.npz")
    np.testing.assert_array_equal(saved["output"], expected.output)
    for name, train in expected.spikes.items():
        np.testing.assert_array_equal(saved[f"spikes/{name}"], train)
    predictions = json.loads(done.stdout)["predictions"]
    assert list(predictions.values()) == expected.output.argmax(1).tolist()


def test_preprocessing_is_stored_and_reused(run, tmp_path):
    out = tmp_path / "net.nir"
    run(f"{CONVERT} images --mean 0.5,0.4,0.3 --std 1/4 --out", out)
    assert "mean 0.5 0.4 0.3, std 0.25" in run("inspect", out)
    run("simulate", out, "test.npz", "--out", tmp_path / "run.npz")
    normalised = (classifier()[2] - np.float32([0.5, 0.4, 0.3]).reshape(3, 1, 1)) * 4
    expected = nd.simulate(nd.load(out), normalised).output
    np.testing.assert_array_equal(np.load(tmp_path / "run.npz")["output"], expected)


def test_pixels_are_refused_by_a_network_that_was_calibrated_on_centred_data(run, tmp_path):
    model, _, images = classifier()
    nd.save(nd.convert(model, images - 0.5, method="quick"), tmp_path / "net.nir")
    assert "--mean" in run("simulate", tmp_path / "net.nir", "images", status=1)
    assert "Accuracy" in run("simulate --mean 0.5", tmp_path / "net.nir", "images")


def test_labels_in_doubt_are_refused_until_an_option_settles_them(run, files, tmp_path):
    labels, table = np.load(files / "test.npz")["labels"], tmp_path / "table.csv"
    rows = [f"{row},{row % 2},{labels[row]}" for row in np.argsort(labels)]
    table.write_text("\n".join(["id,fold,kind", *rows]))
    command = f"parity model.onnx net.nir test.npz --json --labels {table}"
    assert "'fold', 'kind'? Name it with --label-column" in run(command, status=1)
    assert "--label-order" in run(command, "--label-column", "kind", status=1)
    settled = run(f"{command} --label-column kind --label-order numeric")
    assert json.loads(settled)["ann_accuracy"] == 1
    for split in ("train", "val"):
        shutil.copytree(files / "images", tmp_path / "both" / split)
    assert "train and val" in run("simulate net.nir", tmp_path / "both", status=1)
    assert "Accuracy" not in run("simulate net.nir --no-labels", tmp_path / "both")


def test_a_stored_scale_does_not_excuse_other_units(run, files, tmp_path):
    np.save(tmp_path / "deep.npy", np.load(files / "test.npz")["images"] * np.uint16(16))
    convert = f"{CONVERT} {tmp_path / 'deep.npy'} --out {tmp_path / 'net.nir'}"
    assert "1/4095 for 12" in run(convert, status=1)
    run(convert, "--scale", "1/4095")
    assert "far fainter" in run("simulate", tmp_path / "net.nir", "test.npz", status=1)
    assert "Accuracy" in run("simulate --scale 1/255", tmp_path / "net.nir", "test.npz")


def test_parity_is_the_same_from_a_file_and_a_folder_and_can_fail(run):
    expected = nd.parity(*classifier())
    for data in ("test.npz", "images"):
        result = json.loads(run("parity model.onnx net.nir --json --min-agreement 0.5", data))
        assert result["agreement"] == result["snn_accuracy"] == expected.agreement
    assert "below 99" in run(
        "parity model.onnx net.nir images --steps 1 --min-agreement 0.99 --no-report", status=3
    )


def test_parity_writes_its_report_even_when_it_fails_and_keeps_an_earlier_one(run, tmp_path):
    command = "parity model.onnx net.nir images --steps 1 --min-agreement 0.99 --report"
    assert "costs most" in run(command, tmp_path, status=3)
    assert ".png</b>" in (tmp_path / "report.html").read_text("utf-8")
    assert "exists already" in run(command, tmp_path / "report.html", status=1)


def test_parity_writes_a_report_unasked_but_never_overwrites_or_fails_for_it(
    run, files, tmp_path, monkeypatch
):
    def parity(*options):
        named = (files / name for name in ("model.onnx", "net.nir", "test.npz"))
        run("parity --steps 2 --limit 4", *named, *options)
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    def overtaken(*_):
        (tmp_path / "report-2.html").write_text("another run's")
        return "ours"

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(presenter, "_page", lambda found, template, subject: subject)
    assert not parity("--json") and not parity("--format", "csv") and not parity("--no-report")
    first = {"report.html": "net.nir against model.onnx, on test.npz"}
    assert parity() == first
    monkeypatch.setattr(presenter, "_page", overtaken)
    assert parity() == first | {"report-2.html": "another run's", "report-3.html": "ours"}
    written = parity("--overwrite")
    assert written["report.html"] == "ours" and len(written) == 3
    monkeypatch.setattr(presenter, "_page", full_disk)
    with warnings.catch_warnings(action="default"):
        assert parity() == written
        monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
        monkeypatch.setattr(nd, "diagnose", pytest.fail)
        assert parity() == written


@pytest.mark.parametrize(
    ("command", "heading"),
    [
        ("inspect model.onnx", "Layer"),
        ("inspect net.nir", "Neurons"),
        ("simulate net.nir images --early-exit 0.3", "Accumulates"),
        ("parity model.onnx net.nir test.npz --steps 4,8 --limit 4 --no-report", "Correlation"),
        ("energy net.nir test.npz --model model.onnx --cost-model loihi", "Effective MACs"),
        ("latency net.nir test.npz --model model.onnx --seconds 0", "Hardware"),
        (
            "energy-table --model model.onnx --calibration images --test test.npz --method quick",
            "Spikes",
        ),
    ],
)
def test_figures_come_in_every_format(run, command, heading):
    assert heading in run(command)
    assert f" {heading} |" in run(command, "--format", "markdown")
    assert any(heading in row for row in csv.reader(run(command, "--format", "csv").splitlines()))
    assert json.loads(run(command, "--json"), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{CONVERT} nowhere.npz --out new", "nowhere.npz does not exist"),
        (f"{CONVERT} nan.npy --out new", "nan.npy holds NaN"),
        (f"{CONVERT} wide.npy --out new", "the model takes (3, 8, 6)"),
        (f"{CONVERT} cut-test.npz --out new", "cut-test.npz is damaged"),
        (f"{CONVERT} test.npz --out net.nir", "net.nir exists already"),
        (f"{CONVERT} test.npz --out net.nir/new", "not a writable folder"),
        (f"{CONVERT} test.npz --out new --mean 1,2", "mean has 2 numbers"),
        (f"{CONVERT} test.npz --out new --steps many", "--steps takes"),
        ("deploy odd.onnx --calibration test.npz --test test.npz --out new", "a comparison"),
        ("deploy cut-model.onnx --calibration images --test images --out new", "cut-model.onnx"),
        (f"{DEPLOY} nan.npy --test test.npz", "nan.npy holds NaN"),
        (f"{DEPLOY} test.npz --test nan.npy", "nan.npy holds NaN"),
        (f"{DEPLOY} test.npz --test bright.npy", "Scale both alike"),
        (f"{DEPLOY} test.npz --test test.npz --labels no.csv", "no.csv"),
        ("simulate cut-net.nir test.npz --out new", "cut-net.nir"),
        ("simulate net.nir bright.npy --out new", "reached 1"),
        ("simulate net.nir faint.npy --out new", "reached 1"),
        ("simulate net.nir test.npz --steps 9999 --out new", "1 to 64 steps"),
        ("energy net.nir test.npz --cost-model 3nm", "no cost model '3nm'"),
        ("export net.nir brian new", "no target 'brian'"),
    ],
)
def test_bad_input_gives_a_short_message_and_writes_nothing(
    run, files, monkeypatch, command, cause
):
    monkeypatch.setattr(deployment, "convert", lambda *_, **__: pytest.fail("checked too late"))
    before = sorted(files.iterdir())
    message = run(command, status=1)
    assert cause in message and message.startswith("Error: ") and len(message) < 500
    assert sorted(files.iterdir()) == before


def test_inspect_fails_on_a_blocker(run):
    assert "cannot be converted" in run("inspect odd.onnx", status=3)


def test_export_writes_a_bundle(run, tmp_path):
    run("export net.nir lava", tmp_path / "bundle", "--inputs", "images")
    assert (tmp_path / "bundle" / "run.py").is_file()


def test_a_late_failure_leaves_the_earlier_deployment_whole(run, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    command = "deploy model.onnx --method quick --calibration images --test test.npz --out"
    assert "Not checked" in run(command, tmp_path, "--lava-samples", 0)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert "exists already" in run(command, tmp_path, status=1)
    monkeypatch.setattr(deployment, "check_in_lava", full_disk)
    assert "No space" in run(command, tmp_path, "--overwrite", "--steps", 8, status=1)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_one_spike_that_differs_in_lava_fails_the_deployment(run, tmp_path, monkeypatch):
    def faulty(network, samples, backend, record):
        result = nd.simulate(network, samples, record=record)
        next(iter(result.spikes.values()))[0, 3, 0, 0, 0] ^= backend == "lava"
        return result

    monkeypatch.setattr(deployment, "simulate", faulty)
    command = "deploy model.onnx --method quick --calibration images --test test.npz --out"
    assert "DIFFERS" in run(command, tmp_path, status=3)
    lava = json.loads((tmp_path / "report.json").read_text())["lava"]
    assert "DIFFERS" in (tmp_path / "report.html").read_text("utf-8")
    assert not lava["matched"] and len(lava["differing"]) == 1


def test_the_zoos_mnist_model_deploys_and_loses_at_most_three_tenths_of_a_point(
    run, data, tmp_path
):
    sets = "--calibration", data / "mnist" / "train.npz", "--test", data / "mnist" / "test.npz"
    model = data / "onnx_models" / "mnist-8.onnx"
    run("deploy", model, *sets, "--out", tmp_path, "--lava-samples", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "lava",
        "network.nir",
        "report.html",
        "report.json",
    ]
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["parity"]["samples"], report["parity"]["ann_accuracy"]) == (2000, 0.9895)
    assert report["parity"]["snn_accuracy"] >= 0.9865
    assert report["lava"]["matched"] and report["lava"]["spikes"] > 1000


def test_the_demo_ends_with_lava_and_leaves_files_that_other_commands_take(run, tmp_path):
    lines = run("demo --out", tmp_path).splitlines()
    assert lines[0] == "Verdict" and "identical" in lines[-1]
    names = ("model.pt2", "network.nir", "test.npz")
    again = json.loads(run("parity --json", *(tmp_path / name for name in names)))
    report = json.loads((tmp_path / "report.json").read_text())
    assert again["snn_accuracy"] == report["parity"]["snn_accuracy"] > 0.95


def test_a_network_too_large_for_lava_is_deployed_unchecked(monkeypatch, tmp_path):
    monkeypatch.setattr("neurodeploy_exporters.lava.engine.PROCESS_BYTES", 1 << 40)
    model, _, images = classifier()
    with pytest.warns(UserWarning, match="not checked in Lava.*processes"):
        result = nd.deploy(model, images, images[:4], tmp_path / "out", spikes="weighted")
    assert result.lava is None and "GiB" in result.lava_check().detail
    assert (tmp_path / "out" / "network.nir").exists()
