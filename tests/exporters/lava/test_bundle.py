"""The exported folder, used as its README says, in an environment without NeuroDeploy."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from neurodeploy_exporters.lava import export
from neurodeploy_sim.core.graph import Affine, Gather, Graph, Node, Softmax
from neurodeploy_sim.engines.reference import ReferenceEngine
from neurodeploy_sim.nir_io import save
from tests.exporters.lava.processes import run, still_running
from tests.exporters.lava.samples import residual
from tests.networks import random_inputs, random_network, run_on

TAIL = (
    Node("pick", Gather(np.array([4, 0, 2])), ("out",), (3,)),
    Node("scale", Affine(np.float32([0.01]), np.float32([1])), ("pick",), (3,)),
    Node("softmax", Softmax(-1), ("scale",), (3,)),
)
ADAPTERS = {"Changes", "PyToN3ConvAdapter", "NxToPyAdapter"}
NETWORK = replace(residual(), tail=Graph({"out": (5, 1, 1)}, TAIL, ("softmax", "pick")))


@pytest.fixture
def bundle(tmp_path):
    export(NETWORK, tmp_path / "my bundle")
    return tmp_path / "my bundle"


def check_with_few_files(limit, bundle, python):
    return run("sh", "-c", f'ulimit {limit}; exec "$@"', "-", python, bundle / "run.py")


def test_it_checks_itself_on_stock_processes_under_a_low_hard_file_limit(bundle, python):
    status, text = check_with_few_files("-n 160", bundle, python)
    assert status == 0, text
    assert "the CPU" in text and "Every spike matches" in text and "Warning" not in text
    kinds = set(re.findall(r"\d+ (\w+)", re.search("Processes:.*", text)[0]))
    assert (
        kinds
        == {"Conv", "Dense", "DelaySparse", "Sparse", "LIF", "LIFReset", "Sigma", "GradedVec"}
        | ADAPTERS
    )
    assert not any("neurodeploy_" in path.read_text() for path in bundle.rglob("*.py"))


@pytest.mark.parametrize("name", ["python", "repaired_python"])
def test_lavas_own_models_give_the_same_spikes_as_our_quick_ones(name, request, tmp_path):
    phased = replace(residual("phased"), steps=3)
    network = phased if name == "python" else random_network(3, delays=True, steps=6)
    export(network, tmp_path, random_inputs(network, 2))
    status, text = run(request.getfixturevalue(name), tmp_path / "run.py", "--stock-models")
    assert status == 0 and "Every spike matches" in text, text
    assert ("needs microcode" in text) == (name != "python")


def test_a_wrong_spike_fails_the_check_under_a_low_soft_file_limit(bundle, python):
    recorded = dict(np.load(bundle / "recorded.npz"))
    assert recorded["layer2"].any()
    recorded["layer2"][-1, -1, 0, 0, 0] ^= 1
    np.savez(bundle / "recorded.npz", **recorded)
    status, text = check_with_few_files("-Sn 64", bundle, python)
    assert status == 1 and "'sum' differs in 1 of" in text


def test_it_gives_the_models_outputs(bundle, python, tmp_path):
    inputs = random_inputs(NETWORK, 2)
    np.save(tmp_path / "inputs.npy", inputs)
    status, text = run(python, bundle / "run.py", "inputs.npy", cwd=tmp_path)
    assert status == 0 and "Batch 1 of 1." in text, text
    expected = run_on(ReferenceEngine(NETWORK), NETWORK, inputs).outputs
    for got, wanted in zip(np.load(tmp_path / "outputs.npz").values(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)
    status, text = run(python, bundle / "run.py", "inputs.npy", "inputs.npy", cwd=tmp_path)
    assert status == 1 and "one .npy file for each" in text, text


def test_a_large_network_records_fewer_samples(tmp_path, monkeypatch):
    monkeypatch.setattr("neurodeploy_exporters.lava.bundle.RECORDED_VALUES", 100)
    export(NETWORK, tmp_path, random_inputs(NETWORK, 3))
    with np.load(tmp_path / "recorded.npz") as recorded:
        assert {len(each) for each in recorded.values()} == {1}


def test_the_manuals_example_wires_the_process_into_other_ones(bundle, python):
    manual = (Path(__file__).parents[3] / "docs" / "lava.md").read_text()
    [example] = [
        code for code in re.findall(r"```python\n(.*?)```", manual, re.S) if "sink" in code
    ]
    inputs = random_inputs(NETWORK, 1)
    np.save(bundle / "inputs.npy", inputs)
    status, text = run(python, "-c", f"{example}\nnp.save('got', output[1])", cwd=bundle)
    assert status == 0, text
    expected = run_on(ReferenceEngine(NETWORK), NETWORK, inputs).outputs[1]
    np.testing.assert_array_equal(np.load(bundle / "got.npy"), expected)


def test_a_failure_inside_lava_is_reported_with_its_cause(bundle, python):
    models = bundle / "spiking_network" / "on_lava" / "models.py"
    models.write_text(models.read_text().replace("int(self.groups[0])", "1 // 0"))
    status, text = run(python, bundle / "run.py")
    assert status == 1 and re.search("ZeroDivisionError.*models.py", text), text
    assert "Traceback" not in text


@pytest.mark.parametrize(
    ("through_engine", "ending"),
    [(False, signal.SIGINT), (True, signal.SIGINT), (True, signal.SIGKILL)],
)
def test_no_process_is_left_after_an_interrupt(through_engine, ending, bundle, python, tmp_path):
    np.save(tmp_path / "many.npy", random_inputs(NETWORK, 5000))
    command = [python, bundle / "run.py", "many.npy"]
    if through_engine:
        save(NETWORK, tmp_path / "net.nir")
        code = "nd.simulate(nd.load('net.nir'), numpy.load('many.npy'), backend='lava')"
        command = [sys.executable, "-c", f"import numpy, neurodeploy as nd; {code}"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        stderr=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        while len(psutil.Process(child.pid).children(recursive=True)) < 20:
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.2)
        time.sleep(1)
        started = psutil.Process(child.pid).children(recursive=True)
        os.killpg(child.pid, ending)
        complaints = child.communicate(timeout=60)[1]
    assert not still_running(started)
    assert through_engine or (child.returncode, complaints) == (130, b"")
    assert not (tmp_path / "outputs.npz").exists()
