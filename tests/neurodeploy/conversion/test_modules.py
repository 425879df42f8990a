"""Modules that were trained as spiking networks, against their own libraries."""

from itertools import product

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.tasks.held_out import output_error
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.networks import assert_matches_reference

snn = pytest.importorskip("snntorch")
zoo = pytest.importorskip("tests.trained_snns")

pytestmark = pytest.mark.filterwarnings("ignore:The network loses accuracy")


def assert_imported(module, run, shape, **settings):
    """On other samples than those that it was read with."""
    network = nd.convert(module, zoo.spikes(shape), weight_bits=None, **settings)
    unseen = zoo.spikes(shape, seed=1)
    wanted = zoo.own_result(module, run, unseen)
    assert np.ptp(wanted, axis=0).any()
    np.testing.assert_allclose(nd.simulate(network, unseen, "reference").output, wanted, atol=1e-5)
    return network


@pytest.mark.parametrize("name", zoo.MODULES)
def test_a_module_gives_its_own_result(name):
    assert_imported(*zoo.made(zoo.MODULES[name]))


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize(
    ("kind", "delay"),
    [*product(("Leaky", "Synaptic", "RLeaky"), (True, False)), ("RSynaptic", True)],
)
def test_snntorchs_reset_rules_are_kept(kind, reset, delay):
    assert_imported(*zoo.made(zoo.snntorch_neuron, kind, reset, delay))


def test_a_constant_input_needs_its_steps():
    module, _, shape = zoo.made(zoo.snntorch_mlp, zoo.leaky())
    x = np.random.default_rng(0).random((8, *shape), np.float32)
    with pytest.raises(nd.NeuroDeployError, match="for how many steps="):
        nd.convert(module, x)
    network = nd.convert(module, x, steps=9, weight_bits=None)
    wanted = zoo.own_result(module, zoo.stepped, x[:, None].repeat(9, 1))
    np.testing.assert_allclose(nd.simulate(network, x, "reference").output, wanted, atol=1e-6)


def test_a_module_may_repeat_its_input_itself():
    rest = nn.Sequential(zoo.neuron.IFNode(), zoo.layer.Flatten(), zoo.layer.Linear(126, 5))
    module = zoo.multi_step(zoo.Written(zoo.static, conv=nn.Conv2d(2, 3, 3), rest=rest))
    x = np.random.default_rng(0).random((8, *zoo.IMAGE), np.float32)
    found = nd.simulate(nd.convert(module, x, weight_bits=None), x, "reference").output
    np.testing.assert_allclose(found, zoo.own_result(module, zoo.whole, x) / zoo.STEPS, atol=1e-5)


def test_the_module_is_left_as_it_was_and_its_state_is_not_read():
    module, run, shape = zoo.made(zoo.MODULES["attributes"])
    x = zoo.spikes(shape)
    wanted = run(module, torch.tensor(x)).detach()  # As training leaves it.
    state, listed = module.mem1.clone(), list(snn.Leaky.instances)
    network = nd.convert(module, x, weight_bits=None)
    assert module.training and torch.equal(module.mem1, state) and snn.Leaky.instances == listed
    np.testing.assert_allclose(nd.simulate(network, x, "reference").output, wanted, atol=1e-6)


class Adapting(snn.Leaky):
    def fire(self, mem):
        return super().fire(mem - 0.3)


@pytest.mark.parametrize(
    ("hidden", "message"),
    [
        (lambda: nn.Sequential(nn.ReLU(), zoo.leaky()), r"1\.0: "),
        (lambda: snn.Alpha(0.9, 0.8, init_hidden=True), "Alpha is not among the snnTorch neurons"),
        (lambda: zoo.leaky(state_quant=torch.round), "its state_quant has no equivalent"),
        (lambda: Adapting(0.8, init_hidden=True), "Layer '1' was misread"),
    ],
)
def test_what_cannot_be_kept_is_refused(hidden, message):
    module, _, shape = zoo.made(zoo.snntorch_mlp, hidden())
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.convert(module, zoo.spikes(shape), weight_bits=None)


def test_settings_and_data_that_do_not_fit_are_refused():
    module, _, shape = zoo.made(zoo.snntorch_mlp, zoo.leaky())
    x = zoo.spikes(shape)
    for data, settings, message in [
        (x, {"spikes": "graded"}, "'spikes' does not apply"),
        (x, {"steps": 5}, "have 12 steps, but steps is 5"),
        (x, {"output": 1}, "only a neuron that never resets"),
        (x[..., :7], {}, r"does not run on samples of shape \(12, 7\)"),
        ([(x.swapaxes(0, 1), np.arange(8))], {}, "its steps come first"),
    ]:
        with pytest.raises(nd.NeuroDeployError, match=message):
            nd.convert(module, data, **settings)
    with pytest.raises(nd.NeuroDeployError, match="this needs an ANN"):
        nd.optimise(module, x)


def test_inspect_lists_the_layers_or_the_blockers():
    module, _, shape = zoo.made(zoo.snntorch_mlp, zoo.leaky())
    found = nd.inspect(module, zoo.spikes(shape))
    assert (found.neurons, found.macs) == (16 + 5, zoo.STEPS * 16 * (10 + 5))
    module.insert(1, nn.Tanh())
    assert list(nd.inspect(module, zoo.spikes(shape)).blockers) == ["1"]


@pytest.mark.parametrize("name", ["convolutions", "sinabs squeezed"])
def test_fine_integers_follow_the_module_on_both_engines(name, tmp_path):
    module, run, shape = zoo.made(zoo.MODULES[name])
    nd.save(nd.convert(module, zoo.spikes(shape, 20), scaling="fine"), tmp_path / "net.nir")
    network, unseen = nd.load(tmp_path / "net.nir"), zoo.spikes(shape, 16, seed=1)
    assert network.is_integer
    assert_matches_reference(CpuEngine(network), network, unseen)
    found = nd.simulate(network, unseen).outputs
    assert output_error(found, [zoo.own_result(module, run, unseen)]) < 0.15


def test_deploy_takes_a_module_to_lava(tmp_path):
    module, _, shape = zoo.made(zoo.MODULES["convolutions"])
    unseen = zoo.spikes(shape, seed=1)
    result = nd.deploy(module, zoo.spikes(shape, 20), unseen, tmp_path / "out", lava_samples=1)
    assert result.lava.matched and result.parity.agreement > 0.8
    again = nd.parity(module, nd.load(tmp_path / "out" / "network.nir"), unseen)
    assert again.error == pytest.approx(result.parity.error)


def test_neurobenchs_gesture_network_keeps_its_spikes(data):
    from benchmarks.trained_snns import gestures, in_snntorch, waving

    module, inputs = gestures(data), waving(data, 2)[0][:, :20]
    network = nd.convert(module, inputs, weight_bits=None)
    found = nd.simulate(network, inputs, "reference", record="spikes").spikes["lif4"]
    np.testing.assert_array_equal(found, in_snntorch(module, inputs))
    assert found.any()
