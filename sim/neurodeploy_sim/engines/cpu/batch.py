"""Runs a batch through a plan, one sample at a time in each workspace."""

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


class Workspace:
    """One thread's memory: an arena for the sample that it leads, and its scratch."""

    def __init__(self, plan: Plan) -> None:
        program = plan.program
        self.arena = aligned((program.arena + program.slack,), np.uint8)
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
            layer.name: np.empty(
                (samples, self.steps, *layer.shape), np.int8 if layer.spiking else current
            )
            for layer in network.layers
            if layer.name in request.spikes
        }

    def run(self, sample: int, team: Sequence[Workspace], helpers: Executor) -> None:
        """Run a sample on this thread and, for each further workspace, on one of `helpers`."""
        plan, lead = self.plan, team[0]
        arena, block, job = lead.arena, plan.program.block, lead.job.ctypes.data
        drives = [drive[sample : sample + 1] for drive in self.drives]
        counters = [row.ctypes.data for row in self.counters[sample, : len(team)]]
        for drive in drives:
            if drive.source.name in plan.totals:
                total = np.zeros((1, *drive.source.shape))
                for start in range(0, self.steps, block):
                    total += drive.block(start, min(start + block, self.steps)).sum(1, float)
                plan.totals[drive.source.name].write(arena, total)
        for start in range(0, self.steps, block):
            stop = min(start + block, self.steps)
            self._pass_on_history(arena, start)
            for drive in drives:
                self._send(drive, sample, arena, start, stop)
            lead.progress[:] = 0
            lead.job[:] = Job(
                tasks=plan.tasks.ctypes.data,
                task_count=len(plan.tasks),
                stride=plan.stride,
                steps=stop - start,
                elapsed=start,
                run_steps=self.steps,
                progress=lead.progress.ctypes.data,
                arena=arena.ctypes.data,
                readout=self.readout.ctypes.data,
            )
            helping = [
                helpers.submit(work, job, each.scratch, totals)
                for each, totals in zip(team[1:], counters[1:], strict=True)
            ]
            work(job, lead.scratch, counters[0])
            for each in helping:
                each.result()
            for name, trains in self.spikes.items():
                trains[sample, start:stop] = plan.trains[name].read(arena, stop - start)
            if self.counters[sample, :, plan.alarms :].any():
                return
        for records, sums in ((plan.weighted, self.weighted), (plan.counts, self.counts)):
            for name, record in records.items():
                kept = sums[name][sample].reshape(-1).view(np.uint8)
                kept[:] = arena[record.start : record.start + len(kept)]

    def _pass_on_history(self, arena: np.ndarray, start: int) -> None:
        for buffer in self.plan.trains.values():
            if history := buffer.layout.history:
                lines = buffer.lines(arena)
                lines[:, :history] = lines[:, -history:] if start else 0

    def _send(self, drive: Drive, sample: int, arena: np.ndarray, start: int, stop: int) -> None:
        """Write an input's block, and count its events."""
        name = drive.source.name
        buffer = self.plan.trains[name]
        if buffer.layout.still and start:
            return
        values = drive.values[0] if buffer.layout.still else drive.block(start, stop)[0]
        buffer.write(arena, values)
        if not drive.still or not start:
            active = (values[:1] if drive.still else values).astype(bool).sum(0).ravel()
            for counter, reach in self.plan.input_reach[name].items():
                self.counters[sample, 0, counter] += active @ reach

    def trace(self) -> Trace:
        network, counters = self.plan.network, self.counters.sum(axis=1)
        alarms = np.argwhere(counters[:, self.plan.alarms :])
        if len(alarms):
            raise RangeError(network.layers[alarms[0, 1]].name)
        weighted, counts = (
            {name: channels_first(rows, network[name].shape) for name, rows in sums.items()}
            for sums in (self.weighted, self.counts)
        )
        fired, events = np.split(counters[:, : self.plan.alarms], [len(network.layers)], axis=1)
        return Trace(fired, events, weighted, counts, self.spikes)
