"""A neuron that is defined in one file outside the product works throughout it."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.core.neurons import Neuron
from tests.networks import assert_same_run, random_inputs, random_network
from tests.toy_neuron import Adaptive

pytestmark = pytest.mark.filterwarnings("ignore:.*reference engine runs")


def with_neuron(make):
    network = random_network(1, neurons=("if",), routes=False, depth=2)
    first, *others = network.layers
    return replace(network, layers=(replace(first, neuron=make(first.shape[0])), *others))


@pytest.fixture(scope="module")
def network():
    return with_neuron(lambda n: Adaptive(50, np.arange(n, dtype=np.int32).reshape(-1, 1, 1) * 9))


def spikes(network, backend):
    return nd.simulate(network, random_inputs(network, 2), backend, record="spikes")


def test_it_simulates_and_says_that_it_has_no_kernel(network):
    with pytest.warns(UserWarning, match="Adaptive.*reference engine runs"):
        run = spikes(network, "cpu")
    steady = with_neuron(lambda _: Adaptive(50, np.zeros((1, 1, 1), np.int32)))
    assert 0 < run.fired[0, 0] < spikes(steady, "cpu").fired[0, 0]


def test_it_saves_loads_and_runs_in_lava(network, tmp_path):
    nd.save(network, tmp_path / "toy.nir")
    loaded = nd.load(tmp_path / "toy.nir")
    assert isinstance(loaded.layers[0].neuron, Adaptive)
    assert_same_run(spikes(loaded, "lava"), spikes(network, "reference"))


def test_it_is_priced_by_its_own_arithmetic(network):
    found = nd.energy(network, random_inputs(network, 2))
    (part,) = (each for each in found.parts if each.name == "layer0")
    updates = np.prod(network.layers[0].shape) * network.steps
    assert part.count("neuron_add") == 4 * updates + part.count("spike")


def test_what_a_neuron_does_not_state_is_refused_by_name(network, tmp_path):
    @dataclass(frozen=True, eq=False)
    class Mute(Neuron):
        def fire(self, state, elapsed):
            return np.zeros_like(state["potential"], np.int8)

    with pytest.raises(nd.NeuroDeployError, match="Mute states no arithmetic"):
        nd.energy(with_neuron(lambda _: Mute()), random_inputs(network))
    for target in ("netx", "snntorch"):
        with pytest.raises(nd.NeuroDeployError, match="Adaptive"):
            nd.export(network, target, tmp_path / target)
