"""The event-driven engine for the CPU. `docs/speed.md` explains how it works."""

import warnings
from collections.abc import Sequence

import numba

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Engine, Request, Running
from neurodeploy_sim.core.network import Network

from ..reference import ReferenceEngine
from .batch import Batch, Workspace
from .compiler import CompiledNetwork, Purpose
from .frame_batch import FrameBatch
from .native import NoKernel

_KEPT_NEURONS = 1 << 26
"""Their state takes about half a gigabyte."""


class CpuEngine(Engine):
    """Reuses its buffers, so it takes one call at a time. By default it uses every core."""

    def __init__(self, network: Network, threads: int | None = None) -> None:
        self.network = network
        self.threads = threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self.batch_size = max(32, 2 * self.threads)
        if network.keeps_state:  # Each sample then has memory of its own.
            fitting = _KEPT_NEURONS // int(network.sizes.sum())
            self.batch_size = min(self.batch_size, max(fitting, 1))
        self._purpose: Purpose | None = None
        self.compiled: CompiledNetwork | None = None
        self._workspaces: list[Workspace] = []

    def _compiled_for(self, drives: Sequence[Drive], request: Request) -> CompiledNetwork | None:
        """The compiled form of a request, or None if it needs the neurons' NumPy rules."""
        still = frozenset(drive.source.name for drive in drives if drive.still)
        purpose = Purpose(request.steps, still, request.weighted, request.counts, request.spikes)
        if purpose != self._purpose:
            self._purpose, self.compiled, self._workspaces = None, None, []
            try:
                self.compiled = CompiledNetwork(self.network, purpose)
                self._workspaces = [Workspace(self.compiled) for _ in range(self.threads)]
            except NoKernel as lack:
                cause = str(lack) or "The CPU engine's kernels cannot run this network exactly"
                warnings.warn(f"{cause}, so the far slower reference engine runs.", stacklevel=2)
            self._purpose = purpose
        return self.compiled

    def start(self, drives: Sequence[Drive], request: Request) -> Running:
        compiled = self._compiled_for(drives, request)
        if compiled is None:
            return ReferenceEngine(self.network).start(drives, request)
        return (FrameBatch if self.network.is_framed else Batch)(
            compiled, drives, request, self._workspaces
        )
