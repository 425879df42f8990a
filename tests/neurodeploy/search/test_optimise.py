"""The search for the cheapest network, and what the defaults choose."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy.search.least_energy import NothingFits
from neurodeploy_exporters.lava import needs_microcode
from tests.small_classifier import ann_outputs
from tests.zoo import seeded

ROWS = np.random.default_rng(0).normal(size=(3400, 16)).astype(np.float32)
SEEN, UNSEEN = ROWS[:400], ROWS[400:]


def mlp(depth=2, width=48):
    def build():
        hidden = [
            x for n in range(depth) for x in (nn.Linear(width if n else 16, width), nn.ReLU())
        ]
        return nn.Sequential(*hidden, nn.Linear(width, 4))

    model = seeded(build)
    with torch.no_grad():
        model[-1].bias -= model(torch.from_numpy(SEEN)).mean(0)  # Every class wins at times.
    return model


@pytest.mark.parametrize("goal", [0.9, 0.97])
def test_the_goal_holds_on_new_samples_and_nothing_tried_is_cheaper(goal, tmp_path):
    nd.save(nd.optimise(mlp(), SEEN, goal, method="quick"), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    chance = 2 * np.sqrt(goal * (1 - goal) / len(UNSEEN))
    assert goal - chance <= nd.parity(mlp(), snn, UNSEEN).agreement < goal + 0.6 * (1 - goal)
    assert snn.metadata["conversion"]["held_out"]["agreement"] >= goal
    tried = nd.frontier(snn)
    assert {"weighted", "one-message", "streaming rate code"} <= {x.code for x in tried.trials}
    assert all(x.reached < goal for x in tried.trials if x.joules < tried.chosen.joules)
    measured = nd.energy(snn, UNSEEN).estimates["45nm-fp32"].snn
    assert measured == pytest.approx(tried.chosen.joules, 0.1)


def test_the_cost_model_decides_the_code():
    def code(cost):
        return nd.frontier(nd.optimise(mlp(), SEEN, cost=cost, method="quick")).chosen.code

    assert (code("45nm-fp32"), code("loihi")) == ("weighted", "one-message")


def test_limits_are_kept():
    assert nd.optimise(mlp(), SEEN, 0.9, latency=6, method="quick").latency_steps <= 6
    for limit in ({"stock": True}, {"chip": "loihi1"}):
        assert not needs_microcode(nd.optimise(mlp(), SEEN, 0.9, method="quick", **limit))


def test_it_says_plainly_when_nothing_fits():
    with pytest.raises(NothingFits, match=r"Nothing fits.*reaches it.*takes \d+ steps") as caught:
        nd.optimise(mlp(), SEEN, latency=1, method="quick")
    assert all("too slow" in each.obstacles for each in caught.value.frontier.trials)


def test_an_accuracy_is_held_and_cannot_exceed_the_models():
    labels = ann_outputs(mlp(), ROWS).argmax(1)
    labels[::10] = (labels[::10] + 1) % 4
    snn = nd.optimise(mlp(), SEEN, accuracy=0.85, labels=labels[:400], spikes="weighted")
    assert 0.85 <= nd.parity(mlp(), snn, UNSEEN, labels[400:]).snn_accuracy < 0.89
    with pytest.raises(nd.NeuroDeployError, match=r"model's own accuracy.*90.0%"):
        nd.optimise(mlp(), SEEN, accuracy=0.95, labels=labels[:400])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"agreement": 97}, "at most 1"),
        ({"accuracy": 0.9}, "labels"),
        ({"accuracy": 0.9, "labels": [0, 1]}, "2 labels for 400"),
        ({"chips": 0}, "chips is 0"),
        ({"tolerance": 0.1}, "chooses the tolerance"),
        ({"cost": "7nm"}, "7nm"),
    ],
)
def test_bad_requests_are_refused(keywords, message):
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.optimise(mlp(), SEEN, **keywords)


def test_defaults_keep_binary_spikes_where_they_suffice_and_else_say_the_price(capsys):
    rng = np.random.default_rng(1)
    clusters = 4 * ROWS[:4][rng.integers(4, size=400)] + 0.1 * SEEN
    assert not needs_microcode(nd.convert(mlp(depth=1), clusters))
    deep = mlp(depth=8)
    snn = nd.convert(deep, SEEN)
    assert snn.is_framed and nd.parity(deep, snn, UNSEEN).agreement >= 0.95
    assert f"need microcode, and the latency is {snn.latency_steps}" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_commands(tmp_path, monkeypatch, capsys):
    def run(line):
        with pytest.raises(SystemExit) as end:
            main([*line.split(), "--json"])
        return end.value.code, capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    torch.onnx.export(mlp(), (torch.zeros(1, 16),), "model.onnx", dynamo=False)
    np.savez("seen", inputs=SEEN, labels=ann_outputs(mlp(), SEEN).argmax(1))
    np.save("unseen", UNSEEN[:200])
    options = "model.onnx --calibration seen.npz --spikes weighted"
    code, out = run(f"optimise {options} --accuracy 0.9 -o net.nir")
    assert (code, json.loads(out)["measure"]) == (0, "accuracy")
    assert (tmp_path / "net.png").read_bytes().startswith(b"\x89PNG")
    assert run("finetune model.onnx net.nir seen.npz --epochs 1 -o tuned.nir")[0] == 0
    assert nd.parity(mlp(), nd.load("tuned.nir"), UNSEEN).agreement > 0.85
    assert run(f"optimise {options} --latency 1 -o none.nir")[0] == 1
    assert not list(tmp_path.glob("none*"))
    limits = "--agreement 0.97 --cost-model 45nm-int32 --chip loihi2 --lava-samples 1"
    code, out = run(f"deploy {options} {limits} --test unseen.npy -o out")
    report = json.loads(out)
    assert code == 0 and report["lava"]["matched"] and report["parity"]["agreement"] >= 0.96
    assert next(iter(report["energy"]["estimates"])) == "45nm-int32"
    assert "networks that were tried" in (tmp_path / "out" / "report.html").read_text()
