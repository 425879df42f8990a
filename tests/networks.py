"""Seeded random spiking networks, on which every back end must agree with the reference."""

from dataclasses import replace
from math import prod

import numpy as np

from neurodeploy_sim.core.frame_neurons import Gate, Maximum, Piecewise, Total
from neurodeploy_sim.core.graph import Graph, Node, Reshape
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Product,
    Readout,
)
from neurodeploy_sim.core.simulation import join_runs, run_batches
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.reference import ReferenceEngine

NEURONS = ("if", "zero", "lif", "refractory", "imbalanced", "signed", "graded", "product", "max")
PHASED_NEURONS = ("if", "signed", "graded", "product", "max")


def _window(rng, shape, dilate=True):
    while True:
        kernel = tuple(int(k) for k in rng.integers(1, 4, 2))
        window = Window(
            kernel,
            tuple(int(s) for s in rng.choice([1, 1, 2], 2)),
            tuple(int(rng.integers(kernel[axis])) for axis in (0, 0, 1, 1)),
            tuple(int(d) for d in rng.choice([1, 1, 1, 1 + dilate], 2)),
        )
        if min(window.output_size(*shape[1:])) > 0:
            return window


def _weights(rng, source, shape, outputs, window, groups=1):
    weight = rng.normal(8, 45, (outputs, shape[0] // groups, *window.kernel))
    weight *= rng.random(weight.shape) > 0.1
    on_host = isinstance(source, Input) and source.on_host
    exponent = -8 if on_host else int(rng.integers(2))
    return Conv(weight.clip(-128, 127).astype(np.int8), window, groups, exponent)


def _connection(rng, source, routes, dense=False):
    wiring = ()
    if routes and rng.random() < 0.25:
        size = (int(rng.integers(2, 7)), *(int(n) for n in rng.integers(2, 6, 2)))
        wiring += (Route(rng.integers(-1, prod(source.shape), size, np.int32)),)
    if rng.random() < 0.25:
        wiring += (SumPool(_window(rng, wiring_shapes(wiring, source.shape)[-1], dilate=False)),)
    shape = wiring_shapes(wiring, source.shape)[-1]
    if dense:
        weights = _weights(rng, source, shape, int(rng.integers(3, 12)), Window(shape[1:]))
    else:
        groups = int(rng.choice([1, 1, *(g for g in (2, shape[0]) if shape[0] % g == 0)]))
        outputs = groups * int(rng.choice([3, 4, 8, 16, 35] if groups == 1 else [1, 1, 2]))
        weights = _weights(rng, source, shape, outputs, _window(rng, shape), groups)
    return Connection(source.name, weights, wiring)


def _neuron(rng, kind, channels):
    def each(low, high, *leading):
        return rng.integers(low, high, (*leading, channels, 1, 1), np.int32)

    threshold = int(rng.integers(40, 128)) * 2
    match kind:
        case "if":
            return IntegrateAndFire(threshold, initial=each(-50, threshold))
        case "zero":
            return IntegrateAndFire(threshold, "zero")
        case "lif" | "refractory":
            reset = "zero" if rng.random() < 0.5 else "subtract"
            rest = int(rng.integers(1, 4)) if kind == "refractory" else 0
            return IntegrateAndFire(
                threshold, reset, decay=int(rng.integers(1, 600)), refractory=rest
            )
        case "imbalanced":
            return ImbalancedIF(threshold, 3 * threshold)
        case "product":
            return Product(-1, 1, 4, 28, each(1 << 16, 1 << 18))
    knots = int(rng.integers(4))
    low, high = (-1, 1) if kind == "signed" else (-7, 7)
    slopes = each(-100, 300), each(-100, 100, knots), each(-300, 400, knots)
    return Curve(low, high, 16 if high == 1 else 14, each(0, 1 << 14), each(-999, 999), *slopes)


def _layer(rng, name, kind, source, routes, delays):
    if kind == "max":
        ones = Conv(np.ones((source.shape[0], 1, 1, 1), np.int8), groups=source.shape[0])
        neuron = MaxPool(*source.spike_range, _window(rng, source.shape, dilate=False))
        bias = np.zeros((1, source.shape[0], 1, 1), np.int32)
        shape = neuron.output_shape(source.shape)
        return Layer(name, shape, neuron, (Connection(source.name, ones),), bias, source.scale)
    first = _connection(rng, source, routes, dense=kind == "readout" or rng.random() < 0.1)
    shape = first.output_shape(source.shape)
    neuron = Readout() if kind == "readout" else _neuron(rng, kind, shape[0])
    connections = [first]
    if kind == "product" or (delays and rng.random() < 0.5):
        conv = first.weights
        seen = wiring_shapes(first.wiring, source.shape)[-1]
        twin = _weights(rng, source, seen, shape[0], conv.window, conv.groups)
        delay = int(rng.integers(3)) if delays and isinstance(source, Layer) else 0
        connections.append(Connection(source.name, twin, first.wiring, delay, neuron.ports - 1))
    if delays and kind != "readout" and rng.random() < 0.4:
        loop = rng.integers(-60, 30, (shape[0], shape[0], 1, 1), np.int8)
        connections.append(Connection(name, Conv(loop), delay=int(rng.integers(1, 3))))
    places = shape[1:] if routes and rng.random() < 0.2 else (1, 1)
    bias = rng.integers(-10, 50, (neuron.ports, shape[0], *places), np.int32)
    scale = rng.uniform(0.5, 2, (shape[0], 1, 1)).astype(np.float32)
    return Layer(name, shape, neuron, tuple(connections), bias, scale)


def _residual_block(rng, name, source):
    """Two layers and a shortcut around them: paths of unequal length."""
    channels = source.shape[0]
    same = Window((3, 3), padding=(1, 1, 1, 1))
    gains = rng.integers(20, 128, (channels, 1, 1, 1), np.int8)
    shortcut = Connection(source.name, Conv(gains, groups=channels, exponent=1))
    for suffix, feed, extra in (("a", source.name, ()), ("b", f"{name}a", (shortcut,))):
        weight = rng.normal(0, 30, (channels, channels, 3, 3)).clip(-128, 127).astype(np.int8)
        bias = rng.integers(-10, 40, (1, channels, 1, 1), np.int32)
        connections = (Connection(feed, Conv(weight, same)), *extra)
        neuron = _neuron(rng, "if", channels)
        yield Layer(name + suffix, source.shape, neuron, connections, bias, source.scale)


def random_network(
    seed,
    neurons=NEURONS,
    schedule="streaming",
    encoding="direct",
    routes=True,
    delays=False,
    depth=3,
    steps=12,
):
    """`neurons=("if",), routes=False` gives a network that stock processes and nodes can hold."""
    rng = np.random.default_rng(seed)
    if schedule == "phased":
        neurons = [kind for kind in neurons if kind in PHASED_NEURONS]
    shape = (int(rng.integers(1, 4)), int(rng.integers(6, 11)), int(rng.integers(6, 11)))
    source = Input("input", shape, shape, (), 1 / 255, 2047, encoding, 255, seed=seed)
    layers = []
    for index in range(depth):
        kinds = [kind for kind in neurons if layers or kind != "max"] or ["if"]
        previous = layers[-1] if layers else source
        layers.append(_layer(rng, f"layer{index}", rng.choice(kinds), previous, routes, delays))
        if index == 0 and "if" in neurons and rng.random() < 0.5:
            layers.extend(_residual_block(rng, "block", layers[-1]))
    last = _layer(rng, "readout", "readout", layers[-1], routes, delays)
    flat = Node("output", Reshape(last.shape[:1]), (last.name,), last.shape[:1])
    tail = Graph({last.name: last.shape}, (flat,), (flat.name,))
    readout = tuple(int(weight) for weight in rng.integers(1, 256, steps))
    return Network((source,), (*layers, last), tail, steps, 2 * steps, schedule, readout)


def _frame_neuron(rng, neuron, channels, code, source):
    def each(low, high, *leading):
        return rng.integers(low, high, (*leading, channels, 1, 1), np.int32)

    if isinstance(neuron, Readout):
        return Total(code[0])
    if isinstance(neuron, MaxPool):
        return Maximum(*code[:2], source.low, source.high, 0, neuron.window)
    high = int(rng.integers(3, 90))
    code += (-high * int(rng.integers(2)), high, int(rng.choice([0, 40])))
    if neuron.ports == 2:
        return Gate(*code, 6, 26, each(1 << 12, 1 << 15), each(-50, 50))
    knots = np.sort(each(-3000, 3000, rng.integers(4)), axis=0)
    return Piecewise(
        *code,
        knots,
        each(-1 << 21, 1 << 24 - 3 * bool(source), len(knots) + 1),
        each(-99, 200, len(knots) + 1),
    )


def random_framed_network(seed, weighted=True, remembers=False, **options):
    """`weighted` may be None, for layers of both kinds."""
    rng, layers = np.random.default_rng(seed), {}
    network = random_network(seed, PHASED_NEURONS, **options)
    for layer in network.layers:
        code = remembers, bool(rng.integers(2)) if weighted is None else weighted
        source = getattr(layers.get(layer.connections[0].source), "neuron", None)
        neuron = _frame_neuron(rng, layer.neuron, layer.shape[0], code, source)
        connections = layer.connections
        if remembers:
            connections = [
                replace(x, weights=replace(x.weights, exponent=max(x.weights.exponent, 0)))
                for x in connections
            ]
        layers[layer.name] = replace(layer, neuron=neuron, connections=tuple(connections))
    steps = max(layer.neuron.steps for layer in layers.values())
    inputs = (
        replace(network.inputs[0], scale=1 / (15 if remembers else 2000), band=3 * remembers),
    )
    return Network(inputs, tuple(layers.values()), network.tail, steps, steps, "framed")


def random_inputs(network, samples=3, seed=0):
    shape = (samples, *network.inputs[0].source_shape)
    values = np.random.default_rng(seed).uniform(-0.5, 1, shape).astype(np.float32)
    source = network.inputs[0]
    return values if source.signed or source.encoding == "direct" else values.clip(0)


def random_clips(network, clips, frames):
    """In each frame, a fifth of the values change."""
    values = random_inputs(network, clips * frames).reshape(clips, frames, -1)
    kept = np.random.default_rng(1).random(values.shape) > 0.2
    for t in range(1, frames):
        np.copyto(values[:, t], values[:, t - 1], where=kept[:, t])
    return values.reshape(clips, frames, *network.inputs[0].source_shape)


def run_on(engine, network, inputs, **options):
    return join_runs(run_batches(network, engine, inputs, record="spikes", **options))


def assert_same_run(actual, expected, tolerance=0):
    """Real values may be off by `tolerance` of the greatest. Whole spikes then still agree."""

    def same(got, wanted, name=""):
        if tolerance:
            np.testing.assert_allclose(got, wanted, 0, tolerance * abs(wanted).max(), err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)

    assert list(actual.spikes) == list(expected.spikes)
    for name, train in expected.spikes.items():
        same(actual.spikes[name], train, name)
        same(actual.spike_counts[name], expected.spike_counts[name], name)
    for got, wanted in zip(actual.outputs, expected.outputs, strict=True):
        same(got, wanted)
    np.testing.assert_array_equal(actual.events, expected.events)
    np.testing.assert_array_equal(actual.fired, expected.fired)


def assert_matches_reference(engine, network, inputs, **options):
    expected = run_on(ReferenceEngine(network), network, inputs, **options)
    tolerance = 0 if network.is_integer else 1e-5
    assert_same_run(run_on(engine, network, inputs, **options), expected, tolerance)
