"""The back end, on real Lava."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from neurodeploy_exporters.lava import LavaEngine
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Route
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.exporters.lava.processes import still_running
from tests.exporters.lava.samples import SAME, draining, layer, network_of, residual, weights
from tests.networks import assert_matches_reference, random_inputs, random_network, run_on


def assert_lava_matches(network, python, inputs=None):
    inputs = random_inputs(network, 2) if inputs is None else inputs
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, inputs)


# Lava rests for as long as it works, both rounded up to a power of two, so few steps save much.
RANDOM = [
    (1, {"neurons": ("refractory", "imbalanced", "max"), "encoding": "rate", "depth": 4}),
    (2, {"neurons": ("signed", "graded", "product"), "encoding": "poisson", "depth": 4}),
    (3, {"delays": True, "depth": 5}),
    (4, {"neurons": ("if", "zero", "lif"), "delays": True, "encoding": "rate"}),
    (6, {"neurons": ("if",), "schedule": "phased", "encoding": "poisson"}),
]


@pytest.mark.parametrize(("seed", "options"), RANDOM)
def test_random_networks_match(seed, options, python):
    assert_lava_matches(random_network(seed, steps=7, **options), python)


def test_a_random_network_matches_in_repaired_lava(repaired_python):
    assert_lava_matches(random_network(15, schedule="phased", depth=5, steps=7), repaired_python)


def test_batches_follow_each_other_without_a_rebuild(python):
    network = residual()
    timed = np.random.default_rng(0).uniform(-1, 1, (2, 8, 2, 4, 6)).astype(np.float32)
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, random_inputs(network, 1))
        running = psutil.Process().children(recursive=True)
        assert_matches_reference(engine, network, timed)
        assert psutil.Process().children(recursive=True) == running
        assert_matches_reference(engine, network, timed[:, :3], steps=5)


def test_the_chips_own_neuron_matches(python, monkeypatch):
    feed = Connection("x", weights(16, 1, 1, 1, exponent=-2))
    only = layer("a", (16, 20, 20), IntegrateAndFire(8192, decay=1), feed)
    network = network_of((1, 20, 20), only, steps=12)
    inputs = random_inputs(network)
    assert_lava_matches(network, python, inputs)
    exact = run_on(ReferenceEngine(network), network, inputs)
    monkeypatch.setattr(IntegrateAndFire, "has_residue", False)
    without = run_on(ReferenceEngine(network), network, inputs)
    assert (without.spikes["a"] != exact.spikes["a"]).any()


def test_wide_convolutions_a_large_route_and_a_long_loop_match(python):
    neuron, wide = IntegrateAndFire(256), (128, 2, 130)
    doubled = Route(np.arange(np.prod(wide)).reshape(wide)[:16].repeat(2, axis=1))
    depthwise = weights(128, 1, 3, 3, window=SAME, groups=128, exponent=1)
    back = Connection("b", weights(128, 1, 1, 1, groups=128), delay=3)
    routed = Connection("b", weights(32, 16, 3, 3, window=SAME), (doubled,))
    sums = [Connection("c", weights(2, 32, 1, 1, seed=seed), delay=seed) for seed in (0, 1)]
    network = network_of(
        (1, 2, 130),
        layer("a", wide, neuron, Connection("x", weights(128, 1, 1, 1, exponent=-6)), back),
        layer("b", wide, neuron, Connection("a", depthwise)),
        layer("c", (32, 4, 130), neuron, routed),
        layer("out", (2, 4, 130), Readout(), *sums),
        steps=6,
    )
    assert_lava_matches(network, python, random_inputs(network, 2))


@pytest.mark.parametrize(
    ("neuron", "schedule"),
    [
        (IntegrateAndFire(100), "streaming"),
        (IntegrateAndFire(100), "phased"),
        (IntegrateAndFire(100, "zero"), "streaming"),
        (ImbalancedIF(100, 100), "streaming"),
    ],
)
def test_leaving_the_range_is_an_error_and_no_wrap(neuron, schedule, python):
    network, ones = draining(neuron, schedule), np.ones((1, 1, 1, 1), np.float32)
    before = psutil.Process().children(recursive=True)
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, ones / 10)
        for each in (ReferenceEngine(network), engine):
            with pytest.raises(RangeError, match="'drained'"):
                run_on(each, network, ones)
        assert psutil.Process().children(recursive=True) == before


def test_a_killed_lava_process_is_reported_and_the_rest_end(python):
    network = replace(draining(IntegrateAndFire(100)), steps=2)
    zeros = np.zeros((1, 1, 1, 1), np.float32)
    before = set(psutil.Process().children(recursive=True))
    with closing(LavaEngine(network, python)) as engine:
        run_on(engine, network, zeros)
        started = set(psutil.Process().children(recursive=True)) - before
        max(started, key=lambda process: (process.create_time(), process.pid)).kill()
        with pytest.raises(NeuroDeployError, match="status -9"):
            run_on(engine, network, zeros)
    assert not still_running(started)
