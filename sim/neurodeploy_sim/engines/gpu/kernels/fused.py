"""A whole integrate-and-fire layer in one kernel, with no currents in memory.

A tile holds all steps of a few places, ordered so that the tensor cores leave each neuron's
currents in one thread's registers.
"""

import triton
import triton.language as tl

from .convolution import correlate, own_tile
from .shared import Value, add_to, count_bits, report_fault


@triton.jit
def _fire_steps(
    currents: Value, state: Value, constants: Value, FIRST: tl.constexpr, STEPS: tl.constexpr
) -> Value:
    """Run the steps that lie side by side in `currents`, by halving.

    `margin` is the potential less threshold + 1, so its sign bit tells a silent step, and the rule
    needs no comparison. Between steps it holds the potential less 1.
    """
    if STEPS == 1:
        margin, high, low, silences, weighted = state
        gain, drift, threshold, readout = constants
        margin += currents * gain + drift
        high, low = tl.maximum(high, margin), tl.minimum(low, margin)
        silent = margin >> 31
        silences |= silent.to(tl.uint32) & tl.full((), 1 << FIRST, tl.uint32)
        weighted += (silent + 1) * tl.load(readout + FIRST)
        state = margin - silent * threshold, high, low, silences, weighted
    else:
        halves = currents.reshape(currents.shape[0], 2, currents.shape[1] // 2)
        early, late = halves.permute(0, 2, 1).split()
        state = _fire_steps(early, state, constants, FIRST, STEPS // 2)
        state = _fire_steps(late, state, constants, FIRST + STEPS // 2, STEPS // 2)
    return state


@triton.jit(
    do_not_specialize=["layer", "samples", "places", "start"],
    do_not_specialize_on_alignment=["faults"],
)
def convolve_and_fire(
    connections: Value,
    table: Value,
    potentials: Value,
    spikes: Value,
    sums: Value,
    readout: Value,
    faults: Value,
    layer: Value,
    limit: Value,
    channels: Value,
    samples: Value,
    places: Value,
    start: Value,
    STEPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PLACES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Arguments are as for `scan`. A run of a single block has no `potentials`.

    Connections come by falling exponent, so one accumulator serves them all.
    """
    first_channel, tile = own_tile(channels, CHANNELS)
    channel = first_channel + tl.arange(0, CHANNELS)
    real = channel < channels
    threshold = tl.load(table + channels)
    drift = tl.load(table + channel, real, 0)[:, None] - threshold
    initial = tl.load(table + 2 * channels + channel, real, 0)[:, None]

    column = tl.arange(0, STEPS * PLACES)
    place, step = tile * PLACES + column // 2 % PLACES, column // (2 * PLACES) * 2 + column % 2
    total = tl.zeros((CHANNELS, STEPS * PLACES), tl.int32)
    gain = tl.load(connections[0][2] + 14)
    for each in tl.static_range(len(connections)):
        connection = connections[each]
        if each > 0:
            previous, gain = gain, tl.load(connection[2] + 14)
            total *= previous // gain
        total = correlate(total, connection, first_channel, place, places, step * samples, DEPTH, 1)
    total = total.reshape(CHANNELS, STEPS // 2, PLACES, 2).permute(0, 1, 3, 2)

    zero = tl.zeros((CHANNELS, PLACES), tl.int32)
    potential = zero + initial
    if potentials is not None:
        # Loaded place by place, these adopt the accumulator's layout. As one tile they would
        # impose their own, and every step's currents would pass through shared memory.
        for each in tl.static_range(PLACES):
            here = tile * PLACES + each
            saved = tl.load(potentials + here * channels + channel, real & (here < places), 0)
            resumed = (tl.arange(0, PLACES)[None, :] == each) & (start > 0)
            potential = tl.where(resumed, saved[:, None], potential)
    rest = -threshold - 1
    state = potential - 1, zero + rest, zero + rest, zero.to(tl.uint32), zero
    constants = gain, drift, threshold, readout + start
    state = _fire_steps(total.reshape(CHANNELS, STEPS * PLACES), state, constants, 0, STEPS)
    margin, high, low, silences, weighted = state

    place = tile * PLACES + tl.arange(0, PLACES)
    index = channel[:, None] + place[None, :] * channels
    live = real[:, None] & (place < places)[None, :]
    report_fault(faults + layer, live & ((high >= rest + limit) | (low <= rest - limit)), start)
    if potentials is not None:
        tl.store(potentials + index, margin + 1, live)
    train = silences ^ tl.full((), (1 << STEPS) - 1, tl.uint32)
    fired = count_bits(train)
    add_to(sums[0], index, fired, live, start)
    add_to(sums[1], index, fired, live, start)
    add_to(sums[2], index, weighted, live, start)
    step = tl.arange(0, STEPS)[:, None, None]
    bits = (train.T[None] >> step.to(tl.uint32)) & 1
    tl.store(spikes + (step * places * channels + index.T[None]), bits.to(tl.int8), live.T[None])
