"""A list of tasks and the memory that they use, built up one stage at a time."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...window import Shape, Window
from .buffers import CHUNK, GROUP, Buffer, Currents, Layout, row_neurons
from .native import CACHE_LINE, WIDE, Call, round_up
from .population import Population, live_lanes, pack_fields, population_kernel
from .rules import Rule, follow, integrate
from .weights import Feed, synapse_calls
from .windows import BATCH
from .wiring import pool_call, pool_state_row

_TASK_NEURONS = 4096
"""Longer rows are split, so that threads can share a 1-D signal too."""

_OVERHANG = 1024
"""Bytes past a tile's last pixel that kernels may read or write."""


class Stage(NamedTuple):
    """Neurons and what feeds them. With a `pool` window, the one feed's weights are not used.

    `tallies` maps counters to what each neuron's spike adds to them. `weighted` and `counts` are
    places in the arena for sums of the type `kept`.
    """

    shape: Shape
    dtype: Any
    rule: Rule
    feeds: Sequence[Feed]
    target: Buffer | None
    bias: Sequence[Any] = (0,)
    pool: Window | None = None
    tallies: dict[int, Any] | None = None
    alarm: int = 0
    kept: Any = None
    weighted: int = -1
    counts: int = -1


class Program:
    """Scratch memory has `zeros` bytes of zeros before its address, and `scratch` bytes after.

    Kernels may read `slack` bytes past the end of the arena.
    """

    def __init__(self, block: int) -> None:
        self.block = block
        self.arena = self.slack = self.scratch = self.zeros = self.task_count = 0
        self.stages: list[np.ndarray] = []
        self._held: list[Any] = []
        self._free: list[Buffer] = []

    def reserve(self, length: int) -> int:
        start = self.arena
        self.arena += round_up(length, CACHE_LINE)
        return start

    def buffer(self, layout: Layout, peak: int) -> Buffer:
        """Reuse memory, though none that the last stage used: it may still run."""
        unwritten = np.full(layout.shape[1], -1)
        settled = self.task_count - len(self.stages[-1]) if self.stages else -1
        for old in self._free:
            if old.layout == layout and old.busy < settled:
                self._free.remove(old)
                return Buffer(layout, old.start, peak, unwritten, old.busy)
        return Buffer(layout, self.reserve(layout.planes * layout.plane), peak, unwritten)

    def release(self, buffer: Buffer) -> None:
        if not buffer.layout.still and not buffer.layout.history:
            self._free.append(buffer)

    def add_stage(self, stage: Stage) -> None:
        shape, ports = stage.shape, len(stage.bias)
        channels, itemsize = round_up(shape[0], GROUP), np.dtype(stage.dtype).itemsize
        pixels = _tile_pixels(stage, channels)
        still = any(feed.source.layout.still for feed in stage.feeds)
        room = round_up(pixels, 2 * BATCH if still else 1)
        line = round_up(room * channels * itemsize + _OVERHANG, 2 * CACHE_LINE) + CACHE_LINE
        port_bytes = (self.block + BATCH) * line
        self.zeros = max(self.zeros, line)
        self.scratch = max(self.scratch, ports * port_bytes)

        calls: list[Call] = []
        filled: set[int] = set()
        for feed in stage.feeds:
            start = feed.port * port_bytes + (0 if feed.source.layout.still else line)
            target = Currents(start, line, pixels, channels, stage.dtype)
            if stage.pool:
                state = self.reserve(shape[1] * pool_state_row(stage.pool, shape[2], target))
                calls.append(pool_call(stage.pool, feed.source, target, state))
            else:
                calls.extend(synapse_calls(feed, target, ports * port_bytes, start in filled))
            filled.add(start)
            given = feed.source.layout
            overrun = BATCH * max(given.line, 2 * feed.conv.window.stride[1] * given.pixel)
            self.slack = max(self.slack, overrun)
        self.scratch = max([self.scratch, *(ports * port_bytes + each.scratch for each in calls)])

        # What nothing fills is read from the zeros.
        def where(start: int) -> int:
            return start if start in filled else -line

        steps = [line if where(port * port_bytes + line) > 0 else 0 for port in range(2)]
        inputs = where(0), where(line), steps[0], where(port_bytes), where(port_bytes + line)
        calls.append(self._population(stage, (*inputs, steps[1])))
        reads = [(feed.source, stage.pool or feed.conv.window) for feed in stage.feeds]
        self.add_tasks(calls, shape, pixels, reads, stage.target)

    def _population(self, stage: Stage, inputs: tuple[int, int, int, int, int, int]) -> Call:
        shape, rule, tallies = stage.shape, stage.rule, stage.tallies or {}
        values = *stage.bias, *rule.parameters
        fields, arrays = pack_fields(shape, stage.dtype, values, list(tallies.values()))
        self._held.append(arrays)
        layout = stage.target.layout if stage.target else None
        state = shape[1] * row_neurons(shape) * rule.variables * np.dtype(stage.dtype).itemsize
        op = Population(
            *inputs,
            channels=round_up(shape[0], GROUP),
            row_neurons=row_neurons(shape),
            live=live_lanes(shape),
            fields=fields,
            parameters=len(rule.parameters),
            tallies=len(tallies),
            counters=np.array(list(tallies), np.int64),
            limit=rule.limit,
            alarm=stage.alarm,
            state=self.reserve(state),
            target=stage.target.origin() if stage.target else 0,
            target_row=layout.row if layout else 0,
            target_step=layout.line if layout else 0,
            target_plane=layout.plane if layout else 0,
            weighted=stage.weighted,
            counts=stage.counts,
        )
        # A short rule needs several vectors in flight, as each step waits for the one before.
        short = rule.function in (integrate, follow) and stage.dtype is np.int32
        lanes = (CHUNK if WIDE else GROUP) if short else GROUP
        sent = (layout.dtype, layout.planes) if layout else (None, 1)
        variant = rule.function, rule.variables, len(stage.bias), stage.dtype, lanes, *sent
        return Call(population_kernel(*variant, stage.kept), op)

    def add_tasks(
        self,
        calls: Iterable[Call],
        shape: Shape,
        pixels: int,
        reads: Sequence[tuple[Buffer, Window | None]],
        target: Buffer | None,
    ) -> None:
        """Make tasks of `calls` for each row. A read without a window may touch any row."""
        table = [(each.kernel, self._address(self._packed(each.arguments))) for each in calls]
        _, height, width = shape
        span = round_up(max(_TASK_NEURONS // shape[0], 1), pixels)
        parts = -(-width // span)
        rows, starts = np.arange(height).repeat(parts), np.tile(np.arange(parts) * span, height)
        after = np.full(len(rows), target.busy if target else -1)
        for source, window in reads:
            needed: Any = -1
            if window:
                reach = (window.kernel[0] - 1) * window.dilation[0] - window.padding[0]
                needed = np.clip(rows * window.stride[0] + reach, 0, len(source.written) - 1)
            after = np.maximum(after, source.written[needed])
        stops = np.minimum(starts + span, width)
        still = target is not None and target.layout.still
        listed = self._address(np.array(table, np.int64)), len(table)
        columns = np.broadcast_arrays(*listed, rows, starts, stops, pixels, after, still)
        self.stages.append(np.stack(columns, axis=1, dtype=np.int64))
        if target:
            target.written = self.task_count + (np.arange(height) + 1) * parts - 1
        self.task_count += len(rows)
        for buffer in [source for source, _ in reads] + ([target] if target else []):
            buffer.busy = self.task_count - 1

    def _address(self, array: np.ndarray) -> int:
        self._held.append(np.ascontiguousarray(array))
        return self._held[-1].ctypes.data

    def _packed(self, arguments: Any) -> np.ndarray:
        words = [self._address(v) if isinstance(v, np.ndarray) else v for v in arguments]
        return np.array(words, np.int64)


def _tile_pixels(stage: Stage, channels: int) -> int:
    """Few pixels keep the currents in the first-level cache; more share lists and weights."""
    shares = any(feed.is_event_driven or feed.source.layout.still for feed in stage.feeds)
    wanted = 16 if shares and not stage.pool else max(512 // channels, 1)
    return round_up(min(wanted, stage.shape[2]), CHUNK // np.gcd(channels, CHUNK).item())
