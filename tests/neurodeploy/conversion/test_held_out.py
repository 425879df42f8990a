"""A conversion measures what it lost, and says so."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.conversion.converter import Converter
from neurodeploy.conversion.tuning import tuner as tuning
from neurodeploy.tasks.classification import Classifier
from neurodeploy.tasks.held_out import HeldOut, output_error, split
from tests.small_classifier import classifier
from tests.zoo import apply, seeded

ROWS = np.random.default_rng(0).normal(size=(600, 12)).astype(np.float32)


def mlp(depth=1, outputs=5):
    def build():
        hidden = [each for _ in range(depth) for each in (nn.Linear(12, 12), nn.ReLU())]
        return nn.Sequential(*hidden, nn.Linear(12, outputs))

    return seeded(build)


def held_out(snn):
    return snn.metadata["conversion"]["held_out"]


def cancelling(gain):
    """The answer is a small difference between two large activations."""
    model = nn.Sequential(nn.Linear(12, 2), nn.ReLU(), nn.Linear(2, 1))
    with torch.no_grad():
        model[0].weight[:], model[0].bias[:] = 0, 0
        model[0].weight[:, 0], model[0].weight[1, 1] = gain, 1
        model[2].weight[:] = torch.tensor([-1.0, 1.0])
    return model


def test_the_figures_are_printed_stored_and_those_of_the_unfitted_samples(capsys, tmp_path):
    nd.save(nd.convert(mlp(), ROWS[:300]), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    found = nd.parity(mlp(), snn, ROWS[split(300, 0)[1]])
    wanted = {"agreement": found.agreement, "error": found.error, "samples": 60}
    assert held_out(snn) == pytest.approx(wanted, 1e-3)
    assert f"On 60 held-out samples: agreement {found.agreement:.1%}" in capsys.readouterr().err
    assert nd.parity(mlp(), snn, ROWS[300:]).error == pytest.approx(found.error, 0.5)


def test_held_out_samples_change_no_weight():
    swapped = ROWS[:300].copy()
    held = split(300, 0)[1]
    swapped[held] = ROWS[held][::-1]
    first, second = (nd.convert(mlp(), each) for each in (ROWS[:300], swapped))
    np.testing.assert_array_equal(*(nd.simulate(each, ROWS).output for each in (first, second)))


def test_a_constant_answer_scores_one():
    assert output_error([ROWS * 0 + ROWS.mean(axis=0)], [ROWS]) == pytest.approx(1)


def test_a_useless_network_is_an_error_by_default_and_else_a_warning():
    with pytest.raises(nd.NeuroDeployError, match=r"would be useless.*Layer '.*' loses most. Try"):
        nd.convert(cancelling(1e5), ROWS)
    with pytest.warns(UserWarning, match=r"is useless.*Layer '1' loses most. Try spikes=.weighted"):
        snn = nd.convert(cancelling(1e5), ROWS, steps=32)
    assert held_out(snn)["error"] > 0.5


def test_the_default_leaves_binary_spikes_rather_than_be_useless(capsys):
    snn = nd.convert(cancelling(60), ROWS)
    assert held_out(snn)["error"] < 0.25 and snn.layers[0].spike_range != (0, 1)
    assert "microcode" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "attempts"), [(cancelling(60), ["weighted"]), (mlp(), ["auto"])], ids=["no", "yes"]
)
def test_a_glance_settles_whether_a_large_model_gets_a_rate_code(model, attempts, monkeypatch):
    def attempt(self, settings, tune=True):
        made.extend([settings.spikes] * tune)
        return ordinary(self, settings, tune)

    made, ordinary = [], Converter.attempt
    monkeypatch.setattr("neurodeploy.search.defaults.GLANCED_MACS", 0)
    monkeypatch.setattr(Converter, "attempt", attempt)
    assert held_out(nd.convert(model, ROWS))["samples"] == 120
    assert made[:1] == attempts and made.count("auto") == attempts.count("auto")


def test_a_poor_network_is_said_at_once():
    with pytest.warns(UserWarning, match="loses accuracy. On 120 held-out samples"):
        nd.convert(mlp(3), ROWS, steps=8, method="quick")


def test_advice_never_names_the_setting_in_use():
    with pytest.warns(UserWarning) as caught:
        nd.convert(cancelling(1e5), ROWS, weight_bits=None, spikes="graded")
    assert "weight_bits" not in str(caught[0].message) and "graded" not in str(caught[0].message)


def test_one_sample_is_refused():
    with pytest.raises(nd.NeuroDeployError, match="One sample cannot both"):
        nd.convert(mlp(), ROWS[:1])


def test_auto_claims_no_more_than_its_samples_bear():
    with pytest.warns(UserWarning, match="32 held-out samples are too few.*97.0%.*Give 198"):
        snn = nd.convert(mlp(), ROWS[:64], steps="auto", agreement=0.97, method="quick")
    assert nd.parity(mlp(), snn, ROWS[64:]).agreement > 0.94
    enough = nd.convert(mlp(), ROWS[:200], steps="auto", agreement=0.97, method="quick")
    assert held_out(enough)["samples"] == 99


def test_the_expected_agreement_varies_less_than_the_counted_one():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(200, 40, 10))
    noisy = scores + 0.05 * rng.normal(size=scores.shape)
    counted = (scores.argmax(2) == noisy.argmax(2)).mean(axis=1)
    chances = map(Classifier(10).chances, noisy, scores, scores)
    expected = np.array([shares[:, 0].mean() for _, shares in chances])
    assert expected.mean() == pytest.approx(counted.mean(), abs=0.005)
    assert expected.std() < 0.6 * counted.std()


def test_the_interval_is_clopper_and_pearsons():
    assert HeldOut(1.0, 0, 59).interval == pytest.approx((0.05 ** (1 / 59), 1))


def test_an_autoencoder_is_no_classifier():
    model = nn.Sequential(nn.Linear(12, 24), nn.ReLU(), nn.Linear(24, 12))
    with torch.no_grad():
        model[0].weight[:], model[0].bias[:] = torch.cat([torch.eye(12), -torch.eye(12)]), 0
        model[2].weight[:] = model[0].weight.T
    snn = nd.convert(model, ROWS, steps="auto", method="quick")
    assert held_out(snn)["agreement"] is None and snn.steps <= 32
    found = nd.diagnose(model, snn, ROWS)
    assert found.parity.agreement is None and found.accuracy_check()[::3] == (
        "Output error",
        "good",
    )


@pytest.mark.parametrize(("mean", "title"), [(40, "Output error"), (0, "Agreement")])
def test_one_output_that_is_always_positive_is_no_class_score(mean, title):
    model = nn.Sequential(mlp(outputs=1), nn.BatchNorm1d(1, momentum=1))
    model.train()(torch.tensor(ROWS))
    model[1].bias.data += mean
    snn = nd.convert(model, ROWS, method="quick")
    assert nd.diagnose(model, snn, ROWS[:40]).accuracy_check().title == title


def test_a_regression_can_be_stated():
    snn = nd.convert(mlp(), ROWS, task="regression")
    assert held_out(snn)["agreement"] is None and nd.parity(mlp(), snn, ROWS).agreement is None
    assert nd.parity(mlp(), snn, ROWS, task="classification").agreement > 0.9


def test_agreement_on_one_dominant_output_does_not_hide_the_others_errors():
    model = nn.Sequential(mlp(3), apply(lambda x: x + torch.tensor([99.0, 0, 0, 0, 0])))
    with pytest.warns(UserWarning, match="useless"):
        snn = nd.convert(model, ROWS, steps=2, method="channel-percentile")
    found = nd.diagnose(model, snn, ROWS)
    assert found.parity.agreement == 1 and found.accuracy_check().status == "bad"


def test_rounds_of_tuning_that_overflow_are_counted_and_said(monkeypatch):
    ordinary, rounds = tuning.augmented, iter(range(1000))
    monkeypatch.setattr(
        tuning, "augmented", lambda *x: (ordinary(*x)[0] * (1e4 if next(rounds) < 3 else 1),)
    )
    with pytest.warns(UserWarning, match="3 of 8 rounds of tuning were skipped"):
        snn = nd.convert(mlp(), ROWS, method="quick")
    assert snn.metadata["conversion"]["tuning"] == {"rounds": 8, "skipped": 3}


def test_an_ann_near_chance_is_a_fault_of_the_labels():
    model, snn, _ = classifier()
    images = np.random.default_rng(1).random((200, 3, 8, 6), np.float32)
    with pytest.warns(UserWarning, match="near chance"):
        found = nd.diagnose(model, snn, images, np.arange(200) % 4)
    assert found.parity.near_chance and found.accuracy_check().status == "bad"


@pytest.mark.parametrize(("steps", "status"), [("2", 3), ("128", 0)])
def test_deploy_fails_on_a_red_verdict_and_still_writes_the_report(tmp_path, steps, status):
    torch.onnx.export(mlp(2), (torch.zeros(1, 12),), tmp_path / "model.onnx", dynamo=False)
    np.save(tmp_path / "seen.npy", ROWS[:300])
    np.save(tmp_path / "unseen.npy", ROWS[300:])
    data = "--calibration", tmp_path / "seen.npy", "--test", tmp_path / "unseen.npy"
    options = "--out", tmp_path / "out", "--steps", steps, "--lava-samples", "0"
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, ("deploy", tmp_path / "model.onnx", *data, *options))))
    assert stop.value.code == status
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["parity"]["agreement"] < 0.95) == bool(status)


@pytest.mark.filterwarnings("ignore:The network")
def test_one_sample_to_fit_on_gives_finite_scales():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    model[0].weight.data *= 1e-6
    model[0].bias.data *= 1e-6
    model[2].weight.data *= 1e6
    samples = np.random.default_rng(0).random((2, 8), np.float32)
    snn = nd.convert(model, samples, method="quick")
    assert all(np.isfinite(layer.scale).all() for layer in snn.layers)
