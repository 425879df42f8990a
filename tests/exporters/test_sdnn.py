"""Sigma-delta networks of stock neurons, in real Lava and in lava-dl's own loader."""

from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.tasks.held_out import output_error
from neurodeploy_exporters import netx
from neurodeploy_exporters.lava import needs_microcode
from tests.exporters.runners import run_netx_files
from tests.streams import converted, moving_squares, small_cnn

pytestmark = pytest.mark.filterwarnings("ignore:The network loses")

CLIP = moving_squares(1, 12, seed=1)


@cache
def chain(pool=nn.AvgPool2d):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), pool(2), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(128, 16), nn.ReLU(), nn.Linear(16, 4)),
    ).eval()
    return model, nd.convert(model, moving_squares(16, 12), spikes="sigma-delta", stock=True)


@pytest.mark.parametrize("pool", [nn.AvgPool2d, nn.MaxPool2d])
def test_they_follow_the_model_on_every_engine(pool, tmp_path):
    (model, snn), clips = chain(pool), moving_squares(6, 12, seed=1)
    nd.save(snn, tmp_path / "net.nir")
    run = nd.simulate(nd.load(tmp_path / "net.nir"), clips, record="spikes")
    np.testing.assert_equal(vars(run), vars(nd.simulate(snn, clips, "reference", record="spikes")))
    wanted = model(torch.from_numpy(clips).flatten(0, 1)).detach().numpy()
    assert output_error([run.output.reshape(-1, 4)], [wanted]) < 0.3 and not needs_microcode(snn)


@pytest.mark.parametrize("stock", [True, False])
def test_a_stream_in_lava_gives_the_same_spikes(stock):
    snn = chain()[1] if stock else converted()
    ours = nd.stream(snn, record="spikes")
    with nd.stream(snn, "lava", record="spikes") as theirs:
        for frames in (CLIP[0, :4], CLIP[0, 6:8]):
            for frame in frames:
                np.testing.assert_equal(vars(theirs.step(frame)), vars(ours.step(frame)))
            for each in (ours, theirs):
                each.reset()


def test_a_chain_runs_in_lava_dl_as_an_sdnn_and_comes_back(tmp_path):
    snn = chain()[1]
    [received] = run_netx_files(path := nd.export(snn, "netx", tmp_path / "net.net", CLIP))
    np.testing.assert_array_equal(netx.output(snn, received), nd.simulate(snn, CLIP).output[0])
    back, feed = nd.load(path, graded_input=True), netx.feed(snn, CLIP).T
    run = nd.simulate(back, feed[None].astype("f"), steps=received.shape[-1], record="spikes")
    np.testing.assert_array_equal(list(run.spikes.values())[-1][0], received.T)


def test_what_stock_neurons_cannot_do_is_refused_by_name(tmp_path):
    with pytest.raises(nd.NeuroDeployError, match="1: Lava's SigmaDelta has no activation but"):
        nd.convert(small_cnn(), moving_squares(4, 12), spikes="sigma-delta", stock=True)
    with pytest.raises(nd.NeuroDeployError, match="Convert with stock=True"):
        nd.export(converted(), "netx", tmp_path / "net.net")
