import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from neurodeploy_sim.core.engine import Request
from neurodeploy_sim.core.errors import RangeError
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.imported_neurons import (
    CubaLIF,
    DelayedResetLIF,
    GeneralLIF,
    LeakyIntegrator,
    MultiSpikeLIF,
    ResetRule,
)
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Neuron,
    Readout,
)
from neurodeploy_sim.core.simulation import drive_batches, join_runs, run_batches
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import (
    assert_matches_reference,
    assert_same_run,
    random_inputs,
    random_network,
    run_on,
)

SAME = Window((3, 3), padding=(1, 1, 1, 1))


def check(network, inputs=None, compiled=True, **options):
    engine = CpuEngine(network, threads=2)
    inputs = random_inputs(network) if inputs is None else inputs
    assert_matches_reference(engine, network, inputs, **options)
    assert (engine.compiled is not None) == compiled


def in_floating_point(network):
    def connection(each):
        conv = each.weights
        weight = np.ldexp(conv.weight.astype(np.float32), conv.exponent)
        return replace(each, weights=replace(conv, weight=weight, exponent=0))

    def layer(each):
        connections = tuple(map(connection, each.connections))
        return replace(each, bias=each.bias.astype(np.float32), connections=connections)

    return replace(network, layers=tuple(map(layer, network.layers)))


def chain(source, *stages, steps=5, schedule="streaming"):
    """Each stage is a neuron, its weights and, optionally, their wiring. The last is read out."""
    layers = []
    for neuron, conv, *wiring in stages:
        previous = layers[-1] if layers else source
        connection = Connection(previous.name, conv, tuple(wiring))
        shape = neuron.output_shape(connection.output_shape(previous.shape))
        bias, scale = np.zeros((1, shape[0], 1, 1), np.int32), np.ones((shape[0], 1, 1), "f")
        layers.append(Layer(f"layer{len(layers)}", shape, neuron, (connection,), bias, scale))
    tail = Graph({layers[-1].name: shape}, (), (layers[-1].name,))
    return Network((source,), tuple(layers), tail, steps, 100 * steps, schedule)


def spike_input(shape, signed=False):
    return Input("input", shape, shape, (), 1 / 255, 255, "rate", 255, signed)


def random_conv(outputs, inputs, window=SAME, groups=1):
    shape = outputs, inputs // groups, *window.kernel
    return Conv(np.random.default_rng(0).integers(-128, 128, shape, np.int8), window, groups)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"delays": True, "steps": 37},
        {"encoding": "rate", "steps": 33},
        {"schedule": "phased", "steps": 34},
        {"schedule": "phased", "encoding": "poisson"},
    ],
    ids=str,
)
def test_random_networks_match_the_reference(seed, options):
    check(random_network(seed, **options))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("options", [{"delays": True}, {"schedule": "phased"}], ids=str)
def test_floating_point_networks_match_the_reference(seed, options):
    check(in_floating_point(random_network(seed, steps=35, **options)))


@pytest.mark.parametrize("inputs, outputs", [(8, 16), (200, 96)])
@pytest.mark.parametrize("limit", [1, 99], ids=["spikes", "values"])
def test_floating_point_sums_keep_to_the_stated_tolerance(inputs, outputs, limit):
    rng, shape = np.random.default_rng(0), (inputs, 4, 5)
    conv = Conv(rng.normal(size=(outputs, inputs, 3, 3)).astype(np.float32), SAME)
    source = spike_input(shape) if limit == 1 else Input("input", shape, shape, limit=limit)
    network = in_floating_point(chain(source, (Readout(), random_conv(outputs, inputs)), steps=1))
    connections = (Connection("input", conv),)
    network = replace(network, layers=(replace(network.layers[0], connections=connections),))
    x = rng.uniform(0, 1, (3, *shape)).astype(np.float32)
    x = x.round() if limit == 1 else x
    error = run_on(CpuEngine(network), network, x).output - conv.apply(x)
    magnitudes = replace(conv, weight=abs(conv.weight)).apply(x)
    assert (abs(error) <= 1e-6 * magnitudes).all()


