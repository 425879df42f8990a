"""Export a network, run the export in the tool it is for, and return the outputs."""

import shutil
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import onnxruntime
import torch
from filelock import FileLock

import neurodeploy as nd
from neurodeploy_exporters import netx
from neurodeploy_exporters.lava import LavaEngine, lava_python
from neurodeploy_sim.core.graph import Graph
from tests.networks import run_on

LAVA_DL = ("lava-dl==0.6.0", "h5py==3.11.0")


def reading_every_layer(network):
    """The network with all layers as outputs, so that any spike that moves shows.

    A framed one reads out its totals alone.
    """
    shapes = {x.name: x.shape for x in network.layers if not (x.is_framed and x.spiking)}
    return replace(network, tail=Graph(shapes, (), tuple(shapes)))


def in_onnx(network, inputs, folder):
    path = nd.export(network, "onnx", folder / "net.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, {network.inputs[0].name: inputs})


def snntorch_module(network, folder):
    path = nd.export(network, "snntorch", folder / "snntorch")
    with mock.patch.object(sys, "path", [str(path), *sys.path]):
        return import_module("model").load(path)


def in_snntorch(network, inputs, folder):
    with torch.no_grad():
        outputs = snntorch_module(network, folder)(torch.from_numpy(inputs))
    return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else (outputs,))]


def in_lava(network, inputs, folder):
    with closing(LavaEngine(network)) as engine:
        return run_on(engine, network, inputs).outputs


@cache
def lava_dl():
    """lava-dl without its torch, in a folder beside Lava's environment."""
    python = lava_python()
    folder = python.parents[1].with_name(f"{python.parents[1].name}-{LAVA_DL[0]}")
    with FileLock(f"{folder}.lock"):
        if not (folder / "ready").exists():
            options = ["--no-deps", "--no-compile", "--ignore-requires-python", "--upgrade"]
            command = [python, "-m", "pip", "install", *options, "--target", folder, *LAVA_DL]
            subprocess.run(command, check=True, capture_output=True)
            (folder / "ready").touch()
    return folder


def run_netx_files(*paths):
    script = Path(__file__).with_name("in_netx.py")
    subprocess.run([lava_python(), "-I", script, lava_dl(), *paths], check=True, timeout=300)
    return [np.load(f"{path}.npy") for path in paths]


def run_netx_directly(path, train, folder):
    """The spikes of another's NetX file of dense layers, for one sample of (steps, neurons)."""
    copy = shutil.copyfile(path, folder / "copy.net")
    with h5py.File(copy, "r+") as file:
        delay = len(file["layer"])
        host = {"reset_interval": len(train), "reset_offset": 1, "input_message_bits": 0}
        host |= {"delay": delay, "read_current": False, "feed": train.T.astype(np.int32)}
        file.update({f"neurodeploy/{key}": value for key, value in host.items()})
    return run_netx_files(copy)[0].T[delay:]


def in_netx(network, inputs, folder):
    [received] = run_netx_files(nd.export(network, "netx", folder / "net.net", inputs))
    timed = inputs.ndim > len(network.inputs[0].source_shape) + 1
    return [netx.output(network, received, inputs.shape[1] if timed else None)]


RUNNERS = {"lava": in_lava, "netx": in_netx, "snntorch": in_snntorch, "onnx": in_onnx}


def assert_target_matches(target, network, inputs, folder):
    if target != "netx":  # It has one output.
        network = reading_every_layer(network)
    expected = nd.simulate(network, inputs, backend="reference").outputs
    for found, wanted in zip(RUNNERS[target](network, inputs, folder), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert expected[-1].any()
