"""The specification itself, against hand counts and torch."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import random_inputs, random_network, run_on


def spike_train(neuron, currents):
    currents = np.array(currents).reshape(len(currents), 1, 1, 1, -1)
    state, train = neuron.rest(1, currents.shape[2:], np.int64), []
    for step, current in enumerate(currents):
        neuron.charge(state, [current], step == 0)
        train.append(neuron.fire(state, step + 1).item())
    return train


@pytest.mark.parametrize(
    ("neuron", "train"),
    [
        (IntegrateAndFire(100), [0, 1, 0, 1, 0, 1, 1, 0]),
        (IntegrateAndFire(100, initial=np.array(50)), [1, 0, 1, 0, 1, 1, 0, 1]),
        (IntegrateAndFire(100, "zero"), [0, 1, 0, 1, 0, 1, 0, 1]),
        (IntegrateAndFire(100, "zero", refractory=2), [0, 1, 0, 0, 0, 1, 0, 0]),
        (IntegrateAndFire(100, "zero", decay=2048), [0, 0, 1, 0, 0, 1, 0, 0]),
    ],
)
def test_spike_times_under_a_current_of_60(neuron, train):
    assert spike_train(neuron, [60] * 8) == train


def test_max_pooling_passes_the_greater_count_not_every_spike():
    pool = MaxPool(0, 1, Window((1, 2)))
    assert spike_train(pool, [(1, 0), (0, 1), (0, 1), (1, 0)]) == [1, 0, 1, 0]


@pytest.mark.parametrize("seed", range(10))
def test_connections_and_their_event_counts_agree_with_torch(seed):
    network = random_network(seed, encoding="rate", routes=False)
    for _, each in network.connections:
        spikes = np.random.default_rng(seed).integers(0, 2, (2, *network[each.source].shape))
        x, conv = torch.tensor(spikes).double(), each.weights
        for window in (pool.window for pool in each.wiring):
            x = F.pad(x, (*window.padding[2:], *window.padding[:2]))
            x = F.avg_pool2d(x, window.kernel, window.stride, divisor_override=1)
        x = F.pad(x, (*conv.window.padding[2:], *conv.window.padding[:2]))
        current, events = (
            F.conv2d(
                x,
                torch.tensor(w).double(),
                None,
                conv.window.stride,
                0,
                conv.window.dilation,
                conv.groups,
            )
            for w in (conv.weight, conv.weight != 0)
        )
        np.testing.assert_array_equal(each.apply(spikes), current * 2**conv.exponent)
        assert (spikes * each.fan_out(spikes.shape[1:])).sum() == events.sum()


@pytest.mark.parametrize("encoding", ["rate", "poisson"])
def test_input_spikes_have_the_values_rate_however_they_are_batched(encoding):
    source = Input("x", (3, 1, 1), (3,), (), 1 / 200, 400, encoding, 200)
    drive = encode(source, np.float32([[0.25, -0.5, 0], [1, 0.1, 0.9]]))
    whole = drive.block(0, 4000)
    np.testing.assert_allclose(
        whole.mean(axis=1)[..., 0, 0], drive.values[:, 0, :, 0, 0] / 200, atol=0.025
    )
    np.testing.assert_array_equal(drive[1:].block(70, 90), whole[1:, 70:90])


def test_leaving_the_range_or_the_steps_is_an_error():
    network = random_network(0, neurons=("if",))
    first = replace(network.layers[0], bias=network.layers[0].bias - 20_000)
    driven = replace(network, layers=(first, *network.layers[1:]))
    with pytest.raises(RangeError, match="layer0"):
        run_on(ReferenceEngine(driven), driven, random_inputs(driven))
    with pytest.raises(NeuroDeployError, match="1 to 24 steps"):
        run_on(ReferenceEngine(network), network, random_inputs(network), steps=25)
