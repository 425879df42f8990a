"""Runs a batch through a compiled network, a few samples at a time in each workspace."""

from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Request, Trace
from neurodeploy_sim.core.errors import RangeError

from .buffers import channels_first, row_neurons
from .compiler import CompiledNetwork, Record
from .native import CACHE_LINE, aligned, round_up
from .scheduler import Job, work

_TEAM_UPDATES = 1 << 20
"""With fewer neuron updates in a round, waking a thread takes longer than it saves."""
_GROUP_SAMPLES, _GROUP_BYTES = 16, 1 << 25
"""Small samples go through each layer together, while its weights are in the cache."""


class Workspace:
    """One thread's memory: an arena for each of the samples that it leads, and its scratch."""

    def __init__(self, compiled: CompiledNetwork) -> None:
        program = compiled.program
        length = round_up(program.arena + program.slack, CACHE_LINE)
        samples = min(max(_GROUP_BYTES // length, 1), _GROUP_SAMPLES)
        self.arenas = aligned((samples, length), np.uint8)
        self.progress = aligned((1 + len(compiled.tasks),), np.int64)
        self.job = aligned((len(Job._fields),), np.int64)
        self._scratch = aligned((program.zeros + program.scratch,), np.uint8)
        self.scratch = self._scratch.ctypes.data + program.zeros


class Batch:
    """Samples that stop part of the way keep their state in `arenas` of their own. Those that run
    to the end at once take turns in the workspaces', which stay in the cache.
    """

    def __init__(
        self,
        compiled: CompiledNetwork,
        drives: Sequence[Drive],
        request: Request,
        workspaces: list[Workspace],
    ) -> None:
        self.compiled, self.drives, self.request, self.workspaces = (
            compiled,
            drives,
            request,
            workspaces,
        )
        self.steps, self.readout = request.steps, np.ascontiguousarray(request.readout, np.int64)
        counters = round_up(compiled.alarms + len(compiled.network.layers), CACHE_LINE // 8)
        self.counters = aligned((len(drives[0]), len(workspaces), counters), np.int64)
        self.arenas: np.ndarray | None = None
        self.span = range(0)

    def advance(self, steps: int) -> Trace:
        compiled, network, samples = self.compiled, self.compiled.network, len(self.counters)
        self.span = range(self.span.stop, self.span.stop + steps)
        if self.span.stop > self.steps:
            raise ValueError(f"The request has only {self.steps} steps.")
        if self.arenas is None and steps < self.steps:
            self.arenas = aligned((samples, self.workspaces[0].arenas.shape[1]), np.uint8)

        def sums(records: dict[str, Record]) -> dict[str, np.ndarray]:
            shapes = {name: network[name].shape for name in records}
            return {
                name: np.empty((samples, shape[1], row_neurons(shape)), records[name].dtype)
                for name, shape in shapes.items()
            }

        self.weighted, self.counts = sums(compiled.weighted), sums(compiled.counts)
        current = np.int64 if network.is_integer else np.float64
        self.spikes = {
            name: np.empty(
                (samples, steps, *network[name].shape),
                np.int8 if network[name].spike_range[1] < 128 else current,
            )
            for name in self.request.spikes
        }
        self._share_out(samples)
        weighted, counts = (
            {name: channels_first(rows, network[name].shape) for name, rows in sums.items()}
            for sums in (self.weighted, self.counts)
        )
        fired, events = self._tallies()
        return Trace(fired, events, weighted, counts, self.spikes)

    def next_frame(self, drives: Sequence[Drive]) -> None:
        raise ValueError("Only a framed network has frames.")

    def keep(self, samples: np.ndarray) -> None:
        def kept(old: np.ndarray) -> np.ndarray:
            return old.take(samples, 0, aligned((len(samples), *old.shape[1:]), old.dtype))

        self.drives, self.counters = [each[samples] for each in self.drives], kept(self.counters)
        self.arenas = None if self.arenas is None else kept(self.arenas)

    def _share_out(self, samples: int) -> None:
        """Each thread takes whole samples, and then all work together on each of the rest."""
        threads, spaces = len(self.workspaces), self.workspaces
        neurons = self.compiled.network.sizes.sum()
        shared = samples % threads if neurons * self.compiled.stride >= _TEAM_UPDATES else 0
        group = min(len(spaces[0].arenas), max(samples // threads, 1))
        rest = range(shared, samples)
        groups = [rest[start : start + group] for start in range(0, len(rest), group)]
        waiting = iter(groups)

        def take(workspace: Workspace) -> None:
            for each in waiting:
                self._run(each, [workspace], helpers)

        with ThreadPoolExecutor(threads) if threads > 1 else nullcontext(Executor()) as helpers:
            helping = [helpers.submit(take, workspace) for workspace in spaces[1 : len(groups)]]
            take(spaces[0])
            for each in helping:
                each.result()
            for sample in range(shared):
                self._run(range(sample, sample + 1), spaces, helpers)

    def _run(self, samples: range, team: Sequence[Workspace], helpers: Executor) -> None:
        """Run samples on this thread and, for each further workspace, on one of `helpers`."""
        compiled, span, rows = self.compiled, self.span, slice(samples.start, samples.stop)
        arenas = team[0].arenas[: len(samples)] if self.arenas is None else self.arenas[rows]
        if not span.start:
            self._pass_on_history(arenas, 0)
        for start in span[:: compiled.program.block]:
            stop = min(start + compiled.program.block, span.stop)
            for drive in self.drives:
                self._send(drive, rows, arenas, start, stop)
            self._run_block(samples, arenas, range(start, stop), team, helpers)
            for name, trains in self.spikes.items():
                sent = compiled.trains[name].read(arenas, stop - start)
                trains[rows, start - span.start : stop - span.start] = sent
            self._pass_on_history(arenas, stop - start)
        for records, sums in ((compiled.weighted, self.weighted), (compiled.counts, self.counts)):
            for name, record in records.items():
                kept = sums[name][rows].reshape(len(samples), -1).view(np.uint8)
                kept[:] = arenas[:, record.start :][:, : kept.shape[1]]

    def _run_block(
        self,
        samples: range,
        arenas: np.ndarray,
        block: range,
        team: Sequence[Workspace],
        helpers: Executor,
    ) -> None:
        compiled, lead = self.compiled, team[0]
        lead.progress[:] = 0
        lead.job[:] = Job(
            tasks=compiled.tasks.ctypes.data,
            task_count=len(compiled.tasks),
            stride=compiled.stride,
            steps=len(block),
            elapsed=block.start,
            run_steps=self.steps,
            progress=lead.progress.ctypes.data,
            arena=arenas.ctypes.data,
            readout=self.readout.ctypes.data,
            samples=len(samples),
            arena_bytes=lead.arenas[0].nbytes,
            totals_bytes=self.counters[0].nbytes,
        )
        own, *others = (
            (lead.job.ctypes.data, each.scratch, counters.ctypes.data)
            for each, counters in zip(team, self.counters[samples.start], strict=False)
        )
        helping = [helpers.submit(work, *each) for each in others]
        try:
            work(*own)
        except KeyboardInterrupt:
            lead.progress[:] = 1 << 62  # Or the helpers would wait for this thread's task.
            raise
        for each in helping:
            each.result()
        alarms = self.counters[samples.start : samples.stop, :, compiled.alarms :]
        if alarms.any():
            raise RangeError(compiled.network.layers[np.argwhere(alarms.any(axis=1))[0, 1]].name)

    def _pass_on_history(self, arenas: np.ndarray, steps: int) -> None:
        """After a block of that many steps; before the first, there is only silence."""
        for buffer in self.compiled.trains.values():
            if history := buffer.layout.history:
                lines = buffer.lines(arenas)
                lines[:, :, :history] = lines[:, :, steps : steps + history] if steps else 0

    def _send(self, drive: Drive, rows: slice, arenas: np.ndarray, start: int, stop: int) -> None:
        """Write an input's block, and count its events."""
        name, drive = drive.source.name, drive[rows]
        buffer = self.compiled.trains[name]
        if buffer.layout.still and start:
            return
        if name in self.compiled.totals and not start:
            total = np.zeros((len(arenas), *drive.source.shape))
            for first in range(0, self.steps, stop):
                total += drive.block(first, min(first + stop, self.steps)).sum(1, float)
            self.compiled.totals[name].write(arenas, total[:, None])
        values = drive.values if buffer.layout.still else drive.block(start, stop)
        buffer.write(arenas, values)
        if not drive.still or not start:
            active = values[:, 0] != 0 if drive.still else np.count_nonzero(values, axis=1)
            active = active.reshape(len(arenas), -1)
            for counter, reach in self.compiled.input_reach[name].items():
                if len(reach) == 1 and drive.still:
                    self.counters[rows, 0, counter] += reach * [*map(np.count_nonzero, active)]
                else:
                    self.counters[rows, 0, counter] += np.einsum("ij,j", active, reach)

    def _tallies(self) -> list[np.ndarray]:
        """Each layer's spikes, and each connection's events."""
        counters = self.counters.sum(axis=1)[:, : self.compiled.woken]
        layers = len(self.compiled.network.layers)
        return [counters[:, :layers], counters[:, layers:]]
