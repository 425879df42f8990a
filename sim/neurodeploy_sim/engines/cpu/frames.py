"""The kernels of framed layers, and their rules on vectors. `frame_neurons` is the specification.

A neuron's weighted spikes add up to its number, and the bits of that say how many they are. So no
step is played out here. Three short loops follow each other over a tile's currents, in place: they
become potentials, then values, and then the numbers that are sent and counted.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core import frame_neurons, stock_neurons
from neurodeploy_sim.core.collective_neurons import Collective
from neurodeploy_sim.core.frame_neurons import FRACTION, GREATEST_NUMBER
from neurodeploy_sim.core.imported_neurons import MESSAGE_SHIFT
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.stock_neurons import COMPARED_LIMIT

from .buffers import GROUP, Buffer, Currents, Layout, row_neurons
from .native import (
    WIDE,
    Address,
    Call,
    NoKernel,
    Tile,
    aligned,
    entry,
    inline,
    kernel,
    peek,
    poke,
    prefetch,
    read,
)
from .population import pack_fields
from .program import Program
from .vectors import (
    Vec,
    bits_set,
    cast,
    load,
    load_spaced,
    magnitude,
    maximum,
    minimum,
    pair_products,
    reinterpret,
    select,
    size,
    store,
    store_spaced,
    total,
    widen,
    zeros,
)

_VECTOR = 4 * GROUP
"""The bytes of a vector of currents."""
_PIXELS = 4 if WIDE else 1
"""So many share each load of their channels' parameters."""
_LANES, _PAIRS = _PIXELS * GROUP, 2 * GROUP


@inline
def _own(like: Vec, parameters: int, number: int) -> Vec:
    return load_spaced(like, GROUP, parameters + number * _VECTOR, 0)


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


def packing(network: Network, name: str) -> int:
    """The multiple that channels are padded to. An image's few, and its relay's, share vectors."""
    part = network[name]
    (channels, _, width), image = part.shape, part
    group = 4 if channels <= 4 else 8
    if not network.is_framed or channels > group or width * group % GROUP:
        return GROUP
    if not isinstance(part, Input):
        image = network[part.connections[0].source]
    if not isinstance(image, Input) or image.greatest > GREATEST_NUMBER:
        return GROUP
    packed = {image.name}
    for layer, each in network.connections:
        if each.source in packed:
            conv, plain = each.weights, not (each.wiring or each.delay or layer.neuron.pool)
            relays = each.source == image.name and len(layer.connections) == 1
            relays &= type(layer.neuron) is frame_neurons.Piecewise
            if plain and relays and conv.is_diagonal and layer.shape == image.shape:
                packed.add(layer.name)
            elif not plain or conv.groups > 1 or len(conv.weight) == 1:
                return GROUP
    looped = any(x.delay and x.source in packed for _, x in network.connections)
    return group if name in packed and not looped else GROUP


class Frame(NamedTuple):
    """The ports' currents lie in scratch at `first` and `second`, and their potentials at its start
    and at `factors`. For each row, `biases` has the address of each port's, and `reaches` that of
    each tally's.

    `counters` has each tally's counter and the factor that it counts with. `parameters` is (vector
    of channels, parameter, lane). `sums` and `sent` lie in the arena: each port's potentials, and
    the values that the readers hold. A row has `row_neurons`, and a pixel `channels`.
    """

    first: int
    second: int
    factors: int
    channels: int
    row_neurons: int
    biases: Address
    reaches: Address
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
    sums: int
    sent: int
    sent_row: int
    target: int
    target_row: int


@inline
def _add_to(tile: Tile, counter: int, amount: int) -> None:
    poke(tile.totals + 8 * counter, peek(np.int64, tile.totals + 8 * counter) + amount)


