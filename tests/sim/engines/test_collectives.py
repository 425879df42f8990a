"""Norms, softmax and matrix products: against floating point, and alike on every back end."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from neurodeploy.conversion.quantisation.collectives import unrounded
from neurodeploy_sim.core.collective_neurons import MatrixProduct, Normalise, Operands, SoftmaxShare
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.frame_neurons import FRACTION, Total
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.exporters.runners import assert_target_matches
from tests.networks import assert_matches_reference, run_on


def random_neuron(rng, kind, extreme):
    """With the shape of its current. An `extreme` one meets every limit of its rule."""
    groups, rows, inner, columns, height = rng.integers(1, (4, 20, 20, 20, 3)).tolist()
    operands = Operands(groups, rows, inner, columns, bool(rng.integers(2)))
    shape = (
        operands.input_shape(height) if kind is MatrixProduct else (groups * inner, height, rows)
    )
    outputs = groups * (columns if kind is MatrixProduct else inner)

    def gains(count):
        return rng.integers(1 << 27, (1 << 31) - 1, (count, 1, 1), np.int32)

    preshift, shift = {Normalise: (30, 37), SoftmaxShare: (42, 42), MatrixProduct: (30, 44)}[kind]
    shared = False, bool(rng.integers(2)), -5000, 5000, 0, preshift - 4 * extreme
    shared += gains(groups * inner), shift, gains(outputs), gains(outputs) >> 24
    if kind is MatrixProduct:
        return kind(*shared, **vars(operands), narrowing=18 - 8 * extreme), shape
    pooled = bool(rng.integers(2))
    if kind is Normalise:
        return kind(*shared, groups, pooled, bool(rng.integers(2)), int(rng.integers(1, 99))), shape
    mask = (rng.random(shape) < 0.7) | (np.arange(shape[0]) % inner == 0)[:, None, None]
    return kind(*shared, groups, pooled, mask.astype(np.int8)), shape


def network_around(neuron, shape, exponent):
    def layer(name, own, neuron, source, gain, exponent):
        channels = source.shape[0]
        weights = Conv(
            np.full((channels, 1, 1, 1), gain, np.int8), groups=channels, exponent=exponent
        )
        bias, scale = np.ones((1, channels, 1, 1), np.int32), np.ones((own[0], 1, 1), np.float32)
        return Layer(name, own, neuron, (Connection(source.name, weights),), bias, scale)

    source, own = Input("x", shape, shape), neuron.output_shape(shape)
    middle = layer("middle", own, neuron, source, 127, exponent)
    layers = middle, layer("out", own, Total(False), middle, 1, 0)
    tail = Graph({"out": own}, (), ("out",))
    return Network((source,), layers, tail, neuron.steps, neuron.steps, "framed")


KINDS = Normalise, SoftmaxShare, MatrixProduct


@pytest.mark.parametrize("seed", range(18))
def test_random_neurons_follow_floating_point_and_match_everywhere(seed, tmp_path):
    rng, extreme = np.random.default_rng(seed), seed % 2
    neuron, shape = random_neuron(rng, KINDS[seed % 3], extreme)
    inputs = rng.integers(-32767, 32768, (3, *shape)).astype(np.float32)
    inputs[1], inputs[2] = np.sign(inputs[1]) * 32767, inputs[2, :1] * extreme
    network = network_around(neuron, shape, 1 if extreme else -2)
    assert_matches_reference(CpuEngine(network), network, inputs)
    assert_target_matches("onnx", network, inputs, tmp_path)
    if not extreme:
        potential = 32 * inputs[:2].astype(np.int64)
        wanted = unrounded(neuron, torch.tensor(potential, dtype=torch.float64)).numpy()
        found = (neuron.value([potential]) - neuron.offset) / FRACTION
        np.testing.assert_allclose(found, wanted, rtol=0.005, atol=0.2)


def test_a_potential_out_of_range_is_an_error():
    neuron, shape = random_neuron(np.random.default_rng(0), Normalise, False)
    network = network_around(neuron, shape, 2)
    with pytest.raises(RangeError, match="middle"):
        run_on(CpuEngine(network), network, np.full((1, *shape), 30000, np.float32))


@pytest.mark.parametrize(
    ("kind", "damage"),
    [
        (Normalise, {"groups": 1000}),
        (Normalise, {"epsilon": 0}),
        (Normalise, {"gain": np.ones((1, 1, 1), np.int32)}),
        (SoftmaxShare, {"mask": np.ones((1, 2, 50), np.int8)}),
        (SoftmaxShare, {"remembers": True}),
        (MatrixProduct, {"inner": 100}),
        (MatrixProduct, {"narrowing": 64}),
    ],
)
def test_a_damaged_neuron_never_reaches_a_kernel(kind, damage):
    neuron, shape = random_neuron(np.random.default_rng(1), kind, False)
    with pytest.raises(NeuroDeployError, match="'middle' is invalid"):
        network_around(replace(neuron, **damage), shape, 0)
