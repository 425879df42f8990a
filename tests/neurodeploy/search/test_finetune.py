"""Training a converted network further."""

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.conversion.currents import layer_rates
from neurodeploy.conversion.tuning.integer_model import IntegerModel
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.runtime.backends import engine_for
from tests.neurodeploy.search.test_optimise import ROWS, SEEN, UNSEEN, mlp
from tests.small_classifier import ann_outputs
from tests.zoo import ZOO, samples


def measured(snn, labels=None):
    return nd.parity(mlp(), snn, UNSEEN[:1000], None if labels is None else labels[:1000])


@pytest.mark.parametrize("name", ["vgg", "attention_mask"])
@pytest.mark.parametrize("spikes", ["auto", "weighted", "one-message"])
def test_the_trainable_model_is_the_network(name, spikes):
    model, batch = ZOO[name][0](), samples(name, 8, seed=1)
    snn = nd.convert(model, samples(name, 64), spikes=spikes, method="quick", task="regression")
    student = IntegerModel(snn, 127)
    rates = layer_rates(snn, engine_for(snn, "cpu"), batch, snn.steps)
    outputs, picojoules = student(batch, rates, load_cost_model("45nm-fp32"))
    for ours in (outputs[0].detach(), nd.simulate(student.network(), batch).outputs[0]):
        np.testing.assert_allclose(ours, nd.simulate(snn, batch).outputs[0], 1e-4, 1e-5)
    counted = nd.energy(snn, batch).estimates["45nm-fp32"].synapses
    assert 1e-12 * picojoules.item() == pytest.approx(counted, 0.35)
    weights = [each for _, each in snn.connections if each in student.changes]
    outputs[0].square().sum().backward()
    assert all(each.grad.any() for each in map(student.changes.get, weights))


@pytest.mark.filterwarnings("ignore:The network")
@pytest.mark.parametrize("settings", [{"spikes": "weighted"}, {"method": "layer-percentile"}])
def test_it_wins_back_what_pruning_lost(settings):
    snn = nd.convert(mlp(), SEEN, sparsity=0.6, **settings)
    tuned = nd.finetune(mlp(), snn, SEEN, energy=0)
    assert measured(tuned).error < 0.85 * measured(snn).error
    for (_, old), (_, new) in zip(snn.connections, tuned.connections, strict=True):
        assert not new.weights.weight[old.weights.weight == 0].any()
    before, after = (x.metadata["conversion"]["held_out"]["error"] for x in (snn, tuned))
    assert after < before


def test_energy_in_the_loss_saves_energy():
    snn = nd.convert(mlp(), SEEN, spikes="weighted", tolerance=0.1)
    tuned = measured(nd.finetune(mlp(), snn, SEEN, energy=100))
    assert tuned.accumulates < 0.9 * measured(snn).accumulates and tuned.agreement > 0.85


def test_labels_take_it_beyond_its_source():
    scores = ann_outputs(mlp(), ROWS)
    labels = (scores + np.array([scores.std(), 0, 0, 0])).argmax(1)
    snn = nd.convert(mlp(), SEEN, spikes="weighted")
    tuned = measured(nd.finetune(mlp(), snn, SEEN, labels[:400]), labels[400:])
    assert tuned.snn_accuracy > tuned.ann_accuracy + 0.05


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": np.full(400, 7)}, "A label is 7"),
        ({"labels": np.zeros(3)}, "3 labels for 400"),
        ({"data": SEEN * 255}, "does not suit"),
        ({"epochs": 0}, "epochs is 0"),
        ({"model": mlp(depth=6, width=20)}, "not converted from this model"),
    ],
)
def test_bad_requests_are_refused(changes, message):
    snn = nd.convert(mlp(), SEEN, spikes="weighted")
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.finetune(**{"model": mlp(), "snn": snn, "data": SEEN} | changes)


def test_a_stage_that_leaves_the_chips_range_is_undone(monkeypatch):
    monkeypatch.setattr("neurodeploy.conversion.tuning.integer_model.BIAS_RATE", 1e4)
    snn = nd.convert(mlp(), SEEN, spikes="weighted")
    assert nd.finetune(mlp(), snn, SEEN) is snn
