"""The surrogate gradients, the rounding and the augmentation that tuning rests on."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch import nn

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.conversion.calibration.samples import Samples, augmented
from neurodeploy.conversion.lowering.lower import lower
from neurodeploy.conversion.lowering.rates import RateModel, deliver
from neurodeploy.conversion.rounding import kernel_inputs, round_weights
from neurodeploy.conversion.settings import RECIPES
from neurodeploy.conversion.tuning.surrogate import SOFTNESS, MonotonicCount, StraightThrough
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.layers import Input
from tests.zoo import opened, samples, seeded


def leaves(seed, batch):
    torch.manual_seed(seed)
    wanted, scale, initial = torch.randn(batch, 3, 2, 2), *torch.rand(2, 3, 1, 1).add(0.3)
    return [each.double().requires_grad_() for each in (wanted, scale, initial)]


def straight(value, slope):
    """`value`, with the gradient of `slope`."""
    return slope + (value - slope).detach()


def assert_same_gradients(ours, theirs, inputs):
    torch.testing.assert_close(ours, theirs)
    direction = torch.randn_like(ours)
    pairs = (torch.autograd.grad(each, inputs, direction) for each in (ours, theirs))
    for found, expected in zip(*pairs, strict=True):
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("seed", range(3))
def test_the_straight_through_gradient_is_that_of_a_clipped_rate(seed):
    wanted, scale, _ = leaves(seed, 4)
    rates = (wanted / scale).clamp(-1, 1).mul(8).round().div(8).detach()
    expected = straight(rates, (wanted / scale).clamp(-1, 1)) * scale
    assert_same_gradients(StraightThrough.apply(wanted, scale, rates, 1), expected, (wanted, scale))


@pytest.mark.parametrize("seed", range(3))
def test_the_monotonic_gradient_is_that_of_a_soft_running_count(seed):
    steps, (wanted, scale, initial) = (2, 5, 9), leaves(seed, 6)
    rates = torch.rand_like(wanted)
    count, before, parts = 0, 0, []
    for now, drive, rate in zip(steps, wanted.chunk(3), rates.chunk(3), strict=True):
        owed = drive / scale * now + initial - 0.5 - count
        ends = (nn.functional.softplus(owed - top, 1 / SOFTNESS, 500) for top in (0, now - before))
        count, before = straight(rate * now, count + next(ends) - next(ends)), now
        parts.append(count / now * scale)
    ours = MonotonicCount.apply(wanted, scale, initial, rates, steps)
    assert_same_gradients(ours, torch.cat(parts), (wanted, scale, initial))


def test_error_feedback_beats_plain_rounding_on_unseen_images():
    noise = np.random.default_rng(0).normal(size=(64, 3, 12, 12))
    images = gaussian_filter(noise + noise[:, :1], (0, 0, 1.5, 1.5)).astype(np.float32)
    model = RateModel(lower(open_model(seeded(lambda: nn.Conv2d(3, 16, 3)), images).graph))
    ((connection, weight),) = model.weights.items()
    seen = kernel_inputs(model, [(images[:32],)])[connection]
    mantissas, unseen = weight * 7 / weight.abs().max(), torch.tensor(images[32:])

    def error(feedback):
        rounded = round_weights(mantissas, 7, replace(seen, feedback=feedback), torch.ones(3))
        assert rounded.equal(rounded.round().clamp(-7, 7))
        return deliver(connection, rounded - mantissas, unseen).std()

    assert error(seen.feedback) < 0.4 * error(None)


@pytest.mark.parametrize(("name", "share"), [("vgg", 1), ("resnet", 0.9)])
def test_tuning_beats_the_same_network_untuned(name, share, monkeypatch):
    source, unseen = opened(name), samples(name, 64, seed=1)

    def error():
        snn = nd.convert(source, samples(name, 128), steps=8, stock=False)
        return np.std(nd.simulate(snn, unseen).output - source.run(unseen)[0])

    tuned = error()
    monkeypatch.setitem(RECIPES, "tuned", replace(RECIPES["tuned"], seconds=(0, 0)))
    assert tuned < share * error()


@pytest.mark.parametrize(
    ("shape", "from_pixels", "moves"),
    [
        ((1, 9, 9), False, False),
        ((3, 1, 16), True, False),
        ((1, 9, 9), True, True),
        ((3, 9, 9), False, True),
    ],
)
def test_only_images_are_mirrored_and_shifted(shape, from_pixels, moves):
    spots = np.zeros((4, *shape), np.float32)
    spots[..., 0, 1] = 1
    inputs, rng = (Input("x", shape, shape),), np.random.default_rng(0)
    (made,) = augmented(rng, Samples((spots,)), inputs, 16, Task(), from_pixels)
    assert (made != spots[0]).any() == moves
