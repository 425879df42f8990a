"""Stabilised STDP for one convolutional layer, driven by spike events.

The neurons add up the very integers that are deployed; only the plastic weights behind them are
floats. Winners are the earliest neurons to fire, so an image ends as soon as they are known.
"""

from math import inf
from typing import NamedTuple

import numpy as np
from numba import njit

from neurodeploy.results.progress import track
from neurodeploy_sim.engines.compile_cache import cached

from .events import NEVER, Events, deliver, mirrored, resting
from .network import integer_threshold, integer_weights, weight_levels
from .presets import Stage

GREATEST_RATE = 0.15
CHECKPOINTS = 40


class _Rule(NamedTuple):
    threshold: int
    first_firing_step: int
    winners: int
    radius: int
    levels: np.float32


@cached
@njit
def _first_to_fire(potentials: np.ndarray, inhibited: np.ndarray, threshold: int) -> np.ndarray:
    """The neurons that fire now, best first, as indices into (maps, side, side).

    At each place only the greatest potential fires, and inhibits the other maps for good.
    """
    side = len(potentials)
    maps = potentials.shape[1] // side
    places, size = potentials.reshape(side * side, maps), maps * side * side
    keys, found = np.empty(side * side, np.int64), 0
    for place in range(side * side):
        if inhibited[place // side, place % side]:
            continue
        peak = np.int32(0)
        for each in range(maps):
            peak = max(peak, places[place, each])
        if peak > threshold:
            best = 0
            while places[place, best] != peak:
                best += 1
            inhibited[place // side, place % side] = True
            keys[found] = best * side * side + place - np.int64(peak) * size
            found += 1
    return np.sort(keys[:found]) % size


@cached
@njit
def _note_arrivals(arrivals: np.ndarray, events: Events, image: int, last_step: int) -> None:
    """The step of each input's first spike, within a margin as wide as the padding."""
    width, margin = events.width, (arrivals.shape[1] - events.width) // 2
    arrivals.fill(NEVER)
    for step in range(last_step, -1, -1):
        moment = image * events.steps + step
        for neuron in events.neurons[events.starts[moment] : events.starts[moment + 1]]:
            channel, place = divmod(neuron, width * width)
            arrivals[channel, place // width + margin, place % width + margin] = step


@cached
@njit
def _update(
    weights: np.ndarray,
    synapses: np.ndarray,
    arrivals: np.ndarray,
    winner: np.ndarray,
    rates: np.ndarray,
    levels: np.float32,
) -> None:
    """Strengthen the winner's synapses that had a spike by its own, and weaken the others."""
    maps, channels, kernel, _ = weights.shape
    best, y, x, step = winner[0], winner[1], winner[2], winner[3]
    for channel in range(channels):
        for row in range(kernel):
            for column in range(kernel):
                rate = rates[0] if arrivals[channel, y + row, x + column] <= step else rates[1]
                weight = weights[best, channel, row, column]
                weight += rate * (weight * (np.float32(1) - weight))
                weights[best, channel, row, column] = weight
                place = (kernel - 1 - column) * maps + best
                synapses[channel, kernel - 1 - row, place] = np.rint(weight * levels)


@cached
@njit(nogil=True)
def _present(
    events: Events,
    order: np.ndarray,
    rates: np.ndarray,
    weights: np.ndarray,
    synapses: np.ndarray,
    rule: _Rule,
) -> None:
    maps, channels, kernel, _ = weights.shape
    width, margin, potentials = events.width, kernel // 2, resting(events, synapses)
    side = len(potentials)
    arrivals = np.empty((channels, width + 2 * margin, width + 2 * margin), np.uint8)
    inhibited, near_winner = np.empty((side, side), np.bool_), np.empty((side, side), np.bool_)
    has_won, winners = np.empty(maps, np.bool_), np.empty((rule.winners, 4), np.int64)
    for turn, image in enumerate(order):
        potentials.fill(0)
        for flags in (inhibited, near_winner):
            flags.fill(False)
        has_won.fill(False)
        found = 0
        for step in range(events.steps):
            moment = image * events.steps + step
            deliver(potentials, synapses, events, moment, moment + 1)
            if step < rule.first_firing_step:
                continue
            for neuron in _first_to_fire(potentials, inhibited, rule.threshold):
                best, place = divmod(neuron, side * side)
                y, x = divmod(place, side)
                if found == rule.winners or has_won[best] or near_winner[y, x]:
                    continue
                winners[found, 0], winners[found, 1], winners[found, 2] = best, y, x
                winners[found, 3], has_won[best] = step, True
                found += 1
                top, left = max(y - rule.radius, 0), max(x - rule.radius, 0)
                for flags in (inhibited, near_winner):
                    flags[top : y + rule.radius + 1, left : x + rule.radius + 1] = True
            if found == rule.winners:
                break
        _note_arrivals(arrivals, events, image, step)
        for each in range(found):
            _update(weights, synapses, arrivals, winners[each], rates[turn], rule.levels)


def initial_weights(stage: Stage, channels: int, rng: np.random.Generator) -> np.ndarray:
    shape = (stage.maps, channels, stage.kernel, stage.kernel)
    return (0.8 + 0.05 * rng.standard_normal(shape, np.float32)).clip(0.01, 0.99)


def presentation_order(stage: Stage, images: int, rng: np.random.Generator) -> np.ndarray:
    """Shuffled passes over the images, cut off at the stage's number of presentations."""
    passes = [rng.permutation(images) for _ in range(stage.presentations // images + 1)]
    return np.concatenate(passes)[: stage.presentations]


def learning_rates(stage: Stage) -> np.ndarray:
    """Potentiation and depression for each presentation."""
    doublings = np.arange(stage.presentations) // (stage.doubling or stage.presentations + 1)
    gain = np.minimum(2.0 ** doublings.clip(0, 64), max(GREATEST_RATE / stage.potentiation, 1))
    return np.outer(gain, (stage.potentiation, stage.depression)).clip(-1).astype(np.float32)


def learn(
    weights: np.ndarray, stage: Stage, events: Events, order: np.ndarray, name: str
) -> np.ndarray:
    """Change `weights` in place. Return rows of (images seen, mean of w (1 - w)).

    That mean falls to 0 as every weight settles at 0 or 1.
    """
    levels, fires = weight_levels(weights, stage.threshold), stage.threshold < inf
    rule = _Rule(
        integer_threshold(weights, stage.threshold) if fires else 0,
        0 if fires else events.steps - 1,
        min(stage.winners, stage.maps),
        stage.radius,
        np.float32(levels),
    )
    synapses = mirrored(integer_weights(weights, stage.threshold))
    rates, flat = learning_rates(stage), weights.ravel()
    stops = np.unique(np.linspace(0, len(order), CHECKPOINTS + 1).astype(int))
    curve, start = [], 0
    for stop in track(stops, f"Training {name}"):
        _present(events, order[start:stop], rates[start:stop], weights, synapses, rule)
        curve.append((stop, np.dot(flat, 1 - flat) / flat.size))
        start = stop
    return np.array(curve)