@kernel
def _potential_kernel(ports: int, sums: bool) -> Any:
    """`sums` is whether the potentials run on from frame to frame. A pool keeps its own."""

    def potentials(arguments: int, place: int) -> None:
        op, tile = read(Frame, arguments), read(Tile, place)
        zero, first = zeros(np.int32, GROUP), 4 * tile.start * op.channels
        states = tile.arena + op.sums + (4 * tile.row * op.row_neurons + first) * ports
        # What changes in this row is likely to in the next, whose memory is slow to arrive.
        target = tile.arena + op.target + (tile.row + 1) * op.target_row + first // 2
        sent = tile.arena + op.sent + (tile.row + 1) * op.sent_row + first // 2
        peak, woken = magnitude(zero), zero
        for vector in range((tile.stop - tile.start) * op.channels // GROUP):
            arrived, at = zero, vector * _VECTOR
            prefetch(target + at // 2)
            if sums:
                prefetch(sent + at // 2)
            for port in range(ports):
                potential = load(zero, tile.scratch + (op.second if port else op.first) + at)
                if sums:
                    state = states + at * ports + port * _VECTOR
                    arrived, potential = arrived | potential, potential + load(zero, state)
                    store(state, potential)
                    prefetch(state + 4 * op.row_neurons * ports)
                bias = entry(op.biases, tile.row * ports + port) + first
                potential = potential + load(zero, bias + at)
                peak = maximum(peak, magnitude(potential))
                store(tile.scratch + op.factors * port + at, potential)
            woken = select(arrived != 0, woken + 1, woken)
        if total(cast(peak >= op.limit, np.int32)):
            poke(tile.totals + 8 * op.alarm, 1)
        if sums:
            _add_to(tile, op.woken, total(woken))

    return potentials


@kernel
def _value_kernel(value: Any) -> Any:
    """It may run a few pixels past the tile, whose results are unused."""

    def values(arguments: int, place: int) -> None:
        op, tile = read(Frame, arguments), read(Tile, place)
        zero, gap = zeros(np.int32, _LANES), 4 * max(op.channels, GROUP)
        length, parameters = 4 * (tile.stop - tile.start) * op.channels, op.parameters
        for vector in range(0, gap, _VECTOR):
            at = vector
            while at < length:
                own = tile.scratch + at
                potential = load_spaced(zero, GROUP, own, gap)
                factor = load_spaced(zero, GROUP, own + op.factors, gap)
                due = value(potential, factor, parameters, op.parameter_count)
                store_spaced(due, GROUP, own, gap)
                at += _PIXELS * gap
            parameters += op.parameter_count * _VECTOR

    return values


@kernel
def _total_kernel() -> Any:
    def totals(arguments: int, place: int) -> None:
        op, tile = read(Frame, arguments), read(Tile, place)
        target = tile.arena + op.target + tile.row * op.target_row + 4 * tile.start * op.channels
        for at in range(0, 4 * (tile.stop - tile.start) * op.channels, _VECTOR):
            store(target + at, load(zeros(np.int32, GROUP), tile.scratch + at))

    return totals


@inline
def _count(op: Frame, tile: Tile, target: int, weighted: bool) -> None:
    """Two tallies at a time. A last vector may reach past the row, where nothing is counted."""
    zero, numbers = zeros(np.int32, GROUP), zeros(np.int16, _PAIRS)
    first = 2 * tile.start * op.channels
    for each in range(0, op.tallies, 2):
        reaches, one, other = op.reaches + 8 * (tile.row * op.tallies + each), zero, zero
        for at in range(0, 2 * (tile.stop - tile.start) * op.channels, _VECTOR):
            sent = magnitude(load(numbers, target + at))
            spikes = bits_set(sent + (sent >> 1) ^ sent >> 1) if weighted else minimum(sent, 1)
            pairs = reinterpret(spikes, zero)
            one = one + pair_products(pairs, load(zero, entry(reaches, 0) + first + at))
            other = other + pair_products(pairs, load(zero, entry(reaches, 1) + first + at))
        counters = op.counters + 16 * each
        _add_to(tile, entry(counters, 0), np.int64(total(one)) * entry(counters, 1))
        _add_to(tile, entry(counters, 2), np.int64(total(other)) * entry(counters, 3))


@kernel
def _number_kernel(weighted: bool, banded: bool, remembers: bool, loses: bool, clips: bool) -> Any:
    """One that `loses` bits of its spikes remembers what it meant to send, in its own units."""
    kept, unit, shift = (np.int32, 1, MESSAGE_SHIFT) if loses else (np.int16, FRACTION, 4)

    def numbers(arguments: int, place: int) -> None:
        op, tile = read(Frame, arguments), read(Tile, place)
        zero, held, first = zeros(np.int32, GROUP), zeros(kept, GROUP), tile.start * op.channels
        target, beyond = tile.arena + op.target + tile.row * op.target_row + 2 * first, zero
        states = tile.arena + op.sent + tile.row * op.sent_row + first * size(zeros(kept, 1))
        for vector in range((tile.stop - tile.start) * op.channels // GROUP):
            wanted = load(zero, tile.scratch + vector * _VECTOR)
            due, state = minimum(maximum(wanted, op.low), op.high), states + vector * size(held)
            if not clips:
                beyond = beyond | wanted ^ due
            if remembers:
                due = due - cast(load(held, state), zero) * unit
            if banded:
                due = select(magnitude(due) >= op.band, due, 0)
            number = (due * 3 >> 5) - (due >> 5) if weighted else due >> shift
            if remembers:
                store(state, load(held, state) + cast(due if loses else number, held))
            store(target + vector * 2 * GROUP, cast(number, np.int16))
        if total(cast(beyond != 0, zero)):
            poke(tile.totals + 8 * op.alarm, 1)
        _count(op, tile, target, weighted)

    return numbers


def _fields(program: Program, layout: Layout, dtype: Any, values: Sequence[Any]) -> np.ndarray:
    """For each row, the address of each of the `values`, laid out as the neurons are."""
    table, arrays = pack_fields(layout.shape, dtype, values, (), layout.group)
    program.held.append(arrays)
    return table


def _digits(tallies: dict[int, Any], spikes: int) -> list[tuple[tuple[int, int], Any]]:
    """An even number of tallies that fit 16 bits, and whose sum over so many spikes fits 32."""
    bits, found = min(15, 31 - spikes.bit_length()), []
    for counter, reach in tallies.items():
        for place in range(0, int(np.max(reach)).bit_length(), bits):
            found.append(((counter, 1 << place), reach >> place & (1 << bits) - 1))
    return found + [((0, 0), 0)] * (len(found) % 2)


def _parameters(rule: FrameRule, layout: Layout) -> np.ndarray:
    vectors = -(-layout.channels // GROUP)
    parameters = aligned((vectors, len(rule.parameters), GROUP), np.int32)
    for number, values in enumerate(rule.parameters):
        if np.ndim(values) and np.shape(values)[1:] != (1, 1):
            raise NoKernel
        padded = np.zeros(layout.channels, np.int32)
        padded[: layout.shape[0]] = np.ravel(values)
        parameters[:, number] = np.resize(padded, (vectors, GROUP))
    return parameters


def frame_calls(
    program: Program,
    rule: FrameRule,
    bias: Sequence[Any],
    inputs: Sequence[Currents],
    target: Buffer,
    tallies: dict[int, Any],
    alarm: int,
    woken: int,
) -> list[Call]:
    """`inputs` has both ports' currents."""
    neuron, layout, loses = rule.neuron, target.layout, rule.value is risen
    weighted, band, unit = getattr(neuron, "weighted", False), getattr(neuron, "band", 0), FRACTION
    if loses:
        bias, band, unit = [*bias, neuron.reported], neuron.threshold, 1 << MESSAGE_SHIFT
    digits = _digits(tallies, inputs[0].pixels * layout.channels * neuron.steps)
    sums, row = neuron.remembers and not neuron.pool, row_neurons(layout.shape, layout.group)
    kept = Layout(layout.shape, np.int32 if loses else np.int16, 1, (0,) * 4, 1, 0, True)
    kept = replace(kept, group=layout.group)
    sent = program.reserve(kept.size * neuron.remembers)
    if neuron.remembers and neuron.spiking and not loses:
        target.held = Buffer(kept, sent, target.peak, target.written)
    op = Frame(
        first=inputs[0].start,
        second=inputs[1].start,
        factors=abs(inputs[1].start),  # A port without input reads zeros, which must stay so.
        channels=layout.channels,
        row_neurons=row,
        biases=_fields(program, layout, np.int32, bias),
        reaches=_fields(program, layout, np.int16, [reach for _, reach in digits]),
        tallies=len(digits),
        counters=np.array([counter for counter, _ in digits], np.int64),
        parameters=_parameters(rule, layout),
        parameter_count=len(rule.parameters),
        low=unit * getattr(neuron, "low", 0),
        high=unit * getattr(neuron, "high", 0),
        band=band,
        limit=rule.limit,
        alarm=alarm,
        woken=woken,
        sums=program.reserve(4 * layout.shape[1] * row * len(bias) * sums),
        sent=sent,
        sent_row=kept.row,
        target=target.origin(),
        target_row=layout.row,
    )
    potentials = Call(_potential_kernel(len(bias), sums), op)
    if rule.value is None:
        return [potentials, Call(_total_kernel(), op)]
    clips = not isinstance(neuron, stock_neurons.StockNeuron)
    numbers = _number_kernel(weighted, band > 0, neuron.remembers, loses, clips)
    return [potentials, Call(_value_kernel(rule.value), op), Call(numbers, op)]
