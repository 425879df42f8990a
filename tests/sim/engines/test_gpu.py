"""The GPU engine against the reference: on a GPU if there is one, else in Triton's interpreter."""

import subprocess
import sys
from dataclasses import dataclass, replace

import numpy as np
import pytest

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.engine import Request
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.frame_neurons import Maximum, Total
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.imported_neurons import GeneralLIF
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire, MaxPool, Neuron, Readout
from neurodeploy_sim.core.simulation import drive_batches, join_runs, request_for, run_batches
from neurodeploy_sim.core.stock_neurons import Adder, Comparator, Multiplier
from neurodeploy_sim.core.synapses import Connection, Conv, SumPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines import gpu
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import (
    NEURONS,
    assert_matches_reference,
    random_framed_network,
    random_inputs,
    random_network,
    run_on,
)

pytest.importorskip("triton", reason="Triton exists only for Linux")

needs_gpu = pytest.mark.skipif(not gpu.available(), reason="needs an NVIDIA GPU")
SAME = Window((3, 3), padding=(1, 1, 1, 1))


def engine(network):
    return gpu.start_engine(network, "cuda" if gpu.available() else "cpu")


def check(network, inputs=None, **options):
    inputs = random_inputs(network, 2) if inputs is None else inputs
    assert_matches_reference(engine(network), network, inputs, **options)


def layer(name, shape, neuron, *connections, bias=0):
    biases = np.full((1, shape[0], 1, 1), bias, np.int32)
    return Layer(name, shape, neuron, connections, biases, np.ones((shape[0], 1, 1), np.float32))


def network_of(source, *layers, steps=8, schedule="streaming"):
    tail = Graph({layers[-1].name: layers[-1].shape}, (), (layers[-1].name,))
    return Network((source,), layers, tail, steps, steps, schedule)


def weights(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def relay(source, channels=1, gain=1, exponent=0, delay=0):
    gains = np.full((channels, 1, 1, 1), gain, np.int8)
    return Connection(source, Conv(gains, groups=channels, exponent=exponent), delay=delay)


@pytest.mark.parametrize("neuron", NEURONS)
def test_each_neuron(neuron):
    check(random_network(NEURONS.index(neuron), (neuron,), depth=2, steps=6))


def test_a_neuron_that_pools_its_currents():
    levels = (np.full((1, 1, 1), each, np.int32) for each in (1 << 22, 1 << 19, 0, 200, 200))
    neuron = GeneralLIF(*levels, "subtract", window=Window((2, 2), (2, 2)))
    pooling = layer("a", (4, 2, 2), neuron, Connection("x", Conv(weights(4, 2, 3, 3), SAME)))
    network = network_of(Input("x", (2, 4, 4), (2, 4, 4), limit=1), pooling)
    check(network, np.random.default_rng(0).integers(2, size=(2, 8, 2, 4, 4)).astype(np.float32))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "options",
    [
        {"steps": 8},
        {"delays": True, "steps": 6},
        {"schedule": "phased", "steps": 6},
        {"encoding": "rate", "delays": True, "steps": 5},
        {"encoding": "poisson", "neurons": ("if",), "steps": 16},
    ],
    ids=str,
)
def test_random_networks(seed, options):
    check(random_network(10 + seed, **options))


@pytest.mark.parametrize(
    "options",
    [
        {"neurons": ("if",), "steps": 72},
        {"neurons": ("if",), "steps": 35},
        {"neurons": ("refractory", "max", "product"), "steps": 35},
        {"schedule": "phased", "steps": 35},
    ],
    ids=str,
)
def test_state_carries_over_blocks_of_steps(options):
    network = random_network(0, **options)
    check(network, random_inputs(network, 1))


def test_input_with_a_time_axis_that_ends_early():
    network = random_network(3, steps=8)
    check(network, random_inputs(network, 10).reshape(2, 5, *network.inputs[0].shape), steps=8)


