"""The kernel that visits every tap of a window, whether it spiked or not, and so never branches.

What happens at a tap is one of the functions below. Each gets the sums so far, the addresses of
the tap's input and weights, and the input's type.
"""

from typing import Any, NamedTuple

import numpy as np

from .native import Address, Tile, entry, inline, kernel, peek, read
from .vectors import (
    Vec,
    cast,
    interleave,
    join,
    load,
    multiply_add,
    pair_products,
    registers,
    select,
    size,
    store,
    zeros,
)

TABLE_ROWS = 256 + 5
"""Spare rows keep the tables' most common entries out of each other's cache sets."""

BATCH = 8
"""The most windows summed at once. A last batch runs past the tile, and its results are unused."""


@inline
def look_up(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    """Each byte of a word of spikes picks the sum of its channels' weights from a table."""
    word = np.int64(peek(dtype, source))
    for byte in range(size(zeros(dtype, 1))):
        sums = sums + load(
            sums, weights + (byte * TABLE_ROWS + (word >> 8 * byte & 255)) * size(sums)
        )
    return sums


@inline
def multiply_pair(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    """Two channels of 16-bit values."""
    return sums + pair_products(load(sums, weights), peek(np.int32, source))


@inline
def multiply_float(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    return multiply_add(sums, load(sums, weights), peek(dtype, source))


@inline
def gate_each(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    """Depthwise: each lane has its own spike."""
    return select(load(sums > 0, source), sums + load(sums, weights), sums)


@inline
def multiply_each(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    """Depthwise: each lane has its own value."""
    return sums + cast(load(cast(sums, dtype), source), sums) * load(sums, weights)


@inline
def multiply_halves(sums: Vec, source: int, weights: int, dtype: Any) -> Vec:
    """The same for 32 values of 16 bits, read as pairs. In the sums' first half the even channels
    meet their weights and the odd ones a zero, and in the second half the other way round.
    """
    half = zeros(np.int32, 16)
    pairs, even, odd = load(half, source), load(half, weights), load(half, weights + size(half))
    return sums + join(pair_products(even, pairs), pair_products(odd, pairs))


class Windows(NamedTuple):
    """`taps` lists offsets from a window's corner, and `weights` is (slice, tap, ...).

    `width` pixels count as one. Each slice of its outputs reads `slide` bytes further into the
    source. A sum is shifted right, multiplied by `gain`, and stored in the currents or, with
    `adds`, added to them.
    """

    source: int
    source_row: int
    source_step: int
    source_pixel: int
    source_plane: int
    width: int
    slide: int
    taps: Address
    tap_count: int
    weights: Address
    tap_bytes: int
    slices: int
    target: int
    target_step: int
    target_pixel: int
    shift: int
    gain: int
    adds: int


@kernel
def window_kernel(
    tap: Any, source: Any, planes: int, summed: Any, current: Any, lanes: int, batch: int
) -> Any:
    """`batch` windows share each load of weights: steps of one pixel or, if still, pixels."""
    in_halves = tap is multiply_halves

    def windows(arguments: int, place: int) -> None:
        op, tile = read(Windows, arguments), read(Tile, place)
        zero = zeros(summed, lanes)
        corner = tile.arena + op.source + tile.row * op.source_row
        corner += tile.offset * op.source_step + tile.start * op.source_pixel
        pixels = (tile.stop - tile.start + op.width - 1) // op.width
        across = pixels, op.source_pixel * op.width, op.target_pixel * op.width
        steps = tile.steps, op.source_step, op.target_step
        outer, outer_source, outer_target = across if op.source_step else (1, 0, 0)
        inner, inner_source, inner_target = steps if op.source_step else across
        for part in range(op.slices):
            for index in range(outer):
                start = corner + part * op.slide + index * outer_source
                target = tile.scratch + op.target + part * size(cast(zero, current))
                target += index * outer_target
                for _ in range((inner + batch - 1) // batch):
                    sums = registers(zero)
                    for plane in range(planes - 1, -1, -1):
                        weights = op.weights + part * op.tap_count * op.tap_bytes
                        for number in range(op.tap_count):
                            first = start + plane * op.source_plane + entry(op.taps, number)
                            for each in range(batch):
                                address = first + each * inner_source
                                sums[each] = tap(sums[each], address, weights, source)
                            weights += op.tap_bytes
                        if plane:  # Those were the negative spikes.
                            for each in range(batch):
                                sums[each] = zero - sums[each]
                    for each in range(batch):
                        whole = interleave(sums[each]) if in_halves else sums[each]
                        value = (cast(whole, current) >> op.shift) * op.gain
                        store(target, value + load(value, target) if op.adds else value)
                        target += inner_target
                    start += batch * inner_source

    return windows
