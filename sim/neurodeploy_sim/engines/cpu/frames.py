"""The kernel of framed layers, and their rules on vectors. `frame_neurons` is the specification.

A neuron's weighted spikes add up to its number, and the bits of that say how many they are. So no
step is played out here.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core import frame_neurons, stock_neurons
from neurodeploy_sim.core.collective_neurons import Collective
from neurodeploy_sim.core.frame_neurons import FRACTION, GREATEST_NUMBER
from neurodeploy_sim.core.imported_neurons import MESSAGE_SHIFT
from neurodeploy_sim.core.stock_neurons import COMPARED_LIMIT

from .buffers import GROUP, Buffer, Currents, row_neurons
from .native import Address, Call, NoKernel, Tile, aligned, entry, inline, kernel, peek, poke, read
from .population import pack_fields
from .program import Program
from .vectors import (
    Vec,
    bits_set,
    cast,
    load,
    load_constant,
    magnitude,
    maximum,
    minimum,
    select,
    size,
    store,
    total,
    widen,
    zeros,
)


@inline
def _own(like: Vec, parameters: int, number: int) -> Vec:
    return load_constant(like, parameters + number * size(like))


@inline
def piecewise(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    slope, offset = _own(potential, parameters, 0), _own(potential, parameters, 1)
    for number in range(2, count, 3):
        below = potential < _own(potential, parameters, number)
        slope = select(below, slope, _own(potential, parameters, number + 1))
        offset = select(below, offset, _own(potential, parameters, number + 2))
    # The high half of a 32-bit product is what CPUs have an instruction for.
    return cast(widen(potential * 256) * widen(slope) >> 32, potential) + offset


@inline
def gate(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    value = widen(potential) * widen(factor) >> widen(_own(factor, parameters, 0))
    value = value * widen(_own(factor, parameters, 2)) >> widen(_own(factor, parameters, 1))
    value = value + widen(_own(factor, parameters, 3))
    bound = FRACTION * GREATEST_NUMBER
    return cast(minimum(maximum(value, -bound), bound), potential)


@inline
def whole_units(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    return potential * FRACTION


@inline
def as_given(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    return potential


@inline
def above_zero(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    """For an input beyond its range, a value that is too."""
    beyond = cast(magnitude(potential) >= COMPARED_LIMIT, potential)
    return (cast(potential > 0, potential) + beyond * 2) * FRACTION


@inline
def risen(potential: Vec, factor: Vec, parameters: int, count: int) -> Vec:
    """A stock sigma-delta neuron's, in its potential's units. `factor` is what it began with."""
    return maximum(potential, _own(potential, parameters, 0)) - factor


class FrameRule(NamedTuple):
    """`value` is None for a total. The `parameters` have one value a channel."""

    neuron: Any
    limit: int
    value: Any
    parameters: Sequence[Any]


def _pieces(neuron: frame_neurons.Piecewise) -> list[np.ndarray]:
    later = zip(neuron.knots, neuron.slopes[1:], neuron.offsets[1:], strict=True)
    return [neuron.slopes[0], neuron.offsets[0], *(each for piece in later for each in piece)]


RULES: dict[type, tuple[Any, Callable[[Any], Sequence[Any]]]] = {
    frame_neurons.Total: (None, lambda neuron: ()),
    frame_neurons.Piecewise: (piecewise, _pieces),
    frame_neurons.Gate: (gate, lambda x: (x.preshift, x.shift, x.gain, x.offset)),
    frame_neurons.Maximum: (whole_units, lambda neuron: ()),
    stock_neurons.Adder: (whole_units, lambda neuron: ()),
    stock_neurons.Multiplier: (gate, lambda neuron: (neuron.shift, 0, FRACTION, 0)),
    stock_neurons.StockSigmaDelta: (risen, lambda neuron: (0 if neuron.rectifies else -1 << 30,)),
    stock_neurons.Comparator: (above_zero, lambda neuron: ()),
}
"""By exact type, since a subclass may change the rule."""


def frame_rule(neuron: Any, limit: int) -> FrameRule:
    if isinstance(neuron, Collective):  # An earlier stage has checked the range.
        return FrameRule(neuron, 1 << 30, as_given, ())
    if type(neuron) not in RULES:
        raise NoKernel(f"The CPU engine has no kernel for {type(neuron).__name__}")
    value, parameters = RULES[type(neuron)]
    return FrameRule(neuron, limit, value, parameters(neuron))


class Frame(NamedTuple):
    """`fields` has, for each row, the addresses of each port's bias and then of the tallies.

    `parameters` is (vector of channels, parameter, lane). `state` lies in the arena, and has each
    port's potential and the value sent, for each vector of neurons.
    """

    currents: int
    factors: int
    vectors: int
    fields: Address
    tallies: int
    counters: Address
    parameters: Address
    parameter_count: int
    low: int
    high: int
    band: int
    limit: int
    alarm: int
    woken: int
    state: int
    state_row: int
    target: int
    target_row: int


@kernel
def frame_kernel(
    value: Any, ports: int, weighted: bool, banded: bool, remembers: bool, sums: bool, clips: bool
) -> Any:
    """`sums` is whether the potentials run on from frame to frame. A pool keeps its own."""
    sends, two_ports, loses = value is not None, ports == 2, value is risen
    value, sent = value or whole_units, np.int16 if sends else np.int32

    def frame(arguments: int, place: int) -> None:
        op, tile = read(Frame, arguments), read(Tile, place)
        zero = zeros(np.int32, GROUP)
        width, narrow, peak = size(zero), size(zeros(sent, GROUP)), magnitude(zero)
        fields = op.fields + 8 * tile.row * (ports + op.tallies)
        first, count = tile.start * op.vectors, (tile.stop - tile.start) * op.vectors
        bias, factor_bias = entry(fields, 0), entry(fields, ports - 1)
        target = tile.arena + op.target + tile.row * op.target_row + first * narrow
        states = tile.arena + op.state + tile.row * op.state_row
        woken = zero
        # Parameters stay in registers along a channel, but a state is best read in its own order.
        for outer in range(tile.stop - tile.start if remembers else op.vectors):
            for inner in range(op.vectors if remembers else tile.stop - tile.start):
                pixel, vector = (outer, inner) if remembers else (inner, outer)
                parameters = op.parameters + vector * op.parameter_count * width
                index = pixel * op.vectors + vector
                local, at = tile.scratch + index * width, (first + index) * width
                state = states + at * (ports + 1)
                potential = factor = load(zero, local + op.currents)
                if two_ports:
                    factor = load(zero, local + op.factors)
                if sums:
                    woken = woken + cast((potential | factor) != 0, zero)
                    potential = potential + load(zero, state + width)
                    store(state + width, potential)
                    if two_ports:
                        factor = factor + load(zero, state + 2 * width)
                        store(state + 2 * width, factor)
                potential = potential + load_constant(zero, bias + at)
                peak = maximum(peak, magnitude(potential))
                if two_ports:
                    factor = factor + load_constant(zero, factor_bias + at)
                    peak = maximum(peak, magnitude(factor))
                if not sends:
                    store(target + index * narrow, cast(potential, sent))
                    continue
                due = value(potential, factor, parameters, op.parameter_count)
                wanted, due = due, minimum(maximum(due, op.low), op.high)
                if not clips:
                    peak = maximum(peak, magnitude(cast(wanted != due, zero) * op.limit))
                if remembers:
                    due = due - load(zero, state) * (1 if loses else FRACTION)
                if banded:
                    due = select(magnitude(due) >= op.band, due, 0)
                if weighted:
                    above, below = due * 3 >> 5, due >> 5
                    number = above - below
                    spikes = cast(bits_set(cast(above ^ below, np.uint16)), zero)
                else:
                    number = due >> (MESSAGE_SHIFT if loses else 4)
                    spikes = cast(number != 0, zero)
                if remembers:
                    store(state, load(zero, state) + (due if loses else number))
                store(target + index * narrow, cast(number, sent))
                store(tile.scratch + index * width, spikes)
        if total(cast(peak >= op.limit, np.int32)):
            poke(tile.totals + 8 * op.alarm, 1)
        if sums:
            counter = tile.totals + 8 * op.woken
            poke(counter, peek(np.int64, counter) + total(woken))
        for each in range(op.tallies):
            reach, events = entry(fields, ports + each) + first * width, zero
            for at in range(0, count * width, width):
                events = events + load(zero, tile.scratch + at) * load_constant(zero, reach + at)
            counter = tile.totals + 8 * entry(op.counters, each)
            poke(counter, peek(np.int64, counter) + total(widen(events)))

    return frame


def frame_call(
    program: Program,
    rule: FrameRule,
    bias: Sequence[Any],
    inputs: Sequence[Currents],
    target: Buffer,
    tallies: dict[int, Any],
    alarm: int,
    woken: int,
) -> Call:
    neuron, layout = rule.neuron, target.layout
    shape, vectors = layout.shape, layout.channels // GROUP
    weighted, band, unit = getattr(neuron, "weighted", False), getattr(neuron, "band", 0), FRACTION
    if rule.value is risen:
        bias, band, unit = [*bias, neuron.reported], neuron.threshold, 1 << MESSAGE_SHIFT
    most = max((int(np.max(x)) for x in tallies.values()), default=0) * (neuron.steps + 1)
    if most * vectors * inputs[0].pixels >= 1 << 32:
        raise NoKernel
    fields, arrays = pack_fields(shape, np.int32, bias, list(tallies.values()))
    program.held.append(arrays)
    parameters = aligned((vectors, len(rule.parameters), GROUP), np.int32)
    for number, values in enumerate(rule.parameters):
        if np.ndim(values) and np.shape(values)[1:] != (1, 1):
            raise NoKernel
        padded = np.zeros(layout.channels, np.int32)
        padded[: shape[0]] = np.ravel(values)
        parameters[:, number] = padded.reshape(vectors, GROUP)
    state_row = row_neurons(shape) * 4 * (len(bias) + 1) * neuron.remembers
    op = Frame(
        currents=inputs[0].start,
        factors=inputs[1].start,
        vectors=vectors,
        fields=fields,
        tallies=len(tallies),
        counters=np.array(list(tallies), np.int64),
        parameters=parameters,
        parameter_count=len(rule.parameters),
        low=unit * getattr(neuron, "low", 0),
        high=unit * getattr(neuron, "high", 0),
        band=band,
        limit=rule.limit,
        alarm=alarm,
        woken=woken,
        state=program.reserve(shape[1] * state_row),
        state_row=state_row,
        target=target.origin(),
        target_row=layout.row,
    )
    sums = neuron.remembers and not neuron.pool
    kinds = weighted, op.band > 0, neuron.remembers, sums
    clips = not isinstance(neuron, stock_neurons.StockNeuron)
    return Call(frame_kernel(rule.value, len(bias), *kinds, clips), op)
