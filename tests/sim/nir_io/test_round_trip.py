import json
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import nir
import numpy as np
import pytest

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.graph import Affine, Function, Gather, Graph, Node, Softmax
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Conv, SumPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.reference import ReferenceEngine
from neurodeploy_sim.importers.loading import load
from neurodeploy_sim.nir_io import save
from tests.networks import random_inputs, random_network, run_on
from tests.sim.nir_io.interpreter import interpret

FORMATS = ["format1.nir", "format1_imported.nir", "format1_quantised.nir", "format1_signal.nir"]
FORMATS += ["format2.nir", "format2_framed.nir"]
STANDARD = ("if", "zero", "imbalanced")


def assert_equal(actual, expected):
    if is_dataclass(expected):
        assert type(actual) is type(expected)
        for each in fields(expected):
            assert_equal(getattr(actual, each.name), getattr(expected, each.name))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_equal(*pair)
    else:
        assert actual == expected


def assert_round_trip(network, folder):
    save(network, folder / "first.nir")
    loaded = load(folder / "first.nir")
    assert_equal(loaded, network)
    save(loaded, folder / "second.nir")
    assert (folder / "first.nir").read_bytes() == (folder / "second.nir").read_bytes()


def assert_graph_means_network(network, path, inputs):
    save(network, path)
    graph = nir.read(path, type_check=False)
    manifest = json.loads(graph.metadata["neurodeploy"]["manifest"])
    [(key, node)] = graph.inputs.items()
    trains = encode(network.inputs[0], inputs).block(0, network.steps)[0]
    outputs = interpret(graph, {key: trains.reshape(-1, *node.input_type["input"])}, network.steps)
    run = run_on(ReferenceEngine(network), network, inputs)
    for entry, layer in zip(manifest["layers"], network.layers, strict=True):
        emitted = outputs[entry["spikes"]]
        if layer.spiking:
            expected = run.spikes[layer.name][0]
            np.testing.assert_array_equal(emitted.reshape(expected.shape), expected)
        else:
            mean = np.average(emitted, axis=0, weights=network.readout_weights(network.steps))
            np.testing.assert_allclose(mean * layer.scale.ravel(), run.output[0], rtol=1e-5)
    return run


def small_cnn(reset, shortcut=False):
    rng = np.random.default_rng(0)

    def layer(name, shape, neuron, *connections):
        bias = rng.integers(-10, 40, (1, shape[0], 1, 1), np.int32)
        return Layer(name, shape, neuron, connections, bias, np.ones((shape[0], 1, 1), np.float32))

    def weights(*shape, **options):
        return Conv(rng.integers(-90, 128, shape, np.int8), **options)

    neuron = IntegrateAndFire(512, reset)
    same = Window((3, 3), padding=(1, 1, 1, 1))
    pool = (SumPool(Window((2, 2), (2, 2))),)
    second = [Connection("/a/conv", weights(4, 4, 3, 3, window=same, exponent=1))]
    if shortcut:
        second.append(Connection("/a/conv", weights(4, 1, 1, 1, groups=4)))
    dense = weights(6, 4, 3, 3, window=Window((3, 3)))
    layers = (
        layer("/a/conv", (4, 6, 6), neuron, Connection("x", weights(4, 2, 3, 3, window=same))),
        layer("a.conv", (4, 6, 6), neuron, *second),
        layer("dense é", (6, 1, 1), neuron, Connection("a.conv", dense, pool)),
        layer("out", (3, 1, 1), Readout(), Connection("dense é", weights(3, 6, 1, 1))),
    )
    flat = Node("flat", Gather(np.arange(3)), ("out",), (3,))
    source = Input("x", (2, 6, 6), (2, 6, 6), scale=0.25)
    return Network((source,), layers, Graph({"out": (3, 1, 1)}, (flat,), ("flat",)), 10, 20)


@pytest.mark.parametrize("seed", range(24))
def test_every_network_comes_back_exactly(seed, tmp_path):
    schedule = "phased" if seed % 4 == 3 else "streaming"
    encoding = ("direct", "rate", "poisson")[seed % 3]
    network = random_network(seed, schedule=schedule, encoding=encoding, delays=seed % 2 == 0)
    assert_round_trip(network, tmp_path)


@pytest.mark.parametrize("initial", [np.float32(0.3), np.float64(1e-20)])
@pytest.mark.parametrize("reset", ["subtract", "zero"])
def test_floating_point_networks_come_back_exactly(initial, reset, tmp_path):
    def floating(layer):
        neuron = IntegrateAndFire(0.7, reset, np.full((1, 1, 1), initial))
        connections = tuple(
            replace(
                c, weights=replace(c.weights, weight=c.weights.weight / np.float32(7), exponent=0)
            )
            for c in layer.connections
        )
        neuron = neuron if layer.spiking else layer.neuron
        return replace(layer, neuron=neuron, connections=connections, bias=layer.bias / 3)

    network = small_cnn(reset, shortcut=True)
    assert_round_trip(replace(network, layers=tuple(map(floating, network.layers))), tmp_path)


def test_tail_and_metadata_come_back_exactly(tmp_path):
    network = small_cnn("zero")
    limits = (np.array(-np.inf, np.float32), np.array(6, np.float32))
    nodes = (
        Node("wide", Gather(np.arange(6000).reshape(2, -1) % 4 - 1), ("out",), (2, 3000)),
        Node("clip", Function("clip", limits), ("wide",), (2, 3000)),
        Node("affine", Affine(np.array([[0.1], [2]]), np.zeros(())), ("clip",), (2, 3000)),
        Node("softmax", Softmax(-1, log=True), ("affine",), (2, 3000)),
    )
    tail = Graph({"out": (3, 1, 1), "dense é": (6, 1, 1)}, nodes, ("softmax", "dense é"))
    metadata = {"preprocessing": {"mean": [0.1, 0.2], "type": None}, "note": "ü\0"}
    assert_round_trip(replace(network, tail=tail, metadata=metadata), tmp_path)


