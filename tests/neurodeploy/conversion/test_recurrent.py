"""Recurrent networks, from conversion to Lava, against the models that they came from."""

import json
from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import neurodeploy as nd
from benchmarks import recurrent as audio
from neurodeploy.cli import main
from neurodeploy.conversion.lowering.front_end import is_fourier
from neurodeploy.tasks.held_out import output_error
from neurodeploy_exporters.lava import lava_python
from tests import recurrent_models as zoo
from tests.exporters.lava import processes
from tests.recurrent_models import FEATURES, FRAMES, HIDDEN, clips

UNSEEN = clips(12, seed=1)


@cache
def converted(name):
    torch.manual_seed(0)
    model = zoo.WHOLE[name]() if name in zoo.WHOLE else zoo.STEPPED[name]()[0]
    return model.eval(), nd.convert(model, {"x": clips(60)})


def error(ours, wanted):
    assert ours.shape == wanted.shape
    return output_error([ours], [wanted])


@pytest.mark.parametrize("name", ["lstm", "gru, last step", "mean over time", "learnt first state"])
def test_it_answers_as_the_model_does(name, tmp_path):
    model, snn = converted(name)
    nd.save(snn, tmp_path / "net.nir")
    run = nd.simulate(nd.load(tmp_path / "net.nir"), UNSEEN)
    assert snn.metadata["conversion"]["spikes"] == "weighted"
    assert error(run.output, zoo.answers(model, UNSEEN)) < 0.15
    assert run.accumulates.shape == UNSEEN.shape[:2]
    np.testing.assert_array_equal(nd.simulate(snn, UNSEEN[:2], "reference").output, run.output[:2])


def test_causal_convolutions_keep_the_model_s_layout():
    torch.manual_seed(0)
    model, data = zoo.causal(), clips(4, 20, seed=1).swapaxes(1, 2)
    snn = nd.convert(model, clips(60).swapaxes(1, 2), time_axis=2)
    assert sorted({each.delay for _, each in snn.connections}) == [0, 1, 2, 4]
    output = nd.simulate(snn, data).output
    assert error(output, zoo.answers(model, data)) < 0.15
    with nd.stream(snn) as running:
        np.testing.assert_array_equal([running.step(x).output[0] for x in data[0].T], output[0].T)
    assert nd.parity(model, snn, data).error < 0.15
    assert nd.latency(snn, data, model, seconds=0).timings[0].median


@pytest.mark.parametrize("spikes", ["one-message", "sigma-delta"])
def test_the_other_framed_codes_carry_a_state_too(spikes):
    model, _ = converted("learnt first state")
    snn = nd.convert(model, clips(60), spikes=spikes, tolerance=0.04)
    assert error(nd.simulate(snn, UNSEEN).output, zoo.answers(model, UNSEEN)) < 0.15


def test_parity_and_energy_follow_the_state_from_chunk_to_chunk():
    (model, snn), data = converted("swapped states"), clips(1, 300, seed=1)
    wanted = zoo.stepped(model, (torch.zeros(1, HIDDEN),) * 2, data)[0]
    output = nd.simulate(snn, data).output
    np.testing.assert_array_equal(nd.simulate(snn, data[0]).output, output)  # Bare frames.
    parity = nd.parity(model, snn, {"x": data})
    assert parity.error == pytest.approx(error(output[0], wanted), rel=1e-3) and parity.error < 0.15
    assert min(layer.correlation for layer in parity.layers) > 0.98
    macs = 4 * HIDDEN * (FEATURES + HIDDEN) + 3 * HIDDEN
    energy = nd.energy(snn, data, model)
    assert energy.ann_dense_macs == macs and macs - 1 < energy.ann_effective_macs < macs


def test_a_sequence_with_one_answer_is_one_sample():
    model, snn = converted("gru, last step")
    wanted, output = zoo.answers(model, UNSEEN), nd.simulate(snn, UNSEEN).output
    parity = nd.parity(model, snn, UNSEEN, wanted.argmax(1))
    assert (parity.samples, parity.ann_accuracy) == (len(UNSEEN), 1)
    assert parity.error == pytest.approx(error(output, wanted), rel=1e-3)


def test_a_cell_that_counts_for_ever_stays_right():
    torch.manual_seed(0)
    model = zoo.layer(nn.LSTM)
    with torch.no_grad():  # Two cells never forget, and add about 1 in each frame.
        model.bias_ih_l0.view(4, -1)[:3, :2] = 30
    snn, data = nd.convert(model, clips(6, 150)), clips(1, 1500, seed=1)
    assert (
        error(nd.simulate(snn, data).output[0][0, -500:], zoo.answers(model, data)[0, -500:]) < 0.1
    )


