"""The kernels of norms, softmax and matrix products. `collective_neurons` is the specification.

They turn a whole layer's potentials into its values. The framed kernel then sends those.
"""

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numba import types

from neurodeploy_sim.core import collective_neurons as rules
from neurodeploy_sim.core.collective_neurons import (
    EXPONENTIALS,
    FURTHEST,
    GREATEST_RESULT,
    INVERSE_BITS,
    OCTAVE,
    RECIPROCAL_BITS,
    SCORE_BITS,
    SHARE_BITS,
)
from neurodeploy_sim.core.frame_neurons import FRACTION, GREATEST_NUMBER
from neurodeploy_sim.core.neurons import STATE_LIMIT

from .buffers import Buffer
from .native import WIDE, Address, Call, NoKernel, Tile, inline, intrinsic, kernel, peek, read
from .program import Program
from .vectors import load, registers, store, widen, zeros

GREATEST_VALUE = FRACTION * GREATEST_NUMBER
_PIECES = 16
"""A layer's work is cut into about so many tasks, for the threads to share."""
_ROWS, _COLUMNS = 4, 32 if WIDE else 8
"""The part of a matrix product that stays in registers."""


@intrinsic
def _at(typer: Any, dtype: Any, address: Any) -> Any:
    """A pointer to index. Unlike sums of addresses, LLVM can turn loops over it into vectors."""
    pointer = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[1], context.get_value_type(pointer))

    return pointer(dtype, types.int64), emit


class Work(NamedTuple):
    """A piece of work is a group at some `places` of one row, or of all `rows` if it is pooled.

    `inner` counts a group's channels. The last fields are one kind's own.
    """

    source: int
    source_row: int
    source_pixel: int
    target: int
    target_row: int
    target_pixel: int
    preshift: int
    weight: Address
    shift: int
    gain: Address
    offset: Address
    groups: int
    inner: int
    rows: int
    places: int
    width: int
    spare: int = 0
    epsilon: int = 0
    centred: int = 0
    mask: Address = 0
    table: Address = 0
    columns: int = 0
    transposed: int = 0


@inline
def _common(op: Work, potential: int, weight: int) -> Any:
    return min(max(np.int64(potential) * weight >> (op.preshift & 63), -STATE_LIMIT), STATE_LIMIT)


@inline
def _finish(op: Work, results: Any, target: int, first: int, count: int) -> None:
    gain, offset = _at(np.int32, op.gain + 4 * first), _at(np.int32, op.offset + 4 * first)
    values = _at(np.int32, target + 4 * first)
    for n in range(count):
        result = np.int32(min(max(results[n], -GREATEST_RESULT), GREATEST_RESULT))
        value = (np.int64(result) * gain[n] >> (op.shift & 63)) + offset[n]
        values[n] = min(max(value, -GREATEST_VALUE), GREATEST_VALUE)


