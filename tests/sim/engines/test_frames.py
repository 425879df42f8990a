"""Weighted spikes and single messages: the code itself, and the one-pass engine."""

from dataclasses import replace

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.frame_neurons import FRACTION, Maximum, greatest_in, spikes_in
from neurodeploy_sim.core.simulation import request_for
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import assert_matches_reference, random_framed_network, random_inputs


def test_the_spikes_are_those_of_a_threshold_that_halves():
    class Plain(Maximum):
        def value(self, potentials):
            return potentials[0]

    top = greatest_in(7)
    neuron, values = Plain(False, True, -top, top, 0, Window()), np.arange(-top * 16, top * 16 + 1)
    number, left, count = neuron.respond({}, [values]), values / FRACTION, 0
    assert neuron.steps == 7
    for place in reversed(range(7)):
        fired = np.sign(left) * (3 * abs(left) > 2 << place)
        np.testing.assert_array_equal(neuron.emit(number, place), fired)
        left, count = left - fired * 2**place, count + abs(fired)
    assert abs(left).max() < 2 / 3
    np.testing.assert_array_equal(spikes_in(number), count)


@pytest.mark.parametrize("seed", sorted({*range(24)} - {7, 8, 19}))  # Those three are silent.
def test_one_pass_gives_the_spikes_of_all_steps(seed):
    network = random_framed_network(seed, (True, False, None)[seed % 3])
    assert_matches_reference(CpuEngine(network, 1 + seed % 2), network, random_inputs(network))
    assert nd.simulate(network, random_inputs(network)).fired[:, 0].any()


@pytest.mark.parametrize("seed", range(16))
def test_frames_follow_each_other_alike(seed):
    network = random_framed_network(seed, None, remembers=seed % 2 == 0, delays=seed % 4 > 0)
    frames = [[encode(network.inputs[0], random_inputs(network, 2, n) - 0.25)] for n in range(4)]
    request = request_for(network, network.steps, "spikes")
    both = [engine(network).start(frames[0], request) for engine in (CpuEngine, ReferenceEngine)]
    for number, frame in enumerate(frames):
        for running in both if number else ():
            running.next_frame(frame)
        ours, wanted = (running.advance(network.steps) for running in both)
        np.testing.assert_equal(vars(ours), vars(wanted))


def test_it_saves_and_loads(tmp_path):
    network = random_framed_network(3, None, delays=True)
    nd.save(network, tmp_path / "net.nir")
    inputs, loaded = random_inputs(network), nd.load(tmp_path / "net.nir")
    np.testing.assert_equal(
        *(vars(nd.simulate(x, inputs, record="spikes")) for x in (network, loaded))
    )


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_other_steps_and_a_potential_out_of_range_are_errors(backend):
    network = random_framed_network(0)
    with pytest.raises(nd.NeuroDeployError, match="their own steps"):
        nd.simulate(network, random_inputs(network), backend, steps=network.steps - 1)
    first, *others = network.layers
    loud = replace(network, layers=(replace(first, bias=first.bias + (1 << 23)), *others))
    with pytest.raises(nd.NeuroDeployError, match="layer0"):
        nd.simulate(loud, random_inputs(network), backend)
