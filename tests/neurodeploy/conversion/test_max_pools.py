"""Max-pools that are built of ReLUs."""

import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.ann.ops import MaxPooling
from neurodeploy.conversion.lowering.lower import lower
from neurodeploy.conversion.lowering.rates import RateModel
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.graph import Function, Graph, Node
from neurodeploy_sim.core.neurons import MaxPool
from neurodeploy_sim.core.window import Window
from tests.zoo import ZOO, samples


def pooled(window, shape, signed):
    """A lowered model that does nothing but pool, after a ReLU unless it is `signed`."""
    nodes = [] if signed else [Node("relu", Function("relu"), ("x",), shape)]
    size = (shape[0], *window.output_size(*shape[1:]))
    nodes.append(Node("pool", MaxPooling(window), ("x" if signed else "relu",), size))
    return lower(Graph({"x": shape}, tuple(nodes), ("pool",)), pools="all")


@pytest.mark.parametrize("seed", range(60))
def test_any_window_gives_the_maxima_that_torch_does(seed):
    rng, signed = np.random.default_rng(seed), seed % 2
    kernel, stride, dilation = (tuple(rng.integers(1, top, 2).tolist()) for top in (7, 5, 3))
    padding = tuple(rng.integers(np.repeat(kernel, 2) // 2 + 1).tolist())
    window, shape = (
        Window(kernel, stride, padding, dilation),
        (2, *rng.integers(11, 16, 2).tolist()),
    )
    values = rng.normal(-0.5, 1, (3, *shape)).astype(np.float32)
    wanted = MaxPooling(window).apply(torch, torch.tensor(values if signed else values.clip(0)))
    lowered = pooled(window, shape, signed)
    assert not any(each.window for each in lowered.populations)
    np.testing.assert_allclose(RateModel(lowered)([values])["pool"], wanted, atol=1e-5)


@pytest.mark.parametrize(
    "kernel, stride, padding, size",
    [(2, 2, 0, 9), (3, 3, 0, 14), (3, 2, 1, 12), (3, 2, 0, 13), (3, 1, 1, 7), (4, 4, 0, 8)],
)
def test_the_usual_pools_need_no_route(kernel, stride, padding, size):
    window = Window((kernel,) * 2, (stride,) * 2, (padding,) * 4)
    layers = pooled(window, (2, size, size), signed=False).populations
    assert not any(each.wiring for layer in layers for each in layer.connections)


@pytest.mark.parametrize(
    "settings, own_neuron",
    [({}, False), ({"schedule": "phased"}, True), ({"stock": False}, True)],
)
def test_streaming_pools_are_built_of_relus_unless_that_is_declined(settings, own_neuron):
    model, inputs = ZOO["max_pool"][0](), samples("max_pool", 32)
    snn = nd.convert(model, inputs, method="quick", **settings)
    assert any(isinstance(layer.neuron, MaxPool) for layer in snn.layers) == own_neuron
    assert bool(needs_microcode(snn)) == own_neuron
    assert not snn.metadata["conversion"]["trained_weights"]  # A pool's 1 and -1 are not.
    assert len(nd.parity(model, snn, inputs).layers) == len(snn.layers) - 1
