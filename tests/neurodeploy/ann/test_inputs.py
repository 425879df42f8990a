"""Files that were exported from one bare sample, without a batch axis."""

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.errors import NeuroDeployError
from tests.neurodeploy.ann.checks import assert_faithful, noise
from tests.zoo import apply, seeded

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

MEAN = torch.tensor(noise(49))


class Goal(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(8, 3)

    def forward(self, state, goal, gain):
        return self.dense(torch.cat([state, goal])).tanh() * gain


def policy(outputs=12, first=lambda x: x):
    return nn.Sequential(apply(first), nn.Linear(49, 16), nn.ReLU(), nn.Linear(16, outputs))


MODELS = {
    "policy": (policy, [(49,)]),
    "normalised": (lambda: policy(first=lambda x: (x - MEAN).clamp(-5, 5)), [(49,)]),
    "adds_the_axis": (lambda: policy(first=lambda x: x[None]), [(49,)]),
    "as_many_out": (lambda: policy(49).append(nn.Softmax(0)), [(49,)]),
    "history": (lambda: policy(14, torch.flatten), [(7, 7)]),
    "image": (lambda: nn.Sequential(nn.Conv2d(3, 1, 2), policy(6, torch.flatten)), [(3, 8, 8)]),
    "three_inputs": (Goal, [(5,), (3,), ()]),
}


def save(model, shapes, path):
    example = tuple(torch.zeros(shape) for shape in shapes)
    if path.suffix == ".onnx":
        torch.onnx.export(model, example, path, dynamo=False)
    else:
        torch.export.save(torch.export.export(model, example), path)
    return path


def one_by_one(model, inputs):
    with torch.no_grad():
        return np.stack([model(*map(torch.tensor, each)) for each in zip(*inputs, strict=True)])


@pytest.mark.parametrize("suffix", [".onnx", ".pt2"])
@pytest.mark.parametrize("name", MODELS)
def test_the_whole_input_is_one_sample(name, suffix, tmp_path):
    build, shapes = MODELS[name]
    model, inputs = seeded(build), tuple(noise(5, *shape) for shape in shapes)
    path = save(model, shapes, tmp_path / f"model{suffix}")
    for source in (open_model(path), open_model(path, inputs)):
        assert source.input_shapes == shapes
        assert_faithful(source, inputs, [one_by_one(model, inputs)])


def test_data_settles_an_input_that_looks_like_a_fixed_batch(tmp_path):
    model, inputs = seeded(lambda: policy(7, torch.flatten)), (noise(5, 7, 7),)
    path = save(model, [(7, 7)], tmp_path / "model.onnx")
    assert_faithful(open_model(path, inputs), inputs, [one_by_one(model, inputs)])


def test_a_policy_converts_and_names_its_features(tmp_path):
    model, states = seeded(policy), noise(300, 49)
    path = save(model, [(49,)], tmp_path / "policy.onnx")
    snn = nd.convert(path, states[:250], method="quick")
    wanted = one_by_one(model, (states[250:],))
    assert (nd.simulate(snn, states[250:]).output - wanted).std() < 0.1 * wanted.std()
    with pytest.raises(NeuroDeployError, match=r"takes \(samples, 49\)"):
        nd.inspect(path, states[:, :48])
