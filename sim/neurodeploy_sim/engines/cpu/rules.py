"""The neurons' rules on vectors. `neurons` is their specification.

A rule takes the neurons' state, their ports' currents, the steps of input so far and the place of
their parameters. It returns their spikes and the magnitude that must stay in range. The first
parameter is always the potential to start from.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core import neurons
from neurodeploy_sim.core.formats import DECAY_UNIT, INPUT_GAIN
from neurodeploy_sim.core.imported_neurons import (
    FINE_DECAY_UNIT,
    MESSAGE_SHIFT,
    MOST_SPIKES,
    CubaLIF,
    DelayedResetLIF,
    Delta,
    GeneralLIF,
    LeakyIntegrator,
    MultiSpikeLIF,
    Sigma,
    SigmaDelta,
)
from neurodeploy_sim.core.neurons import STATE_LIMIT

from .native import NoKernel, entry, inline
from .vectors import (
    Vec,
    as_float,
    cast,
    floor,
    is_float,
    load_constant,
    magnitude,
    maximum,
    minimum,
    multiply_add,
    select,
    size,
    widen,
)

_CURRENT_CEILING = 3 * STATE_LIMIT
"""Clipped to this, an integer current cannot wrap, but still takes a neuron out of range."""


class Place(NamedTuple):
    """`table` has the addresses of a row of each of `length` parameters; `chunk` counts vectors."""

    table: int
    length: int
    chunk: int


@inline
def parameter(like: Vec, place: Place, number: int) -> Vec:
    return load_constant(like, entry(place.table, number) + place.chunk * size(like))


@inline
def relay(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    return current, magnitude(current)


@inline
def integrate(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """With no leak, the gain of 64 can be left out.

    An integer potential is counted from the lowest in range, so that one unsigned comparison checks
    both ends.
    """
    charged = state[0] + current
    fired = charged > parameter(current, place, 1)
    state[0] = select(fired, charged - parameter(current, place, 2), charged)
    return cast(fired, current), cast(charged, magnitude(current))


@inline
def _decayed(value: Vec, share: Vec) -> Vec:
    """`value * share / DECAY_UNIT`. The product is exact, and integers round towards zero."""
    real = as_float(value)
    return cast(real * (cast(share, real) / DECAY_UNIT), value)


@inline
def _clipped(value: Vec, bound: Vec) -> Vec:
    """Floating point has no range to keep to."""
    return value if is_float(value) else minimum(maximum(value, bound * -1), bound)


@inline
def _leak(state: Any, current: Vec, elapsed: int, place: Place, plain: bool) -> Any:
    """The state is the potential, the reset to come, the steps left asleep, and the residue."""
    threshold, zeroes = parameter(current, place, 1), parameter(current, place, 4) != 0
    zero = cast(zeroes ^ zeroes, current)
    awake = (zero if plain else state[2]) == 0
    current = _clipped(current, parameter(current, place, 7))
    current = current + parameter(current, place, 3) if elapsed == 1 else current
    kept = _decayed(state[0], parameter(current, place, 2))
    potential = multiply_add(kept, select(awake, current, 0), INPUT_GAIN) - state[1]
    voltage = potential if plain else potential + state[3]
    fired = (voltage > threshold) & awake
    state[0] = select(fired & zeroes, zero, potential)
    state[1] = select(fired, select(zeroes, zero, threshold), 0)
    if not plain:
        state[2] = select(fired, parameter(current, place, 5), maximum(state[2] - 1, 0))
        state[3] = _decayed(select(fired, zero, voltage), parameter(current, place, 6))
    return cast(fired, current), magnitude(potential)


@inline
def leak(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    return _leak(state, current, elapsed, place, False)


@inline
def plain_leak(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """With neither a refractory period nor a residue."""
    return _leak(state, current, elapsed, place, True)


@inline
def _charge_two_stages(state: Any, current: Vec, place: Place) -> None:
    current = _clipped(current, parameter(current, place, 4))
    state[1] = _decayed(state[1], parameter(current, place, 1)) + current * INPUT_GAIN
    driven = state[1] + parameter(current, place, 3)
    state[0] = _decayed(state[0], parameter(current, place, 2)) + driven


@inline
def leaky_integrator(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    _charge_two_stages(state, current, place)
    sent = cast(cast(state[0], np.float64) / INPUT_GAIN, current)
    sent = sent + cast(cast(parameter(current, place, 6), np.float64) / INPUT_GAIN, current)
    return sent, maximum(magnitude(state[0]), magnitude(state[1]))


@inline
def current_based(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    _charge_two_stages(state, current, place)
    potential = _clipped(state[0], parameter(current, place, 5))
    fired = potential > parameter(current, place, 6)
    state[0] = select(fired, parameter(current, place, 7), potential)
    return cast(fired, current), magnitude(state[1])


@inline
def delayed_reset(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """The state is the potential, the synaptic current, and the last step's spike."""
    _charge_two_stages(state, current, place)
    reset, subtracts = parameter(current, place, 7), parameter(current, place, 8) != 0
    state[0] = select(state[2] != 0, select(subtracts, state[0] - reset, reset), state[0])
    state[2] = cast(state[0] > parameter(current, place, 6), current)
    return state[2], maximum(magnitude(state[0]), magnitude(state[1]))