def test_a_curve_whose_sums_exceed_float64_is_exact():
    def each(value, *leading):
        return np.full((*leading, 1, 1, 1), value, np.int32)

    steep = Curve(-9, 9, 50, each(1), each(-1), each(2**31 - 1), each(5, 1), each(2**31 - 3, 1))
    network = chain(spike_input((2, 4, 4)), (steep, replace(random_conv(5, 2), exponent=9)))
    check(network)


@pytest.mark.parametrize("length", [1, 20, 50])
def test_inputs_with_a_time_axis(length):
    network = random_network(1, delays=True, steps=40)
    inputs = np.stack([random_inputs(network, seed=step) for step in range(length)], axis=1)
    check(network, inputs, steps=40)


def test_long_delays_and_delays_from_a_still_input():
    network = random_network(3, ("if",), steps=70)
    layers = [
        replace(layer, connections=(*layer.connections, replace(layer.connections[0], delay=delay)))
        for layer, delay in zip(network.layers, (3, 40, 1 << 20, 32, 1, 2), strict=False)
    ]
    check(replace(network, layers=tuple(layers)))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("inputs", "outputs", "window", "groups"),
    [
        (16, 16, SAME, 1),
        (32, 32, SAME, 1),
        (72, 80, SAME, 1),
        (150, 128, Window((3, 3), (2, 2), (1, 0, 0, 1)), 1),
        (64, 40, Window((2, 3), (1, 2), (0, 1, 4, 3), (2, 3)), 1),
        (300, 200, Window((1, 1), (2, 3)), 1),
        (260, 10, Window((4, 21)), 1),
        (120, 120, SAME, 6),
        (256, 256, SAME, 2),
        (48, 96, SAME, 48),
        (64, 64, SAME, 64),
    ],
    ids=str,
)
def test_wide_layers(inputs, outputs, window, groups, signed):
    conv = random_conv(outputs, inputs, window, groups)
    network = chain(spike_input((inputs, 4, 21), signed), (Readout(), conv))
    check(network)
    if groups > 2:
        check(in_floating_point(network))


@pytest.mark.parametrize("window", [SAME, Window((2, 3), (1, 2), (0, 1, 4, 3), (2, 3))], ids=str)
def test_wide_layers_where_most_inputs_spike(window):
    network = chain(spike_input((150, 4, 21)), (Readout(), random_conv(72, 150, window)))
    inputs = np.random.default_rng(0).uniform(0.8, 1, (2, 150, 4, 21)).astype(np.float32)
    check(network, inputs)
    check(in_floating_point(network), inputs)


def test_more_inputs_than_one_list_of_spikes_can_number():
    conv = random_conv(20, 70_001, Window())
    check(chain(spike_input((70_001, 1, 1)), (Readout(), conv), steps=3))


@pytest.mark.parametrize(("channels", "exponent", "delay"), [(5, 0, 0), (40, 3, 2), (64, 4, 0)])
def test_shortcuts_beside_a_convolution(channels, exponent, delay):
    stages = [(IntegrateAndFire(20_000), random_conv(channels, channels))]
    stages.append((Readout(), random_conv(2, channels)))
    network = chain(spike_input((channels, 3, 7)), *stages, steps=35)
    weights = replace(random_conv(channels, channels, Window(), channels), exponent=exponent)
    first, last = network.layers
    both = *first.connections, Connection("input", weights, delay=delay)
    network = replace(network, layers=(replace(first, connections=both), last))
    check(network)
    check(in_floating_point(network))


@pytest.mark.parametrize("weight", [-128, 127])
@pytest.mark.parametrize("channels", [28, 29, 200])
def test_sums_beyond_16_bits_when_every_input_spikes(weight, channels):
    conv = Conv(np.full((16, channels, 3, 3), weight, np.int8), SAME)
    network = chain(spike_input((channels, 3, 3)), (Readout(), conv))
    check(network, np.ones((1, channels, 3, 3), np.float32))


@pytest.mark.parametrize("schedule", ["streaming", "phased"])
def test_pooled_sums_beyond_16_bits(schedule):
    source = Input("input", (2, 6, 6), (2, 6, 6), (), 1 / 32767)
    conv = replace(random_conv(3, 2, Window()), exponent=-12)
    stages = (IntegrateAndFire(300), conv, SumPool(SAME)), (Readout(), random_conv(4, 3))
    check(chain(source, *stages, schedule=schedule))


