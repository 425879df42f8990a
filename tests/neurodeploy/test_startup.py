"""What is imported when, and what a user without an extra is told."""

import subprocess
import sys

import numpy as np
import pytest

import neurodeploy as nd
from tests.networks import random_network

RUN = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from neurodeploy.cli import main
main()
"""


def without(modules, *arguments):
    command = [sys.executable, "-c", RUN, modules, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_help_needs_no_numerical_library():
    done = without("numpy torch numba cv2 pydicom", "convert", "--help")
    assert done.returncode == 0 and "--layer" in done.stdout


def test_simulating_needs_neither_torch_nor_an_extra(tmp_path):
    nd.save(network := random_network(0), tmp_path / "net.nir")
    np.save(tmp_path / "x.npy", np.zeros((2, *network.inputs[0].shape), np.float32))
    files = tmp_path / "net.nir", tmp_path / "x.npy"
    done = without("torch cv2 pydicom distributed", "simulate", *files)
    assert done.returncode == 0, done.stderr


def test_a_missing_extra_gets_one_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pydicom", None)
    (tmp_path / "scan.dcm").write_bytes(bytes(128) + b"DICM")
    with pytest.raises(nd.NeuroDeployError, match=r"^[^\n]*pip install 'neurodeploy\[dicom\]'\.$"):
        nd.open_data(tmp_path, (1, 8, 8)).head  # noqa: B018
