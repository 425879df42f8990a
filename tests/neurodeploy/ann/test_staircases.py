"""Clip-and-floor activations (QCFS), in the spellings that published code uses."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.conversion.lowering.lower import lower
from neurodeploy.conversion.lowering.rates import RateModel
from neurodeploy_sim.core.neurons import IntegrateAndFire
from tests.neurodeploy.ann.checks import assert_faithful, noise, outputs_of
from tests.zoo import Net, apply, seeded

LEVELS = 8
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class GradFloor(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.floor()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


def straight_through(x, rounded):
    return x + (rounded - x).detach()


def through_data(x, top):
    y = (x / top).clamp(0, 1) * LEVELS
    y.data = y.data.round()
    return y * top / LEVELS


def by_remainder(x, top):
    y = (x / top).clamp(0, 1) * LEVELS + 0.5
    return (y - y % 1) * top / LEVELS


def floor_inside(x, top):
    y = x * LEVELS / top + 0.5
    return (y - y.detach() + y.floor().detach()).clamp(0, LEVELS) * top / LEVELS


def clip_first(x, top):
    return GradFloor.apply((x / top).clamp(0, 1) * LEVELS + 0.5) / LEVELS * top


SPELLINGS = {
    "clip_first": clip_first,
    "floor_first": lambda x, t: (GradFloor.apply(x / t * LEVELS + 0.5) / LEVELS).clamp(0, 1) * t,
    "floor_inside": floor_inside,
    "detached_whole": lambda x, t: straight_through(x, clip_first(x, t)),
    "two_relus": lambda x, t: ((t - F.relu(t - x.relu())) * LEVELS / t + 0.5).floor() * t / LEVELS,
    "minimum": lambda x, t: (torch.min(x.relu(), t) / t * LEVELS).round() / LEVELS * t,
    "hardtanh": lambda x, t: F.hardtanh((x / t * LEVELS - 0.5).ceil(), 0, LEVELS) * t / LEVELS,
    "division": lambda x, t: ((x + t / LEVELS / 2) // (t / LEVELS)).clamp(0, LEVELS) * t / LEVELS,
    "in_place": lambda x, t: (x / t).clamp_(0, 1).mul_(LEVELS).add_(0.5).floor_() * t / LEVELS,
    "through_data": through_data,
    "remainder": by_remainder,
}


class Staircase(nn.Module):
    def __init__(self, spelling, top=1.7):
        super().__init__()
        self.spelling, self.top = spelling, nn.Parameter(torch.tensor(top))

    def forward(self, x):
        return self.spelling(x, self.top)


def one_neuron(activation):
    model = nn.Sequential(nn.Linear(1, 1, bias=False), activation, nn.Linear(1, 1, bias=False))
    nn.init.ones_(model[0].weight), nn.init.ones_(model[2].weight)
    return model


def planned(source, inputs):
    """What the spiking network is asked to compute, with its layers' upper bounds."""
    model = RateModel(lowered := lower(source.graph))
    ceilings = [each.ceiling for each in lowered.populations if each.kind == "activation"]
    assert all(each.kind != "relay" for each in lowered.populations)
    return model.outputs(model([inputs]))[0].numpy(), ceilings


SWEEP = np.linspace(-1.001, 3, 200, dtype=np.float32)[:, None]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, "module") for name in SPELLINGS),
        *((name, "onnx") for name in SPELLINGS if name not in ("through_data", "division")),
        *((name, form) for name in ("clip_first", "minimum") for form in ("dynamo", "pt2")),
    ],
)
def test_every_spelling_is_one_layer_that_an_if_can_follow(name, form, tmp_path):
    model, example = one_neuron(Staircase(SPELLINGS[name])).eval(), (torch.zeros(1, 1),)
    wanted = outputs_of(model, (SWEEP,))
    if form == "pt2":
        torch.export.save(torch.export.export(model, example), model := tmp_path / "model.pt2")
    elif form != "module":
        torch.onnx.export(model, example, model := tmp_path / "m.onnx", dynamo=form == "dynamo")
    source = open_model(model, SWEEP)
    assert_faithful(source, (SWEEP,), wanted)
    found, ceilings = planned(source, SWEEP)
    assert ceilings == [1]
    np.testing.assert_allclose(found, wanted[0], atol=1e-5)