@pytest.mark.parametrize("run", [1, 8, 16])
@pytest.mark.parametrize("source", [spike_input, lambda shape: Input("input", shape, shape)])
def test_routes_that_keep_runs_of_channels_together(run, source):
    places = np.arange(32 * 3 * 5).reshape(-1, run, 3, 5)[::-1].reshape(32, 3, 5)
    upsampled = np.pad(places.repeat(2, axis=2), [(16, 0), (1, 0), (0, 0)], constant_values=-1)
    network = chain(source((32, 3, 5)), (Readout(), random_conv(5, 48), Route(upsampled)))
    check(network, np.sign(random_inputs(network)))


@pytest.mark.parametrize(
    "neuron",
    [
        IntegrateAndFire(8000, decay=1),
        IntegrateAndFire(900, initial=np.arange(-4000, 4000, 200).reshape(-1, 1, 1)),
    ],
    ids=["the residue of a leak", "a start above the threshold"],
)
def test_rare_neuron_states(neuron):
    conv = Conv(np.abs(random_conv(40, 8).weight // 2), SAME)
    check(chain(spike_input((8, 12, 12)), (neuron, conv), steps=70))


@pytest.mark.parametrize("floats", [False, True])
def test_imported_neurons(floats):
    def each(low, high):
        return np.random.default_rng(high).integers(low, high, (20, 1, 1), np.int32)

    leaks = each(500, 4097), each(0, 900), each(-20, 30)
    stages = [
        (CubaLIF(*leaks, each(100, 900), each(-99, 99)), replace(random_conv(20, 3), exponent=4)),
        (LeakyIntegrator(each(2000, 4097), each(900, 4097), each(-9, 9)), random_conv(20, 20)),
    ]
    network = chain(spike_input((3, 5, 5)), *stages, steps=32 if floats else 40)
    check(in_floating_point(network) if floats else network)


@pytest.mark.parametrize("floats", [False, True])
def test_imported_resets_and_a_resting_integrator(floats):
    def each(low, high):
        return np.random.default_rng(high).integers(low, high, (20, 1, 1), np.int32)

    leaks = each(2000, 4097), each(100, 900), each(-20, 30)
    neurons = [
        DelayedResetLIF(*leaks, each(100, 300), each(50, 200), subtracts=True),
        DelayedResetLIF(*leaks, each(100, 300), each(-99, 99), subtracts=False),
        MultiSpikeLIF(*leaks, each(1, 200)),
    ]
    stages = [(neuron, random_conv(20, 20)) for neuron in neurons]
    last = LeakyIntegrator(*leaks, offset=each(-900, 900))
    ones = Conv(np.ones((20, 1, 1, 1), np.int8), groups=20)
    network = chain(spike_input((20, 3, 3)), *stages, (last, ones), steps=32 if floats else 40)
    check(in_floating_point(network) if floats else network)


@pytest.mark.parametrize("floats", [False, True])
@pytest.mark.parametrize(("most", "window"), [(1, Window((2, 2), (2, 2))), (5, Window())])
def test_each_rule_of_the_general_neuron(most, window, floats):
    def each(low, high):
        return np.random.default_rng(high).integers(low, high, (20, 1, 1), np.int32)

    levels = each(1 << 21, 1 << 22), each(0, 1 << 20), each(-20, 30), each(100, 300), each(0, 99)
    first = {"window": window, "sign": 2 * each(0, 2) - 1, "has_floor": True, "floor": each(-99, 1)}
    stages = [
        (GeneralLIF(*levels, rule, most, **{} if n else first), random_conv(20, 20))
        for n, rule in enumerate(get_args(ResetRule))
    ]
    network = chain(spike_input((20, 4, 4)), *stages, steps=32)
    check(in_floating_point(network) if floats else network)


def test_every_layer_can_be_read_out_and_recorded():
    network = random_network(5, steps=40)
    names = frozenset(layer.name for layer in network.layers)
    request = Request(network.readout_weights(40), names, names, names)
    drives = next(drive_batches(network, random_inputs(network), 8))
    got, wanted = (kind(network).run(drives, request) for kind in (CpuEngine, ReferenceEngine))
    for field in ("weighted", "counts", "spikes"):
        np.testing.assert_equal(getattr(got, field), getattr(wanted, field))


def deep_network(steps):
    """Enough neurons for threads to share a sample, in layers that can reuse buffers."""
    ones = Conv(np.ones((64, 1, 1, 1), np.int8), groups=64)
    gentle = Conv(random_conv(64, 64).weight // 16 + 1, SAME)
    stages = [
        (IntegrateAndFire(40), Conv(gentle.weight[:, :4], SAME)),
        (MaxPool(0, 1, Window((3, 3), (2, 2), (1, 1, 1, 1))), ones),
        *[(IntegrateAndFire(300, "zero"), gentle)] * 5,
    ]
    return chain(spike_input((4, 12, 140)), *stages, steps=steps)


def test_threads_and_batches_do_not_change_the_result():
    network = deep_network(36)
    inputs = random_inputs(network, 4)
    check(network, inputs[:1])
    expected = run_on(CpuEngine(network, 1), network, inputs)
    assert expected.fired.all()
    for threads in (2, 3, 8):
        engine = CpuEngine(network, threads)
        assert_same_run(run_on(engine, network, inputs), expected)
        unrecorded = join_runs(run_batches(network, engine, [inputs[:1], inputs[1:]]))
        np.testing.assert_array_equal(unrecorded.output, expected.output)
        np.testing.assert_array_equal(unrecorded.events, expected.events)


def test_memory_does_not_grow_with_steps_or_samples():
    network = deep_network(32)
    inputs = random_inputs(network, 1)

    def peak(steps, samples):
        tracemalloc.start()
        engine = CpuEngine(network, 1)
        for _ in range(samples):
            join_runs(run_batches(network, engine, inputs, steps))
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    for steps in (32, 320):  # Compiling takes memory too.
        peak(steps, 1)
    assert max(peak(320, 1), peak(32, 10)) < 1.2 * peak(32, 1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("neuron", "schedule"),
    [
        (IntegrateAndFire(1), "streaming"),
        (IntegrateAndFire(1), "phased"),
        (IntegrateAndFire(1, decay=1), "streaming"),
        (ImbalancedIF(1, 1), "streaming"),
    ],
)
def test_leaves_the_range_exactly_when_the_reference_does(neuron, schedule, sign):
    def outcome(kind, exponent, steps):
        conv = Conv(np.full((1, 1, 1, 1), sign, np.int8), exponent=exponent)
        network = chain(spike_input((1, 1, 1)), (neuron, conv), steps=steps, schedule=schedule)
        try:
            return run_on(kind(network), network, np.ones((1, 1, 1, 1), "f")).output.item()
        except RangeError as error:
            return error.args

    cases = [(e, steps) for e in (10, 12, 18, 24) for steps in (1, 15, 16, 31, 32, 33, 256)]
    expected = [outcome(ReferenceEngine, *case) for case in cases]
    assert ("layer0",) in expected
    assert [outcome(CpuEngine, *case) for case in cases] == expected


@dataclass(frozen=True, eq=False)
class EveryOtherStep(Neuron):
    def fire(self, state, elapsed):
        return (state["potential"] * (elapsed % 2) > 100).astype(np.int8)


def test_a_neuron_without_a_kernel_runs_its_own_rule():
    stages = (EveryOtherStep(), random_conv(5, 2)), (Readout(), random_conv(3, 5))
    check(chain(spike_input((2, 4, 4)), *stages), compiled=False)


OTHER_CPU = """
import json, sys
from neurodeploy_sim.engines.cpu import native
from tests.sim.engines.test_cpu_engine import *
check(deep_network(3))
test_wide_layers(32, 32, SAME, 1, False)
check(random_network(0, ("if", "graded")))
print(json.dumps([native.WIDE, "torch" in sys.modules]))
"""


def test_a_plain_cpu_with_nowhere_to_cache_gives_the_same_spikes():
    """Numba's generic target has only the architecture's oldest, 16-byte vectors."""
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"}
    result = subprocess.run(
        [sys.executable, "-c", OTHER_CPU],
        cwd=Path(__file__).parents[3],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [False, False]
