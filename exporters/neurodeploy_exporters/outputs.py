"""What all exports share: writing whole or not at all, and a recording to check against."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.files import PathLike, require_kind, staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, batches
from neurodeploy_sim.core.simulation import Run, input_batches, join_runs, run_batches
from neurodeploy_sim.engines.reference import ReferenceEngine

RECORDED_SAMPLES = 3
QUICK_FOR_REFERENCE = 1e9
"""Synapses x steps that the reference engine runs before the CPU engine has been compiled."""


def new_output(
    path: PathLike, overwrite: bool, folder: bool = False
) -> AbstractContextManager[Path]:
    """`staged`, which here can refuse a place of the wrong kind before the work."""
    require_kind(path, folder)
    return staged(path, overwrite)


def first_samples(network: Network, inputs: Any, timed: bool = True) -> Batch:
    if timed:
        return next(input_batches(network, inputs, RECORDED_SAMPLES))
    shapes, names = zip(*((x.source_shape, x.name) for x in network.inputs), strict=True)
    return next(batches(inputs, shapes, RECORDED_SAMPLES, names=lambda keys: list(names)))


def recorder(network: Network) -> Engine:
    if network.synapses * network.steps < QUICK_FOR_REFERENCE:
        return ReferenceEngine(network)
    from neurodeploy_sim.engines.cpu import CpuEngine

    return CpuEngine(network)


def record(network: Network, batch: Batch) -> Run:
    return join_runs(run_batches(network, recorder(network), batch))