@pytest.mark.parametrize(
    ("function", "layers", "tolerance"),
    [
        (lambda x: (x.clamp(0, 1.7) / 1.7 * 4).floor() / 4, 1, 0),
        (lambda x: ((x * 3).floor() / 3).clamp(0, 1.9), 1, 0),
        (lambda x: (x.relu() * 5 + 0.5).floor() / 5, 1, 0),
        (lambda x: (x.clamp(-0.5, 1.1) * 4).round(), 1, 0),
        (lambda x: (-x.clamp(max=1) * 2).ceil(), 1, 0),
        (lambda x: x.clamp(0, 2).round(decimals=1), 1, 0),
        (lambda x: ((x.clamp(0, 2) * 4).floor() * 0.3).round(), 2, 0),
        (lambda x: x.round().clamp(0.3, 2), 1, 0.5),
    ],
)
def test_other_staircases(function, layers, tolerance):
    model = one_neuron(apply(function))
    found, ceilings = planned(open_model(model, SWEEP), SWEEP)
    assert len(ceilings) == layers and all(ceilings)
    np.testing.assert_allclose(found, outputs_of(model, (SWEEP,))[0], atol=tolerance + 1e-5)


def cnn(spelling):
    def forward(m, x):
        x = m.a(F.max_pool2d(m.norm(m.first(x)), 2))
        return m.last(m.c(x + m.third(m.b(m.second(x)))).flatten(1))

    convolutions = {name: nn.Conv2d(6, 6, 3, padding=1) for name in ("second", "third")}
    tops = {"a": 2.5, "b": [[[1.0 + n / 2]] for n in range(6)], "c": [4.0]}
    others = {"first": nn.Conv2d(2, 6, 3), "norm": nn.BatchNorm2d(6), "last": nn.Linear(54, 4)}
    stairs = {name: Staircase(spelling, top) for name, top in tops.items()}
    return Net(forward, **convolutions, **others, **stairs)


def test_a_network_becomes_if_layers_that_follow_it():
    model, images = seeded(lambda: cnn(clip_first)), noise(300, 2, 8, 8)
    snn = nd.convert(model, images[:200], method="quick", steps=64)
    neurons = [layer.neuron for layer in snn.layers if layer.name.endswith("floor")]
    assert list(map(type, neurons)) == [IntegrateAndFire] * 3 and len(snn.layers) == 7
    (wanted,) = outputs_of(model, (images[200:],))
    (unrounded,) = outputs_of(
        seeded(lambda: cnn(lambda x, t: x.relu().minimum(t))), (images[200:],)
    )
    error = nd.simulate(snn, images[200:]).output - wanted
    assert np.sqrt(np.mean(error**2)) < 1.25 * (unrounded - wanted).std()


def test_verify_allows_for_values_on_the_edge_of_a_step():
    model = one_neuron(apply(lambda x: (x.clamp(0, 41) / 41).floor()))
    source, inputs = open_model(model, SWEEP), np.float32([[90], [0]])
    assert source.graph.run(torch, [torch.tensor(inputs)])[0][0] != source.run(inputs)[0][0]
    source.verify(inputs)
    np.testing.assert_allclose(planned(source, inputs)[0], source.run(inputs)[0])


def test_rounding_without_a_clip_blocks_unless_the_host_does_it():
    blockers = nd.inspect(one_neuron(apply(torch.floor)), SWEEP).blockers
    assert list(blockers) == ["1"] and "clamp or a ReLU" in blockers["1"]
    assert nd.inspect(one_neuron(apply(torch.floor))[:2], SWEEP).host_tail == ("1",)
