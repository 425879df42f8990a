"""Skips the places of a sigma-delta layer that no spike reaches: their neurons cannot change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Window

from .buffers import GROUP, Buffer
from .native import Address, Call, Tile, call, entry, inline, kernel, peek, poke, read
from .program import Program
from .vectors import load, size, store, zeros
from .windows import BATCH

SPAN = 160
"""Pixels that are looked at in one call."""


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

    `marks` is -1 if the target has none.
    """

    reaches: Address
    reach_count: int
    calls: Address
    call_count: int
    pixels: int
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
def _is_reached(op: Quiet, tile: Tile, start: int, stop: int) -> bool:
    for number in range(op.reach_count):
        reach = read(Reach, op.reaches + number * _REACH_BYTES)
        first = tile.arena + reach.source + tile.row * reach.source_row + start * reach.source_pixel
        for row in range(reach.rows):
            if _any(
                first + row * reach.gap, (stop - start - 1) * reach.source_pixel + reach.length
            ):
                return True
    return tile.is_first != 0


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
        store(tile.scratch, sent != 0)
        poke(marks + pixel, np.uint8(peek(np.uint16, tile.scratch) != 0))


@inline
def _clear(op: Quiet, start: int, stop: int, target: int, marks: int) -> None:
    if op.marks < 0 or _any(marks + start, stop - start):
        zero = zeros(np.int16, GROUP)
        for at in range(start * op.target_pixel, stop * op.target_pixel, size(zero)):
            store(target + at, zero)
        for pixel in range(start, stop * (op.marks >= 0)):
            poke(marks + pixel, np.uint8(0))


@kernel
def _quiet_kernel() -> Any:
    def quiet(arguments: int, place: int) -> None:
        op, tile = read(Quiet, arguments), read(Tile, place)
        target = tile.arena + op.target + tile.row * op.target_row
        marks, start = tile.arena + op.marks + tile.row * op.marks_row, tile.start
        if not _is_reached(op, tile, start, tile.stop):
            _clear(op, start, tile.stop, target, marks)
            return
        while start < tile.stop:
            stop, most = start, min(start + op.pixels, tile.stop)
            while stop < most and _is_reached(op, tile, stop, min(stop + BATCH, most)):
                stop = min(stop + BATCH, most)
            if stop > start:
                _compute(op, tile, start, stop, target, marks)
            start = min(stop + BATCH, most)
            if start > stop:
                _clear(op, stop, start, target, marks)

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
    op = Quiet(
        reaches=np.array([_reach(*each) for each in reads], np.int64),
        reach_count=len(reads),
        calls=program.table(calls),
        call_count=len(calls),
        pixels=pixels,
        target=target.origin(),
        target_row=layout.row,
        target_pixel=layout.pixel,
        marks=target.marks() if layout.marked else -1,
        marks_row=layout.marks_row,
    )
    return Call(_quiet_kernel(), op)


def skips(neuron: Any) -> bool:
    """A pool's source has no margin to look at, and a total is sent whole."""
    return getattr(neuron, "remembers", False) and neuron.spiking and not neuron.pool
