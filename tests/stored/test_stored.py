"""What each release stored opens whole, and gives what that release recorded with it.

Never write these archives again. Where 0.2.0 wrote the very bytes that 0.1.0 did, it has none.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.analysis.structure import describe
from neurodeploy.conversion.settings import Settings
from neurodeploy.tasks.choice import task_for
from neurodeploy.training import open_run
from tests.scans import write_busi

OLD = {"0.1.0-classifier": "model.onnx", "0.1.0-darknet": "model.cfg", "0.2.0-darknet": "model.cfg"}
CODES = ["weighted", "one-message", "stock", "sigma-delta", "stock-sigma-delta"]
MODELS = ["recurrent", "transformer", "mask", "trained-snn", "yolox", "suppression"]
NETWORKS = [*OLD, *(f"0.3.0-{name}" for name in CODES + MODELS)]


@pytest.fixture
def recorded(name, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.zip"), tmp_path)
    return dict(np.load(tmp_path / "recorded.npz"))


def opened(folder):
    """The inputs are raw, so the stored preprocessing counts too."""
    snn = nd.load(folder / "network.nir")
    return snn, nd.open_data(next(folder.glob("inputs.*")), snn)


def assert_outputs(outputs, recorded):
    wanted = [each for key, each in recorded.items() if key.startswith("arr_")]
    for pair in zip(outputs, wanted, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_gives_its_spikes_and_keeps_its_settings(name, recorded, tmp_path):
    snn, inputs = opened(tmp_path)
    run = nd.simulate(snn, inputs, "reference")
    np.testing.assert_array_equal(run.fired, recorded["fired"])
    assert_outputs(run.outputs, recorded)
    assert Settings.stored_in(snn).spikes == snn.metadata["conversion"].get("spikes", "auto")
    assert [x.name for x in describe(snn).layers] == [x.name for x in snn.layers]
    nd.save(snn, tmp_path / "again.nir")
    assert nd.load(tmp_path / "again.nir").metadata == snn.metadata


@pytest.mark.parametrize("name", OLD)
def test_an_old_network_still_pairs_with_its_model(name, recorded, tmp_path):
    parity = nd.parity(tmp_path / OLD[name], *opened(tmp_path), backend="reference")
    assert parity.output_error == pytest.approx(recorded["output_error"], 0.01)
    assert [x.error for x in parity.layers] == pytest.approx(recorded["layer_errors"], 0.01)


@pytest.mark.parametrize("name", ["0.3.0-yolox", "0.3.0-suppression"])
def test_a_detector_gives_its_boxes(recorded, tmp_path):
    snn, inputs = opened(tmp_path)
    (boxes,) = task_for(snn).boxes(nd.simulate(snn, inputs, "reference").outputs)
    for part, values in vars(boxes).items():
        np.testing.assert_allclose(values, recorded[part], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["0.3.0-weighted"])
def test_a_search_keeps_its_frontier(recorded, tmp_path):
    snn = nd.load(tmp_path / "network.nir")
    assert nd.frontier(snn).chosen.settings["tolerance"] == Settings.stored_in(snn).tolerance


@pytest.mark.parametrize("name", ["0.1.0-lesion-run"])
def test_a_training_run_gives_its_outputs_and_knows_its_images(recorded, tmp_path):
    detector = open_run(tmp_path)
    images = detector.images(write_busi(tmp_path / "scans", (4, 4, 0)), "unseen")
    assert list(images.names) == recorded["unseen"].tolist()
    assert_outputs(detector.outputs(next(iter(images))[:1]), recorded)
