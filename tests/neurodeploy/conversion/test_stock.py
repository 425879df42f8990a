"""Conversion to stock neurons alone."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from torch import nn

import neurodeploy as nd
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.errors import RangeError, UnsupportedError
from neurodeploy_sim.core.stock_neurons import Adder, Comparator, Multiplier
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.exporters.runners import in_onnx
from tests.networks import assert_matches_reference, assert_same_run, run_on
from tests.zoo import ZOO, opened, samples, seeded


@cache
def graded(name):
    calibration = samples(name, 48)
    source = opened(name)
    return source, nd.convert(source, calibration, stock=True, spikes="one-message", tolerance=0.02)


@pytest.mark.parametrize(
    "name", ["relu6", "leaky_relu", "hardswish", "norm_before_pool", "resnet", "squeeze_excite"]
)
def test_graded_networks_keep_their_outputs_and_the_chips_ranges(name):
    (source, snn), unseen = graded(name), samples(name, 8, seed=1)
    [wanted] = source.run(unseen)
    assert np.sqrt(np.mean((nd.simulate(snn, unseen).output - wanted) ** 2)) < 0.04 * wanted.std()
    assert not needs_microcode(snn)
    assert all(0 <= x.weights.exponent <= 8 for _, x in snn.connections if not snn.on_host(x))
    assert_matches_reference(CpuEngine(snn), snn, tuple(each[:1] for each in unseen))


@pytest.mark.parametrize(
    "name, kinds",
    [
        ("relu", [Multiplier, Comparator, Multiplier]),
        ("leaky_relu", [Multiplier, Comparator, Multiplier]),
        ("relu6", [Multiplier, Comparator, Comparator, Multiplier, Adder]),
    ],
)
def test_an_activation_takes_few_stages_and_parity_finds_its_last(name, kinds):
    source, snn = graded(name)
    own = [layer for layer in snn.layers if layer.spiking][-len(kinds) :]
    assert [type(layer.neuron) for layer in own] == kinds
    compared = {each.name: each for each in nd.parity(source, snn, samples(name, 4, seed=1)).layers}
    assert compared[own[-1].name].correlation > 0.99


def test_a_relu6_clips_where_the_calibration_data_never_made_it():
    model = seeded(lambda: nn.Sequential(nn.Linear(1, 1), nn.ReLU6(), nn.Linear(1, 1)))
    for each in model[::2]:
        nn.init.ones_(each.weight), nn.init.zeros_(each.bias)
    calibration = np.linspace(-4, 4, 64, dtype=np.float32)[:, None]
    snn = nd.convert(model, calibration, stock=True, spikes="one-message", tolerance=0.005)
    outputs = nd.simulate(snn, np.float32([[-7], [2], [5.5], [7]])).output.ravel()
    np.testing.assert_allclose(outputs, [0, 2, 5.5, 6], atol=0.05)


@pytest.mark.parametrize("engine", [CpuEngine, ReferenceEngine])
@pytest.mark.parametrize("place, excess", [(-2, 1 << 14), (-4, 1 << 16), (-3, 1 << 14)])
def test_a_number_that_does_not_fit_is_an_error_not_a_clipped_one(engine, place, excess):
    layers = list((snn := graded("relu6")[1]).layers)
    layers[place] = replace(layers[place], bias=layers[place].bias + excess)
    snn = replace(snn, layers=tuple(layers))
    with pytest.raises(RangeError) as caught:
        run_on(engine(snn), snn, samples("relu6", 1))
    assert caught.value.args[0] == layers[place].name


def test_it_is_stored_exported_and_priced(tmp_path):
    (source, snn), inputs = graded("relu6"), samples("relu6", 2, seed=1)
    nd.save(snn, tmp_path / "stock.nir")
    loaded, run = nd.load(tmp_path / "stock.nir"), run_on(CpuEngine(snn), snn, inputs)
    assert_same_run(run_on(CpuEngine(loaded), loaded, inputs), run)
    np.testing.assert_array_equal(in_onnx(snn, inputs[0], tmp_path)[0], run.output)
    assert all(layer.name in str(nd.energy(snn, inputs, source).to_dict()) for layer in snn.layers)


@pytest.mark.parametrize("name, framed", [("relu", False), ("leaky_relu", True)])
def test_binary_spikes_come_first(name, framed):
    snn = nd.convert(opened(name), samples(name, 48), stock=True, method="quick")
    assert snn.is_framed == framed and not needs_microcode(snn)


def test_a_rate_code_is_refused_by_layer_with_the_remedy():
    model, inputs = ZOO["leaky_relu"][0](), samples("leaky_relu")
    with pytest.raises(UnsupportedError, match="one-message") as refusal:
        nd.convert(model, inputs, stock=True, steps=16)
    signed = {each.name for each in nd.inspect(model, inputs).layers if each.spikes == "signed"}
    assert set(refusal.value.blockers) == signed


@pytest.mark.parametrize(
    "settings",
    [
        {"spikes": "weighted"},
        {"spikes": "graded"},
        {"layers": {"*": {"spikes": "signed"}}},
        {"weight_bits": None},
        {"neuron": nd.LIF(tau=10, dt=1, refractory=2)},
    ],
)
def test_settings_that_need_microcode_are_refused_before_any_work(settings):
    with pytest.raises(nd.NeuroDeployError, match="stock neurons cannot have"):
        nd.convert("no such model", None, stock=True, **settings)
