"""Event recordings, against Tonic's reader and its frames."""

import json
import shutil

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy.cli import main
from neurodeploy_sim.importers.events import read_events

tonic = pytest.importorskip("tonic")
SHAPE = 2, 34, 34


@pytest.fixture
def files(data):
    return sorted((data / "nmnist").glob("*/*.bin"))[::25]


@pytest.fixture
def network(data):
    return nd.load(data / "nir_paper/02_cnn/cnn_sinabs.nir", tool="sinabs", graded_input=True)


def tonics(files, **options):
    """Its N-MNIST, on these files in place of a download."""
    found = object.__new__(tonic.datasets.NMNIST)
    tonic.Dataset.__init__(found, "unused", **options)
    found.first_saccade_only = found.stabilize = False
    found.data, found.targets = list(map(str, files)), [int(x.parent.name) for x in files]
    return found


@pytest.mark.parametrize("seed", range(5))
def test_any_recording_is_read_as_tonic_reads_it(seed, tmp_path):
    rng, path = np.random.default_rng(seed), tmp_path / "0.bin"
    t = np.sort(rng.integers(1 << 23, size=200))
    x, y, p = (
        rng.integers(34, size=200),
        rng.choice([0, 7, 33, 240], 200),
        rng.integers(2, size=200),
    )
    np.stack([x, y, p << 7 | t >> 16, t >> 8, t], 1).astype(np.uint8).tofile(path)
    theirs = tonic.io.read_mnist_file(str(path), tonic.datasets.NMNIST.dtype)
    assert read_events(path).tolist() == theirs.tolist()


def test_files_and_data_sets_give_tonics_frames(files):
    to_frames = tonic.transforms.ToFrame(
        SHAPE[::-1], time_window=2000, start_time=0, include_incomplete=True
    )
    wanted = to_frames(tonics(files)[0][0])
    for source in files[0], tonics(files), [read_events(files[0])]:
        (counts,) = nd.open_data(source, SHAPE, bin_length=0.002).head
        np.testing.assert_array_equal(counts[0], wanted)


def test_a_data_set_runs_with_its_labels_binned_or_not(files, network):
    events = nd.open_data(tonics(files), network, bin_length=0.001)
    frames = tonics(files, transform=tonic.transforms.ToFrame(SHAPE[::-1], time_window=1000))
    for given in events, frames:
        assert nd.parity(network, network, given).snn_accuracy == 1


def test_the_commands_take_a_folder_and_keep_the_bins(files, data, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for digit in range(10):
        (folder := tmp_path / "in" / str(digit)).mkdir(parents=True)
        shutil.copy(min((data / "nmnist" / str(digit)).iterdir()), folder)
    graph = data / "nir_paper/02_cnn/cnn_sinabs.nir"
    importing = f"import {graph} net.nir --tool sinabs --graded-input --bin-length 0.001"
    for command in importing, "simulate net.nir in --json":
        capsys.readouterr()
        with pytest.raises(SystemExit, match=r"^0$"):
            main(command.split())
    assert json.loads(capsys.readouterr().out)["accuracy"] == 1


def test_what_is_not_known_is_asked_for(files, network, tmp_path):
    events = read_events(files[0])
    with pytest.raises(nd.NeuroDeployError, match="State their length in seconds"):
        nd.simulate(network, events)
    seconds = events.astype([(name, float) for name in events.dtype.names])
    with pytest.raises(nd.NeuroDeployError, match="their unit is unknown"):
        nd.open_data(seconds, SHAPE, bin_length=0.001)
    with pytest.raises(nd.NeuroDeployError, match=rf"{files[0].name}: .*33"):
        nd.open_data(files[0], (2, 32, 32), bin_length=0.001)
    for content in b"", b"1234", np.random.default_rng(0).bytes(500):
        (path := tmp_path / "other.bin").write_bytes(content)
        with pytest.raises(nd.NeuroDeployError, match=r"other\.bin is no event recording"):
            nd.open_data(path, SHAPE, bin_length=0.001)
