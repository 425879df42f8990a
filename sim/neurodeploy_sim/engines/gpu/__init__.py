"""The engine for NVIDIA GPUs. Torch and Triton are imported only when it is used."""

from importlib.util import find_spec

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.network import Network

from .support import available, is_proven_for, obstacle, require_gpu

__all__ = ["available", "is_proven_for", "obstacle", "start_engine"]


def start_engine(network: Network, device: str = "cuda") -> Engine:
    if find_spec("triton") is None:
        require_gpu()
    from .engine import GpuEngine

    return GpuEngine(network, device)
