"""Weighted spikes and single messages, from models of every kind."""

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.conversion.channels import with_all_channels
from neurodeploy.tasks.held_out import output_error
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.exporters.runners import assert_target_matches
from tests.networks import assert_matches_reference
from tests.zoo import ZOO, opened, samples, seeded

IMAGES = np.random.default_rng(0).normal(size=(160, 3, 8, 8)).astype(np.float32)


def joules(snn, inputs):
    return nd.energy(snn, inputs, cost_models=["45nm-fp32"]).estimates["45nm-fp32"].snn


@pytest.mark.parametrize(("number", "name"), list(enumerate(ZOO)))
def test_every_kind_of_model_keeps_its_outputs(number, name):
    model, unseen = opened(name), samples(name, 16, seed=1)
    spikes = "one-message" if number % 4 == 3 else "weighted"
    snn = nd.convert(model, samples(name, 128), spikes=spikes, task="regression")
    assert output_error(nd.simulate(snn, unseen).outputs, model.run(unseen)) < 0.12
    if spikes == "weighted":
        assert {each.spike_range for each in snn.layers if each.spiking} <= {(-1, 1)}


@pytest.mark.parametrize("name", ["resnet", "yolo", "attention_mask", "vgg"])
def test_the_saved_network_is_alike_everywhere_and_gets_a_report(name, tmp_path):
    model, (unseen,) = opened(name), samples(name, 4, seed=1)
    nd.save(nd.convert(model, samples(name, 64), spikes="weighted"), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    assert_matches_reference(CpuEngine(snn), snn, unseen[:1])
    assert_target_matches("onnx", snn, unseen, tmp_path)
    found = nd.diagnose(model, snn, unseen)
    assert found.errors.costs["timing"] == 0 and found.errors.finding.setting == "tolerance"
    assert min(each.correlation for each in found.parity.layers) > 0.9
    assert found.chip.cores and len(found.needs_microcode) >= len(snn.layers) - 3


def test_tolerance_trades_error_for_energy():
    model, unseen = opened("resnet"), samples("resnet", 32, seed=1)
    networks = [
        nd.convert(model, samples("resnet", 128), spikes="weighted", tolerance=x, task="regression")
        for x in (0.01, 0.04, 0.12)
    ]
    errors = [nd.parity(model, each, unseen).error for each in networks]
    energies = [joules(each, unseen) for each in networks]
    assert errors == sorted(errors) and energies == sorted(energies, reverse=True)
    assert energies[-1] < 0.8 * energies[0]


def test_a_channel_that_matters_more_gets_a_finer_unit():
    model = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 64))
    with torch.no_grad():
        model[0].weight[:], model[2].weight[:] = torch.eye(2), torch.tensor([1.0, 0.2])
    snn = nd.convert(model, IMAGES.reshape(-1, 2)[:512], spikes="weighted", tolerance=0.01)
    important, minor = snn.layers[0].scale.ravel()
    assert 1.5 * important < minor


class Excited(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide = nn.Sequential(
            *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.SiLU()),
        )
        self.squeeze, self.excite, self.last = (nn.Conv2d(*x, 1) for x in ((8, 4), (4, 8), (8, 5)))

    def forward(self, x):
        x = self.wide(x)
        return self.last(x * self.excite(self.squeeze(x.mean((2, 3), True)).tanh()).sigmoid())


def test_channels_that_do_not_matter_are_removed_and_the_report_still_works(tmp_path):
    model, unseen = seeded(Excited), IMAGES[128:]
    with torch.no_grad():
        for reader in (model.squeeze, model.last):
            reader.weight[:, 1:6:2] *= 1e-3
    nd.save(nd.convert(model, IMAGES[:128], spikes="weighted"), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    first = snn["wide.1"]
    assert first.shape[0] == len(first.channels) and not {1, 3, 5} & set(first.channels)
    whole = with_all_channels(
        snn, {x.name: (8,) for x in snn.layers if x.shape[0] == first.shape[0]}
    )
    assert whole["wide.1"].shape[0] == 8 and joules(snn, unseen) < joules(whole, unseen)
    np.testing.assert_array_equal(*(nd.simulate(x, unseen).output for x in (snn, whole)))
    found = nd.diagnose(model, snn, unseen)
    assert found.parity.error < 0.1 and len(found.errors.layers) == len(snn.layers)


def test_what_is_for_rate_codes_is_refused():
    snn = nd.convert(seeded(Excited), IMAGES[:32], spikes="weighted")
    with pytest.raises(nd.NeuroDeployError, match="no early answer"):
        nd.simulate(snn, IMAGES[:2], early_exit=0.9)
    with pytest.raises(nd.NeuroDeployError, match="another tolerance"):
        nd.simulate(snn, IMAGES[:2], steps=64)
    with pytest.raises(nd.NeuroDeployError, match="schedule is for rate codes"):
        nd.convert(seeded(Excited), IMAGES[:32], spikes="weighted", schedule="phased")
