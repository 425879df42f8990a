import tracemalloc

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.runtime.backends import Simulator
from tests.small_classifier import classifier


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Saves the spikes of 3,000 samples, and returns the exit status."""
    _, snn, images = classifier()
    nd.save(snn, tmp_path / "net.nir")
    np.save(tmp_path / "many.npy", np.resize(images, (3000, *images.shape[1:])))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def record():
        with pytest.raises(SystemExit) as ended:
            main(["simulate", "net.nir", "many.npy", "--record", "spikes", "--out", "run.npz"])
        return ended.value.code

    return record


def test_spikes_are_written_as_they_come(record, monkeypatch):
    wanted = nd.simulate(classifier()[1], np.load("many.npy"), record="spikes").spikes
    monkeypatch.setattr("neurodeploy.data.chunks.CHUNK_VALUES", 1 << 18)
    tracemalloc.start()
    status, peak = record(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert status == 0 and peak < sum(train.nbytes for train in wanted.values()) / 2
    for name, train in wanted.items():
        np.testing.assert_array_equal(np.load("run.npz")[f"spikes/{name}"], train, strict=True)


def test_a_late_failure_leaves_nothing(record, tmp_path, monkeypatch):
    run = Simulator.run

    def failing(simulator, chunk):
        if chunk.start:
            raise nd.NeuroDeployError("It failed.")
        return run(simulator, chunk)

    monkeypatch.setattr(Simulator, "run", failing)
    assert record() == 1
    assert sorted(path.name for path in tmp_path.iterdir()) == ["many.npy", "net.nir"]
