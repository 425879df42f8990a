"""The kernels that skip what has not changed, against the reference engine."""

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.engines.cpu import CpuEngine, weights
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import assert_matches_reference, random_framed_network, random_inputs
from tests.sim.importers.graphs import netx_sigma_delta
from tests.streams import converted, moving_squares

pytestmark = pytest.mark.filterwarnings("error:.*reference engine runs")


def assert_same_frames(network, frames):
    engines = CpuEngine(network, 2), ReferenceEngine(network)
    ours, wanted = (FramePlayer(network, each, "spikes") for each in engines)
    for frame in frames:
        np.testing.assert_equal(vars(ours.step((frame,))), vars(wanted.step((frame,))))


@pytest.mark.parametrize("seed", range(12))
def test_single_changes_reach_every_neuron_that_they_should(seed, monkeypatch):
    monkeypatch.setattr(weights, "LISTED_OUTPUTS", 4)
    network = random_framed_network(seed, None, remembers=True, delays=seed % 2)
    rng, frames = np.random.default_rng(seed), [random_inputs(network, 2)]
    for _ in range(8):
        frames.append(frames[-1].copy())
        frames[-1].flat[rng.integers(frames[-1].size, size=2)] += 3
    assert_same_frames(network, frames)


def test_a_square_moves_through_a_converted_network():
    assert_same_frames(converted(), moving_squares(2, 14).swapaxes(0, 1))


@pytest.mark.parametrize("size", [3, 40, 2000])
def test_imported_sigma_delta_neurons_have_a_kernel(size, tmp_path):
    network = nd.load(netx_sigma_delta(tmp_path))
    rng = np.random.default_rng(0)
    inputs = (rng.integers(-size, size, (3, 70, 6)) * (rng.random((3, 70, 6)) < 0.3)).astype("f")
    if size < 2000:
        return assert_matches_reference(CpuEngine(network), network, inputs)
    for backend in ("cpu", "reference"):
        with pytest.raises(nd.NeuroDeployError, match="left the chip's range"):
            nd.simulate(network, inputs, backend)


def test_pilotnet_gives_the_references_spikes(data):
    network = nd.load(data / "lava_dl/pilotnet_sdnn/network.net")
    frame = np.load(data / "lava_dl/pilotnet_sdnn/input.npy").T[0]
    frames = np.stack([np.roll(frame, step // 2, -1) for step in range(10)])
    assert_matches_reference(CpuEngine(network), network, frames[None].astype("f"))
