"""The kernel that steps a tile of neurons through a block, sends their spikes and counts them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Shape

from .buffers import CHUNK, GROUP, channels_first, row_neurons
from .native import Address, NoKernel, Tile, aligned, entry, kernel, peek, poke, read
from .program import BLOCK
from .rules import Place, parameter
from .vectors import cast, load, magnitude, maximum, registers, select, size, store, total, zeros

_MOST_EVENTS = (1 << 31) // (CHUNK * BLOCK) - 1
"""Of one spike, so that a block's events in one vector of neurons can be summed in 32 bits."""


class UpdateKernel(NamedTuple):
    """A port's current is its bias, plus `steady`, plus this step's `currents`.

    `shortcut` holds spikes that each reach their own neuron alone. `live` has a bit for each lane
    of a row that holds a neuron. `fields` has, for each row, the addresses of the per-neuron
    values: each port's bias, the shortcut's weight, the rule's parameters, and the `tallies`. A
    tally gives what each spike adds to the counter that `counters` names. The counter `alarm`
    notes a neuron that reaches `limit`. `state`, `weighted` and `counts` lie in the arena.
    """

    steady: int
    currents: int
    current_step: int
    steady_factor: int
    factors: int
    factor_step: int
    shortcut: int
    shortcut_row: int
    shortcut_step: int
    channels: int
    row_neurons: int
    live: Address
    fields: Address
    tallies: int
    counters: Address
    limit: int
    alarm: int
    state: int
    target: int
    target_row: int
    target_step: int
    target_plane: int
    weighted: int
    counts: int


@kernel
def population_kernel(
    rule: Any,
    parameters: int,
    variables: int,
    ports: int,
    lanes: int,
    signed: bool,
    has_shortcut: bool,
    dtype: Any,
    arriving: Any,
    sent: Any,
    kept: Any,
) -> Any:
    """The types are those of the state, each step's currents, the spikes, and the recorded sums.

    Nothing is sent or recorded where the type is None.
    """
    as_bits, two_ports = sent is np.bool_, ports == 2
    is_integer = np.dtype(dtype).kind == "i"
    sends, records = sent is not None, kept is not None
    sent, kept = sent or dtype, kept or dtype

    def population(arguments: int, place: int) -> None:
        op, tile = read(UpdateKernel, arguments), read(Tile, place)
        zero, narrow, none = zeros(dtype, lanes), zeros(arriving, lanes), zeros(np.int32, lanes)
        fields = op.fields + 8 * tile.row * (ports + has_shortcut + parameters + op.tallies)
        first = tile.start * op.channels // lanes
        for chunk in range(first, (tile.stop * op.channels + lanes - 1) // lanes):
            common = Place(fields, 0, chunk)
            own = Place(fields + 8 * (ports + has_shortcut), parameters, chunk)
            live = load(none != 0, op.live + chunk * size(none != 0))
            local = tile.scratch + (chunk - first) * size(zero)
            steady = steady_factor = parameter(zero, common, 0) + load(zero, local + op.steady)
            if two_ports:
                steady_factor = parameter(zero, common, 1)
                steady_factor = steady_factor + load(zero, local + op.steady_factor)

            index = tile.row * (op.row_neurons // lanes) + chunk
            saved = tile.arena + op.state + index * variables * size(zero)
            state = registers(zero)
            state[0] = parameter(zero, own, 0)
            if not tile.is_first:
                for each in range(variables):
                    state[each] = load(zero, saved + each * size(zero))

            peak, active = magnitude(zero), cast(none, np.uint8)
            weighted = counts = cast(zero, kept)
            local = tile.scratch + (chunk - first) * size(narrow)
            source, second = local + op.currents, local + op.factors
            target = tile.arena + op.target + tile.row * op.target_row
            target += tile.offset * op.target_step + chunk * size(zeros(sent, lanes))
            passed = tile.arena + op.shortcut + tile.row * op.shortcut_row
            passed += tile.offset * op.shortcut_step + chunk * size(live)
            for step in range(tile.elapsed, tile.elapsed + tile.steps):
                arrived = load(narrow, source)
                if has_shortcut:
                    weight = cast(parameter(zero, common, ports), narrow)
                    arrived = select(load(live, passed), arrived + weight, arrived)
                    passed += op.shortcut_step
                current = factor = steady + cast(arrived, zero)
                if two_ports:
                    factor = steady_factor + cast(load(narrow, second), zero)
                    second += op.factor_step
                spikes, extent = rule(state, current, factor, step + 1, own)
                peak = maximum(peak, extent)
                active = select(spikes != 0, active + 1, active)
                if as_bits:
                    store(target, (spikes > 0) & live)
                    if signed:
                        store(target + op.target_plane, (spikes < 0) & live)
                elif sends:
                    store(target, cast(select(live, spikes, 0), sent))
                if records:
                    weighted = weighted + cast(spikes, kept) * entry(tile.readout, step)
                    counts = counts + cast(spikes, kept)
                source += op.current_step
                target += op.target_step

            if not tile.is_last:
                for each in range(variables):
                    store(saved + each * size(zero), state[each])
            if is_integer and op.limit and total(cast((peak >= op.limit) & live, np.int32)):
                poke(tile.totals + 8 * op.alarm, 1)
            for each in range(op.tallies):
                events = parameter(none, own, parameters + each) * cast(active, none)
                counter = tile.totals + 8 * entry(op.counters, each)
                poke(counter, peek(np.int64, counter) + total(events))
            if records:
                for start, sums in ((op.weighted, weighted), (op.counts, counts)):
                    if start >= 0:
                        record = tile.arena + start + index * size(sums)
                        store(record, sums if tile.is_first else sums + load(sums, record))

    return population


def _field(
    values: Any, dtype: Any, shape: Shape, group: int = GROUP
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of a per-neuron value, and the address of each row's."""
    values = np.array(values, ndmin=3, copy=None)
    if dtype is np.int32 and values.dtype != dtype and np.abs(values).max() >= 1 << 31:
        raise NoKernel
    changes = np.ones(values.shape[1], bool)
    changes[1:] = (values[:, 1:] != values[:, :-1]).any((0, 2))
    rows = aligned((int(changes.sum()), row_neurons(shape, group)), dtype)
    channels_first(rows, shape, group)[...] = values[:, changes]
    return rows, rows.ctypes.data + rows[0].nbytes * (np.cumsum(changes) - 1)


def live_lanes(shape: Shape) -> np.ndarray:
    return np.packbits(_field(True, bool, shape)[0], bitorder="little")


def pack_fields(
    shape: Shape, dtype: Any, values: Sequence[Any], tallies: Sequence[Any], group: int = GROUP
) -> tuple[np.ndarray, list[np.ndarray]]:
    """`UpdateKernel.fields`, and the arrays that it points to."""
    if any(np.max(each) > _MOST_EVENTS for each in tallies):
        raise NoKernel
    typed = [*((v, dtype) for v in values), *((t, np.int32) for t in tallies)]
    table = np.empty((shape[1], len(typed)), np.int64)
    arrays = []
    for column, (value, kind) in enumerate(typed):
        rows, table[:, column] = _field(value, kind, shape, group)
        arrays.append(rows)
    return table, arrays
