import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import snntorch
import torch

import neurodeploy as nd
from tests.exporters.lava.samples import residual
from tests.exporters.runners import assert_target_matches, snntorch_module
from tests.networks import random_inputs, random_network
from tests.sim.importers import graphs
from tests.small_classifier import classifier


@pytest.mark.parametrize("seed", range(18))
def test_random_networks_match(seed, tmp_path):
    neurons = ("if", "zero", "lif", "refractory", "max")
    encoding = ("direct", "rate", "poisson")[seed % 3]
    network = random_network(seed, neurons, encoding=encoding, delays=seed % 2, depth=5)
    assert_target_matches("snntorch", network, random_inputs(network), tmp_path)


def test_a_converted_network_has_stock_neurons_and_the_same_spikes(tmp_path):
    _, network, images = classifier()
    module = snntorch_module(network, tmp_path)
    assert [type(layer.neurons) for layer in module.layers[:-1]] == [snntorch.Leaky] * 2
    for batch in (images, images[:1]):
        trains = module.spikes(torch.from_numpy(batch))
        run = nd.simulate(network, batch, backend="reference", record="spikes")
        for name, expected in run.spikes.items():
            np.testing.assert_array_equal(trains[name].detach().transpose(0, 1), expected)


def train(module, inputs, labels, rounds):
    optimiser, losses = torch.optim.Adam(module.parameters(), 3e-3), []
    for _ in range(rounds):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(10 * module(torch.from_numpy(inputs)), labels)
        loss.backward()
        assert all(each.grad.abs().sum() > 0 for each in module.parameters())
        optimiser.step()
        losses.append(loss.item())
    x = torch.from_numpy(inputs)
    assert torch.equal(deepcopy(module)(x), module(x))  # As a loop that keeps its best model does.
    return losses


def test_training_goes_on(tmp_path):
    _, network, images = classifier()
    losses = train(snntorch_module(network, tmp_path), images[:8], torch.arange(8) % 4, 12)
    assert losses[-1] < losses[0] / 2


def test_an_imported_network_matches_and_trains_in_floating_point(tmp_path):
    network, inputs = graphs.recurrent(tmp_path), graphs.spikes(4, 20, 6)
    module = snntorch_module(network, tmp_path)
    expected = nd.simulate(network, inputs, backend="reference").output
    np.testing.assert_allclose(module(torch.from_numpy(inputs)).detach(), expected, rtol=1e-4)
    losses = train(module, inputs, torch.arange(4) % 3, 8)
    assert losses[-1] < losses[0]


def test_it_checks_itself_without_us_and_names_stay_data(tmp_path):
    network = residual()
    folder = nd.export(network, "snntorch", tmp_path / "out", random_inputs(network))
    assert not any("exit() #" in path.read_text() for path in folder.rglob("*.py"))
    code = (
        "import sys; sys.modules.update(neurodeploy=None, neurodeploy_sim=None); "
        "import model; model.check()"
    )
    assert "match" in subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
