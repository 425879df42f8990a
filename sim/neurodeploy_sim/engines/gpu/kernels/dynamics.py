"""The neurons' rules, as one kernel that carries each neuron through a block of steps."""

import triton
import triton.language as tl

from neurodeploy_sim.core import neurons

from .shared import (
    BELOW_RANGE,
    LOWEST,
    Value,
    add_to,
    divide,
    report_fault,
    source_size,
    window_at,
    window_maximum,
)

INPUT_GAIN = tl.constexpr(neurons.INPUT_GAIN)
DECAY_UNIT = tl.constexpr(neurons.DECAY_UNIT)


@triton.jit
def _floor_shift(value: Value, shift: Value) -> Value:
    if value.dtype.is_floating():
        shifted = tl.floor(value / (1 << shift.to(tl.int64)).to(value.dtype))
    else:
        shifted = value >> shift
    return shifted


@triton.jit
def _leak(potential: Value, decay: Value) -> Value:
    if potential.dtype.is_floating():
        kept = potential * (1 - decay / DECAY_UNIT)
    else:
        kept = potential * (-decay + DECAY_UNIT) // DECAY_UNIT  # Triton rounds towards zero.
    return kept


@triton.jit
def _residue(seen: Value, has_residue: Value) -> Value:
    return tl.zeros_like(seen) if seen.dtype.is_floating() else seen // DECAY_UNIT * has_residue


@triton.jit
def _floor_divide(value: Value, divisor: Value) -> Value:
    if value.dtype.is_floating():
        quotient = tl.floor(value / divisor)
    else:
        quotient = tl.where(value < 0, value - divisor + 1, value) // divisor
    return quotient


@triton.jit
def _steady_current(bias: Value, held: Value, index: Value, live: Value) -> Value:
    if held is not None:
        bias += tl.load(held + index, live, 0)
    return bias


