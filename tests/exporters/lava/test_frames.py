"""Weighted spikes and single messages on real Lava, as stills and from frame to frame."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

import neurodeploy as nd
from neurodeploy_exporters.lava import LavaEngine, export, needs_microcode
from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.errors import RangeError
from neurodeploy_sim.core.simulation import request_for
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.attention_models import model_of, samples_for
from tests.exporters.lava.processes import run
from tests.networks import assert_matches_reference, random_framed_network, random_inputs, run_on


def with_connections(network, change):
    layers = [
        replace(layer, connections=tuple(change(each) for each in layer.connections))
        for layer in network.layers
    ]
    return replace(network, layers=tuple(layers))


def rounding_down(network):
    """Single messages may meet a negative exponent."""
    return with_connections(
        network, lambda x: replace(x, weights=replace(x.weights, exponent=x.weights.exponent - 2))
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_networks_match(seed, python):
    network = random_framed_network(seed, (True, False, None)[seed % 3], depth=4)
    network = rounding_down(network) if seed % 3 == 1 else network
    assert set(needs_microcode(network)) == {x.name for x in network.layers if x.spiking}
    with closing(LavaEngine(network, python)) as engine:
        for batch in range(2):
            assert_matches_reference(engine, network, random_inputs(network, seed=batch))


@pytest.mark.parametrize(("seed", "samples"), [(0, 2), (1, 1), (2, 1)])
def test_frames_follow_each_other(seed, samples, python):
    network = random_framed_network(seed, None, remembers=seed % 2 == 0, delays=seed > 0, depth=2)
    if seed == 1:
        network = with_connections(
            network, lambda x: replace(x, delay=x.delay + (x.source == "input"))
        )
    source, request = network.inputs[0], request_for(network, network.steps, "spikes")
    frames = [
        [encode(source, random_inputs(network, samples, n) - 0.25)] for n in range(4 // samples)
    ]
    with closing(LavaEngine(network, python)) as lava:
        both = [each.start(frames[0], request) for each in (lava, ReferenceEngine(network))]
        processes = set()
        for number, frame in enumerate(frames):
            for running in both if number else ():
                running.next_frame(frame)
            ours, wanted = (running.advance(network.steps) for running in both)
            np.testing.assert_equal(vars(ours), vars(wanted))
            processes.add(frozenset(psutil.Process().children(recursive=True)))
        assert wanted.fired[:, 0].all()
        assert len(processes) == 1 or samples > 1  # One stream needs no second start.


def test_the_bundle_plays_clips(python, tmp_path):
    network = random_framed_network(4, False, remembers=True, depth=1)
    clips = random_inputs(network, 6).reshape(2, 3, *network.inputs[0].source_shape)
    export(network, tmp_path, clips)
    np.save(tmp_path / "clips.npy", clips)
    assert run(python, "run.py", cwd=tmp_path)[1].endswith("3 samples.\n")
    status, text = run(python, "run.py", "clips.npy", cwd=tmp_path)
    assert status == 0, text
    [output] = np.load(tmp_path / "outputs.npz").values()
    np.testing.assert_array_equal(output, nd.simulate(network, clips, "reference").output)


def test_the_bundle_checks_itself_with_lavas_own_models(python, tmp_path):
    network = rounding_down(random_framed_network(5, False, delays=True))
    export(network, tmp_path, random_inputs(network, 2))
    status, text = run(python, tmp_path / "run.py", "--stock-models")
    assert status == 0 and "Every spike matches" in text and "microcode" in text, text


@pytest.mark.parametrize("place", [0, -1])
def test_leaving_the_range_is_an_error(place, python):
    network = random_framed_network(0, depth=1)
    layers = list(network.layers)
    layers[place] = replace(layers[place], bias=layers[place].bias + (1 << 24))
    network = replace(network, layers=tuple(layers))
    with closing(LavaEngine(network, python)) as engine, pytest.raises(RangeError) as caught:
        run_on(engine, network, random_inputs(network, 1))
    assert layers[place].name in str(caught.value)


def test_a_transformer_matches(python):
    given = samples_for("text", 64)
    network = nd.convert(model_of("text"), given, task="regression")
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, given[:2].astype(np.float32))
