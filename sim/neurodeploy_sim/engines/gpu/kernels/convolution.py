"""Convolutions as matrix products on int8 tensor cores, with exact 32-bit sums.

A tile is (output channels, places). The reduction runs over taps and, within a tap, over the span
of input channels that the tile's groups read: grouped and depthwise weights are block diagonal.
"""

import triton
import triton.language as tl

from .shared import (
    LANES,
    Value,
    add_to,
    check_range,
    fire_and_subtract,
    source_size,
    tap_grid,
    window_corner,
)


@triton.jit
def _correlate(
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
        tap = vector // span
        dy, dx = tap // kernel_width * down, tap % kernel_width * across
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
def _tile(channels: Value, CHANNELS: tl.constexpr) -> Value:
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
    first_channel, tile = _tile(channels, CHANNELS)
    channel = first_channel + tl.arange(0, CHANNELS)
    place = tile * PLACES + tl.arange(0, PLACES)
    total = tl.zeros((CHANNELS, PLACES), tl.int32)
    total = _correlate(
        total, connection, channel, first_channel, channels, place, places, 0, DEPTH, LIMBS
    )
    total = total << tl.maximum(exponent, 0) >> tl.maximum(-exponent, 0)
    live = (channel < channels)[:, None] & (place < places)[None, :]
    add_to(currents, channel[:, None] + place[None, :] * channels, total, live, add)


@triton.jit
def _fire_steps(
    currents: Value, state: Value, constants: Value, FIRST: tl.constexpr, STEPS: tl.constexpr
) -> Value:
    """Run the steps that lie side by side in `currents`, by halving. Spikes gather as bits."""
    if STEPS == 1:
        potential, high, low, train, weighted = state
        exponent, bias, threshold, readout = constants
        potential += (currents << exponent) + bias
        high, low = tl.maximum(high, potential), tl.minimum(low, potential)
        fired, potential = fire_and_subtract(potential, threshold)
        train = tl.where(fired, train | tl.full((), 1 << FIRST, tl.uint32), train)
        weighted += tl.where(fired, tl.load(readout + FIRST), 0)
        state = potential, high, low, train, weighted
    else:
        halves = currents.reshape(currents.shape[0], 2, currents.shape[1] // 2)
        early, late = halves.permute(0, 2, 1).split()
        state = _fire_steps(early, state, constants, FIRST, STEPS // 2)
        state = _fire_steps(late, state, constants, FIRST + STEPS // 2, STEPS // 2)
    return state


@triton.jit
def _count_bits(bits: Value) -> Value:
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit(
    do_not_specialize=["places", "start", "more", "layer"],
    do_not_specialize_on_alignment=["faults"],
)
def convolve_and_fire(
    connections: Value,
    table: Value,
    period: Value,
    potentials: Value,
    spikes: Value,
    sums: Value,
    readout: Value,
    faults: Value,
    layer: Value,
    limit: Value,
    channels: Value,
    places: Value,
    start: Value,
    more: Value,
    CHANNELS: tl.constexpr,
    PLACES: tl.constexpr,
    STEPS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A whole integrate-and-fire layer for `STEPS` steps, with no currents in memory.

    A tile holds all steps of a few places. With the step as the slower axis, the tensor cores
    leave each neuron's currents in one thread's registers. Connections come by falling exponent,
    so one accumulator serves them all.
    """
    first_channel, tile = _tile(channels, CHANNELS)
    channel = first_channel + tl.arange(0, CHANNELS)
    column = tl.arange(0, STEPS * PLACES)
    place, step = tile * PLACES + column % PLACES, column // PLACES
    total = tl.zeros((CHANNELS, STEPS * PLACES), tl.int32)
    exponent = tl.load(connections[0][2] + 16)
    for each in tl.static_range(len(connections)):
        if each > 0:
            previous, exponent = exponent, tl.load(connections[each][2] + 16)
            total = total << (previous - exponent)
        total = _correlate(
            total,
            connections[each],
            channel,
            first_channel,
            channels,
            place,
            places,
            step,
            DEPTH,
            1,
        )

    place = tile * PLACES + tl.arange(0, PLACES)
    index = channel[:, None] + place[None, :] * channels
    live = (channel < channels)[:, None] & (place < places)[None, :]
    bias = tl.zeros((CHANNELS, PLACES), tl.int32)
    potential = tl.zeros_like(bias)
    # Loaded place by place, these adopt the accumulator's layout. As one tile they would impose
    # their own, and every step's currents would pass through shared memory.
    for each in tl.static_range(PLACES):
        here = tile * PLACES + each
        exists = (channel < channels) & (here < places)
        own = table + here % (period // channels) * channels + channel
        origin = tl.where(start > 0, potentials + here * channels + channel, own + 2 * period)
        mine = tl.arange(0, PLACES)[None, :] == each
        bias = tl.where(mine, tl.load(own, exists, 0)[:, None], bias)
        potential = tl.where(mine, tl.load(origin, exists, 0)[:, None], potential)
    threshold = tl.load(table + period)
    zero = tl.zeros_like(potential)
    state = potential, zero, zero, zero.to(tl.uint32), zero
    state = _fire_steps(total, state, (exponent, bias, threshold, readout + start), 0, STEPS)
    potential, high, low, train, weighted = state

    tl.store(potentials + index, potential, live & (more > 0))
    fired = _count_bits(train)
    add_to(sums[0], index, fired, live, start)
    add_to(sums[1], index, fired, live, start)
    add_to(sums[2], index, weighted, live, start)
    check_range(faults + layer, high, low, limit, start)
    step = tl.arange(0, STEPS)[:, None, None]
    bits = (train.T[None] >> step.to(tl.uint32)) & 1
    tl.store(spikes + (step * places * channels + index.T[None]), bits.to(tl.int8), live.T[None])
