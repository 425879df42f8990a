"""Kernels without weights: routes, and the running maximum of a pooling window."""

from collections.abc import Iterator
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.neurons import STATE_LIMIT
from neurodeploy_sim.core.synapses import Route
from neurodeploy_sim.core.window import Window

from .buffers import Buffer, Currents
from .native import WIDE, Address, Call, Tile, entry, kernel, peek, poke, read
from .vectors import cast, load, maximum, select, size, store, zeros


class Gather(NamedTuple):
    """`places` holds, for each row and unit of the target, an offset in bits, or -1."""

    source: int
    source_step: int
    places: Address
    row_units: int
    pixel_units: int
    target: int
    target_row: int
    target_step: int


@kernel
def _copy_kernel(length: int, still: bool) -> Any:
    def copy(arguments: int, place: int) -> None:
        op, tile = read(Gather, arguments), read(Tile, place)
        zero = zeros(np.uint8, length)
        for unit in range(tile.start * op.pixel_units, tile.stop * op.pixel_units):
            bit = entry(op.places, tile.row * op.row_units + unit)
            source = tile.arena + op.source + (bit >> 3)
            target = tile.arena + op.target + tile.row * op.target_row + unit * length
            for step in range(tile.offset, tile.offset + (1 if still else tile.steps)):
                value = load(zero, source + step * op.source_step) if bit >= 0 else zero
                store(target + step * op.target_step, value)

    return copy


@kernel
def _pick_kernel() -> Any:
    def pick(arguments: int, place: int) -> None:
        op, tile = read(Gather, arguments), read(Tile, place)
        for byte in range(tile.start * op.pixel_units >> 3, tile.stop * op.pixel_units >> 3):
            target = tile.arena + op.target + tile.row * op.target_row + byte
            for step in range(tile.offset, tile.offset + tile.steps):
                source, picked = tile.arena + op.source + step * op.source_step, 0
                for each in range(8):
                    bit = entry(op.places, tile.row * op.row_units + 8 * byte + each)
                    held = np.int64(peek(np.uint8, source + (max(bit, 0) >> 3)))
                    picked |= (held >> (bit & 7) & (bit >= 0)) << each
                poke(target + step * op.target_step, np.uint8(picked))

    return pick


def route_calls(route: Route, source: Buffer, target: Buffer, delay: int) -> Iterator[Call]:
    given, made = source.layout, target.layout
    channels, rows, columns = (np.arange(length) for length in given.shape)
    pixels = rows[:, None] * given.row + columns * given.pixel
    bits = np.append(8 * pixels + channels[:, None, None] * given.bits, -1)
    places = np.full((*made.shape[1:], made.channels), -1)
    places[..., : made.shape[0]] = bits[route.index.transpose(1, 2, 0)]
    if given.bits > 1 and (route.index[-1] >= given.shape[0] * pixels.size - pixels.size).all():
        # The zeros after the last channel come along, so that its run is whole too.
        spare = min(made.channels - made.shape[0], given.channels - given.shape[0])
        tail = places[..., made.shape[0] - 1 :][..., : spare + 1]
        tail[...] = tail[..., :1] + np.arange(spare + 1) * given.bits
    unit = 1
    for length in (8, 16):  # Most routes keep runs of channels together.
        runs = places.reshape(-1, length)
        first = runs[:, :1]
        together = np.where(first < 0, -1, first + np.arange(length) * given.bits)
        if (runs == together).all() and not (first[first >= 0] % 8).any():
            unit = length
    places = np.ascontiguousarray(places[..., ::unit])
    length = unit * given.bits // 8
    function = _copy_kernel(length, made.still) if length else _pick_kernel()
    for plane in range(given.planes):
        op = Gather(
            source=source.origin(delay=delay) + plane * given.plane,
            source_step=given.line,
            places=places,
            row_units=places[0].size,
            pixel_units=places.shape[-1],
            target=target.origin() + plane * made.plane,
            target_row=made.row,
            target_step=made.line,
        )
        yield Call(function, op)


class Pool(NamedTuple):
    """`taps` holds pairs of a row and a column, from the corner of the first output's window.

    Each output keeps its own total of each tap, in `state`, so that tiles share nothing.
    """

    source: int
    source_row: int
    source_step: int
    source_pixel: int
    source_plane: int
    height: int
    width: int
    row_stride: int
    column_stride: int
    taps: Address
    tap_count: int
    slices: int
    state: int
    state_row: int
    target: int
    target_step: int


@kernel
def _pool_kernel(source: Any, signed: bool, current: Any, lanes: int, totals: bool) -> Any:
    is_bits = source is np.bool_
    lowest = -(1 << 15) if current is np.int16 else -STATE_LIMIT

    def pool(arguments: int, place: int) -> None:
        op, tile = read(Pool, arguments), read(Tile, place)
        zero, like = zeros(current, lanes), zeros(source, lanes)
        for unit in range(tile.start * op.slices, tile.stop * op.slices):
            target = tile.scratch + op.target + (unit - tile.start * op.slices) * size(zero)
            for step in range(tile.steps):
                store(target + step * op.target_step, zero + lowest)
            for tap in range(op.tap_count):
                row = tile.row * op.row_stride + entry(op.taps, 2 * tap)
                column = unit // op.slices * op.column_stride + entry(op.taps, 2 * tap + 1)
                if not (0 <= row < op.height and 0 <= column < op.width):
                    continue
                spikes = tile.arena + op.source + row * op.source_row + column * op.source_pixel
                spikes += unit % op.slices * size(like) + tile.offset * op.source_step
                state = tile.arena + op.state + tile.row * op.state_row
                state += (unit * op.tap_count + tap) * size(zero)
                count = zero if tile.is_first or not totals else load(zero, state)
                for step in range(tile.steps):
                    if not totals:
                        count = zero
                    if is_bits:
                        count = select(load(like, spikes), count + 1, count)
                        if signed:
                            count = select(load(like, spikes + op.source_plane), count - 1, count)
                    else:
                        count = count + cast(load(like, spikes), count)
                    best = target + step * op.target_step
                    store(best, maximum(count, load(zero, best)))
                    spikes += op.source_step
                if totals and not tile.is_last:
                    store(state, count)

    return pool


def pool_state_row(window: Window, width: int, target: Currents) -> int:
    return width * target.pixel * window.kernel[0] * window.kernel[1]


def pool_call(window: Window, source: Buffer, target: Currents, state: int, totals: bool) -> Call:
    """A step's current becomes the window's greatest value: of that step, or of `totals` so far."""
    layout = source.layout
    lanes = gcd(target.channels, 64 if WIDE else 32)
    taps = np.array(list(np.ndindex(*window.kernel))) * window.dilation - window.padding[::2]
    op = Pool(
        source=source.origin(),
        source_row=layout.row,
        source_step=layout.line,
        source_pixel=layout.pixel,
        source_plane=layout.plane,
        height=layout.shape[1],
        width=layout.shape[2],
        row_stride=window.stride[0],
        column_stride=window.stride[1],
        taps=taps,
        tap_count=len(taps),
        slices=target.channels // lanes,
        state=state,
        state_row=pool_state_row(window, window.output_size(*layout.shape[1:])[1], target),
        target=target.start,
        target_step=target.step,
    )
    return Call(_pool_kernel(layout.dtype, layout.planes > 1, target.dtype, lanes, totals), op)
