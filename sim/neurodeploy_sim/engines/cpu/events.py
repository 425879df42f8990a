"""The event-driven kernel: it lists the spikes, and adds up one row of weights for each.

A list runs down the kernel's rows and then across the columns, so all the spikes that an output
pixel sees lie side by side, and neighbouring pixels share them. Where most inputs spike, the silent
ones are listed instead, and their weights are taken from the sum of all.
"""

from typing import Any, NamedTuple

import numpy as np

from .native import (
    COMPRESSES,
    Address,
    Tile,
    count_bits,
    entry,
    inline,
    kernel,
    peek,
    poke,
    read,
    warm,
)
from .vectors import (
    Vec,
    cast,
    compress,
    counting,
    join,
    load,
    registers,
    size,
    store,
    zeros,
)

RUN = 256
"""This many 8-bit weights can be summed in 16 bits."""

ENTRY, LIST_INPUTS = 2, 1 << 16
"""The bytes of a spike in a list, and so the most inputs that a tile's list can tell apart."""

UNROLL = 8 // ENTRY


class Events(NamedTuple):
    """`taps` lists the offsets of one column's words, and `weights` is (slice, input, output).

    `members` holds, for each byte, how far each set bit lies from its place in a list. An
    output pixel sees `span` columns, and the next one begins `stride` columns further on. Each
    slice of weights ends with a row of zeros. `warm_bytes` of it are fetched before it is used.
    `totals` holds each output's sum of all weights.
    """

    source: int
    source_row: int
    source_step: int
    source_column: int
    taps: Address
    tap_count: int
    members: Address
    span: int
    stride: int
    weights: Address
    slices: int
    totals: Address
    warm_bytes: int
    lists: int
    target: int
    target_step: int
    target_pixel: int
    gain: int
    adds: int


@inline
def _append_by_table(op: Events, end: int, numbers: Vec, spikes: int) -> int:
    """Write the `numbers` whose bit is set in `spikes`, and return the list's new end."""
    members = (spikes & 255) * size(numbers)
    store(end, numbers + load(numbers, op.members + members))
    return end + ENTRY * count_bits(members)


@inline
def _append_compressed(op: Events, end: int, numbers: Vec, spikes: int) -> int:
    store(end, compress(numbers, spikes))
    return end + ENTRY * count_bits(spikes & 0xFFFFFFFF)


@inline
def _list_spikes(
    op: Events, tile: Tile, columns: int, bounds: int, flip: int, word: Any, append: Any, like: Vec
) -> int:
    """Write the lists, and in `bounds` where each column of each step begins. Count the entries."""
    first = end = bounds + 8 * (tile.steps * columns + 1)
    lanes = size(like) // ENTRY
    corner = tile.arena + op.source + tile.row * op.source_row
    corner += tile.offset * op.source_step + tile.start * op.stride * op.source_column
    for step in range(tile.steps):
        numbers = counting(like)
        for column in range(columns):
            poke(bounds, end)
            bounds += 8
            source = corner + step * op.source_step + column * op.source_column
            for number in range(op.tap_count):
                spikes = np.int64(peek(word, source + entry(op.taps, number))) ^ flip
                for each in range(0, 8 * size(zeros(word, 1)), lanes):
                    end = append(op, end, numbers, spikes >> each)
                    numbers = numbers + lanes
    poke(bounds, end)
    return (end - first) // ENTRY


@inline
def _row(like: Vec, weights: int, entries: int, each: int) -> int:
    """The address of the weights of one of four entries, which are read as one word."""
    return weights + (entries >> 8 * ENTRY * each & LIST_INPUTS - 1) * size(like)


@inline
def sum_bytes(like: Vec, weights: int, nothing: int, spike: int, end: int) -> Vec:
    """Each 16-bit word holds two weights plus 128, which halves the memory traffic.

    Adding whole words mixes the high bytes into the low ones' sums. They are summed on their own
    too, and taken out again afterwards.
    """
    words, highs = registers(like), registers(like)
    bias = (end - spike) // ENTRY * 128
    while spike + ENTRY * UNROLL <= end:
        for each in range(UNROLL):
            row = load(like, _row(like, weights, peek(np.int64, spike), each))
            words[each % 2] = words[each % 2] + row
            highs[each % 2] = highs[each % 2] + (row >> 8)
        spike += ENTRY * UNROLL
    for each in range(UNROLL - 1):
        # Reading a row of zeros costs less than a second unpredictable branch.
        live = -np.int64(spike + ENTRY * each < end)
        address = _row(like, weights, peek(np.int64, spike), each)
        row = load(like, nothing + (live & (address - nothing)))
        words[each % 2] = words[each % 2] + row
        highs[each % 2] = highs[each % 2] + (row >> 8)
    high = highs[0] + highs[1]
    low = words[0] + words[1] - high * 256
    return cast(join(low - bias, high - bias), np.int16)


@inline
def sum_floats(like: Vec, weights: int, nothing: int, spike: int, end: int) -> Vec:
    even = odd = like
    while spike + ENTRY < end:
        even = even + load(like, _row(like, weights, peek(np.int64, spike), 0))
        odd = odd + load(like, _row(like, weights, peek(np.int64, spike), 1))
        spike += 2 * ENTRY
    last = _row(like, weights, peek(np.int64, spike), 0)
    return even + odd + load(like, last if spike < end else nothing)


@kernel
def event_kernel(sum_rows: Any, stored: Any, lanes: int, word: Any, current: Any) -> Any:
    outputs = 2 * lanes if sum_rows is sum_bytes else lanes
    compresses = COMPRESSES and np.dtype(word).itemsize >= 4
    append, at_once = (_append_compressed, 32) if compresses else (_append_by_table, 8)

    def events(arguments: int, place: int) -> None:
        op, tile = read(Events, arguments), read(Tile, place)
        like, zero = zeros(stored, lanes), zeros(current, outputs)
        pixels = tile.stop - tile.start
        columns = (pixels - 1) * op.stride + op.span
        bounds = tile.scratch + op.lists
        inputs, numbers = op.tap_count * 8 * size(zeros(word, 1)), zeros(np.uint16, at_once)
        listed = flip = 0
        for flip in (0, -1):
            listed = _list_spikes(op, tile, columns, bounds, flip, word, append, numbers)
            if 2 * listed <= tile.steps * columns * inputs:
                break
        column_bytes, gain = inputs * size(like), -op.gain if flip else op.gain
        reads = listed * op.span // op.stride * size(like)
        # The last slice may overhang into the next pixel with zeros, so it goes first.
        for part in range(op.slices - 1, -1, -1):
            first = op.weights + part * (op.span * column_bytes + size(like))
            nothing = first + op.span * column_bytes
            warm(first, op.warm_bytes if reads >= op.warm_bytes else 0)
            for pixel in range(pixels):
                weights = first - pixel * op.stride * column_bytes
                for step in range(tile.steps):
                    bound = bounds + 8 * (step * columns + pixel * op.stride)
                    spike, end = peek(np.int64, bound), peek(np.int64, bound + 8 * op.span)
                    target = tile.scratch + op.target + part * size(zero)
                    target += step * op.target_step + pixel * op.target_pixel
                    value = load(zero, target) if op.adds else zero
                    if flip:
                        value = value + load(value, op.totals + part * size(value)) * op.gain
                    while True:
                        stop = min(end, spike + ENTRY * RUN)
                        sums = sum_rows(like, weights, nothing, spike, stop)
                        value = value + cast(sums, value) * gain
                        if stop == end:
                            break
                        spike = stop
                    store(target, value)

    return events
