"""The chip's path, on a mock of Intel's extension, and the rules that the circuit keeps."""

import re
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neurodeploy_exporters.lava import LavaEngine, export
from neurodeploy_exporters.lava.spiking_network.circuit import Circuit
from neurodeploy_exporters.lava.spiking_network.netlist import SYNAPSES
from neurodeploy_exporters.lava.spiking_network.plan import Plan
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection
from tests.exporters.lava.processes import run
from tests.exporters.lava.samples import draining, layer, network_of, residual, weights
from tests.networks import (
    assert_matches_reference,
    random_framed_network,
    random_inputs,
    random_network,
)


def on_mock_chip(python, bundle, *arguments):
    mock = shutil.copy(Path(__file__).with_name("mock_chip.py"), bundle)
    return run(python, mock, *arguments, cwd=bundle)


def test_it_times_a_chips_adapters_and_sends_a_still_twice(python, tmp_path):
    network = replace(residual(), steps=6)
    export(network, tmp_path, random_inputs(network, 2))
    status, text = on_mock_chip(python, tmp_path, "0")
    assert status == 0 and "Running on Loihi 2 (Hardware)" in text, text
    assert "--lags 0 1" in text and "matches the recording: 1 of 4 layers" in text
    assert "LOIHI_GEN is N3" in text
    sent = re.findall(r"\(6, 4, 4\) (\d+)", (tmp_path / "messages").read_text())
    assert sent[:4] == ["1", "7", "17", "23"]


def test_a_chip_is_not_given_what_needs_microcode(python, tmp_path):
    export(draining(ImbalancedIF(100, 100)), tmp_path, np.zeros((1, 1, 1, 1)))
    status, text = on_mock_chip(python, tmp_path, "1", "--force")
    assert status == 1 and "A chip cannot run this network: a layer needs microcode" in text, text
    assert not (tmp_path / "messages").exists()


def test_a_large_read_out_is_read_as_state(python):
    shape, neuron = (2, 22, 22), IntegrateAndFire(512)
    first = layer("a", shape, neuron, Connection("x", weights(2, 1, 1, 1, exponent=-5)))
    second = layer("b", shape, neuron, Connection("a", weights(2, 2, 1, 1, exponent=2)))
    sums = [Connection(name, weights(2, 2, 1, 1)) for name in "ab"]
    network = network_of((1, 22, 22), first, second, layer("out", shape, Readout(), *sums), steps=3)
    kinds = [part.kind for part in Circuit(Plan(network)).parts if part.layer == "out"]
    assert "ReadConv" in kinds
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, random_inputs(network, 2))


def test_a_long_wait_is_relayed_with_lavas_own_models(python, tmp_path):
    network = random_framed_network(0, False, depth=1)
    *others, last = network.layers
    late = replace(last, connections=(replace(last.connections[0], delay=2),))
    network = replace(network, layers=(*others, late))
    export(network, tmp_path, random_inputs(network))
    status, text = run(python, tmp_path / "run.py", "--stock-models", "--lags", "0", "25")
    assert status == 0 and "2 GradedVec" in text and "Every spike matches" in text, text


@pytest.mark.parametrize("seed", range(30))
def test_every_circuit_keeps_a_chips_rules(seed):
    options = [{"delays": True}, {"schedule": "phased", "steps": 70}, {"encoding": "rate"}][
        seed % 3
    ]
    network = (
        random_network(seed, **options) if seed < 24 else random_framed_network(seed, delays=True)
    )
    circuit = Circuit(Plan(network))
    fed = {}
    for (source, _), (target, _) in circuit.wires:
        fed.setdefault(source, []).append(target.kind)
    for part in circuit.parts:
        if part.kind in SYNAPSES:
            [target] = fed[part]
            assert target not in SYNAPSES and "Adapter" not in target
            assert -8 <= part.options["weight_exp"] <= 7 and part.options.get("max_delay", 0) <= 62
        elif part.kind.startswith("PyToN"):
            assert set(fed[part]) <= ({"Conv"} if "Conv" in part.kind else {*SYNAPSES} - {"Conv"})
        assert part.options.get("reset_interval", 1).bit_count() == 1
    entries = {part.kind for ports in circuit.readers.values() for part, _ in ports}
    assert entries <= {"Changes", "PyToNxAdapter", "PyToN3ConvAdapter"}
