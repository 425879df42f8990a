"""A full disk or Ctrl-C leaves what was there before, and nothing else."""

import io
import resource
from contextlib import contextmanager

import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy import deployment
from neurodeploy.cli import main
from tests.exporters.test_targets import CASES
from tests.neurodeploy.cli.test_commands import export_onnx
from tests.small_classifier import classifier

CONVERSION = "model.onnx --method channel-percentile --calibration images.npy --out"
DEPLOY = f"deploy {CONVERSION} folder --test images.npy --lava-samples 0"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command that fails, checks that it changed no file, and gives status and message."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    model, _, images = classifier()
    network, inputs = CASES["IF, reset to zero"](tmp_path)
    export_onnx(model, "model.onnx")
    nd.save(network, "net.nir")
    np.save("images.npy", images)
    np.save("inputs.npy", inputs)
    (tmp_path / "folder").mkdir()
    for name in ("file", "file.svg", "folder/network.nir", "folder/README.md"):
        (tmp_path / name).write_text("earlier")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(command):
        before = contents()
        with pytest.raises(SystemExit) as ended:
            main(command.split())
        assert contents() == before
        return ended.value.code, capsys.readouterr().err

    return run


@contextmanager
def full_disk():
    """No file can grow past 100 bytes."""
    earlier = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, earlier[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, earlier)


@pytest.mark.parametrize(
    "command",
    [
        f"convert {CONVERSION} file",
        DEPLOY,
        "import net.nir file",
        "simulate net.nir inputs.npy --scale 1 --backend reference --out file",
        "map net.nir --picture file.svg",
        *(f"export net.nir {target} folder" for target in ("lava", "snntorch")),
        *(f"export net.nir {target} file" for target in ("netx", "onnx")),
    ],
)
def test_an_earlier_output_survives_a_repeat_and_a_full_disk(run, command):
    status, message = run(command)
    assert status == 1 and "exists already" in message
    with full_disk():
        status, message = run(f"{command} --overwrite")
    assert status == 1 and "File too large" in message and len(message) < 300


def test_an_interrupted_deployment_leaves_the_earlier_one(run, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(deployment, "diagnose", interrupt)  # The network and bundle are written.
    status, message = run(f"{DEPLOY} --overwrite")
    assert status == 130 and len(message) < 100


def test_tables_survive_a_redirection_on_windows(run, monkeypatch):
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    assert run("inspect net.nir")[0] == 0
    assert "──" in written.getvalue().decode()
