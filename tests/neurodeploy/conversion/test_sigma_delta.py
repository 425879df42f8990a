"""Converting for streams, against the source model in PyTorch."""

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.conversion import settings
from neurodeploy.conversion.calibration import changes
from neurodeploy.tasks.held_out import output_error
from tests.streams import converted, moving_squares, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore:The network loses")


def errors(model, snn, clips, parts=(slice(None),)):
    with torch.no_grad():
        wanted = model(torch.from_numpy(clips).flatten(0, 1)).unflatten(0, clips.shape[:2]).numpy()
    run = nd.simulate(snn, clips)
    pairs = ([x[:, part].reshape(-1, x.shape[-1]) for x in (run.output, wanted)] for part in parts)
    return [output_error([ours], [theirs]) for ours, theirs in pairs], run


def test_later_frames_are_cheap_and_the_error_does_not_drift():
    snn, clips = converted(), moving_squares(3, 480, seed=1)
    (early, late), run = errors(small_cnn(), snn, clips, (slice(12, 60), slice(-48, None)))
    assert early < 0.25 and late < 1.25 * early
    assert run.macs[:, 1:].mean() < 0.3 * run.macs[:, 0].mean()
    assert snn.metadata["conversion"]["held_out"]["error"] == pytest.approx(early, rel=0.7)


def test_an_unchanged_frame_costs_nothing_but_the_hosts_part(tmp_path):
    nd.save(converted(), tmp_path / "net.nir")
    snn, clip = nd.load(tmp_path / "net.nir"), moving_squares(1, 1, seed=2).repeat(3, axis=1)
    assert snn.inputs[0].band == converted().inputs[0].band
    run = nd.simulate(snn, clip)
    assert not (run.events[0, 1:].any() or run.woken[0, 1:].any()) and run.events[0, 0].all()
    np.testing.assert_array_equal(run.output[0, 2], run.output[0, 0])
    # Two additions for each input value, and a MAC for each output.
    later = nd.energy(snn, clip).over_time.later
    assert later.joules == pytest.approx((2 * clip[0, 0].size * 0.9 + 4 * 4.6) * 1e-12, rel=0.01)


def test_stills_calibrate_too_and_the_tolerance_trades_error_for_events():
    stills, clips = moving_squares(60, 1)[:, 0], moving_squares(4, 24, seed=1)
    networks = (
        nd.convert(small_cnn(), stills, spikes="sigma-delta", tolerance=x) for x in (0.03, 0.3)
    )
    ((fine,), dear), ((coarse,), cheap) = (errors(small_cnn(), x, clips) for x in networks)
    assert fine < 0.1 and fine < coarse / 3
    assert cheap.macs[:, 1:].mean() < 0.8 * dear.macs[:, 1:].mean()


def test_a_band_within_one_grey_level_is_not_taken_for_harmless(monkeypatch):
    monkeypatch.setattr(changes, "ROUNDS", 3)  # The last then tries half a grey level.
    still = moving_squares(1, 1)
    flicker = np.random.default_rng(0).integers(3, size=(8, 12, *still.shape[2:]))
    clips = (still - flicker / 255).astype(np.float32)
    (source,) = nd.convert(small_cnn(), clips, spikes="sigma-delta", tolerance=0.1).inputs
    assert source.band * source.scale < 2 / 255


def test_a_model_that_takes_any_leading_axes_is_given_frames():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.Tanh(), nn.Linear(32, 3))
    walks = np.random.default_rng(0).normal(0, 0.1, (12, 30, 12)).cumsum(1).astype(np.float32)
    snn = nd.convert(model, (each[None] for each in walks[:8]), spikes="sigma-delta")
    assert snn.inputs[0].source_shape == (12,)
    assert errors(model, snn, walks[8:])[0][0] < 0.2


def test_optimise_chooses_the_dead_bands_when_given_clips():
    clips, unseen = moving_squares(16, 12), moving_squares(4, 24, seed=1)
    loose, tight = (nd.optimise(small_cnn(), clips, x, task="regression") for x in (0.7, 0.96))
    ((coarse,), cheap), ((fine,), dear) = (errors(small_cnn(), x, unseen) for x in (loose, tight))
    assert loose.remembers and fine < 0.06 and coarse < 0.45
    assert cheap.macs[:, 1:].mean() < 0.8 * dear.macs[:, 1:].mean()


def test_the_default_narrows_the_bands_until_the_error_is_small(monkeypatch):
    monkeypatch.setattr(settings, "STREAM_TOLERANCE", 0.6)
    snn = nd.convert(small_cnn(), moving_squares(8, 12), spikes="sigma-delta", task="regression")
    record = snn.metadata["conversion"]
    assert record["tolerance"] < 0.6 and record["held_out"]["error"] <= 0.15


def test_the_range_of_a_message_sets_no_floor_under_the_bands():
    def widths(tolerance):
        clips = moving_squares(8, 12)
        snn = nd.convert(small_cnn(), clips, spikes="sigma-delta", tolerance=tolerance)
        return [x.neuron.band // 16 for x in snn.layers if x.spiking and not x.neuron.pool]

    assert set(widths(0.15)) == {8} and max(widths(0.0001)) < 4


def test_too_few_frames_are_refused():
    with pytest.raises(nd.NeuroDeployError, match="3 frames, too few"):
        nd.convert(small_cnn(), moving_squares(1, 3), spikes="sigma-delta")
