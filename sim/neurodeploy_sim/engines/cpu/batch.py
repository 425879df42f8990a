"""Runs a batch through a plan, a few samples at a time in each workspace."""

from collections.abc import Sequence
from concurrent.futures import Executor

import numpy as np

from ...encoding import Drive
from ...errors import RangeError
from .. import Request, Trace
from .buffers import channels_first, row_neurons
from .native import CACHE_LINE, aligned, round_up
from .plan import Plan, Record
from .scheduler import Job, work

_GROUP_SAMPLES, _GROUP_BYTES = 16, 1 << 25
"""Small samples go through each layer together, while its weights are in the cache."""


class Workspace:
    """One thread's memory: an arena for each of the samples that it leads, and its scratch."""

    def __init__(self, plan: Plan) -> None:
        program = plan.program
        length = round_up(program.arena + program.slack, CACHE_LINE)
        samples = min(max(_GROUP_BYTES // length, 1), _GROUP_SAMPLES)
        self.arenas = aligned((samples, length), np.uint8)
        self.progress = aligned((1 + len(plan.tasks),), np.int64)
        self.job = aligned((len(Job._fields),), np.int64)
        self._scratch = aligned((program.zeros + program.scratch,), np.uint8)
        self.scratch = self._scratch.ctypes.data + program.zeros


class Batch:
    def __init__(self, plan: Plan, drives: Sequence[Drive], request: Request, threads: int) -> None:
        self.plan, self.drives, self.steps = plan, drives, request.steps
        self.readout = np.ascontiguousarray(request.readout, np.int64)
        network, samples = plan.network, len(drives[0])
        counters = round_up(plan.alarms + len(network.layers), CACHE_LINE // 8)
        self.counters = aligned((samples, threads, counters), np.int64)

        def sums(records: dict[str, Record]) -> dict[str, np.ndarray]:
            shapes = {name: network[name].shape for name in records}
            return {
                name: np.empty((samples, shape[1], row_neurons(shape)), records[name].dtype)
                for name, shape in shapes.items()
            }

        self.weighted, self.counts = sums(plan.weighted), sums(plan.counts)
        current = np.int64 if network.is_integer else np.float64
        self.spikes = {
            name: np.empty(
                (samples, self.steps, *network[name].shape),
                np.int8 if network[name].spike_range[1] < 128 else current,
            )
            for name in request.spikes
        }

    def run(self, samples: range, team: Sequence[Workspace], helpers: Executor) -> None:
        """Run samples on this thread and, for each further workspace, on one of `helpers`."""
        plan, block = self.plan, self.plan.program.block
        rows, arenas = slice(samples.start, samples.stop), team[0].arenas[: len(samples)]
        for start in range(0, self.steps, block):
            stop = min(start + block, self.steps)
            self._pass_on_history(arenas, start)
            for drive in self.drives:
                self._send(drive, rows, arenas, start, stop)
            self._run_block(samples, start, stop, team, helpers)
            for name, trains in self.spikes.items():
                trains[rows, start:stop] = plan.trains[name].read(arenas, stop - start)
        for records, sums in ((plan.weighted, self.weighted), (plan.counts, self.counts)):
            for name, record in records.items():
                kept = sums[name][rows].reshape(len(samples), -1).view(np.uint8)
                kept[:] = arenas[:, record.start :][:, : kept.shape[1]]

    def _run_block(
        self, samples: range, start: int, stop: int, team: Sequence[Workspace], helpers: Executor
    ) -> None:
        plan, lead = self.plan, team[0]
        lead.progress[:] = 0
        lead.job[:] = Job(
            tasks=plan.tasks.ctypes.data,
            task_count=len(plan.tasks),
            stride=plan.stride,
            steps=stop - start,
            elapsed=start,
            run_steps=self.steps,
            progress=lead.progress.ctypes.data,
            arena=lead.arenas.ctypes.data,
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
        alarms = np.argwhere(self.counters[samples, :, plan.alarms :].any(axis=1))
        if len(alarms):
            raise RangeError(plan.network.layers[alarms[0, 1]].name)

    def _pass_on_history(self, arenas: np.ndarray, start: int) -> None:
        for buffer in self.plan.trains.values():
            if history := buffer.layout.history:
                lines = buffer.lines(arenas)
                lines[:, :, :history] = lines[:, :, -history:] if start else 0

    def _send(self, drive: Drive, rows: slice, arenas: np.ndarray, start: int, stop: int) -> None:
        """Write an input's block, and count its events."""
        name, drive = drive.source.name, drive[rows]
        buffer = self.plan.trains[name]
        if buffer.layout.still and start:
            return
        if name in self.plan.totals and not start:
            total = np.zeros((len(arenas), *drive.source.shape))
            for first in range(0, self.steps, stop):
                total += drive.block(first, min(first + stop, self.steps)).sum(1, float)
            self.plan.totals[name].write(arenas, total[:, None])
        values = drive.values if buffer.layout.still else drive.block(start, stop)
        buffer.write(arenas, values)
        if not drive.still or not start:
            active = values[:, 0] != 0 if drive.still else np.count_nonzero(values, axis=1)
            for counter, reach in self.plan.input_reach[name].items():
                self.counters[rows, 0, counter] += active.reshape(len(arenas), -1) @ reach

    def trace(self) -> Trace:
        network, counters = self.plan.network, self.counters.sum(axis=1)
        weighted, counts = (
            {name: channels_first(rows, network[name].shape) for name, rows in sums.items()}
            for sums in (self.weighted, self.counts)
        )
        fired, events = np.split(counters[:, : self.plan.alarms], [len(network.layers)], axis=1)
        return Trace(fired, events, weighted, counts, self.spikes)
