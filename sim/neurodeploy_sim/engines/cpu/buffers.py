"""Where spikes and currents lie in memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Shape, Window

from .native import CACHE_LINE, round_up

GROUP = 16
"""Channels are padded to a multiple of this, so that a pixel is made of whole vectors."""

CHUNK = 64
"""The most neurons that a kernel updates at once. Rows are padded to a multiple of this."""

Margin = tuple[int, int, int, int]


def row_neurons(shape: Shape, group: int = GROUP) -> int:
    return round_up(round_up(shape[0], group) * shape[2], CHUNK)


def channels_first(rows: np.ndarray, shape: Shape, group: int = GROUP) -> np.ndarray:
    """View (..., height, padded row) as (..., channels, height, width)."""
    channels, _, width = shape
    padded = round_up(channels, group)
    pixels = rows[..., : width * padded].reshape(*rows.shape[:-1], width, padded)
    return pixels[..., :channels].swapaxes(-1, -2).swapaxes(-2, -3)


@dataclass(frozen=True)
class Layout:
    """A block of spikes, ordered by plane, row, step, column and channel.

    A `dtype` of bool means a bit a spike; a second plane then holds the negative spikes. `margin`
    is a border of zeros for padded windows. `history` steps of the block before come first, for
    delays. A `still` layout has one step that stands for all. A `marked` one is followed by a
    byte for each pixel, margins included, that says whether it holds a spike. Channels are padded
    to a multiple of `group`: with less than `GROUP`, several pixels share a vector.
    """

    shape: Shape
    dtype: Any
    planes: int
    margin: Margin
    steps: int
    history: int
    still: bool
    marked: bool = False
    group: int = GROUP

    @property
    def channels(self) -> int:
        return round_up(self.shape[0], self.group)

    @property
    def bits(self) -> int:
        return 1 if self.dtype is np.bool_ else 8 * np.dtype(self.dtype).itemsize

    @property
    def pixel(self) -> int:
        return self.channels * self.bits // 8

    @cached_property
    def line(self) -> int:
        """The bytes of one row in one step."""
        body = row_neurons(self.shape, self.group) * self.bits // 8
        length = round_up(body + sum(self.margin[2:]) * self.pixel, min(8 * self.bits, CACHE_LINE))
        # Steps that lie a large power of two apart would compete for the same cache sets.
        return length + CACHE_LINE * (length % 256 == 0)

    @property
    def row(self) -> int:
        return (self.history + self.steps) * self.line

    @property
    def plane(self) -> int:
        return (self.shape[1] + sum(self.margin[:2])) * self.row

    @property
    def marks_row(self) -> int:
        return self.shape[2] + sum(self.margin[2:])

    @property
    def size(self) -> int:
        marks = (self.shape[1] + sum(self.margin[:2])) * self.marks_row
        return self.planes * self.plane + marks * self.marked


@dataclass(eq=False)
class Buffer:
    """A layout's place in the arena. No value in it exceeds `peak` in magnitude.

    `written` is the last task that writes each row, and `busy` the last that uses the memory. Where
    it holds changes, `held` may have their totals.
    """

    layout: Layout
    start: int
    peak: int
    written: np.ndarray
    busy: int = -1
    held: "Buffer | None" = None

    def origin(self, window: Window = Window(), delay: int = 0) -> int:  # noqa: B008
        """Where the window of the first output begins, in the block's first step."""
        layout = self.layout
        rows, columns = layout.margin[0] - window.padding[0], layout.margin[2] - window.padding[2]
        steps = layout.history - delay
        return self.start + rows * layout.row + steps * layout.line + columns * layout.pixel

    def marks(self, window: Window = Window()) -> int:  # noqa: B008
        """The mark of the pixel at `origin`."""
        layout = self.layout
        rows, columns = layout.margin[0] - window.padding[0], layout.margin[2] - window.padding[2]
        return self.start + layout.planes * layout.plane + rows * layout.marks_row + columns

    def lines(self, arenas: np.ndarray) -> np.ndarray:
        """The bytes of the rows, without their margins, as (plane, sample, step, row, byte)."""
        layout = self.layout
        top, _, left, _ = layout.margin
        memory = arenas[:, self.start : self.start + layout.planes * layout.plane]
        steps = layout.history + layout.steps
        padded = memory.reshape(len(arenas), layout.planes, -1, steps, layout.line)
        inside = padded[:, :, top : top + layout.shape[1], :, left * layout.pixel :]
        return inside[..., : layout.shape[2] * layout.pixel].transpose(1, 0, 3, 2, 4)

    def write(self, arenas: np.ndarray, values: np.ndarray) -> None:
        """Fill the block's first steps from (samples, steps, channels, height, width)."""
        layout = self.layout
        lines = self.lines(arenas)[:, :, layout.history : layout.history + values.shape[1]]
        if layout.bits > 1:
            places = channels_first(lines[0].view(layout.dtype), layout.shape, layout.group)
            # NumPy's inner loop is over the channels, which is slow if they are few.
            for channel in range(layout.shape[0]) if layout.group < GROUP else [slice(None)]:
                places[:, :, channel] = values[:, :, channel]
            return
        fired = np.zeros((*lines.shape[1:-1], lines.shape[-1] * 8), bool)
        for plane, sign in zip(lines, (1, -1), strict=False):
            channels_first(fired, layout.shape)[...] = values == sign
            plane[...] = np.packbits(fired, -1, "little")

    def read(self, arenas: np.ndarray, steps: int) -> np.ndarray:
        """The block's first steps, as (samples, steps, channels, height, width)."""
        layout = self.layout
        lines = self.lines(arenas)[:, :, layout.history : layout.history + steps]
        if layout.bits > 1:
            return channels_first(lines[0].view(layout.dtype), layout.shape, layout.group)
        fired = np.unpackbits(lines, -1, bitorder="little").view(np.int8)
        return channels_first(fired[0] - fired[1] if len(fired) > 1 else fired[0], layout.shape)


class Currents(NamedTuple):
    """One port's input to a tile of `pixels`, in scratch memory, by step, column and channel."""

    start: int
    step: int
    pixels: int
    channels: int
    dtype: Any

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def pixel(self) -> int:
        return self.channels * self.itemsize
