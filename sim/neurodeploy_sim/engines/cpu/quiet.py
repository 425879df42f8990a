"""Skips the places of a sigma-delta layer that no spike reaches: their neurons cannot change."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Window

from .buffers import GROUP, Buffer
from .native import Address, Call, Tile, call, entry, inline, kernel, read
from .program import Program
from .vectors import cast, load, size, store, total, zeros
from .windows import BATCH


class Reach(NamedTuple):
    """An output pixel sees `rows` rows of a source, `gap` apart, and `length` bytes of each."""

    source: int
    source_row: int
    source_pixel: int
    rows: int
    gap: int
    length: int


_REACH_BYTES = 8 * len(Reach._fields)


class Quiet(NamedTuple):
    """`calls` lists the pairs of a kernel and its arguments that compute the pixels."""

    reaches: Address
    reach_count: int
    calls: Address
    call_count: int
    target: int
    target_row: int
    target_pixel: int


@inline
def _is_reached(op: Quiet, tile: Tile, start: int, stop: int) -> bool:
    zero = zeros(np.int16, GROUP)
    for number in range(op.reach_count):
        reach = read(Reach, op.reaches + number * _REACH_BYTES)
        first = tile.arena + reach.source + tile.row * reach.source_row + start * reach.source_pixel
        length = (stop - start - 1) * reach.source_pixel + reach.length
        for row in range(first, first + reach.rows * reach.gap, reach.gap):
            seen = zero
            for at in range(row, row + length, size(zero)):
                seen = seen | load(zero, at)
            if total(cast(seen != 0, zero)):
                return True
    return False


@kernel
def _quiet_kernel() -> Any:
    def quiet(arguments: int, place: int) -> None:
        op, tile = read(Quiet, arguments), read(Tile, place)
        zero, target = zeros(np.int16, GROUP), tile.arena + op.target + tile.row * op.target_row
        waiting = tile.start  # Neighbours that are reached are computed together.
        for start in range(tile.start, tile.stop + BATCH, BATCH):
            start, stop = min(start, tile.stop), min(start + BATCH, tile.stop)
            if start < stop and (tile.is_first or _is_reached(op, tile, start, stop)):
                continue
            if waiting < start:
                when = tile.offset, tile.steps, tile.elapsed, tile.is_first, tile.is_last
                memory = tile.arena, tile.scratch, tile.totals, tile.readout
                part = Tile(tile.row, waiting, start, *when, *memory)
                for each in range(op.call_count):
                    call(entry(op.calls, 2 * each), entry(op.calls, 2 * each + 1), part)
            for at in range(start * op.target_pixel, stop * op.target_pixel, size(zero)):
                store(target + at, zero)
            waiting = stop

    return quiet


def where_reached(
    program: Program,
    calls: Sequence[Call],
    reads: Sequence[tuple[Buffer, Window, int]],
    target: Buffer,
) -> Call:
    """Runs `calls` only where they have input. `reads` has each source, window and delay."""
    reaches = [
        Reach(
            source=source.origin(window, delay),
            source_row=window.stride[0] * source.layout.row,
            source_pixel=window.stride[1] * source.layout.pixel,
            rows=window.kernel[0],
            gap=window.dilation[0] * source.layout.row,
            length=((window.kernel[1] - 1) * window.dilation[1] + 1) * source.layout.pixel,
        )
        for source, window, delay in reads
    ]
    sources = np.array(reaches, np.int64), len(reaches)
    places = target.origin(), target.layout.row, target.layout.pixel
    return Call(_quiet_kernel(), Quiet(*sources, program.table(calls), len(calls), *places))
