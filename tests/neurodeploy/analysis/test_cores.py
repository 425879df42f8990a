import csv
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import neurodeploy as nd
from neurodeploy.cli import main
from tests.networks import random_inputs, random_network
from tests.neurodeploy.analysis.test_energy import IMAGE, tiny_network
from tests.sim.hardware.small_networks import chain, loihi1, ones

TINY_CHIP = 'source = "a sketch"\r\ncores = 2\r\ncompartments = 3\r\nsynapse_bytes = 512\r\n'


def test_traffic_follows_the_neurons_that_really_fire():
    result = nd.map_cores(
        tiny_network(), np.concatenate([IMAGE, 0 * IMAGE]), loihi1(compartments=4)
    )
    hidden, out = result.placement.layers.values()
    fired = np.bincount(hidden.core_of_neurons().ravel(), 2 * IMAGE.ravel()) / 2
    assert (result.cores, result.chips, result.samples, fired.sum()) == (4, 1, 2, 6)
    assert result.messages.toarray()[:3, out.cores.item()].tolist() == fired.tolist()


def test_signed_spikes_that_cancel_still_travel():
    network = random_network(2, ("signed",), routes=False)
    inputs = random_inputs(network)
    run = nd.simulate(network, inputs, "reference", record="spikes")
    result = nd.map_cores(network, inputs, "loihi1", backend="reference")
    spikes = sum(np.count_nonzero(train) for train in run.spikes.values())
    assert spikes > sum(abs(counts).sum() for counts in run.spike_counts.values())
    assert result.traffic.spikes.sum() == pytest.approx(spikes / len(inputs))
    assert "cannot run: layer0" in result.warnings[0]


def test_loihis_energy_pays_a_message_for_each_core_reached():
    network = chain((1, 1, 1), ones(1, 1), ones(5000, 1))
    result = nd.energy(network, np.ones((1, 1, 1, 1)), cost_models="loihi", backend="reference")
    first = next(part for part in result.parts if part.name == "a")
    # Five cores listen, and the last two lie on the next tile.
    assert [first.count(each) for each in ("spike", "message", "hop_down")] == [2, 10, 4]
    assert "on 6 cores of Loihi 1" in result.render()


def test_a_network_too_wide_for_loihi_still_gets_an_estimate_that_says_so():
    network = chain((5000, 1, 1), ones(2, 5000))
    result = nd.energy(network, np.ones((1, 5000, 1, 1)), backend="reference")
    assert result.estimates["loihi"].synapses * 1e12 == pytest.approx(4 * 10_000 * 35.5)
    assert "'a' does not fit Loihi 1" in result.placement


def test_a_phased_networks_layers_take_turns():
    network = replace(tiny_network(), schedule="phased")
    charging, firing, reading = 9 * 9.7, 9 * 9.7 + 3 * (30 + 5.1), 3 * 16 + 22 / 4 * 3.1
    seconds = nd.latency(network, IMAGE, seconds=0).timings[-1].median
    assert seconds * 1e9 == pytest.approx(4 * charging + 4 * firing + reading + 9 * 600)


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hidden, out = tiny_network().layers
    name = r"=$\bad{$"  # Neither a formula nor mathematics.
    out = replace(out, connections=(replace(out.connections[0], source=name),))
    nd.save(replace(tiny_network(), layers=(replace(hidden, name=name), out)), "net.nir")
    np.save("image.npy", IMAGE)
    (tmp_path / "tiny.toml").write_text(TINY_CHIP, "utf-8-sig", newline="")

    def run(arguments, status=0):
        with pytest.raises(SystemExit) as exit:
            main(["map", "net.nir", *arguments.split()])
        printed = capsys.readouterr()
        assert exit.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


def test_the_command_reports_every_core(run):
    report = json.loads(run("image.npy --chip tiny.toml --json"))
    assert (report["cores"], report["chips"], report["chip"]["description"]) == (5, 3, "tiny")
    assert [core["neurons"] for core in report["each_core"]] == [3, 3, 3, 2, 2]
    assert report["layers"][0]["spikes"] == 12 and report["layers"][0]["binding"] == "compartments"
    rows = list(csv.DictReader(run("--chip tiny.toml --each-core --format csv").splitlines()))
    assert [row["Chip"] for row in rows] == list("00112") and rows[0]["Layer"].startswith("'=")
    assert "Unconfirmed" in run("") and "Unconfirmed" not in run("--chip loihi1")


def test_the_picture_is_written_once(run):
    run("--chip tiny.toml --picture out/map.PNG")
    assert len(Image.open("out/map.PNG").getcolors(1 << 16)) > 100
    assert "exists already" in run("--picture out/map.PNG", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--chip loihi3", "no chip 'loihi3'. Name a .toml file, or one of loihi1, loihi2"),
        ("--chip tiny.toml --chips 2 --picture map.png", "Allow 3 chips"),
        ("--picture map.txt", "must end in one of .png"),
    ],
)
def test_refusals_write_nothing(run, tmp_path, arguments, message):
    assert message in run(arguments, 1)
    assert not list(tmp_path.glob("map.*"))


def test_mapping_needs_neither_torch_nor_matplotlib(run):
    code = "import sys, neurodeploy as nd; nd.map_cores(nd.load('net.nir')).render(); "
    code += "assert not {'torch', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
