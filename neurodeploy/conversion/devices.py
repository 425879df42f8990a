"""Where a conversion computes: on the CPU, or on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import torch

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.engines import gpu
from neurodeploy_sim.engines.cpu import CpuEngine

CPU = torch.device("cpu")


def count_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def find_device(name: str | torch.device) -> torch.device:
    """A GPU gives another network, and few models have been tried there, so "auto" is the CPU."""
    kind, colon, number = str(name).partition(":")
    if name == "auto":
        return CPU
    if kind not in ("cpu", "cuda") or (colon and not number.isdecimal()):
        raise NeuroDeployError(f'device is {name!r}. Choose "auto", "cpu", "cuda" or "cuda:N".')
    if kind == "cpu":
        return CPU
    if int(number or 0) >= (count := count_gpus()):
        raise NeuroDeployError(f'device is "{name}", but torch sees {count} GPUs. Choose "cpu".')
    return torch.device(name)


def run_on(device: torch.device, job: Callable[[torch.device], Network]) -> Network:
    try:
        with _precise_and_repeatable(device):
            return job(device)
    except torch.OutOfMemoryError as error:
        raise NeuroDeployError(
            f'The conversion ran out of memory on {device}. Free some, or take device="cpu".'
        ) from error


@contextmanager
def _precise_and_repeatable(device: torch.device) -> Iterator[None]:
    """TF32 keeps 10 bits, fewer than the input has, and cuDNN's fastest kernels do not repeat."""
    cudnn = torch.backends.cudnn
    flags = [
        (cudnn.conv, "fp32_precision", "ieee"),  # type: ignore[attr-defined]
        (torch.backends.cuda.matmul, "fp32_precision", "ieee"),
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    with ExitStack() as stack:
        for owner, name, value in flags if device.type == "cuda" else ():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def start_engine(network: Network, device: torch.device) -> Engine:
    """The engines give the same spikes, so the CPU's can serve a conversion on the GPU too."""
    if device.type == "cuda" and gpu.suits(network) and gpu.available():
        return gpu.start_engine(network, str(device))
    return CpuEngine(network, torch.get_num_threads())
