"""The event-driven engine for the CPU. `docs/speed.md` explains how it works."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import prod

import numba

from ...encoding import Drive
from ...network import Network
from .. import Request, Trace
from ..reference import ReferenceEngine
from .batch import Batch, Workspace
from .native import NoKernel
from .plan import Plan, Purpose

_TEAM_UPDATES = 1 << 20
"""With fewer neuron updates in a round, waking a thread takes longer than it saves."""


class CpuEngine:
    """Reuses its buffers, so it takes one call at a time. By default it uses every core."""

    def __init__(self, network: Network, threads: int | None = None) -> None:
        self.network = network
        self.threads = threads or numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
        self.batch_size = max(32, 2 * self.threads)
        self._purpose: Purpose | None = None
        self.plan: Plan | None = None
        self._workspaces: list[Workspace] = []

    def _plan_for(self, drives: Sequence[Drive], request: Request) -> Plan | None:
        """The compiled form of a request, or None if it needs the neurons' NumPy rules."""
        still = frozenset(drive.source.name for drive in drives if drive.still)
        purpose = Purpose(request.steps, still, request.weighted, request.counts, request.spikes)
        if purpose != self._purpose:
            self._purpose, self.plan, self._workspaces = None, None, []
            with suppress(NoKernel):
                self.plan = Plan(self.network, purpose)
                self._workspaces = [Workspace(self.plan) for _ in range(self.threads)]
            self._purpose = purpose
        return self.plan

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        plan = self._plan_for(drives, request)
        if plan is None:
            return ReferenceEngine(self.network).run(drives, request)
        batch, samples = Batch(plan, drives, request, self.threads), len(drives[0])
        # Each thread takes whole samples, and then all work together on each of the rest.
        neurons = sum(prod(layer.shape) for layer in self.network.layers)
        shared = samples % self.threads if neurons * plan.stride >= _TEAM_UPDATES else 0
        group = min(len(self._workspaces[0].arenas), max(samples // self.threads, 1))
        rest = range(shared, samples)
        groups = [rest[start : start + group] for start in range(0, len(rest), group)]
        waiting = iter(groups)

        def take(workspace: Workspace) -> None:
            for each in waiting:
                batch.run(each, [workspace], helpers)

        with ThreadPoolExecutor(self.threads) as helpers:
            others = self._workspaces[1 : len(groups)]
            helping = [helpers.submit(take, workspace) for workspace in others]
            take(self._workspaces[0])
            for each in helping:
                each.result()
            for sample in range(shared):
                batch.run(range(sample, sample + 1), self._workspaces, helpers)
        return batch.trace()