@inline
def normalise(op: Work, x: Any, count: int) -> None:
    total = squares = 0
    for n in range(count):
        total += x[n]
    mean = total // count if op.centred else 0
    for n in range(count):
        x[n] -= mean
        squares += np.int64(np.int32(x[n])) * np.int32(x[n]) >> (op.spare & 63)
    variance = (squares // count << op.spare) + op.epsilon
    inverse = (1 << INVERSE_BITS) // np.int64(np.sqrt(np.float64(variance)))  # Exact below 2 ** 52.
    for n in range(count):
        x[n] = x[n] * inverse >> INVERSE_BITS - SCORE_BITS


@inline
def softmax(op: Work, x: Any, count: int) -> None:
    greatest, total, table = x[0], 0, _at(np.int64, op.table)
    for n in range(count):
        greatest = max(greatest, x[n])
    for n in range(count):
        below = min(greatest - x[n], FURTHEST)
        x[n] = table[below & OCTAVE - 1] >> below // OCTAVE
        total += x[n]
    reciprocal = (1 << RECIPROCAL_BITS) // total
    for n in range(count):
        x[n] = x[n] * reciprocal >> RECIPROCAL_BITS - SHARE_BITS


@kernel
def _grouped_kernel(rule: Any) -> Any:
    def grouped(arguments: int, place: int) -> None:
        op, tile = read(Work, arguments), read(Tile, place)
        for piece in range(tile.start, tile.stop):
            first, start = piece % op.groups * op.inner, piece // op.groups * op.places
            weight = _at(np.int32, op.weight + 4 * first)
            for at in range(start, start + op.places):
                source = (
                    op.source + at // op.width * op.source_row + at % op.width * op.source_pixel
                )
                potentials = _at(np.int32, tile.arena + source + 4 * first)
                x = _at(np.int64, tile.scratch + 8 * (at - start) * op.inner)
                for n in range(op.inner):
                    x[n] = _common(op, potentials[n], weight[n])
                if op.mask:
                    mask = _at(np.int8, op.mask + at * op.groups * op.inner + first)
                    for n in range(op.inner):
                        x[n] = x[n] if mask[n] else -2 * STATE_LIMIT
            rule(op, _at(np.int64, tile.scratch), op.places * op.inner)
            for at in range(start, start + op.places):
                target = (
                    op.target + at // op.width * op.target_row + at % op.width * op.target_pixel
                )
                x = _at(np.int64, tile.scratch + 8 * (at - start) * op.inner)
                _finish(op, x, tile.arena + target, first, op.inner)

    return grouped


@inline
def _multiply(op: Work, left: int, rows: int, stored: int, sums: int) -> None:
    """Up to `_ROWS` rows of the left matrix. Each row of `sums` has `_COLUMNS` to spare."""
    zero = zeros(np.int32, _COLUMNS)
    for first in range(0, op.columns, _COLUMNS):
        totals = registers(widen(zero))
        for k in range(op.inner):
            right = widen(load(zero, stored + 4 * (k * op.columns + first)))
            for row in range(_ROWS):
                factor = peek(np.int32, left + min(row, rows - 1) * op.source_pixel + 4 * k)
                totals[row] = totals[row] + right * widen(zero + factor)
        for row in range(_ROWS):
            at = sums + 8 * (row * (op.columns + _COLUMNS) + first)
            store(at, totals[row] >> (op.spare & 63))


@kernel
def _product_kernel() -> Any:
    def product(arguments: int, place: int) -> None:
        op, tile = read(Work, arguments), read(Tile, place)
        line, pixel = 8 * (op.columns + _COLUMNS), op.source_pixel // 4
        start = tile.scratch + _ROWS * line
        down, across = (pixel, 1) if op.transposed else (1, pixel)
        for piece in range(tile.start, tile.stop):
            group, row = piece % op.groups, piece // op.groups
            source = tile.arena + op.source + row * op.source_row
            first = op.groups * op.inner + group * (op.columns if op.transposed else op.inner)
            right = _at(np.int32, source + 4 * first)
            weight = _at(np.int32, op.weight + 4 * group * op.inner)
            for k in range(op.inner):
                stored = _at(np.int32, start + 4 * k * op.columns)
                for m in range(op.columns):
                    stored[m] = _common(op, right[k * down + m * across], weight[k])
            for n in range(op.width):
                if n % _ROWS == 0:
                    left = source + n * op.source_pixel + 4 * group * op.inner
                    _multiply(op, left, op.width - n, start, tile.scratch)
                sums = _at(np.int64, tile.scratch + n % _ROWS * line)
                target = tile.arena + op.target + row * op.target_row + n * op.target_pixel
                _finish(op, sums, target, group * op.columns, op.columns)

    return product


def add_values(program: Program, neuron: Any, potentials: Buffer, values: Buffer) -> None:
    """Add the tasks that fill `values`. Both buffers hold 32 bits."""
    given, made = potentials.layout, values.layout
    channels, height, width = made.shape
    op = Work(
        *(potentials.origin(), given.row, given.pixel, values.origin(), made.row, made.pixel),
        *(neuron.preshift, neuron.weight, neuron.shift, neuron.gain, neuron.offset),
        groups=neuron.groups,
        inner=channels // neuron.groups,
        rows=height,
        places=height * width if getattr(neuron, "pooled", False) else 1,
        width=width,
    )
    members = op.inner * op.places
    pieces, scratch = prod(made.shape) // members, 8 * members
    match type(neuron):  # The exact type, since a subclass may change the rule.
        case rules.Normalise:
            function, spare = _grouped_kernel(normalise), neuron.spare_bits(members)
            op = op._replace(spare=spare, epsilon=neuron.epsilon, centred=neuron.centred)
        case rules.SoftmaxShare:
            mask = np.broadcast_to(neuron.mask > 0, made.shape).transpose(1, 2, 0)
            function = _grouped_kernel(softmax)
            op = op._replace(mask=0 if mask.all() else mask, table=EXPONENTIALS)
        case rules.MatrixProduct:
            function, pieces = _product_kernel(), neuron.groups * height
            scratch = 4 * (neuron.columns + _COLUMNS) * (2 * _ROWS + neuron.inner)
            op = op._replace(inner=neuron.inner, columns=neuron.columns, spare=neuron.narrowing)
            op = op._replace(transposed=neuron.transposed)
        case _:
            raise NoKernel(f"The CPU engine has no kernel for {type(neuron).__name__}")
    program.scratch = max(program.scratch, scratch)
    tasks = prod(made.shape), 1, pieces
    program.add_tasks(
        [Call(function, op)], tasks, -(-pieces // _PIECES), [(potentials, None)], values
    )
    values.written = np.full(height, program.task_count - 1)
