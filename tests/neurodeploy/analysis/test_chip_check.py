"""The checker's findings, the verdict that follows, and conversion staying inside the ranges."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.analysis.verdict import ChipFit, chip_check
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Window
from tests.exporters.lava.samples import SAME, layer, network_of, residual, weights

SHAPE, IF = (2, 5, 5), IntegrateAndFire(512)
FIVE = Window((5, 5), padding=(2, 2, 2, 2))


def two_layers(conv, neuron=IF):
    first = layer("a", SHAPE, IF, Connection("x", weights(2, 2, 1, 1, exponent=-4)))
    return network_of(SHAPE, first, layer("b", SHAPE, neuron, Connection("a", conv)))


@pytest.mark.parametrize(
    ("conv", "neuron", "status", "reason", "verdict"),
    [
        (weights(2, 2, 3, 3, window=SAME), IF, "shown working", "", "good"),
        (weights(2, 1, 3, 3, window=SAME, groups=2), IF, "unproven", "grouped", "good"),
        (weights(2, 2, 5, 5, window=FIVE), IF, "unproven", "5 x 5", "good"),
        (weights(2, 2, 1, 1), ImbalancedIF(9, 9), "needs microcode", "ImbalancedIF", "doubtful"),
        (weights(2, 2, 1, 1, exponent=9), IF, "out of range", "exponent of 8", "bad"),
        (weights(2, 2, 1, 1), IntegrateAndFire(1 << 16), "out of range", "65,536", "bad"),
    ],
)
def test_each_layer_gets_its_status(conv, neuron, status, reason, verdict):
    found = nd.check_chip(two_layers(conv, neuron))
    first, second, clock = found.layers
    assert (first.status, second.status, clock.status) == ("shown working", status, "shown working")
    assert reason in second.reasons and status in found.summary().render()
    assert (first.helpers, second.helpers) == (50, 0)
    check = chip_check(ChipFit("Loihi 2", 2, 1), found)
    assert check.status == verdict and ("Fits" in check.result) == (verdict == "good")
    assert chip_check(ChipFit("Loihi 2", 2, 1, overpooled=1), found).status != "good"


def test_samples_show_a_current_that_the_weights_do_not():
    network = two_layers(weights(2, 2, 3, 3, window=SAME, exponent=7))
    network = replace(network, steps=2)
    assert nd.check_chip(network).ready
    assert nd.check_chip(network, np.zeros((1, *SHAPE))).ready
    loud = np.random.default_rng(0).uniform(-1, 1, (3, *SHAPE))
    assert nd.check_chip(network, loud).having("out of range") == ["b"]


def test_a_shortcut_is_unproven_and_a_24_bit_hold_out_of_range():
    network = residual("phased")
    assert len(nd.check_chip(network).having("out of range")) == 3
    found = nd.check_chip(replace(network, formats=network.formats.for_schedule("phased")))
    assert found.ready and "DelaySparse" in found.layers[2].reasons


class Lopsided(nn.Module):
    """A branch that is far weaker than its shortcut, and one that is far stronger."""

    def __init__(self):
        super().__init__()
        self.first, self.weak, self.strong = (nn.Linear(12, 12) for _ in range(3))
        self.last = nn.Linear(12, 4)

    def forward(self, x):
        x = self.first(x).relu()
        x = (1e-4 * self.weak(x) + x).relu()
        return self.last((1e4 * self.strong(x) + x).relu())


@pytest.mark.parametrize(
    "settings",
    [
        {"steps": 2},
        {"steps": 64, "schedule": "phased"},
        {"steps": 8, "spikes": "graded"},
        {"spikes": "weighted"},
        {"spikes": "one-message"},
    ],
)
def test_conversion_stays_in_range(settings):
    torch.manual_seed(0)
    samples = torch.randn(96, 12)
    network = nd.convert(Lopsided(), samples, method="quick", **settings)
    found = nd.check_chip(network, samples)
    assert not found.having("out of range"), found
    assert found.ready == ("spikes" not in settings)


def test_a_floating_point_network_is_out_of_range():
    network = nd.convert(Lopsided(), torch.randn(64, 12), method="quick", weight_bits=None)
    assert "floating point" in nd.check_chip(network).layers[0].reasons
