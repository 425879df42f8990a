"""`stream`, and `simulate` on clips."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster

import neurodeploy as nd
from neurodeploy.data import chunks
from neurodeploy_sim.core.simulation import join_runs, map_run
from tests.networks import random_clips, random_framed_network, random_inputs, random_network
from tests.sim.importers.graphs import netx_sigma_delta, recurrent, spikes

KINDS = {
    "sigma-delta": {"remembers": True},
    "recurrent": {"delays": True},
    "both": {"remembers": True, "delays": True},
}


def without_bands(network):
    layers = [
        replace(x, neuron=replace(x.neuron, band=0)) if x.spiking else x for x in network.layers
    ]
    return replace(network, inputs=(replace(network.inputs[0], band=0),), layers=tuple(layers))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(3))
def test_a_stream_gives_what_its_clip_does_on_every_engine(kind, seed):
    network = random_framed_network(seed, None, **KINDS[kind])
    clips = random_clips(network, 2, 5)
    wanted = nd.simulate(network, clips, "reference", record="spikes")
    assert wanted.output.shape[:2] == wanted.macs.shape == (2, 5)
    with nd.stream(network, record="spikes") as running:
        for number, clip in enumerate(clips):
            for t, frame in enumerate(clip):
                one = map_run(wanted, lambda x, at=(number, slice(t, t + 1)): x[at])
                np.testing.assert_equal(vars(running.step(frame)), vars(one))
            running.reset()


@pytest.mark.parametrize("seed", range(4))
def test_changes_add_up_to_what_a_still_gives_however_long_the_stream(seed):
    network = without_bands(random_framed_network(seed, False, remembers=True))
    (clip,) = random_clips(network, 1, 300)
    np.testing.assert_array_equal(
        nd.simulate(network, clip[None]).output[0], nd.simulate(network, clip).output
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_frame_within_the_inputs_band_causes_no_event(seed):
    network = random_framed_network(seed, None, remembers=True)
    source, running = network.inputs[0], nd.stream(network)
    frame = np.rint(random_inputs(network, 1)[0] / source.scale) * source.scale
    first = running.step(frame)
    for levels in (0, 1, -2, 2):
        run = running.step(frame + levels * source.scale)
        assert not run.events.any() and not run.fired.any()
        np.testing.assert_array_equal(run.output, first.output)
    # Small changes add up, until they reach the band.
    assert running.step(frame + source.band * source.scale).events[0, 0] > 0


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "dashboard_address": None, "protocol": "inproc://"}
    with LocalCluster(2, **options) as workers, Client(workers, set_as_default=False) as connected:
        yield connected


@pytest.mark.parametrize("kind", [*KINDS, "stills"])
def test_answers_do_not_depend_on_how_clips_are_cut_or_where_they_run(kind, client, monkeypatch):
    network = random_framed_network(1, None, **KINDS.get(kind, {}))
    clips = random_clips(network, 3, 7) if kind in KINDS else random_inputs(network, 9)
    wanted = vars(nd.simulate(network, clips, record=True))
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 4)
    np.testing.assert_equal(vars(nd.simulate(network, clips, record=True)), wanted)
    spread = nd.simulate(network, clips, record=True, scheduler=client)
    np.testing.assert_equal(vars(spread), wanted)


def test_networks_without_state_take_each_frame_as_a_still():
    for network in (random_framed_network(2), random_network(2)):
        frames, running = random_inputs(network, 3), nd.stream(network)
        outputs = [running.step(frame).output[0] for frame in frames]
        np.testing.assert_array_equal(outputs, nd.simulate(network, frames).output)


@pytest.mark.parametrize("kind", ["sigma-delta", "recurrent"])
def test_a_frame_out_of_range_gets_no_answer(kind):
    network = random_framed_network(3, None, **KINDS[kind])
    assert network.has_delays == (kind == "recurrent")
    clips = random_clips(network, 2, 4)
    wanted = nd.simulate(network, clips).output
    clips[1, 2, 0, 0, 0] = 1e6
    with pytest.warns(UserWarning, match="Sample 6: Input 'input'"):
        run = nd.simulate(network, clips)
    assert run.answered.tolist() == [[True] * 4, [True, True, False, kind == "sigma-delta"]]
    np.testing.assert_array_equal(run.output[0], wanted[0])
    running = nd.stream(network)
    running.step(clips[1, 0])
    with pytest.raises(nd.NeuroDeployError, match="goes beyond"):
        running.step(clips[1, 2])
    np.testing.assert_array_equal(running.step(clips[1, 1]).output[0], wanted[1, 1])


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("kind", ["sigma-delta", "leaky"])
def test_an_imported_network_takes_a_time_step_at_a_time(kind, backend, tmp_path):
    network = nd.load(netx_sigma_delta(tmp_path)) if kind == "sigma-delta" else recurrent(tmp_path)
    train = 1.0 * spikes(1, 40, *network.inputs[0].source_shape)
    wanted = nd.simulate(network, train, record="spikes")
    running = nd.stream(network, backend, record="spikes")
    for _ in range(2):
        run = join_runs(map(running.step, train[0]))
        for name, each in wanted.spikes.items():
            np.testing.assert_allclose(run.spikes[name][:, 0], each[0], atol=1e-6)
        np.testing.assert_array_equal(run.events.sum(0), wanted.events[0])
        np.testing.assert_allclose(run.outputs[0].mean(0), wanted.outputs[0][0], 1e-5, 1e-6)
        running.reset()


def test_memory_stays_flat():
    network = random_framed_network(0, None, remembers=True)
    running, (clip,) = nd.stream(network, threads=1), random_clips(network, 1, 100)
    tracemalloc.start()
    held = []
    for _ in range(3):
        for frame in clip:
            running.step(frame)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < 20 * clip[0].nbytes + 20_000


def test_misuse_is_named():
    network = random_framed_network(0, None, remembers=True)
    clips = random_clips(network, 2, 3)
    with nd.stream(network) as running:
        with pytest.raises(nd.NeuroDeployError, match="takes one frame"):
            running.step(clips[0])
        with pytest.raises(nd.NeuroDeployError, match="NaN"):
            running.step(clips[0, 0] * np.nan)
    with pytest.raises(nd.NeuroDeployError, match="closed"):
        running.step(clips[0, 0])
    with pytest.raises(nd.NeuroDeployError, match="differ in length"):
        nd.simulate(network, [clips, clips[:, :2]])
    with pytest.raises(nd.NeuroDeployError, match="no back end"):
        nd.stream(network, "tpu")
