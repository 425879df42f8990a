"""Every neuron on every target. The table in the docs says which must run, and which be refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.runtime.targets import TARGETS
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.neurons import IntegrateAndFire
from tests.exporters.runners import assert_target_matches
from tests.networks import random_inputs, random_network
from tests.sim.importers import graphs

DOCS = Path(__file__).parents[2] / "docs" / "targets.md"


def chain(*kinds, seed=2, **options):
    def build(folder):
        network = random_network(seed, kinds, routes=False, depth=2, steps=8, **options)
        return network, random_inputs(network, 2)

    return build


def leaky(reset):
    def build(folder):
        network, inputs = chain("zero")(folder)
        neuron = IntegrateAndFire(200, reset, decay=300)
        layers = [replace(each, neuron=neuron) if each.spiking else each for each in network.layers]
        return replace(network, layers=tuple(layers)), inputs

    return build


def imported(load, gain=1):
    return lambda folder: (load(folder), gain * graphs.spikes(2, 20, 6))


def quantised(reset, **levels):
    def load(folder):
        nodes, edges = graphs.recurrent_nodes(np.random.default_rng(0))
        for key, value in levels.items():
            getattr(nodes["hidden"], key)[:] = value
        path = graphs.write_nir(folder / "rnn.nir", nodes, edges)
        return nd.quantise(nd.load(path, graphs.DT, reset=reset), scaling="weight")

    return imported(load)


CASES = {
    "IF, reset to zero": chain("zero"),
    "LIF, reset to zero": leaky("zero"),
    "IF, reset by subtraction": chain("if"),
    "LIF, reset by subtraction": leaky("subtract"),
    "A refractory period": chain("refractory"),
    "Max pool": chain("max"),
    "Spiking-YOLO's signed IF": chain("imbalanced"),
    "Signed and graded spikes, other activations": chain("signed", "graded"),
    "Product of two layers": chain("product"),
    "The phased schedule": chain("if", schedule="phased"),
    "Imported: CUBA of NetX": imported(lambda folder: nd.load(graphs.netx_cuba(folder))),
    "Imported: any CubaLIF, LI, loops": imported(lambda at: nd.quantise(graphs.recurrent(at))),
    "Imported: CubaLIF that subtracts": quantised(reset="subtract"),
    "Imported: a delayed reset to a value": quantised(reset="zero-delayed"),
    "Imported: several spikes a step": quantised(reset="multi-spike", v_leak=0, v_reset=0),
    "Imported: sigma-delta": imported(lambda folder: nd.load(graphs.netx_sigma_delta(folder)), 3),
}


def documented(case, target):
    rows = [line.split("|")[1:-1] for line in DOCS.read_text().splitlines() if line[:1] == "|"]
    table = {row[0].strip(): [cell.strip(" `") for cell in row[1:]] for row in rows}
    return table[case][table["Neuron"].index(target)] != "no"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_a_neuron_runs_where_the_docs_say(case, target, tmp_path):
    network, inputs = CASES[case](tmp_path)
    if documented(case, target):
        assert_target_matches(target, network, inputs, tmp_path)
        return
    with pytest.raises(UnsupportedError) as refusal:
        nd.export(network, target, tmp_path / "out")
    assert set(refusal.value.blockers) <= {layer.name for layer in network.layers}
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("target", TARGETS)
def test_nothing_is_overwritten_unasked_or_half_written(target, tmp_path):
    network, inputs = CASES["IF, reset to zero"](tmp_path)
    with pytest.raises(nd.NeuroDeployError, match="shape"):
        nd.export(network, target, tmp_path / "out", inputs[:, :, 1:])
    assert not any(tmp_path.iterdir())
    path = nd.export(network, target, tmp_path / "out", inputs)
    with pytest.raises(nd.NeuroDeployError, match="exists already"):
        nd.export(network, target, path)
    nd.export(network, target, path, overwrite=True)
    other = tmp_path / "other"
    other.touch() if path.is_dir() else other.mkdir()
    with pytest.raises(nd.NeuroDeployError, match="is to go there"):
        nd.export(network, target, other, overwrite=True)
