import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import neurodeploy as nd
from neurodeploy.data import chunks
from tests.small_classifier import ann_outputs, classifier

LABELS = np.random.default_rng(0).integers(4, size=40)


def test_figures_equal_a_direct_calculation(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 16)
    model, snn, images = classifier()
    result = nd.parity(model, snn, images, LABELS, steps=4)
    run, wanted = nd.simulate(snn, images, steps=4, record=True), ann_outputs(model, images)
    same = run.output.argmax(1) == wanted.argmax(1)
    assert 0 < result.agreement == same.mean() < 1
    assert result.disagreements == np.flatnonzero(~same).tolist()
    assert result.ann_accuracy == (wanted.argmax(1) == LABELS).mean()
    assert result.snn_accuracy == (run.output.argmax(1) == LABELS).mean()
    error = np.linalg.norm(run.output - wanted) / np.linalg.norm(wanted)
    assert result.output_error == pytest.approx(error, 1e-4)
    assert result.max_output_error == pytest.approx(np.abs(run.output - wanted).max(), 1e-4)
    for layer, depth in zip(result.layers, (2, 4), strict=True):
        rates, activations = run.spike_counts[layer.name] / 4, ann_outputs(model[:depth], images)
        values = rates * snn[layer.name].scale
        assert layer.firing_rate == pytest.approx(rates.mean())
        assert layer.ann_mean == pytest.approx(activations.mean(), 1e-4)
        expected = np.corrcoef(values.ravel(), activations.ravel())[0, 1]
        assert layer.correlation == pytest.approx(expected, 1e-4)
    assert json.loads(result.render("json"))["layers"][1]["error"] == result.layers[1].error


def test_a_sweep_reads_a_generator_once_and_equals_single_runs():
    model, snn, images = classifier()
    result = nd.parity(model, snn, (part for part in np.split(images, 4)), LABELS, [64, 4, 32])
    assert [each.steps for each in result.sweep] == [4, 32, 64]
    assert result.steps == 32 and result.sweep[0].output_error > 3 * result.output_error
    single = nd.parity(model, snn, images, LABELS, 4).sweep[0]
    assert vars(result.sweep[0]) == pytest.approx(vars(single), 1e-5)


def test_a_sweep_in_one_run_equals_the_reference_engines_and_a_large_layer_is_sampled(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 8)
    model, snn, images = classifier()
    monkeypatch.setattr("neurodeploy.analysis.comparison.COMPARED_VALUES", sum(snn.sizes) // 10)
    result = nd.parity(model, snn, images, LABELS, [3, 32, 40])
    for each in result.sweep:
        alone = nd.parity(model, snn, images, LABELS, each.steps, backend="reference")
        assert vars(each) == pytest.approx(vars(alone.sweep[0]), 1e-6)
    compared = ann_outputs(model[:2], images[[0, 1, 2, 3, 10, 20, 30]])
    assert result.layers[0].ann_mean == pytest.approx(compared.mean(), 1e-5)


def test_labels_may_be_a_loaders_a_list_or_one_hot(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SAMPLES", 4)
    model, snn, images = classifier()
    labels = ann_outputs(model, images).argmax(1)
    loader = DataLoader(TensorDataset(torch.from_numpy(images), torch.from_numpy(labels)), 7)
    for data in ((loader,), (images, labels.tolist()), (images, np.eye(4)[labels])):
        assert nd.parity(model, snn, *data).ann_accuracy == 1
    assert nd.parity(model, snn, images).ann_accuracy is None


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[:-1], "39 labels"),
        (np.tile(LABELS, 2), "80 labels for 40"),
        (LABELS + 1, "run from 0 to 3"),
        (["cat"] * 40, "class numbers"),
    ],
)
def test_wrong_labels_are_refused(labels, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.parity(*classifier(), labels)


def test_a_damaged_layer_shows_and_the_one_before_it_does_not():
    model, snn, images = classifier()
    first, second, last = snn.layers
    damaged = replace(second, bias=second.bias + int(second.neuron.threshold) // 2)
    result = nd.parity(model, replace(snn, layers=(first, damaged, last)), images)
    assert result.layers[0].error < 0.1 and result.layers[1].error > 0.5


def test_maps_are_compared_by_value_and_another_model_is_refused():
    _, snn, images = classifier()
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1))
    result = nd.parity(model, nd.convert(model, images[10:], method="quick"), images[:10])
    assert result.agreement is None and result.output_error < 0.1
    with pytest.raises(nd.NeuroDeployError, match="model that it was made from"):
        nd.parity(model, snn, images)
