"""Convolutions as matrix products on int8 tensor cores, with exact 32-bit sums.

A tile is (output channels, places). The reduction runs over taps and, within a tap, over a span of
consecutive bytes of the input. A span may overrun what it is meant to read: those weights are zero.
Address arithmetic, not the tensor cores, limits the loop, so it has no division and a single mask.
"""

import triton
import triton.language as tl

from .shared import LANES, TILE, Value, add_to, divide, source_size, tap_grid, window_corner


@triton.jit
def correlate(
    total: Value,
    connection: Value,
    first_channel: Value,
    place: Value,
    places: Value,
    first_sample: Value,
    DEPTH: tl.constexpr,
    LIMBS: tl.constexpr,
) -> Value:
    """Add one connection's sums to `total`. Inputs wider than 8 bits are split into `LIMBS`."""
    source, weights, geometry = connection
    height, width, inputs = source_size(geometry)
    kernel_width, down, across = tap_grid(geometry)
    span, reduction = tl.load(geometry + 12) * TILE, tl.load(geometry + 13) * TILE
    first_input = tl.load(geometry + 16 + first_channel // TILE) * LANES
    sample, top, left = window_corner(geometry, place)
    line, k = width * inputs, tl.arange(0, DEPTH)
    left = left * inputs + first_input
    corner = ((first_sample + sample) * height + top) * line + left
    corner = source + (k[:, None] + corner[None, :])
    left = (k // LANES * LANES)[:, None] + left[None, :]
    top = tl.where(place < places, top, height)
    channel = first_channel + tl.arange(0, total.shape[0])
    rows = weights + channel.to(tl.int64)[:, None] * reduction + k[None, :]
    within, tap, dy = 0, 0, 0
    for done in range(0, reduction, DEPTH):
        along = tl.multiple_of(tap * across * inputs + within, LANES)
        inside = ((top + dy).to(tl.uint32) < height.to(tl.uint32))[None, :]
        inside &= (left + along).to(tl.uint32) < line.to(tl.uint32)
        values = tl.load(corner + (dy * line + along), inside, 0)
        weight = tl.load(rows + tl.multiple_of(done, DEPTH))
        within += DEPTH
        tap += (within == span).to(tl.int32)
        dy += tl.where(tap == kernel_width, down, 0)
        within, tap = tl.where(within == span, 0, within), tl.where(tap == kernel_width, 0, tap)
        if LIMBS == 1:
            total = tl.dot(weight, values.to(tl.int8), total, out_dtype=tl.int32)
        else:
            rest = values.to(tl.int32)
            for limb in tl.static_range(LIMBS):
                digit = rest.to(tl.int8)
                total += tl.dot(weight, digit, out_dtype=tl.int32) << (8 * limb)
                rest = (rest - digit) >> 8
    return total


@triton.jit
def own_tile(channels: Value, CHANNELS: tl.constexpr) -> Value:
    """Neighbouring programs share their places, so that they find the spikes in the cache."""
    places, own = divide(tl.program_id(0), tl.cdiv(channels, CHANNELS))
    return own * CHANNELS, places


@triton.jit
def current_of(
    connection: Value,
    first_channel: Value,
    place: Value,
    places: Value,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
    LIMBS: tl.constexpr,
) -> Value:
    """One connection's sums, times its power of two."""
    total = tl.zeros((CHANNELS, place.shape[0]), tl.int32)
    total = correlate(total, connection, first_channel, place, places, 0, DEPTH, LIMBS)
    return total * tl.load(connection[2] + 14) >> tl.load(connection[2] + 15)


@triton.jit(do_not_specialize=["places", "add"])
def convolve(
    connection: Value,
    currents: Value,
    channels: Value,
    places: Value,
    add: Value,
    LIMBS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PLACES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write a connection's current, or `add` it. Steps count as further samples."""
    first_channel, tile = own_tile(channels, CHANNELS)
    channel = first_channel + tl.arange(0, CHANNELS)
    place = tile * PLACES + tl.arange(0, PLACES)
    total = current_of(connection, first_channel, place, places, CHANNELS, DEPTH, LIMBS)
    live = (channel < channels)[:, None] & (place < places)[None, :]
    add_to(currents, channel[:, None] + place[None, :] * channels, total, live, add)