@pytest.mark.parametrize("steps", [5, 8])
@pytest.mark.parametrize(
    "inputs, outputs, groups",
    [(72, 136, 1), (40, 128, 1), (150, 150, 150), (90, 135, 3), (70, 140, 70)],
)
def test_layers_wider_than_a_tile(inputs, outputs, groups, steps, monkeypatch):
    monkeypatch.setattr("neurodeploy_sim.engines.gpu.tiling.FEW_PROGRAMS", 0 if steps == 8 else 99)
    shape = (inputs, 3, 4)
    source = Input("x", shape, shape, limit=1)
    conv = Connection("x", Conv(weights(outputs, inputs // groups, 3, 3), SAME, groups))
    wide = layer("wide", (outputs, 3, 4), IntegrateAndFire(150), conv, bias=9)
    network = network_of(source, wide, steps=steps)
    check(network, np.random.default_rng(0).integers(-1, 2, (1, steps, *shape)))


@pytest.mark.parametrize("limit", [127, 128, 32639, 32767])
def test_inputs_at_the_edges_of_each_number_of_limbs(limit):
    shape = (2, 3, 3)
    conv = Connection("x", Conv(weights(3, 2, 3, 3), SAME, exponent=-5))
    network = network_of(
        Input("x", shape, shape, limit=limit), layer("y", (3, 3, 3), Readout(), conv)
    )
    check(network, np.random.default_rng(0).choice([-limit, -1, limit], (2, *shape)))


def test_sums_of_spikes_that_exceed_a_byte():
    shape = (1, 12, 12)
    first = layer("first", shape, IntegrateAndFire(1), relay("x"), bias=2)
    pool = layer("pool", (1, 11, 11), MaxPool(0, 1, Window((2, 2))), relay("first"))
    pooled = replace(relay("first"), wiring=(SumPool(Window((12, 12))),))
    last = layer("last", (1, 1, 1), Readout(), pooled)
    network = network_of(Input("x", shape, shape), first, pool, last, steps=130)
    check(network, np.ones((1, *shape)))


@pytest.mark.parametrize(
    "window",
    [
        Window((3, 3), (2, 2), (1, 1, 1, 1)),
        Window((2, 3), (3, 1)),
        Window((1, 2), padding=(1,) * 4),
    ],
    ids=str,
)
@pytest.mark.parametrize("steps", [8, 37])
def test_maximum_over_neurons_with_constant_input(window, steps):
    shape = (2, 5, 6)
    conv = Connection("x", Conv(weights(3, 2, 3, 3), SAME, exponent=-7))
    neuron = IntegrateAndFire(200, initial=np.array([-300, 100, 900]).reshape(3, 1, 1))
    first = layer("first", (3, 5, 6), neuron, conv, bias=5)
    pool = layer("pool", (3, *window.output_size(5, 6)), MaxPool(0, 1, window), relay("first", 3))
    check(network_of(Input("x", shape, shape, scale=0.01), first, pool, steps=steps))


def test_the_chips_residue_moves_the_same_spikes():
    shape = (16, 16, 16)
    leaky = layer("leaky", shape, IntegrateAndFire(8000, decay=1), relay("x", 16))
    check(network_of(Input("x", shape, shape, scale=1 / 6000), leaky, steps=36))


def test_images_are_quantised_on_the_device_as_on_the_host():
    shape = (18, 2, 3)
    source = Input("x", shape, (2, 3, 18), (2, 0, 1), scale=0.3, limit=100)
    network = network_of(source, layer("y", shape, Readout(), relay("x", 18)), steps=1)
    near_halves = (np.arange(-108, 108, dtype=np.float32).reshape(2, 2, 3, 18) % 99 - 49.5) * 0.3
    request, on_device = request_for(network, 1), engine(network)
    actual = on_device.run([on_device.encode(source, near_halves)], request)
    expected = ReferenceEngine(network).run([encode(source, near_halves)], request)
    np.testing.assert_equal(vars(actual), vars(expected))
    with pytest.raises(NeuroDeployError, match="goes beyond the values"):
        on_device.run([on_device.encode(source, near_halves * 3)], request)


@pytest.mark.parametrize("delay", [3, 34, 1000])
def test_delayed_still_input_and_spikes(delay):
    shape = (1, 2, 2)
    first = layer("first", shape, IntegrateAndFire(7), relay("x", delay=2))
    last = layer("last", shape, IntegrateAndFire(3), relay("first", gain=2, delay=delay))
    check(network_of(Input("x", shape, shape, scale=0.1), first, last, steps=40))


def test_every_layer_can_be_weighted_and_large_batches_are_split():
    network = random_network(4, ("if", "graded"), steps=8)
    names = frozenset(each.name for each in network.layers)
    request = Request(network.readout_weights(8), weighted=names, counts=names)
    (drives,) = drive_batches(network, random_inputs(network, 3), 3)
    small = engine(network)
    small.memory = 1
    actual, expected = small.run(drives, request), ReferenceEngine(network).run(drives, request)
    np.testing.assert_equal(vars(actual), vars(expected))


@pytest.mark.parametrize("schedule", ["streaming", "phased"])
@pytest.mark.parametrize("neuron", [IntegrateAndFire(1), ImbalancedIF(1, 1)], ids=type)
@pytest.mark.parametrize("gain, exponent", [(-127, 8), (127, 16), (127, 24)])
def test_range_error_names_the_same_layer(schedule, neuron, gain, exponent):
    shape = (1, 1, 2)
    slow = layer("slow", shape, IntegrateAndFire(1), relay("x"), bias=20_000)
    fast = layer("fast", shape, neuron, relay("slow", gain=gain, exponent=exponent))
    network = network_of(Input("x", shape, shape), slow, fast, schedule=schedule)
    errors = []
    for each in (engine(network), ReferenceEngine(network)):
        with pytest.raises(RangeError) as caught:
            run_on(each, network, np.ones((1, *shape)))
        errors.append(caught.value.args)
    assert errors[0] == errors[1]


@dataclass(frozen=True, eq=False)
class Alternating(Neuron):
    """A rule that no kernel knows."""

    def fire(self, state, elapsed):
        fired = state["potential"] > 300 * (1 + elapsed % 2)
        state["potential"] -= 300 * fired
        return fired.astype(np.int8)


@pytest.mark.parametrize("options", [{"delays": True}, {"schedule": "phased"}], ids=str)
def test_neurons_without_a_kernel_run_their_own_rule(options):
    network = random_network(2, ("if",), steps=6, **options)
    layers = [
        replace(each, neuron=Alternating()) if number % 2 == 0 and each.spiking else each
        for number, each in enumerate(network.layers)
    ]
    check(replace(network, layers=tuple(layers)))


def in_floating_point(network):
    def connection(each):
        conv = each.weights
        weight = np.ldexp(conv.weight.astype(np.float32), conv.exponent)
        return replace(each, weights=replace(conv, weight=weight, exponent=0))

    layers = tuple(
        replace(
            each,
            bias=each.bias.astype(np.float32),
            connections=tuple(map(connection, each.connections)),
        )
        for each in network.layers
    )
    return replace(network, layers=layers)


@pytest.mark.parametrize("neuron", NEURONS)
def test_floating_point_networks(neuron):
    network = in_floating_point(random_network(5, (neuron,), depth=2, steps=5, delays=True))
    check(network)


@pytest.mark.parametrize("seed", range(40 if gpu.available() else 8))
def test_framed_networks(seed):
    network = random_framed_network(seed, weighted=None)
    check(network)


def sole_framed_layer(neuron, *connections, bias=0):
    shape = (2, 4, 4)
    biases = np.full((neuron.ports, 2, 1, 1), bias, np.int32)
    scale = np.ones((2, 1, 1), np.float32)
    first = Layer("a", neuron.output_shape(shape), neuron, connections, biases, scale)
    last = layer("b", first.shape, Total(False), relay("a", 2))
    return network_of(Input("x", shape, shape), first, last, steps=neuron.steps, schedule="framed")


@pytest.mark.parametrize(
    "network, greatest, beyond",
    [
        (sole_framed_layer(Adder(False, False, -90, 90, 32), *[relay("x", 2)] * 3), 30, 31),
        (sole_framed_layer(Comparator(False, False, 0, 1, 0), relay("x", 2, 2)), 16383, -16384),
        (sole_framed_layer(Multiplier(False, False, -9, 9, 0, 4), relay("x", 2), bias=4), 32, 36),
        (
            sole_framed_layer(
                Maximum(False, True, -99, 99, 0, Window((2, 2), (3, 3))),
                relay("x", 2, 1, 9),
                bias=1,
            ),
            1,
            1 << 14,
        ),
    ],
    ids=["adder", "comparator", "multiplier", "maximum"],
)
def test_framed_neurons_to_the_edge_of_their_range(network, greatest, beyond):
    inputs = np.linspace(-greatest, greatest, 64).round().reshape(2, 2, 4, 4)
    check(network, inputs)
    inputs[1, 1, 3, 3] = beyond
    for each in (engine(network), ReferenceEngine(network)):
        with pytest.raises(RangeError, match="'a'"):
            run_on(each, network, inputs)


def test_a_network_without_a_state_plays_clips():
    network = random_framed_network(1)
    ours, theirs = (FramePlayer(network, x) for x in (engine(network), ReferenceEngine(network)))
    for frame in np.split(random_inputs(network, 2), 2):
        np.testing.assert_equal(vars(ours.step((frame,))), vars(theirs.step((frame,))))


def test_streams_are_left_to_the_cpu():
    network = random_framed_network(0, remembers=True)
    assert not gpu.suits(network)
    with pytest.raises(NeuroDeployError, match=r'from frame to frame\. Use backend="cpu"'):
        engine(network)


@needs_gpu
@pytest.mark.parametrize("samples", [1, 5])
@pytest.mark.parametrize("network", [random_network(0, steps=32), random_framed_network(0)])
def test_replayed_graphs_follow_new_inputs(network, samples):
    inputs = np.split(random_inputs(network, 6 * samples), 6)
    small = engine(network)
    small._samples_at_once = lambda steps: 2
    actual, expected = (
        join_runs(run_batches(network, each, inputs, record=True))
        for each in (small, ReferenceEngine(network))
    )
    np.testing.assert_equal(vars(actual), vars(expected))


@pytest.mark.skipif(gpu.available(), reason="needs a machine without a GPU")
def test_without_a_gpu_the_error_says_what_to_do():
    with pytest.raises(NeuroDeployError, match='backend="cpu"'):
        gpu.start_engine(random_network(0))


@pytest.mark.skipif("driver" not in str(gpu.obstacle()), reason="needs a machine without a driver")
def test_asking_for_a_gpu_does_not_import_torch():
    code = (
        "from neurodeploy_sim.engines import gpu; gpu.available(); import sys; print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "neurodeploy_sim.engines.gpu" in modules and "torch" not in modules