@pytest.mark.parametrize("seed", range(20))
def test_standard_nodes_give_the_same_spikes(seed, tmp_path):
    network = random_network(seed, STANDARD, encoding="rate", routes=False, delays=seed % 2)
    run = assert_graph_means_network(network, tmp_path / "net.nir", random_inputs(network, 1))
    assert run.fired.any()


@pytest.mark.parametrize("seed", range(8))
def test_standard_nodes_round_the_hosts_current_as_it_does(seed, tmp_path):
    network = random_network(seed, ("if", "imbalanced"), routes=False, depth=1)
    inputs = random_inputs(network, 1) * (8 if seed % 2 else 1)
    assert assert_graph_means_network(network, tmp_path / "net.nir", inputs).fired.any()
    assert_round_trip(network, tmp_path)


def test_bias_by_place_and_initial_potential_with_reset_to_zero(tmp_path):
    network = small_cnn("zero", shortcut=True)
    rng = np.random.default_rng(1)
    neuron = IntegrateAndFire(512, "zero", rng.integers(0, 500, (4, 1, 1)))
    first = replace(network.layers[0], neuron=neuron, bias=rng.integers(0, 200, (1, 4, 6, 6)))
    network = replace(network, layers=(first, *network.layers[1:]))
    assert_graph_means_network(network, tmp_path / "net.nir", random_inputs(network, 1))
    assert_round_trip(network, tmp_path)


@pytest.mark.parametrize(
    ("reset", "shortcut", "neurons"),
    [("zero", False, {"IF"}), ("subtract", True, {"I", "Threshold", "Scale"})],
)
def test_plain_networks_pass_the_type_check_of_nir(reset, shortcut, neurons, tmp_path):
    network = small_cnn(reset, shortcut)
    assert_graph_means_network(network, tmp_path / "net.nir", random_inputs(network, 1))
    graph = nir.read(tmp_path / "net.nir")
    common = {"Input", "Conv2d", "SumPool2d", "Flatten", "Affine", "Output"}
    assert {type(node).__name__ for node in graph.nodes.values()} == common | neurons
    assert [tuple(shape) for shape in graph.output_type.values()] == [(3,)]


@pytest.mark.parametrize("reset", ["zero", "subtract"])
def test_a_network_of_signals_is_written_with_conv1d(reset, tmp_path):
    rng, neuron = np.random.default_rng(0), IntegrateAndFire(300, reset)

    def layer(name, shape, neuron, source, inputs, window, *wiring, others=()):
        conv = Conv(rng.integers(-90, 128, (shape[0], inputs, *window.kernel), np.int8), window)
        bias = rng.integers(0, 40, (1, shape[0], 1, 1), np.int32)
        connections = Connection(source, conv, wiring), *others
        return Layer(name, shape, neuron, connections, bias, np.ones((shape[0], 1, 1), np.float32))

    shortcut = Connection("a", Conv(np.full((4, 1, 1, 1), 50, np.int8), groups=4), delay=1)
    layers = (
        layer("a", (4, 1, 8), neuron, "x", 2, Window((1, 3), (1, 2), (0, 0, 2, 2), (1, 2))),
        layer(
            "b", (4, 1, 8), neuron, "a", 4, Window((1, 2), padding=(0, 0, 0, 1)), others=[shortcut]
        ),
        layer("c", (5, 1, 3), neuron, "b", 4, Window((1, 2)), SumPool(Window((1, 2), (1, 2)))),
        layer("out", (3, 1, 1), Readout(), "c", 5, Window(), SumPool(Window((1, 3)))),
    )
    flat = Node("flat", Gather(np.arange(3)), ("out",), (3,))
    tail = Graph({"out": (3, 1, 1)}, (flat,), ("flat",))
    network = Network((Input("x", (2, 1, 16), (2, 16), scale=0.25),), layers, tail, 10, 20)
    run = assert_graph_means_network(network, tmp_path / "net.nir", random_inputs(network, 1))
    assert run.fired[0, :3].all()
    assert_round_trip(network, tmp_path)
    graph = nir.read(tmp_path / "net.nir")
    kinds = {type(node).__name__ for node in graph.nodes.values()}
    assert "Conv1d" in kinds and "Conv2d" not in kinds and graph.metadata["dt"] == 1
    assert [tuple(shape) for shape in graph.input_type.values()] == [(2, 16)]


@pytest.mark.parametrize(
    "options",
    [
        {"neurons": ("lif",)},
        {"neurons": ("refractory",)},
        {"neurons": ("signed",)},
        {"neurons": ("if",), "schedule": "phased"},
    ],
)
def test_a_standard_reader_refuses_other_neurons(options, tmp_path):
    save(random_network(0, routes=False, **options), tmp_path / "net.nir")
    load(tmp_path / "net.nir")
    with pytest.raises(AssertionError):
        nir.read(tmp_path / "net.nir", type_check=False)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_of_each_format_gives_the_spikes_recorded_with_it(name):
    """Never write these files again: every later version must open them as they are."""
    network = load(Path(__file__).with_name(name))
    recorded = network.metadata["recorded"]
    shape = network.inputs[0].source_shape
    inputs = np.linspace(-0.5, 1, np.prod(shape)).reshape(shape)
    run = run_on(ReferenceEngine(network), network, inputs)
    assert run.fired[0].tolist() == recorded["fired"]
    np.testing.assert_allclose(run.output[0], recorded["output"], rtol=1e-6)
