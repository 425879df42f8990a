"""The engine for NVIDIA GPUs. Torch and Triton are imported only when it is used."""

from importlib.util import find_spec

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.network import Network

from .support import available, obstacle, require_gpu, suits

__all__ = ["available", "obstacle", "start_engine", "suits"]


def start_engine(network: Network, device: str = "cuda") -> Engine:
    if find_spec("triton") is None:
        require_gpu()
    from .engine import GpuEngine

    return GpuEngine(network, device)
