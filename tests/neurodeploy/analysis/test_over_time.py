"""The analyses on clips."""

import json

import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.data import chunks
from tests.streams import converted, moving_squares, small_cnn

CLIPS = moving_squares(3, 10, seed=1)


def test_parity_and_energy_follow_the_frames_however_they_are_cut(monkeypatch):
    snn, run = converted(), nd.simulate(converted(), CLIPS)
    with torch.no_grad():
        wanted = small_cnn()(torch.from_numpy(CLIPS).flatten(0, 1)).numpy().reshape(3, 10, 4)
    errors = np.sqrt(np.square(run.output - wanted).mean((0, 2)) / wanted.var((0, 1)).mean())
    for size in (256, 4):
        monkeypatch.setattr(chunks, "CHUNK_SAMPLES", size)
        parity = nd.parity(small_cnn(), snn, CLIPS, wanted.argmax(-1))
        energy = nd.energy(snn, CLIPS, small_cnn(), ["45nm-fp32"])
        assert (parity.samples, parity.ann_accuracy) == (30, 1)
        np.testing.assert_allclose(parity.over_time.error, errors, rtol=1e-3)
        np.testing.assert_allclose(energy.over_time.events, run.events.sum(-1).mean(0))
        assert np.mean(energy.over_time.joules) == pytest.approx(energy.estimates["45nm-fp32"].snn)
    frames = energy.over_time
    assert frames.later.joules == pytest.approx(np.mean(frames.joules[1:]))
    assert frames.first.joules == pytest.approx(
        nd.energy(snn, CLIPS[:, 0]).estimates["45nm-fp32"].snn
    )
    assert "the first" in str(parity) and json.loads(energy.render("json"))["over_time"]["first"]


def test_latency_times_the_first_frame_apart():
    found = nd.latency(converted(), iter([CLIPS]), seconds=0, threads=1)
    measured = [each.network for each in found.timings if each.device == "CPU" and each.median]
    assert sorted(measured) == ["SNN, first frame", "SNN, later frames"]


def test_deploy_takes_clips_to_the_report_and_through_lava(tmp_path):
    result = nd.deploy(
        small_cnn(), moving_squares(4, 12), CLIPS, tmp_path / "out", None, 3, spikes="sigma-delta"
    )
    assert result.lava.matched and result.lava.spikes
    assert "Energy and error, frame by frame" in (tmp_path / "out/report.html").read_text()
