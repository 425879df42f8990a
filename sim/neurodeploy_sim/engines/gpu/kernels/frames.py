"""A whole framed layer in one kernel. `frame_neurons` is the specification.

A neuron's weighted spikes add up to its number, and the bits of that say how many they are. So no
step is played out here.
"""

import triton
import triton.language as tl

from neurodeploy_sim.core import frame_neurons

from .convolution import current_of, own_tile
from .shared import BELOW_RANGE, Value, count_bits, report_fault, window_at, window_maximum

FRACTION = tl.constexpr(frame_neurons.FRACTION)
SLOPE_BITS = tl.constexpr(frame_neurons.SLOPE_UNIT.bit_length() - 1)


@triton.jit
def _row(table: Value, row: Value, where: Value) -> Value:
    """`table` is its values and, if they vary by place, a sample's number of places."""
    channel, channels, place = where
    if len(table) == 2:
        row = row * table[1] + place % table[1]
    return tl.load(table[0] + row * channels + channel, channel < channels, 0)


@triton.jit
def _piecewise(potential: Value, table: Value, rows: Value, where: Value) -> Value:
    slope = tl.broadcast_to(_row(table, 0, where), potential.shape)
    offset = tl.broadcast_to(_row(table, 1, where), potential.shape)
    for row in range(2, rows, 3):
        reached = potential >= _row(table, row, where)
        slope = tl.where(reached, _row(table, row + 1, where), slope)
        offset = tl.where(reached, _row(table, row + 2, where), offset)
    return (slope.to(tl.int64) * potential >> SLOPE_BITS) + offset


@triton.jit
def _gate(potential: Value, factor: Value, table: Value, where: Value) -> Value:
    product = potential.to(tl.int64) * factor >> _row(table, 0, where)
    return (product * _row(table, 2, where) >> _row(table, 1, where)) + _row(table, 3, where)


@triton.jit(
    do_not_specialize=["rows", "low", "high", "band", "weighted", "clips", "layer", "places"],
    do_not_specialize_on_alignment=["faults"],
)
def respond(
    connections: Value,
    currents: Value,
    geometry: Value,
    biases: Value,
    table: Value,
    numbers: Value,
    active: Value,
    faults: Value,
    rows: Value,
    low: Value,
    high: Value,
    band: Value,
    weighted: Value,
    clips: Value,
    layer: Value,
    limit: Value,
    channels: Value,
    places: Value,
    LIMBS: tl.constexpr,
    PORTS: tl.constexpr,
    TAPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    PLACES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """Write each neuron's number and its count of spikes. Without a `table`, write its potential.

    The first port's total is that of `connections` and of its `currents`. A second port makes the
    neuron a gate. With `TAPS`, `currents` are potentials, and each window's greatest is taken.
    """
    first_channel, tile = own_tile(channels, CHANNELS)
    channel, place = first_channel + tl.arange(0, CHANNELS), tile * PLACES + tl.arange(0, PLACES)
    where = channel[:, None], channels, place[None, :]
    index = channel[:, None] + place[None, :] * channels
    live = (channel < channels)[:, None] & (place < places)[None, :]
    if TAPS:
        window = window_at(geometry, place[None, :], channel[:, None], live)
        potential = window_maximum(currents[0], window, BELOW_RANGE, TAPS)
        outside = tl.zeros(index.shape, tl.int1)
    else:
        potential = tl.broadcast_to(_row(biases, 0, where), index.shape)
        for each in tl.static_range(len(connections)):
            potential += current_of(
                connections[each], first_channel, place, places, CHANNELS, DEPTH, LIMBS[each]
            )
        if currents[0] is not None:
            potential += tl.load(currents[0] + index, live, 0)
        outside = tl.abs(potential) >= limit
    number = potential
    if table is not None:
        if PORTS == 2:
            factor = _row(biases, 1, where)
            if currents[1] is not None:
                factor += tl.load(currents[1] + index, live, 0)
            outside |= tl.abs(factor) >= limit
            value = _gate(potential, factor, table, where)
        else:
            value = _piecewise(potential, table, rows, where)
        held = tl.minimum(tl.maximum(value, low * FRACTION), high * FRACTION)
        outside |= (held != value) & (clips == 0)
        due = tl.where(tl.abs(held.to(tl.int32)) >= band, held.to(tl.int32), 0)
        above, below = due * 3 >> 5, due >> 5
        number = tl.where(weighted > 0, above - below, due >> 4)
        spikes = tl.where(weighted > 0, count_bits((above ^ below).to(tl.uint32)), number != 0)
        tl.store(active + index, spikes, live)
    tl.store(numbers + index, number, live)
    report_fault(faults + layer, live & outside, tl.zeros((), tl.int32))
