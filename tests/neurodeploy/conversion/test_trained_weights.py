import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import neurodeploy as nd
from neurodeploy.conversion.quantisation.trained import integers_in

SAMPLES = np.random.default_rng(0).standard_normal((100, 12), np.float32)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 128), st.integers(0, 999))
def test_integers_are_found_behind_any_scales_and_not_in_real_numbers(top, seed):
    rng = np.random.default_rng(seed)
    whole = rng.integers(-top, top + 1, (5, 30, 1, 1))
    whole[:, 0], whole[2] = 1, 0
    scales = rng.choice([-1, 1], (5, 1, 1, 1)) * 10 ** rng.uniform(-12, 6, (5, 1, 1, 1))
    assert np.array_equal(integers_in(np.float32(whole * scales)), whole * np.sign(scales))
    assert integers_in(rng.standard_normal((5, 3, 1, 1), np.float32)) is None


def quantised(top):
    """A model whose weights are integers up to `top`, with a scale for each output; and those."""
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 24), nn.ReLU(), nn.Linear(24, 4)
    )
    integers = []
    for layer in model[::2]:
        step = layer.weight.detach().abs().amax(dim=1, keepdim=True) / top
        integers.append((layer.weight.detach() / step).round())
        unread = ~integers[-1].any(dim=0)  # Such a channel would be taken out.
        integers[-1][0, unread] = 1
        layer.weight.data = integers[-1] * step
    return model, [each.numpy() for each in integers]


def unchanged(snn, integers):
    found = [each.connections[0].weights.weight for each in snn.layers[-3:]]
    return [np.array_equal(x.reshape(len(x), -1), y) for x, y in zip(found, integers, strict=True)]


@pytest.mark.parametrize("top", [1, 7, 127])
@pytest.mark.parametrize("spikes", ["weighted", "one-message", "graded"])
def test_the_network_has_the_trained_integers(spikes, top):
    model, integers = quantised(top)
    snn = nd.convert(model, SAMPLES, spikes=spikes, method="quick")
    record, count = snn.metadata["conversion"], sum(map(np.count_nonzero, integers))
    assert unchanged(snn, integers) == [True] * 3
    assert record["trained_weights"] == {"kept": count, "total": count}
    assert record["held_out"]["error"] < 0.1


@pytest.mark.parametrize(
    "stated", [{"keep_weights": False}, {"weight_bits": 6}, {"spikes": "binary"}]
)
def test_otherwise_they_are_rounded_again_and_the_count_says_so(stated):
    model, integers = quantised(127)
    snn = nd.convert(model, SAMPLES, **{"spikes": "weighted", "method": "quick"} | stated)
    counts = snn.metadata["conversion"]["trained_weights"]
    assert not any(unchanged(snn, integers)[1:]) and counts["kept"] < counts["total"] / 2
