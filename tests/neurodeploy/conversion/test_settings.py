"""Neurons, codes, methods, and what bad settings or data are told."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from benchmarks.models import cifar10, mnist, resnet20
from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.neurons import IntegrateAndFire
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.networks import assert_matches_reference
from tests.zoo import ZOO, conv, opened, samples, seeded


def error_of(snn, name):
    unseen = samples(name, 32, seed=1)
    (wanted,) = opened(name).run(unseen)
    return np.sqrt(np.mean((nd.simulate(snn, unseen).output - wanted) ** 2)) / wanted.std()


def convert(name, method="quick", **settings):
    return nd.convert(opened(name), samples(name, 128), method=method, **settings)


@pytest.mark.parametrize(
    ("settings", "spike_range", "limit"),
    [
        ({}, (0, 1), 0.12),
        ({"spikes": "signed"}, (-1, 1), 0.08),
        ({"spikes": "graded", "steps": 4}, (-127, 127), 0.02),
        ({"schedule": "phased"}, (0, 1), 0.1),
        ({"reset": "zero", "steps": 128}, (0, 1), 0.2),
        ({"neuron": nd.LIF(tau=10e-3, dt=1e-3), "steps": 128}, (0, 1), 0.15),
        ({"neuron": nd.LIF(50, 1, refractory=2), "steps": 256, "method": "tuned"}, (0, 1), 0.3),
        ({"neuron": "loihi"}, (0, 1), 0.12),
        ({"encoding": "rate", "steps": 128}, (0, 1), 0.1),
        ({"encoding": "poisson", "steps": 256}, (0, 1), 0.25),
        ({"weight_bits": None}, (0, 1), 0.12),
        ({"weight_bits": 5}, (0, 1), 0.25),
        ({"steps": 2048}, (0, 1), 0.03),
        ({"method": "channel-percentile"}, (0, 1), 0.15),
        ({"method": "layer-percentile"}, (0, 1), 0.2),
    ],
    ids=str,
)
def test_each_setting_gives_its_spikes_and_the_models_values(settings, spike_range, limit):
    snn = convert("conv_grouped", **settings)
    assert {layer.spike_range for layer in snn.layers if layer.spiking} == {spike_range}
    assert error_of(snn, "conv_grouped") < limit
    if snn.is_integer:
        assert_matches_reference(CpuEngine(snn), snn, samples("conv_grouped", 1), steps=4)


@pytest.mark.parametrize(("schedule", "tuning"), [("streaming", "quick"), ("phased", "tuned")])
def test_tuning_beats_percentile_normalisation(schedule, tuning):
    def error(name, method):
        return error_of(convert(name, method, steps=12, schedule=schedule), name)

    # Over several models, because on one as small as these the two can tie.
    names = ("mobilenet_v3", "vgg", "attention_mask", "resnet")
    assert np.mean([error(n, tuning) / error(n, "channel-percentile") for n in names]) < 1


def test_the_spiking_yolo_baseline_converges_on_a_leaky_network():
    few, many = (
        error_of(convert("leaky_relu", "spiking-yolo", steps=n), "leaky_relu") for n in (16, 512)
    )
    assert many < 0.05 < few


def test_sparsity_removes_weights_and_their_accumulates():
    dense, sparse = (convert("conv_dilated", sparsity=share) for share in (0, 0.5))
    before, after = (
        nd.simulate(snn, samples("conv_dilated")).accumulates for snn in (dense, sparse)
    )
    assert after.sum() < 0.7 * before.sum()
    assert 0.49 < np.mean(sparse.layers[1].connections[0].weights.weight == 0) < 0.55


def test_sparsity_holds_without_tuning():
    snn = convert("conv_dilated", "channel-percentile", sparsity=0.5)
    assert 0.49 < np.mean(snn.layers[1].connections[0].weights.weight == 0) < 0.55


def test_numpy_numbers_serve_as_settings(tmp_path):
    snn = convert("relu", steps=np.int64(8), neuron=nd.LIF(np.float32(50), 1))
    nd.save(snn, tmp_path / "net.nir")
    assert nd.load(tmp_path / "net.nir").metadata["conversion"]["steps"] == 8


def test_the_calibration_datas_preprocessing_is_kept(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(8, 3, 12, 12), dtype=np.uint8)
    np.save(tmp_path / "pixels.npy", pixels)
    data = nd.open_data(tmp_path / "pixels.npy", (3, 12, 12), nd.Preprocessing(mean=(0.4,)))
    for given, mean in ((None, [0.4]), (nd.Preprocessing(mean=(0.1,)), [0.1])):
        snn = nd.convert(opened("relu"), data, method="layer-percentile", preprocessing=given)
        assert snn.metadata["preprocessing"]["mean"] == mean


@contextmanager
def doubles_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "defaults", [doubles_by_default, lambda: torch.autocast("cpu"), lambda: torch.device("meta")]
)
def test_the_callers_defaults_for_torch_change_nothing(defaults):
    model, inputs = ZOO["relu"][0](), samples("relu", 128)
    with defaults():
        snn = nd.convert(model, inputs, method="quick")
        assert nd.parity(model, snn, samples("relu")).output_error < 0.2
    assert error_of(snn, "relu") == error_of(convert("relu"), "relu")


def test_the_same_seed_gives_the_same_file(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        with torch.no_grad():  # As users often call it.
            nd.save(convert("resnet", seed=seed), tmp_path / f"{name}.nir")
    a, b, c = ((tmp_path / f"{name}.nir").read_bytes() for name in "abc")
    assert a == b != c


def test_a_channel_that_was_dead_in_calibration_works_later():
    model = nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1, bias=False))
    with torch.no_grad():
        model[0].weight[:], model[0].bias[:] = torch.tensor([1.0, 0.0]), 0
        model[0].weight[0], model[0].bias[0] = torch.tensor([0.0, 1.0]), -1.1
        model[2].weight[:] = 1
    calibration = np.random.default_rng(0).uniform(-1, 1, (256, 2)).astype(np.float32)
    snn = nd.convert(model, calibration, method="quick")
    assert nd.simulate(snn, np.float32([[-1, 1.5]])).output.item() == pytest.approx(0.4, abs=0.06)


@pytest.fixture(scope="module")
def digits(data):
    source = open_model(data / "onnx_models" / "mnist-8.onnx")
    test = mnist("test")[0][:300]
    return source, mnist("train")[0][:400], test, source.run((test,))[0].argmax(axis=1)


def test_auto_takes_more_steps_for_more_agreement(digits):
    source, train, test, answers = digits
    few, many = (
        nd.convert(source, train, steps="auto", agreement=a, method=method, stock=False)
        for a, method in ((0.5, "channel-percentile"), (0.99, "quick"))
    )
    assert few.steps < many.steps <= 32
    assert many.metadata["conversion"]["held_out"]["agreement"] >= 0.99
    assert np.mean(nd.simulate(many, test).output.argmax(axis=1) == answers) >= 0.95


def test_auto_counts_agreement_as_parity_does():
    """Scores of shape (classes, 1, 1) agree in their top class long before their values do."""
    model = seeded(lambda: nn.Sequential(conv(3, 8), nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 5, 1)))
    settings = {"steps": "auto", "agreement": 1, "max_steps": 64, "method": "channel-percentile"}
    snn = nd.convert(model, samples("relu", 16), **settings)
    assert snn.metadata["conversion"]["held_out"]["agreement"] == 1


def test_early_exit_saves_steps_and_keeps_the_answers(digits):
    source, train, test, answers = digits
    snn = nd.convert(source, train, method="quick")
    early, full = nd.simulate(snn, test, early_exit=0.99), nd.simulate(snn, test)
    assert np.mean(early.output.argmax(axis=1) == answers) >= 0.99
    assert early.accumulates.mean() < 0.6 * full.accumulates.mean()
    first = nd.simulate(snn, test[:1], steps=int(early.steps[0]))
    np.testing.assert_array_equal(first.output[0], early.output[0])
    assert first.accumulates[0] == early.accumulates[0]


def test_the_detector_papers_neuron_works_in_thousands_of_steps(digits):
    source, train, test, answers = digits
    snn = nd.convert(source, train[:12], steps=4000, neuron="saliency-detector", method="quick")
    neuron = snn.layers[0].neuron
    assert (neuron.decay, neuron.refractory, neuron.reset) == (4, 100, "zero")
    assert np.mean(nd.simulate(snn, test[:20]).output.argmax(axis=1) == answers[:20]) >= 0.9


def test_resnet20_converts_as_written(data):
    images, _ = cifar10("test")
    model = open_model(resnet20(), images[:2])
    snn = nd.convert(model, cifar10("calibration")[0][:128], method="quick")
    assert all(isinstance(layer.neuron, IntegrateAndFire) for layer in snn.layers[:-1])
    assert nd.parity(model, snn, images[:400]).agreement >= 0.94
    assert snn.metadata["conversion"]["held_out"]["error"] < 0.17  # Untuned, it is about 0.2.


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("relu", {"steps": 0}, "steps is 0"),
        ("relu", {"steps": "many"}, "steps is 'many'"),
        ("relu", {"spikes": "ternary"}, "spikes is 'ternary'. Choose from"),
        ("relu", {"neuron": "fast"}, "neuron is 'fast'"),
        ("relu", {"neuron": "saliency-detector"}, "refractory period is 100 steps"),
        ("relu", {"reset": "zero", "schedule": "phased"}, "needs binary spikes and the streaming"),
        ("relu", {"seed": -1}, "seed is -1"),
        ("relu", {"max_steps": 64.5}, "max_steps is 64.5"),
        ("relu", {"weight_bits": 4.0}, "weight_bits is 4.0"),
        ("relu", {"sparsity": "half"}, "sparsity is 'half'"),
        ("relu", {"device": "tpu"}, "device is 'tpu'"),
        ("leaky_relu", {"spikes": "binary"}, "values can be negative"),
        ("sigmoid", {"reset": "zero"}, "not a ReLU"),
    ],
)
def test_bad_settings_are_named(name, settings, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        convert(name, **settings)


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (None, "calibration data is missing"),
        ("train.npz", "`open_data` reads a file"),
        ([], "holds no samples"),
        (np.zeros((0, 3, 12, 12)), "holds no samples"),
        (np.full((4, 3, 12, 12), np.nan), "Sample 0 of the calibration data holds NaN"),
        (np.zeros((4, 3, 12, 12)), "Every value of the calibration data is 0"),
        (np.ones((4, 12, 12, 3)), "axes are in another order"),
    ],
)
def test_bad_calibration_data_is_named(calibration, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.convert(opened("relu"), calibration)


def test_a_data_loader_and_a_generator_serve_as_well_as_an_array():
    (images,) = samples("relu", 24)
    labelled = torch.utils.data.TensorDataset(torch.from_numpy(images), torch.zeros(24))
    buffer = np.empty_like(images[:8])
    refilled = (np.positive(part, out=buffer) for part in np.split(images, 3))
    forms = images, torch.utils.data.DataLoader(labelled, 5), refilled
    first, *others = (
        nd.simulate(nd.convert(opened("relu"), f, method="quick"), images) for f in forms
    )
    for other in others:
        np.testing.assert_array_equal(other.output, first.output)
