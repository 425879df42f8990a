"""Convolutions as matrix products on int8 tensor cores, with exact 32-bit sums.

A tile is (output channels, places). The reduction runs over taps and, within a tap, over the span
of input channels that the tile's groups read: grouped and depthwise weights are block diagonal.
"""

import triton
import triton.language as tl

from .shared import LANES, Value, add_to, source_size, tap_grid, window_corner


@triton.jit
def _divide(value: Value, divisor: Value) -> Value:
    """Neither is negative, and unsigned division takes fewer instructions."""
    return (value.to(tl.uint32) // divisor.to(tl.uint32)).to(tl.int32)


@triton.jit
def correlate(
    total: Value,
    connection: Value,
    channel: Value,
    first_channel: Value,
    channels: Value,
    place: Value,
    places: Value,
    step: Value,
    DEPTH: tl.constexpr,
    LIMBS: tl.constexpr,
) -> Value:
    """Add one connection's sums to `total`. Inputs wider than 8 bits are split into `LIMBS`."""
    source, weights, geometry = connection
    height, width, inputs = source_size(geometry)
    kernel_width, down, across = tap_grid(geometry)
    span, vectors = tl.load(geometry + 12), tl.load(geometry + 13)
    group = first_channel // tl.load(geometry + 14)
    first_input = group * tl.load(geometry + 15) // LANES * LANES
    samples = places // (tl.load(geometry + 3) * tl.load(geometry + 4))
    sample, top, left = window_corner(geometry, place)
    corner = (((step * samples + sample) * height + top) * width + left) * inputs
    top = tl.where(place < places, top, height)
    rows = weights + channel.to(tl.int64)[:, None] * (vectors * LANES)
    for done in range(0, vectors * LANES, DEPTH):
        k = tl.multiple_of(done, DEPTH) + tl.arange(0, DEPTH)
        vector = k // LANES
        tap = _divide(vector, span)
        line = _divide(tap, kernel_width)
        dy, dx = line * down, (tap - line * kernel_width) * across
        lane = first_input + (vector - tap * span) * LANES
        y, x = dy[:, None] + top[None, :], dx[:, None] + left[None, :]
        inside = (y.to(tl.uint32) < height.to(tl.uint32)) & (x.to(tl.uint32) < width.to(tl.uint32))
        inside &= ((vector < vectors) & (lane < inputs))[:, None]
        shift = (dy * width + dx) * inputs + lane + k % LANES
        values = tl.load(source + (shift[:, None] + corner[None, :]), inside, 0)
        weight = tl.load(
            rows + k[None, :], (channel < channels)[:, None] & (vector < vectors)[None, :], 0
        )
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
    tiles = tl.cdiv(channels, CHANNELS)
    return tl.program_id(0) % tiles * CHANNELS, tl.program_id(0) // tiles


@triton.jit(do_not_specialize=["places", "exponent", "add"])
def convolve(
    connection: Value,
    currents: Value,
    channels: Value,
    places: Value,
    exponent: Value,
    add: Value,
    CHANNELS: tl.constexpr,
    PLACES: tl.constexpr,
    DEPTH: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    """Write a connection's current, or `add` it. Steps count as further samples."""
    first_channel, tile = own_tile(channels, CHANNELS)
    channel = first_channel + tl.arange(0, CHANNELS)
    place = tile * PLACES + tl.arange(0, PLACES)
    total = tl.zeros((CHANNELS, PLACES), tl.int32)
    total = correlate(
        total, connection, channel, first_channel, channels, place, places, 0, DEPTH, LIMBS
    )
    total = total << tl.maximum(exponent, 0) >> tl.maximum(-exponent, 0)
    live = (channel < channels)[:, None] & (place < places)[None, :]
    add_to(currents, channel[:, None] + place[None, :] * channels, total, live, add)
