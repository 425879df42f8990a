import gc
import pkgutil
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

import neurodeploy as nd
from neurodeploy.data import chunks
from neurodeploy.runtime import backends
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import (
    assert_same_run,
    random_framed_network,
    random_inputs,
    random_network,
    run_on,
)


def test_every_public_name_loads_and_no_submodule_hides_one():
    assert all(getattr(nd, name).__name__ == name for name in nd.__all__)
    assert not {module.name for module in pkgutil.iter_modules(nd.__path__)} & set(nd.__all__)


def test_help_imports_nothing_heavy():
    code = "import sys, neurodeploy.cli; print({'numpy', 'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "hold",
    [
        lambda x: x,
        torch.from_numpy,
        lambda x: (x[start : start + 4] for start in range(0, len(x), 4)),
        lambda x: DataLoader(TensorDataset(torch.from_numpy(x), torch.arange(len(x))), 3),
    ],
    ids=["array", "tensor", "generator", "loader"],
)
def test_the_run_does_not_depend_on_how_inputs_are_held_or_cut(hold, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 2)
    network = random_network(3, neurons=("if",))
    inputs = random_inputs(network, 11)
    expected = run_on(ReferenceEngine(network), network, inputs)
    assert_same_run(nd.simulate(network, hold(inputs), record="spikes"), expected)


def test_an_engine_lives_as_long_as_its_network():
    network = random_network(0)
    engine = weakref.ref(backends.engine_for(network, "reference"))
    assert backends.engine_for(network, "reference") is engine()
    del network
    gc.collect()
    assert engine() is None


def test_a_sweep_keeps_an_engine_for_each_step_count_unless_the_network_is_large(monkeypatch):
    started = []

    def start(network, threads):
        started.append("cpu")
        return ReferenceEngine(network)

    monkeypatch.setattr(backends, "find", lambda *_: start)
    for room, engines in ((backends.KEPT_VALUES, 2), (1, 4)):
        monkeypatch.setattr(backends, "KEPT_VALUES", room)
        network = random_network(0)
        started.clear()
        for steps in (2, 3, 2, 3):
            nd.simulate(network, random_inputs(network), steps=steps)
        assert started == ["cpu"] * engines


def test_auto_starts_a_gpu_only_for_a_large_job(monkeypatch):
    monkeypatch.setattr(backends, "find", lambda table, name, what: lambda *_: name)
    monkeypatch.setattr(backends.gpu, "available", lambda: True)
    network, stream = random_network(0), random_framed_network(0, remembers=True)
    assert backends.engine_for(stream, samples=10**12) == "cpu"
    assert backends.engine_for(network, samples=100) == "cpu"
    assert backends.engine_for(network, samples=10**12) == "cuda"
    framed = random_framed_network(0)
    enough = int(backends.GPU_WORTHWHILE / framed.synapses / backends.STEPS_A_PASS) + 1
    assert [backends.engine_for(framed, samples=n) for n in (enough - 2, enough)] == ["cpu", "cuda"]
    monkeypatch.setattr(backends.gpu, "available", lambda: False)
    assert backends.engine_for(network, samples=10**12) == "cpu"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "tpu"}, "no back end 'tpu'"),
        ({"threads": 0}, "threads must be"),
        ({"steps": 10**6}, "1 to 24 steps"),
        ({"early_exit": 0.9, "record": True}, "excludes"),
    ],
)
def test_bad_options_are_named(options, message):
    network = random_network(0)
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.simulate(network, random_inputs(network), **{"backend": "reference"} | options)


def test_a_model_in_place_of_a_network_and_an_unknown_target_are_named(tmp_path):
    with pytest.raises(nd.NeuroDeployError, match="not a ReLU"):
        nd.simulate(torch.nn.ReLU(), np.ones((1, 3)))
    with pytest.raises(nd.NeuroDeployError, match="Choose from: lava"):
        nd.export(random_network(0), "brian", tmp_path)


def test_inputs_on_another_scale_cause_a_warning():
    network = random_network(0)
    with pytest.warns(UserWarning, match="calibration data reached 1"):
        nd.simulate(network, random_inputs(network) / 255, "reference")
