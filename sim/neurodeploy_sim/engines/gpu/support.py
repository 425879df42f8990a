"""Whether this machine has a GPU for the engine, found without importing torch or Triton."""

import ctypes
import os
import shutil
from functools import cache
from importlib.util import find_spec

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network

from .rules import FRAME_RULES


@cache
def obstacle() -> str | None:
    """Why the engine cannot use a GPU on this machine, or None if it can."""
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "it needs Linux with an NVIDIA driver"
    if find_spec("triton") is None:
        return "Triton is not installed; it comes with torch's CUDA build"
    if not any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang"))):
        return "Triton needs a C compiler; install gcc"
    import torch

    if not torch.cuda.is_available():
        return "torch sees no CUDA device; install its CUDA build"
    if torch.cuda.get_device_capability() < (8, 0):
        return "it needs compute capability 8.0 (Ampere) or later"
    return None


def available() -> bool:
    """Whether there is a GPU to run on. Without a driver this imports nothing."""
    return obstacle() is None


def lack(network: Network) -> str | None:
    """What the engine cannot do for this network, if anything."""
    if network.keeps_state:
        return "keeps no state from frame to frame"
    for layer in network.layers:
        if layer.is_framed and type(layer.neuron) not in FRAME_RULES:
            return f"has no kernel for the {type(layer.neuron).__name__} of layer '{layer.name}'"
    return None


def suits(network: Network) -> bool:
    """Whether the GPU gives the CPU's very spikes, which floating-point sums rule out."""
    return network.is_integer and not lack(network)


def require_gpu() -> None:
    if reason := obstacle():
        raise NeuroDeployError(f'The GPU engine cannot run here: {reason}. Use backend="cpu".')