def test_a_fourier_front_end_stays_on_the_host(tmp_path):
    def run(m, x, state):
        waves = F.conv1d(x[:, None], m.basis, stride=8).square()
        state = m.cell((waves[:, :9] + waves[:, 9:] + 1e-3).log().flatten(1), state)
        return state * 2, state

    torch.manual_seed(0)
    waves = torch.fft.rfft(torch.diag(torch.hann_window(16))).T
    basis = torch.cat([waves.real, waves.imag])[:, None]
    model = zoo.WithState(run, basis=basis, cell=nn.GRUCell(18, HIDDEN))
    data = np.random.default_rng(0).normal(size=(40, FRAMES, 24)).astype("f4")
    assert "front end" in nd.inspect(model, data).render("text")
    nd.save(nd.convert(model, data[4:]), tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    wanted = zoo.stepped(model, (torch.zeros(1, HIDDEN),), data[:4])
    assert error(nd.simulate(snn, data[:4]).output, wanted) < 0.15
    front = nd.energy(snn, data[:4]).parts[0]
    assert front.name.startswith("front end") and front.count("host_mac") >= 2 * 18 * 16
    nd.export(snn, "lava", tmp_path / "lava")
    model.basis = basis + 0.05 * torch.randn_like(basis)  # As if it had been trained.
    assert not is_fourier(model.basis[:, 0].numpy()) and not nd.inspect(model, data).convertible


def test_what_would_be_wrong_is_refused():
    model, snn = converted("mean over time")
    with pytest.raises(nd.NeuroDeployError, match=f"averages over {FRAMES} frames"):
        nd.simulate(snn, clips(2, FRAMES + 1))
    with pytest.raises(nd.NeuroDeployError, match="cannot carry"):
        nd.convert(model, clips(8), spikes="binary")
    with pytest.raises(nd.NeuroDeployError, match="still samples"):
        nd.finetune(model, snn, UNSEEN)
    with pytest.raises(nd.NeuroDeployError, match="time_axis is 3"):
        nd.convert(model, clips(8), time_axis=3)


def test_optimise_finds_a_cheaper_network():
    model, snn = converted("by hand")
    cheap = nd.optimise(model, clips(60), agreement=0.8)
    assert nd.energy(cheap, UNSEEN).accumulates < nd.energy(snn, UNSEEN).accumulates


@pytest.mark.parametrize("name", ["causal", "gru, last step", "swapped states"])
def test_the_bundle_takes_sequences_as_simulate_does(name, tmp_path):
    data = UNSEEN[0, :3] if name in zoo.STEPPED else UNSEEN[:1, :3]
    if name == "causal":
        snn = nd.convert(zoo.causal(), clips(20).swapaxes(1, 2), time_axis=2)
        data = data.swapaxes(1, 2)
    else:
        snn = converted(name)[1]
    nd.export(snn, "lava", tmp_path, data)
    np.save(tmp_path / "data.npy", data)
    for arguments in ([], ["data.npy"])[name != "causal" :]:
        status, text = processes.run(lava_python(), "run.py", *arguments, cwd=tmp_path)
        assert status == 0, text
    wanted = nd.simulate(snn, data).outputs
    for got, each in zip(np.load(tmp_path / "outputs.npz").values(), wanted, strict=True):
        np.testing.assert_array_equal(got, each, strict=True)


def test_the_command_line_deploys_it_and_lava_agrees(tmp_path, monkeypatch, capsys):
    def run(command):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
        return capsys.readouterr().out

    model, _ = converted("gru, last step")
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    torch.export.save(torch.export.export(model, (torch.from_numpy(UNSEEN[:1]),)), "model.pt2")
    np.save("calibration.npy", clips(60))
    np.savez("test.npz", x=UNSEEN, labels=zoo.answers(model, UNSEEN).argmax(1))
    deploy = (
        "deploy model.pt2 --calibration calibration.npy --test test.npz -o out --lava-samples 3"
    )
    run(deploy)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert report["lava"]["matched"] and report["parity"]["samples"] == len(UNSEEN)
    printed = run("simulate out/network.nir test.npz -o run.npz --json")
    assert json.loads(printed)["accuracy"] == report["parity"]["snn_accuracy"]
    assert np.load("run.npz")["output"].shape == (len(UNSEEN), 3)


@pytest.mark.parametrize("name", ["dtln", "silero"])
def test_the_audio_models_follow_onnxruntime(name, data):
    calibration, test = (each[:, :300] for each in audio.recordings(name))
    snn = nd.convert(audio.path_of(name), calibration, tolerance=0.03)
    assert error(nd.simulate(snn, test).output[0], audio.in_onnxruntime(name, test[0])) < 0.3
    assert nd.latency(snn, test, audio.path_of(name), seconds=0).timings[2].median