@triton.jit(
    do_not_specialize=["layer", "start", "steps", "resume", "more", "waited"],
    do_not_specialize_on_alignment=["faults"],
)
def scan(
    held: Value,
    moving: Value,
    geometry: Value,
    table: Value,
    period: Value,
    state: Value,
    emitted: Value,
    sums: Value,
    readout: Value,
    faults: Value,
    layer: Value,
    limit: Value,
    size: Value,
    start: Value,
    steps: Value,
    resume: Value,
    more: Value,
    waited: Value,
    RULE: tl.constexpr,
    ROWS: tl.constexpr,
    TAPS: tl.constexpr,
    CHARGE: tl.constexpr,
    FIRE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Run `steps` steps from `start`. Without `emitted`, spikes are only summed.

    `held` and `moving` give each port's current: the same in all steps, and step by step. `table`
    has `ROWS` rows of `period` parameters, as `rules.py` lists them. `state` has three rows.
    `sums` are those of non-zero spikes, of spikes, and of spikes times `readout`. With `TAPS`, a
    neuron's input is the greatest in its window.
    """
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    row = (tl.load(table + index % period),)  # type: tuple[Value, ...]
    for each in tl.static_range(1, ROWS):
        row = row + (tl.load(table + tl.cast(period, tl.int64) * each + index % period),)  # noqa: RUF005
    if TAPS:
        height, width, channels = source_size(geometry)
        place, channel = divide(index, channels)
        window = window_at(geometry, place, channel, live)
        samples = size // (tl.load(geometry + 3) * tl.load(geometry + 4) * channels)
        stride = samples * height * width * channels
    if TAPS and RULE == "plain":
        steady = row[0] + window_maximum(held[0], window, LOWEST, TAPS)
    else:
        steady = _steady_current(row[0], held[0], index, live)
    if RULE == "product":
        steady_factor = _steady_current(row[1], held[1], index, live)

    saved = state + index
    potential = tl.load(saved, live & (resume > 0), 0)
    # Net spikes sent. For a leaky neuron: 1 if it has just fired, else twice its residue.
    sent = tl.load(saved + size, live & (resume > 0), 0)
    # A second port's total, or the refractory steps to go.
    extra = tl.load(saved + size + size, live & (resume > 0), 0)
    if RULE == "plain":
        potential = tl.where(resume > 0, potential, row[2])
    high, low = tl.zeros_like(potential), tl.zeros_like(potential)
    active = tl.zeros((BLOCK,), tl.int32)
    count, weighted = tl.zeros_like(potential), tl.zeros_like(potential)

    for step in tl.range(steps, num_stages=1 if RULE == "maximum" else 4):
        elapsed = tl.maximum(start + step + 1, waited)
        if CHARGE:
            current = steady
            if moving[0] is not None:
                current += tl.load(moving[0] + step * size + index, live, 0)
            if RULE == "leaky":
                threshold, initial, decay, subtracts = row[1], row[2], row[3], row[5]
                current += tl.where(start + step == 0, initial, 0)
                potential = _leak(potential, decay) + tl.where(extra == 0, current * INPUT_GAIN, 0)
                potential -= threshold * INPUT_GAIN * (sent == 1).to(sent.dtype) * subtracts
            elif RULE == "readout":
                potential = current
            else:
                potential += current
            if RULE == "product":
                extra += steady_factor
                if moving[1] is not None:
                    extra += tl.load(moving[1] + step * size + index, live, 0)
        if FIRE:
            high, low = tl.maximum(high, potential), tl.minimum(low, potential)
            if RULE == "plain":
                # In units of input current. With no leak, the reset need not wait a step.
                spike = potential > row[1]
                potential = tl.where(spike, potential - row[1], potential)
            elif RULE == "leaky":
                seen = potential + (sent.to(tl.int32) >> 1)
                spike = (seen > threshold * INPUT_GAIN) & (extra == 0)
                sent = tl.where(spike, 1, _residue(seen, row[6]) * 2)
                extra = tl.where(spike, row[4], tl.maximum(extra - 1, 0))
                potential = tl.where(spike & (subtracts == 0), 0, potential)
            elif RULE == "imbalanced":
                up, down = potential >= row[1], potential <= -row[2]
                potential += tl.where(down, row[2], 0) - tl.where(up, row[1], 0)
                spike = up.to(tl.int32) - down.to(tl.int32)
            elif RULE == "readout" or RULE == "total":
                spike = potential
            else:
                if RULE == "curve":
                    target = row[2] + row[3] * elapsed + row[4] * potential
                    for knot in tl.static_range(5, ROWS - 2, 2):
                        target += row[knot + 1] * tl.maximum(potential - row[knot] * elapsed, 0)
                    target = _floor_shift(target, row[1])
                elif RULE == "product":
                    high, low = tl.maximum(high, extra), tl.minimum(low, extra)
                    target = _floor_shift(potential * extra, row[2])
                    target = _floor_shift(target * _floor_divide(row[4], elapsed) + row[5], row[3])
                else:
                    target = window_maximum(moving[0] + step * stride, window, BELOW_RANGE, TAPS)
                spike = tl.minimum(tl.maximum(target - sent, row[ROWS - 2]), row[ROWS - 1])
                spike = spike.to(tl.int32)
                sent += spike
            spike = spike.to(potential.dtype)
            if emitted is not None:
                tl.store(emitted + step * size + index, spike, live)
            active += (spike != 0).to(tl.int32)
            count += spike
            weighted += spike * tl.load(readout + start + step)

    tl.store(saved, potential, live & (more > 0))
    tl.store(saved + size, sent, live & (more > 0))
    tl.store(saved + size + size, extra, live & (more > 0))
    if FIRE:
        add_to(sums[0], index, active, live, start)
        add_to(sums[1], index, count, live, start)
        add_to(sums[2], index, weighted, live, start)
        if faults is not None:
            report_fault(faults + layer, live & ((high >= limit) | (low <= -limit)), start)
