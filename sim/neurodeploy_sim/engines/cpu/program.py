"""A list of tasks and the memory that they use, built up one stage at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodeploy_sim.core.window import Shape, Window

from .buffers import Buffer, Layout
from .native import CACHE_LINE, WARM_BYTES, Call, round_up

BLOCK = 32
"""Steps that a layer runs before the next one does. Memory grows with this, not with the run."""

_TASK_NEURONS = 4096
"""Longer rows are split, so that threads can share a 1-D signal too."""


class Program:
    """Scratch memory has `zeros` bytes of zeros before its address, and `scratch` bytes after.

    Kernels may read `slack` bytes past the end of the arena. `held` keeps alive the arrays whose
    addresses the tasks use. In a `framed` program every buffer is still, and every task runs in
    each frame.
    """

    def __init__(self, steps: int, framed: bool = False) -> None:
        self.steps, self.block, self.framed = steps, min(steps, BLOCK), framed
        self.arena = self.slack = self.scratch = self.zeros = self.task_count = 0
        self.stages: list[np.ndarray] = []
        self.held: list[Any] = []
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
        return Buffer(layout, self.reserve(layout.size), peak, unwritten)

    def release(self, buffer: Buffer) -> None:
        if (self.framed or not buffer.layout.still) and not buffer.layout.history:
            self._free.append(buffer)

    def add_tasks(
        self,
        calls: Sequence[Call],
        shape: Shape,
        pixels: int,
        reads: Sequence[tuple[Buffer, Window | None]],
        target: Buffer | None,
    ) -> None:
        """Make tasks of `calls` for each row. A read without a window may touch any row."""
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
        still = target is not None and target.layout.still and not self.framed
        listed = self._address(self.table(calls)), len(calls)
        weights = max((getattr(c.arguments, "weights", np.empty(0)) for c in calls), key=np.size)
        pays = weights.nbytes <= WARM_BYTES and not self.framed
        warm = weights.ctypes.data, weights.nbytes * pays
        columns = np.broadcast_arrays(*listed, rows, starts, stops, pixels, after, still, *warm)
        self.stages.append(np.stack(columns, axis=1, dtype=np.int64))
        if target:
            target.written = self.task_count + (np.arange(height) + 1) * parts - 1
        self.task_count += len(rows)
        for buffer in [source for source, _ in reads] + ([target] if target else []):
            buffer.busy = self.task_count - 1

    def table(self, calls: Sequence[Call]) -> np.ndarray:
        """The address of each call's kernel, and that of its arguments."""
        pairs = [(each.kernel, self._address(self._packed(each.arguments))) for each in calls]
        return np.array(pairs, np.int64)

    def _address(self, array: np.ndarray) -> int:
        self.held.append(np.ascontiguousarray(array))
        return self.held[-1].ctypes.data

    def _packed(self, arguments: Any) -> np.ndarray:
        words = [self._address(v) if isinstance(v, np.ndarray) else v for v in arguments]
        return np.array(words, np.int64)
