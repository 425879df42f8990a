"""Weighted spikes and single messages: the code itself, and the one-pass engine."""

from dataclasses import replace

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.frame_neurons import (
    FRACTION,
    Maximum,
    Piecewise,
    Total,
    greatest_in,
    spikes_in,
)
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import request_for
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.cpu.frames import packing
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


@pytest.mark.parametrize(("channels", "remembers"), [(1, False), (3, True), (6, False)])
def test_an_images_few_channels_share_vectors(channels, remembers):
    """Each of the relay's spikes also meets more weights than 16 bits can count."""
    rng, shape = np.random.default_rng(0), (channels, 2, 4)
    knots = np.zeros((0, 1, 1, 1), np.int32)
    slopes = rng.integers(1 << 22, 1 << 24, (1, channels, 1, 1), np.int32)
    neuron = Piecewise(remembers, not remembers, -900, 900, 20, knots, slopes, slopes >> 18)
    gains = Conv(rng.integers(1, 9, (channels, 1, 1, 1), np.int8), Window(), channels)
    dense = Conv(rng.integers(-9, 9, (40_000, *shape), np.int8), Window((2, 4)))

    def layer(name, shape, neuron, source, conv):
        ones = np.ones((shape[0], 1, 1), np.float32)
        return Layer(name, shape, neuron, (Connection(source, conv),), np.int32([ones]), ones)

    relay = layer("relay", shape, neuron, "x", gains)
    out = layer("out", (40_000, 1, 1), Total(remembers), "relay", dense)
    tail, steps = Graph({"out": out.shape}, (), ("out",)), neuron.steps
    network = Network(
        (Input("x", shape, shape, scale=1 / 500),), (relay, out), tail, steps, steps, "framed"
    )
    assert packing(network, "x") == packing(network, "relay") < 16
    assert_matches_reference(CpuEngine(network), network, random_inputs(network, 2))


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
