from dataclasses import replace
from inspect import signature

import numpy as np
import onnx
import pytest

import neurodeploy as nd
from neurodeploy_sim.core import graph
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window
from tests.exporters.lava.samples import layer, network_of, residual
from tests.exporters.runners import assert_target_matches, in_onnx
from tests.networks import Readout, random_framed_network, random_inputs, random_network
from tests.sim.importers import graphs


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_match(seed, tmp_path):
    options = {"schedule": "phased"} if seed % 3 == 1 else {"delays": seed % 3 == 0}
    network = random_network(seed, encoding=("direct", "rate")[seed % 2], depth=5, **options)
    assert_target_matches("onnx", network, random_inputs(network, 1 + seed % 4), tmp_path)


def test_it_is_standard_and_does_not_grow_with_the_steps(tmp_path):
    sizes = []
    for steps in (200, 10_000):
        network = replace(residual(), steps=steps, max_steps=steps)
        path = nd.export(network, "onnx", tmp_path / f"{steps}.onnx")
        onnx.checker.check_model(path, full_check=True)
        assert [each.domain for each in onnx.load(path).opset_import] == [""]
        sizes.append(path.stat().st_size)
    assert sizes[0] == sizes[1]


def test_sums_beyond_float32_are_exact(tmp_path):
    rng = np.random.default_rng(0)
    weights = Conv(rng.integers(90, 128, (4, 3, 9, 9), np.int8), Window((9, 9)), exponent=-6)
    network = network_of((3, 9, 9), layer("a", (4, 1, 1), Readout(), Connection("x", weights)))
    inputs = rng.uniform(6, 8, (50, 3, 9, 9)).astype(np.float32)
    assert_target_matches("onnx", network, inputs, tmp_path)


def test_the_input_has_the_source_models_layout(tmp_path):
    network = residual()
    source = replace(network.inputs[0], source_shape=(4, 6, 2), axes=(2, 0, 1))
    network = replace(network, inputs=(source,))
    assert_target_matches("onnx", network, random_inputs(network), tmp_path)


def test_every_operation_of_the_tail_is_exported(tmp_path):
    network, size = random_network(0, ("if",)), (6,)
    values = nd.simulate(network, random_inputs(network), backend="reference").output
    shrink = graph.Affine(np.array(3 / np.abs(values).max()), np.array(0.25))
    nodes = [
        graph.Node("picked", graph.Gather(np.array([2, -1, 0, 1, 1, 0])), ("readout",), size),
        graph.Node("x", shrink, ("picked",), size),
        graph.Node("square", graph.Multiply(), ("x", "x"), size),
        graph.Node("sum", graph.Add(), ("x", "square"), size),
        graph.Node("grid", graph.Reshape((2, 3)), ("x",), (2, 3)),
        graph.Node("softmax", graph.Softmax(-2), ("grid",), (2, 3)),
        graph.Node("log softmax", graph.Softmax(-1, log=True), ("grid",), (2, 3)),
    ]
    for name, function in graph.FUNCTIONS.items():
        parameters = (np.array(0.3), np.array(1.5))[: len(signature(function).parameters) - 2]
        source = "square" if name in ("log", "power") else "x"
        nodes.append(graph.Node(f"{name}()", graph.Function(name, parameters), (source,), size))
    tail = graph.Graph(network.tail.inputs, tuple(nodes), tuple(node.name for node in nodes))
    network, inputs = replace(network, tail=tail), random_inputs(network)
    expected = nd.simulate(network, inputs, backend="reference").outputs
    for found, wanted in zip(in_onnx(network, inputs, tmp_path), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6)


def test_an_imported_network_takes_any_number_of_steps_in_floating_point(tmp_path):
    network = graphs.recurrent(tmp_path)
    for steps in (7, 150):
        inputs, folder = graphs.spikes(2, steps, 6), tmp_path / str(steps)
        expected = nd.simulate(network, inputs, backend="reference").output
        np.testing.assert_allclose(in_onnx(network, inputs, folder)[0], expected, rtol=1e-5)


def test_poisson_input_is_refused(tmp_path):
    with pytest.raises(nd.NeuroDeployError, match=r'input: .*encoding="rate"'):
        nd.export(random_network(0, encoding="poisson"), "onnx", tmp_path / "net.onnx")


@pytest.mark.parametrize("seed", range(9))
def test_framed_networks_match(seed, tmp_path):
    network = random_framed_network(seed, (True, False, None)[seed % 3])
    assert_target_matches("onnx", network, random_inputs(network, 1 + seed % 4), tmp_path)


@pytest.mark.parametrize(
    ("target", "options"), [("onnx", {"delays": True}), ("netx", {}), ("snntorch", {})]
)
def test_what_a_target_lacks_for_frames_is_refused(target, options, tmp_path):
    with pytest.raises(nd.NeuroDeployError, match="lava"):
        nd.export(random_framed_network(3, True, **options), target, tmp_path / "out")
    assert not list(tmp_path.iterdir())
