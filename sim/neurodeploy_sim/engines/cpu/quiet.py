"""Skips the places of a sigma-delta layer that no spike reaches: their neurons cannot change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Window

from .buffers import GROUP, Buffer
from .native import Address, Call, Tile, call, entry, inline, kernel, peek, poke, read
from .program import Program
from .vectors import Vec, load, size, store, zeros
from .windows import BATCH

SPAN = 64
"""Pixels that are looked at in one call: a bit for each."""
_GRAIN_NEURONS = 128
"""Fewer are quicker to compute than to look at. An even number of pixels fills whole vectors."""


class Reach(NamedTuple):
    """A pixel sees `rows` rows of a source or its marks, `gap` apart, of `length` bytes."""

    source: int
    source_row: int
    source_pixel: int
    rows: int
    gap: int
    length: int


_REACH_BYTES = 8 * len(Reach._fields)


class Quiet(NamedTuple):
    """`calls` lists the pairs of a kernel and its arguments that compute up to `pixels` at once.

    Pixels are taken or left a `grain` at a time. `marks` is -1 if the target has none.
    """

    reaches: Address
    reach_count: int
    calls: Address
    call_count: int
    pixels: int
    grain: int
    target: int
    target_row: int
    target_pixel: int
    marks: int
    marks_row: int


@inline
def _any(address: int, length: int) -> bool:
    """Whether one of these bytes is not zero. It reads up to seven more."""
    last, seen = address + (length - 1 & -8), 0
    for at in range(address, last, 8):
        seen |= int(peek(np.int64, at))
    return seen | int(peek(np.int64, last)) << 8 * (-length & 7) != 0


@inline
def _bits(tile: Tile, mask: Vec, dtype: Any) -> Any:
    store(tile.scratch, mask)
    return np.int64(peek(dtype, tile.scratch))


@inline
def _reached(op: Quiet, tile: Tile) -> int:
    """A bit for each of the tile's pixels. At least one is set in each grain that has input."""
    marks, found, count = zeros(np.uint8, SPAN), -tile.is_first, tile.stop - tile.start
    for number in range(op.reach_count):
        reach = read(Reach, op.reaches + number * _REACH_BYTES)
        step = reach.source_pixel
        for row in range(reach.rows):
            first = tile.arena + reach.source + tile.row * reach.source_row + row * reach.gap
            first += tile.start * step
            if step == 1:
                for column in range(reach.length):
                    marks = marks | load(marks, first + column)
                continue
            for start in range(0, count, op.grain):
                length = (min(op.grain, count - start) - 1) * step + reach.length
                found |= (1 << start) * _any(first + start * step, length)
    return found | _bits(tile, marks != 0, np.int64)


@inline
def _compute(op: Quiet, tile: Tile, start: int, stop: int, target: int, marks: int) -> None:
    when = tile.offset, tile.steps, tile.elapsed, tile.is_first, tile.is_last
    part = Tile(tile.row, start, stop, *when, tile.arena, tile.scratch, tile.totals, tile.readout)
    for each in range(op.call_count):
        call(entry(op.calls, 2 * each), entry(op.calls, 2 * each + 1), part)
    for pixel in range(start, stop * (op.marks >= 0)):
        sent, first = zeros(np.int16, GROUP), target + pixel * op.target_pixel
        for at in range(0, op.target_pixel, size(sent)):
            sent = sent | load(sent, first + at)
        poke(marks + pixel, np.uint8(_bits(tile, sent != 0, np.uint16) != 0))


@inline
def _clear(op: Quiet, start: int, stop: int, target: int, marks: int) -> None:
    zero = zeros(np.int16, GROUP)
    if op.marks < 0:
        for at in range(start * op.target_pixel, stop * op.target_pixel, size(zero)):
            store(target + at, zero)
    elif _any(marks + start, stop - start):
        for pixel in range(start, stop):
            if peek(np.uint8, marks + pixel):
                poke(marks + pixel, np.uint8(0))
                for at in range(0, op.target_pixel, size(zero)):
                    store(target + pixel * op.target_pixel + at, zero)


@kernel
def _quiet_kernel() -> Any:
    def quiet(arguments: int, place: int) -> None:
        op, tile = read(Quiet, arguments), read(Tile, place)
        target = tile.arena + op.target + tile.row * op.target_row
        marks, start = tile.arena + op.marks + tile.row * op.marks_row, tile.start
        reached, grain = _reached(op, tile), (1 << op.grain) - 1
        while start < tile.stop:
            stop, has_input = start, reached & grain != 0
            most = min(start + op.pixels, tile.stop) if has_input else tile.stop
            while stop < most and (reached & grain != 0) == has_input:
                stop, reached = min(stop + op.grain, most), reached >> op.grain
            if has_input:
                _compute(op, tile, start, stop, target, marks)
            else:
                _clear(op, start, stop, target, marks)
            start = stop

    return quiet


def _reach(source: Buffer, window: Window, delay: int) -> Reach:
    layout = source.layout
    start, row, pixel = source.origin(window, delay), layout.row, layout.pixel
    if layout.marked:
        start, row, pixel = source.marks(window), layout.marks_row, 1
    across = (window.kernel[1] - 1) * window.dilation[1] + 1
    steps = window.stride[0] * row, window.stride[1] * pixel
    return Reach(start, *steps, window.kernel[0], window.dilation[0] * row, across * pixel)


def where_reached(
    program: Program,
    calls: Sequence[Call],
    pixels: int,
    reads: Sequence[tuple[Buffer, Window, int]],
    target: Buffer,
) -> Call:
    """Runs `calls` only where they have input. `reads` has each source, window and delay."""
    layout = target.layout
    program.slack = max(program.slack, SPAN)
    grain = next((x for x in (2, 4) if x * layout.channels >= _GRAIN_NEURONS), BATCH)
    op = Quiet(
        reaches=np.array([_reach(*each) for each in reads], np.int64),
        reach_count=len(reads),
        calls=program.table(calls),
        call_count=len(calls),
        pixels=pixels if pixels < grain else pixels - pixels % grain,
        grain=grain,
        target=target.origin(),
        target_row=layout.row,
        target_pixel=layout.pixel,
        marks=target.marks() if layout.marked else -1,
        marks_row=layout.marks_row,
    )
    return Call(_quiet_kernel(), op)


def skips(neuron: Any) -> bool:
    """A padded pool's source has no margin to look at, and a total is sent whole."""
    is_padded = neuron.pool and any(neuron.pool.padding)
    return getattr(neuron, "remembers", False) and neuron.spiking and not is_padded
