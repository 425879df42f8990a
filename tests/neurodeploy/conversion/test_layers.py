"""Settings for single layers, a chip's formats, and what a layer records of its source."""

from dataclasses import replace

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.conversion.settings import Settings
from neurodeploy_sim.core.formats import Formats
from tests.small_classifier import classifier


def convert(**settings):
    model, _, images = classifier()
    return nd.convert(model, images, method="channel-percentile", **settings)


def test_layers_take_their_own_settings_by_name_or_pattern_and_keep_them(tmp_path):
    layers = {"[13]": {"weight_bits": 6}, "3": {"spikes": "signed", "weight_bits": 5}}
    nd.save(convert(layers=layers), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    assert [each.spike_range for each in snn.layers[:2]] == [(0, 1), (-1, 1)]
    greatest = [abs(each.weights.weight).max() for _, each in snn.connections]
    assert greatest[0] < 32 and greatest[1] < 16 and greatest[2] > 64
    assert snn.metadata["conversion"]["codes"]["3"]["weight_bits"] == 5
    assert Settings.stored_in(snn).layers == layers


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ({"conv9": {"spikes": "signed"}}, "'conv9', which matches no layer"),
        ({"1": {"steps": 4}}, "Give a dict with any of spikes"),
        ({"1": {"spikes": "loud"}}, "spikes is 'loud'"),
    ],
)
def test_bad_layer_settings_are_named(layers, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        convert(layers=layers)


def test_a_network_keeps_to_its_chips_formats(tmp_path):
    (chip := tmp_path / "narrow.toml").write_text(
        'source = "x"\ncores = 4\ncompartments = 512\nsynapse_bytes = 65536\n'
        "[formats]\nstate_bits = 20\nweight_bits = 6\ninput_bits = 10\n"
    )
    nd.save(convert(chip=chip), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    assert snn.formats == Formats(20, 6, 10) and snn.state_limit == 1 << 19
    assert max(abs(each.weights.weight).max() for _, each in snn.connections) < 32
    with pytest.raises(nd.NeuroDeployError, match="its weights exceed 4 bits"):
        replace(snn, formats=Formats(weight_bits=4))


def test_parity_follows_a_layer_that_has_lost_channels():
    model, snn, images = classifier()
    first, second, last = snn.layers
    kept = np.array([0, 2, 3, 5])

    def with_weight(layer, weight):
        (each,) = layer.connections
        return (replace(each, weights=replace(each.weights, weight=weight(each.weights.weight))),)

    first = replace(
        first,
        shape=(len(kept), *first.shape[1:]),
        neuron=replace(first.neuron, initial=first.neuron.initial[kept]),
        connections=with_weight(first, lambda weight: weight[kept]),
        bias=first.bias[:, kept],
        scale=first.scale[kept],
        channels=kept,
    )
    second = replace(second, connections=with_weight(second, lambda weight: weight[:, kept]))
    found = nd.diagnose(model, replace(snn, layers=(first, second, last)), images).parity
    assert found.layers[0].neurons == 4 * 48 and found.layers[0].correlation > 0.99


def test_parity_pairs_layers_that_record_no_tensor_as_format_1_does():
    model, snn, images = classifier()
    older = replace(snn, layers=tuple(replace(each, tensor=None) for each in snn.layers))
    assert nd.parity(model, older, images).layers == nd.parity(model, snn, images).layers