@inline
def multi_spike(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    _charge_two_stages(state, current, place)
    potential, threshold = state[0], parameter(current, place, 6)
    times = floor(cast(potential, np.float64) / cast(threshold, np.float64))
    spikes = cast(select(potential > 0, minimum(times, MOST_SPIKES), 0), current)
    state[0] = potential - spikes * threshold
    return spikes, maximum(magnitude(potential), magnitude(state[1]))


@inline
def _finely_decayed(value: Vec, share: Vec) -> Vec:
    return cast(cast(value, np.float64) * (cast(share, np.float64) / FINE_DECAY_UNIT), value)


@inline
def general(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """The state is the potential, the synaptic current, and the spikes whose reset is pending."""
    threshold, reset = parameter(current, place, 4), parameter(current, place, 5)
    most, zeroes = parameter(current, place, 9), parameter(current, place, 10) != 0
    late, early = parameter(current, place, 11), parameter(current, place, 12)
    current = _clipped(current, parameter(current, place, 7)) * parameter(current, place, 8)
    state[1] = _finely_decayed(state[1], parameter(current, place, 1)) + current
    driven = state[1] + parameter(current, place, 3)
    charged = _finely_decayed(state[0], parameter(current, place, 2)) + driven
    due = state[2] * late
    charged = select(zeroes & (due != 0), reset, charged - due * reset)
    times = floor(cast(charged, np.float64) / cast(select(most > 1, threshold, 1), np.float64))
    several = cast(select(charged > 0, minimum(times, cast(most, np.float64)), 0), current)
    one = cast(charged > threshold * (state[2] * early + 1), current)
    spikes = select(most > 1, several, one)
    due = select(late == 0, spikes, 0)
    potential = select(zeroes & (due != 0), reset, charged - due * reset)
    state[0] = maximum(potential, parameter(current, place, 6))
    state[2] = select(early != 0, cast(state[0] > threshold, current), spikes)
    return spikes, maximum(magnitude(charged), magnitude(state[1]))


@inline
def sigma(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    state[0] = state[0] + current
    return state[0], magnitude(state[0])


@inline
def _send_change(state: Any, value: Vec, place: Place) -> Any:
    """The state is the potential, and what has been reported."""
    change = value - state[1]
    size = cast(magnitude(change), change)
    extent = maximum(magnitude(state[0]), magnitude(state[1]))
    extent = select(size < parameter(change, place, 2), extent, STATE_LIMIT)
    change = select(size >= parameter(change, place, 1), change, 0)
    state[1] = state[1] + change
    return change >> MESSAGE_SHIFT, extent


@inline
def delta(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    state[0] = current
    return _send_change(state, current, place)


@inline
def sigma_delta(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    state[0] = state[0] + current
    return _send_change(state, maximum(state[0] + parameter(current, place, 3), 0), place)


@inline
def imbalanced(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    potential = state[0] + current
    upper, lower = parameter(current, place, 1), parameter(current, place, 2)
    up, down = potential >= upper, potential <= lower
    state[0] = potential - (select(up, upper, 0) + select(down, lower, 0))
    return cast(up, current) - cast(down, current), magnitude(potential)


@inline
def count(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """How often a phased neuron fires: once for each threshold that its potential is above."""
    potential = state[0] + current
    threshold = cast(parameter(current, place, 1), np.float64)
    times = floor(cast(potential * -1, np.float64) / threshold) * -1 - 1
    spikes = select(potential > 0, minimum(times, elapsed), 0)
    return cast(spikes, current), magnitude(potential)


@inline
def _track(state: Any, target: Vec, place: Place) -> Vec:
    sent = state[1]
    low, high = cast(parameter(sent, place, 1), target), cast(parameter(sent, place, 2), target)
    spikes = cast(minimum(maximum(target - cast(sent, target), low), high), sent)
    state[1] = sent + spikes
    return spikes


@inline
def follow(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """A tracker whose current is its target."""
    return _track(state, current, place), magnitude(state[0])


@inline
def _on_curve(potential: Vec, like: Vec, elapsed: int, place: Place) -> Vec:
    """The target, worked out in the type of `potential`."""
    shift = cast(parameter(like, place, 3), potential)
    value = cast(parameter(like, place, 4), potential)
    value = multiply_add(value, cast(parameter(like, place, 5), potential), elapsed)
    value = multiply_add(value, cast(parameter(like, place, 6), potential), potential)
    for number in range(7, place.length, 2):
        knot = cast(parameter(like, place, number), potential)
        excess = maximum(multiply_add(potential, knot * -1, elapsed), 0)
        value = multiply_add(value, cast(parameter(like, place, number + 1), potential), excess)
    return floor(value >> shift)


@inline
def curve(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    state[0] = state[0] + current
    target = _on_curve(widen(state[0]), current, elapsed, place)
    return _track(state, target, place), magnitude(state[0])


@inline
def modest_curve(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    """Where float64 holds every sum exactly, its products are quicker than 64-bit integers'."""
    state[0] = state[0] + current
    target = _on_curve(cast(state[0], np.float64), current, elapsed, place)
    return _track(state, cast(target, current), place), magnitude(state[0])


@inline
def product(state: Any, current: Vec, factor: Vec, elapsed: int, place: Place) -> Any:
    state[0], state[2] = state[0] + current, state[2] + factor
    value = floor(widen(state[0]) * widen(state[2]) >> widen(parameter(current, place, 4)))
    gain = floor(cast(parameter(current, place, 5), np.float64) / elapsed)
    shift = widen(parameter(current, place, 3))
    half = floor((shift * 0 + (1 << 61)) >> (shift * -1 + 62))
    target = floor((value * cast(gain, value) + half) >> shift)
    return _track(state, target, place), maximum(magnitude(state[0]), magnitude(state[2]))


class Rule(NamedTuple):
    """A rule, its parameters, the variables it keeps, and the magnitude that is out of range."""

    function: Any
    parameters: tuple[Any, ...] = (0,)
    variables: int = 0
    limit: int = 0


def follower(low: int, high: int) -> Rule:
    return Rule(follow, (0, low, high), 2)


def _kept(decay: Any) -> Any:
    return (1 - decay / DECAY_UNIT) * DECAY_UNIT


def _integrator(neuron: neurons.IntegrateAndFire, limit: int, phase: int) -> Rule:
    threshold, integer = neuron.threshold, limit > 0
    if integer:
        if np.abs(neuron.initial).max() >= STATE_LIMIT // 2:
            raise NoKernel
        threshold = min(threshold, STATE_LIMIT)
    if phase:
        return Rule(count, (neuron.initial, threshold), 1, limit // INPUT_GAIN)
    if neuron.is_lossless:
        rest = np.int32(limit // INPUT_GAIN - integer)
        levels = rest + neuron.initial, rest + threshold, threshold
        return Rule(integrate, levels, 1, 2 * int(rest) + integer)
    options = neuron.initial, neuron.reset == "zero", neuron.refractory
    residue, ceiling = (neuron.has_residue, _CURRENT_CEILING) if integer else (0, np.inf)
    parameters = 0, INPUT_GAIN * threshold, _kept(neuron.decay), *options, residue, ceiling
    if residue or neuron.refractory:
        return Rule(leak, parameters, 4, limit)
    return Rule(plain_leak, parameters, 2, limit)


def _imbalanced(neuron: neurons.ImbalancedIF, limit: int, phase: int) -> Rule:
    if phase:
        raise NoKernel
    return Rule(imbalanced, (0, neuron.threshold, -neuron.negative_threshold), 1, limit)


def _two_stages(function: Any, own: str, neuron: Any, limit: int, phase: int) -> Rule:
    """`own` names the fields that are the rule's last parameters."""
    shares = _kept(neuron.current_decay), _kept(neuron.decay)
    levels = [getattr(neuron, name) for name in ("drive", *own.split())]
    odd = any(each.min() < 0 or each.max() > DECAY_UNIT for each in shares)
    if phase or (limit and (odd or any(np.abs(x).max() > STATE_LIMIT // 4 for x in levels))):
        raise NoKernel
    drive, *firing = (INPUT_GAIN * each for each in levels)
    ceiling, highest = (_CURRENT_CEILING, STATE_LIMIT - 1) if limit else (np.inf, np.inf)
    parameters = 0, *shares, drive, ceiling, highest, *firing
    return Rule(function, parameters, 3 if function is delayed_reset else 2, limit)


def _general(neuron: GeneralLIF, limit: int, phase: int) -> Rule:
    shares = [FINE_DECAY_UNIT - each for each in (neuron.current_decay, neuron.decay)]
    levels = [neuron.drive, neuron.threshold, neuron.reset, neuron.floor]
    odd = any(each.min() < 0 or each.max() > FINE_DECAY_UNIT for each in shares)
    if phase or (limit and (odd or any(np.abs(x).max() > STATE_LIMIT for x in levels))):
        raise NoKernel
    ceiling, lowest = (_CURRENT_CEILING, 1 - (1 << 31)) if limit else (np.inf, -np.inf)
    floor = neuron.floor if neuron.has_floor else lowest
    rule = neuron.rule
    flags = rule.startswith("zero"), rule in ("subtract", "zero-delayed"), rule == "subtract-early"
    parameters = 0, *shares, *levels[:3], floor, ceiling, neuron.sign, neuron.most, *flags
    return Rule(general, parameters, 3, limit)


def _sigma(neuron: Sigma, limit: int, phase: int) -> Rule:
    if phase:
        raise NoKernel
    return Rule(sigma, (0,), 1, limit)


def _delta(neuron: Delta, limit: int, phase: int) -> Rule:
    if phase or not limit or not (load := STATE_LIMIT >> MESSAGE_SHIFT >> neuron.bits):
        raise NoKernel
    parameters = 0, neuron.threshold, -(-limit // load)
    if isinstance(neuron, SigmaDelta):
        return Rule(sigma_delta, (*parameters, neuron.offset), 2, limit)
    return Rule(delta, parameters, 2, limit)


def _bounds(neuron: neurons.Tracker, phase: int) -> tuple[int, int]:
    return neuron.low * max(phase, 1), neuron.high * max(phase, 1)


def _is_modest(neuron: neurons.Curve, limit: int, steps: int) -> bool:
    parts = neuron.offset, neuron.level, neuron.slope, neuron.knots, neuron.bends
    offset, level, slope, knots, bends = (np.abs(each, dtype=float) for each in parts)
    hinges = (bends * (limit + knots * steps)).sum(0)
    greatest = np.max(offset + level * steps + slope * limit + hinges)
    return greatest < min(1 << 53, 1 << 30 + neuron.shift)


def _curve(neuron: neurons.Curve, limit: int, phase: int) -> Rule:
    line = neuron.shift, neuron.offset, neuron.level, neuron.slope
    hinges = (each for pair in zip(neuron.knots, neuron.bends, strict=True) for each in pair)
    return Rule(curve, (0, *_bounds(neuron, phase), *line, *hinges), 2, limit)


def _product(neuron: neurons.Product, limit: int, phase: int) -> Rule:
    own = neuron.shift, neuron.preshift, neuron.gain
    return Rule(product, (0, *_bounds(neuron, phase), *own), 3, limit)


RULES: dict[type, Callable[[Any, int, int], Rule]] = {
    neurons.Readout: lambda neuron, limit, phase: Rule(relay, limit=limit),
    neurons.IntegrateAndFire: _integrator,
    neurons.ImbalancedIF: _imbalanced,
    neurons.MaxPool: lambda neuron, limit, phase: follower(*_bounds(neuron, phase)),
    neurons.Curve: _curve,
    neurons.Product: _product,
    CubaLIF: partial(_two_stages, current_based, "threshold reset"),
    DelayedResetLIF: partial(_two_stages, delayed_reset, "threshold reset subtracts"),
    GeneralLIF: _general,
    LeakyIntegrator: partial(_two_stages, leaky_integrator, "offset"),
    MultiSpikeLIF: partial(_two_stages, multi_spike, "threshold"),
    Sigma: _sigma,
    Delta: _delta,
    SigmaDelta: _delta,
}
"""By exact type, since a subclass may change the rule."""


def rule_for(neuron: Any, integer: bool, limit: int, steps: int, phased: bool) -> Rule:
    """A `phased` rule takes all steps of input at once, and gives the count of as many steps."""
    if type(neuron) not in RULES:
        raise NoKernel(f"The CPU engine has no kernel for {type(neuron).__name__}")
    rule = RULES[type(neuron)](neuron, limit if integer else 0, steps * phased)
    if rule.function is curve and integer and _is_modest(neuron, limit, steps):
        return rule._replace(function=modest_curve)
    return rule
