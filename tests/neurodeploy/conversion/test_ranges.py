"""The integers hold, whatever the units of a model's inputs and channels."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
from sklearn.datasets import load_breast_cancer
from torch import nn

import neurodeploy as nd
from neurodeploy.tasks.held_out import output_error
from neurodeploy_sim.core.errors import RangeError
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.networks import assert_matches_reference
from tests.zoo import Net, apply, seeded

NOISE = np.random.default_rng(0).normal(size=(500, 16)).astype(np.float32)


def outputs(model, inputs):
    with torch.no_grad():
        return model(*map(torch.from_numpy, inputs)).numpy()


def error_of(model, *inputs, **settings):
    """Calibrated on the first half of the samples, and measured on the second."""
    half = len(inputs[0]) // 2
    seen, unseen = tuple(x[:half] for x in inputs), tuple(x[half:] for x in inputs)
    snn = nd.convert(model, seen, **settings)
    return output_error([nd.simulate(snn, unseen).output], [outputs(model, unseen)])


def mlp():
    return seeded(lambda: nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)))


@cache
def table_classifier():
    """Its features run from thousandths to thousands."""
    rows, labels = load_breast_cancer(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(rows))
    rows, labels = rows[order].astype(np.float32), labels[order]
    torch.manual_seed(0)
    model = nn.Sequential(nn.BatchNorm1d(30), nn.Linear(30, 32), nn.ReLU(), nn.Linear(32, 2))
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(150):
        optimiser.zero_grad()
        scores = model(torch.from_numpy(rows[:400]))
        nn.functional.cross_entropy(scores, torch.from_numpy(labels[:400])).backward()
        optimiser.step()
    return model.eval(), rows, labels


def test_a_table_classifier_with_its_scaler_inside_keeps_its_accuracy(tmp_path):
    model, rows, labels = table_classifier()
    nd.save(nd.convert(model, rows[:400]), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    result = nd.parity(model, snn, rows[400:], labels[400:])
    assert result.snn_accuracy >= 0.96 and result.error < 0.03
    assert_matches_reference(CpuEngine(snn), snn, (rows[:2],))
    found = nd.diagnose(model, snn, rows[400:], labels[400:])
    assert found.errors.layers[0].parts["weights"] < 0.05


@pytest.mark.parametrize("target", ["onnx", "snntorch", "lava"])
def test_exports_scale_each_feature_too(target, tmp_path):
    model, rows, _ = table_classifier()
    snn = nd.convert(model, rows[:400] + np.float32(50) * (np.arange(30) == 3), steps=8)
    assert snn.inputs[0].gain.shape == (30, 1, 1)
    # The ONNX export checks itself in onnxruntime, and the others record from the samples.
    assert nd.export(snn, target, tmp_path / "out", rows[:2] if target != "lava" else None).exists()


def test_two_inputs_may_differ_a_thousandfold():
    class Two(nn.Module):
        def __init__(self):
            super().__init__()
            self.rest = mlp()

        def forward(self, small, large):
            return self.rest(torch.cat([small, (large - 5e4) / 1000], 1))

    assert error_of(Two(), NOISE[:, :8], 1000 * NOISE[:, 8:] + 5e4) < 0.04


@pytest.mark.parametrize(
    ("bias", "is_read"), [(100, True), (131_040, False), (-100, True), (-131_040, True)]
)
def test_one_extreme_bias_costs_nothing(bias, is_read):
    model = mlp()
    with torch.no_grad():
        model[0].bias[3] = bias
        model[2].weight[:, 3] *= is_read
    # A channel that is always on has twice the range to cover.
    assert error_of(model, NOISE) < 1.6 * error_of(mlp(), NOISE) < 0.04


def disguised(model, images, rng):
    """The same function of other inputs, with each channel on a scale and offset of its own."""
    model = copy.deepcopy(model)

    def units(count):
        scales = 10 ** rng.uniform(-3, 3, (count, 1, 1))
        offsets = scales * rng.choice([0, 30, -100], (count, 1, 1))
        return (torch.tensor(each, dtype=torch.float32) for each in (scales, offsets))

    scales, offsets = units(images.shape[1])
    images = images * scales.numpy() + offsets.numpy()
    layers = [apply(lambda x, s=scales, o=offsets: (x - o) / s)]
    for layer in model:
        if isinstance(layer, nn.ReLU | nn.LeakyReLU):
            scales, offsets = units(8)
            layers += [apply(lambda x, s=scales: x * s), layer, apply(lambda x, s=scales: x / s)]
        elif isinstance(layer, nn.Identity):  # Between two weighted layers, a relay carries this.
            scales, offsets = units(8)
            layers += [apply(lambda x, s=scales, o=offsets: (x * s + o - o) / s)]
        else:
            layers.append(layer)
    return nn.Sequential(*layers), images


@pytest.mark.parametrize("seed", range(8))
def test_units_that_leave_the_function_unchanged_leave_the_error_so_too(seed):
    rng = np.random.default_rng(seed)
    activation = (nn.ReLU, nn.LeakyReLU)[seed % 2]
    settings = [{}, {"spikes": "graded", "steps": 8}, {"schedule": "phased"}, {"steps": 128}]

    def build():
        first = nn.Conv2d(3, 8, 3, padding=1), activation()
        narrow = nn.Conv2d(8, 8, 3, groups=8), activation(), nn.Conv2d(8, 8, 1), nn.Identity()
        return nn.Sequential(*first, *narrow, nn.Conv2d(8, 8, 3), activation(), nn.Conv2d(8, 4, 2))

    model, images = seeded(build), rng.normal(size=(256, 3, 6, 6)).astype(np.float32)
    how = {"method": "quick", **settings[seed // 2]}
    plain = error_of(model, images, **how)
    assert error_of(*disguised(model, images, rng), **how) < 1.25 * plain + 0.003


@pytest.mark.parametrize("settings", [{}, {"spikes": "graded", "steps": 8}])
def test_a_dead_channel_with_huge_weights_after_it_costs_nothing(settings):
    """As in MobileNetV2, whose BatchNorms divide by the variance of channels that never fire."""

    def build(huge):
        layers = nn.Conv2d(3, 8, 1), nn.ReLU6(), nn.Conv2d(8, 8, 3, 1, 1, groups=8), nn.ReLU6()
        model = seeded(lambda: nn.Sequential(*layers, nn.Conv2d(8, 4, 1)))
        with torch.no_grad():
            model[0].weight[:3], model[0].bias[:3] = 1e-30, -0.1
            model[2].weight[:3] *= huge
            model[2].bias[:3] = torch.tensor([-2, 0.3, 9])
        return model

    images = NOISE.ravel()[: 64 * 108].reshape(64, 3, 6, 6)
    plain, huge = (error_of(build(n), images, method="quick", **settings) for n in (1, 1e4))
    assert huge < 1.2 * plain < 0.15


@pytest.mark.parametrize("size", [14, 56])
@pytest.mark.parametrize("settings", [{}, {"spikes": "graded", "steps": 8}])
def test_squeeze_and_excitation_over_a_large_pool_keeps_its_weights(size, settings):
    def forward(m, x):
        x = m.first(x).relu()
        gate = nn.functional.hardsigmoid(m.up(m.down(x.mean((2, 3), keepdim=True)).relu()))
        return m.last(x * gate)

    def build():
        sizes = {"first": (3, 16), "down": (16, 8), "up": (8, 16), "last": (16, 2)}
        return Net(forward, **{name: nn.Conv2d(*each, 1) for name, each in sizes.items()})

    rng = np.random.default_rng(0)
    images = rng.normal(size=(64, 3, size, size)) + rng.normal(size=(64, 3, 1, 1))
    limit = 0.05 if settings else 0.2
    assert error_of(seeded(build), images.astype(np.float32), method="quick", **settings) < limit


def test_with_a_reset_to_zero_the_error_falls_with_the_steps():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 16), nn.ReLU()
    model = nn.Sequential(*layers, nn.Linear(16, 4))
    images = np.random.default_rng(0).random((400, 2, 6, 6), np.float32)
    few, more, many = (error_of(model, images, reset="zero", steps=n) for n in (32, 128, 2048))
    assert many < 0.12 and many < 0.8 * more < 0.64 * few


@pytest.mark.parametrize("settings", [{"max_steps": 16384}, {"weight_bits": None, "steps": 4096}])
def test_no_number_of_steps_is_too_many_for_the_range(settings):
    assert error_of(mlp(), NOISE[:100], method="quick", **settings) < 0.3


def test_an_ordinary_outlier_has_room_and_an_extreme_one_is_named():
    snn, rows = nd.convert(mlp(), NOISE[:250]), NOISE[250:300].copy()
    rows[7] *= 3 * np.abs(NOISE[:250]).max() / np.abs(rows[7]).max()
    clean = nd.simulate(snn, rows, record="spikes")
    assert clean.answered.all()
    rows[20], rows[41] = 50, 1000
    with pytest.warns(UserWarning, match="2 of 50 samples got no answer.*NaN: 20, 41. Sample 20"):
        run = nd.simulate(snn, rows, record="spikes")
    assert np.isnan(run.output[[20, 41]]).all() and isinstance(run.errors[41], RangeError)
    np.testing.assert_array_equal(run.output[run.answered], clean.output[run.answered])
    with pytest.warns(UserWarning, match="no answer"):
        found, counted = nd.diagnose(mlp(), snn, rows), nd.energy(snn, rows, mlp())
    assert {20, 41} <= set(found.parity.disagreements) and found.parity.unanswered == 2
    assert found.accuracy_check().status != "good"
    assert counted.accumulates == pytest.approx(clean.accumulates[run.answered].mean())
    with pytest.raises(RangeError, match="Sample 0: "), pytest.warns(UserWarning, match="strong"):
        nd.simulate(snn, rows[41:42])


@pytest.mark.parametrize("encoding", ["rate", "poisson"])
def test_a_rate_code_never_cuts_much_off_silently(encoding):
    rows = np.random.default_rng(0).random((200, 16), np.float32)
    snn = nd.convert(mlp(), rows, encoding=encoding, steps=128, method="quick")
    assert nd.simulate(snn, 1.05 * rows).answered.all()
    with pytest.raises(RangeError, match="goes beyond the values"):
        nd.simulate(snn, 3 * rows)
