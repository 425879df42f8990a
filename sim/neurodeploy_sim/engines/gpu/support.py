"""Whether this machine has a GPU for the engine, found without importing torch or Triton."""

import ctypes
import os
import shutil
from functools import cache
from importlib.util import find_spec

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network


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


def is_proven_for(network: Network) -> bool:
    """Whether a real GPU has given the CPU's spikes for such a network.

    Floating-point sums can differ, and the leaky neuron has run only in Triton's interpreter.
    """
    leaky = any(np.any(getattr(layer.neuron, "decay", 0)) for layer in network.layers)
    return network.is_integer and not leaky and not network.is_framed


def require_gpu() -> None:
    if reason := obstacle():
        raise NeuroDeployError(f'The GPU engine cannot run here: {reason}. Use backend="cpu".')
