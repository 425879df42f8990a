import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.analysis import timing
from tests.neurodeploy.analysis.test_energy import IMAGE, tiny_network
from tests.small_classifier import classifier


def test_warm_up_is_left_out_of_the_statistics(monkeypatch):
    clock, durations = [0.0], iter([50, 0.4, 0.3, 0.2, *np.linspace(0.01, 0.21, 21)])
    monkeypatch.setattr(timing, "perf_counter", lambda: clock[0])

    def call(batch):
        clock[0] += next(durations)

    result = timing.Timing("ANN", "any", "CPU").measure(call, [(np.zeros((4, 1)),)], seconds=2.3)
    assert (result.runs, result.median, result.p95) == pytest.approx((21, 0.11, 0.2))
    assert result.samples_per_second == pytest.approx(4 / 0.11)


def test_every_runtime_is_timed_or_says_why_not(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    model, snn, images = classifier()
    threads = torch.get_num_threads()
    result = nd.latency(snn, images[:2], model, batch_size=3, threads=1, seconds=0)
    runtimes = ("PyTorch", "onnxruntime", "NeuroDeploy")
    expected = [(r, s) for r in runtimes for s in ("measured", "not measured: no GPU")]
    assert [(t.runtime, t.status) for t in result.timings] == [*expected, ("Loihi 1", "estimate")]
    assert all(0 < t.median <= t.p95 and t.hardware for t in result.timings[:6:2])
    assert all(t.median is None for t in result.timings[1::2])
    assert torch.get_num_threads() == threads and not model.training


def test_the_chips_time_by_hand():
    result = nd.latency(tiny_network(), IMAGE, seconds=0)
    busiest = 9 * 9.7 + 3 * (30 + 5.1)  # The hidden layer: 9 neurons, and 3 spikes a step.
    last = 3 * 16 + 22 / 4 * 3.1  # In the fifth step only the read-out is at work.
    assert result.latency_steps == 5
    assert result.timings[-1].median * 1e9 == pytest.approx(4 * busiest + last + 5 * 600)


def test_a_model_in_training_is_left_as_it_was():
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 3), torch.nn.BatchNorm2d(2), torch.nn.ReLU())
    images = classifier()[2]
    result = nd.latency(nd.convert(model, images, method="quick"), images, model, seconds=0)
    assert [timing.status for timing in result.timings[:4:2]] == ["measured"] * 2
    assert model.training and not model[1].running_mean.any()
