"""The loop that runs a block's tasks, on as many threads as call it.

Threads take tasks in order. A task waits only for the rows that it reads, so a thread can begin a
layer while another finishes the one before.
"""

import time
from functools import cache
from typing import Any, NamedTuple

from numba import types

from .native import Tile, call, compile_cached, entry, increment, observe, read, warm

_PATIENCE = 1 << 17
"""Looks at an unfinished task, before a thread gives its core to whoever is working on that."""


class Task(NamedTuple):
    """Part of a row, done `pixels` at a time, once all tasks up to `after` have finished.

    `calls` lists pairs of a kernel and its arguments. A `still` task has one step, in the first
    block only, that stands for the whole run. `warm` is its stage's largest weights.
    """

    calls: int
    call_count: int
    row: int
    start: int
    stop: int
    pixels: int
    after: int
    still: int
    warm: int
    warm_bytes: int


class Job(NamedTuple):
    """A block of `steps` steps, from step `elapsed` of `run_steps`, in rounds of `stride` steps.

    `progress` holds the number of tasks taken, and then how often each task has finished. Each
    task is done for all `samples` in turn, whose arenas and counters lie one after the other.
    """

    tasks: int
    task_count: int
    stride: int
    steps: int
    elapsed: int
    run_steps: int
    progress: int
    arena: int
    readout: int
    samples: int
    arena_bytes: int
    totals_bytes: int


_TASK_BYTES = 8 * len(Task._fields)


def _work(address: int, scratch: int, totals: int, turn: int) -> int:
    """Return -1 when nothing is left, or the turn to try again after a long wait."""
    job = read(Job, address)
    turns = (job.steps + job.stride - 1) // job.stride * job.task_count
    finished = warmed = 0
    while True:
        turn = increment(job.progress) if turn < 0 else turn
        if turn >= turns:
            return -1
        lap, number = turn // job.task_count, turn % job.task_count
        task = read(Task, job.tasks + number * _TASK_BYTES)
        if lap == 0 and task.warm != warmed:
            warm(task.warm, task.warm_bytes)
            warmed = task.warm
        finished, looks = max(finished, (lap - 1) * job.task_count), 0
        while finished <= lap * job.task_count + task.after:
            laps = observe(job.progress + 8 * (1 + finished % job.task_count))
            if laps > finished // job.task_count:
                finished += 1
            elif (looks := looks + 1) > _PATIENCE:
                return turn
        offset = lap * job.stride
        steps, elapsed = min(job.stride, job.steps - offset), job.elapsed + offset
        is_first, is_last = int(elapsed == 0), int(elapsed + steps == job.run_steps)
        if task.still:
            steps, elapsed, is_last = 1, job.run_steps - 1, 1
        when = offset, steps, elapsed, is_first, is_last
        for sample in range(job.samples if is_first or not task.still else 0):
            memory = (
                job.arena + sample * job.arena_bytes,
                scratch,
                totals + sample * job.totals_bytes,
            )
            for start in range(task.start, task.stop, task.pixels):
                stop = min(start + task.pixels, task.stop)
                tile = Tile(task.row, start, stop, *when, *memory, job.readout)
                for each in range(task.call_count):
                    call(entry(task.calls, 2 * each), entry(task.calls, 2 * each + 1), tile)
        increment(job.progress + 8 * (1 + number))
        turn = -1


@cache
def compiled_loop() -> Any:
    return compile_cached(_work, types.int64(*[types.int64] * 4))


def work(job: int, scratch: int, totals: int) -> None:
    """Take tasks until none is left. The interpreter's lock is released meanwhile."""
    turn = -1
    while (turn := compiled_loop().ctypes(job, scratch, totals, turn)) >= 0:
        time.sleep(1e-5)
