"""Spikes as lists of events, and a layer with its pool run on such lists.

This gives the engines' result for these networks, several times as fast: a pool of fire-once
neurons needs only the step in which its first potential passes the threshold.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numba import njit

from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool
from neurodeploy_sim.engines.compile_cache import cached

NEVER = 255


class Events(NamedTuple):
    """The spikes of image i in step t are `neurons[starts[i * steps + t] :]`, up to the next.

    A neuron is an index into (channels, width, width).
    """

    neurons: np.ndarray
    starts: np.ndarray
    steps: int
    width: int

    @classmethod
    def of(cls, trains: np.ndarray) -> "Events":
        """From spike trains of shape (samples, steps, channels, width, width)."""
        size, spikes = prod(trains.shape[2:]), np.flatnonzero(trains.astype(bool, copy=False))
        starts = np.searchsorted(spikes, np.arange(0, trains.size + 1, size))
        return cls((spikes % size).astype(np.int32), starts, trains.shape[1], trains.shape[-1])

    @classmethod
    def joined(cls, batches: Iterable["Events"]) -> "Events":
        parts = list(batches)
        counts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)])
        neurons = np.concatenate([part.neurons for part in parts])
        return parts[0]._replace(neurons=neurons, starts=counts.cumsum())


def mirrored(weight: np.ndarray) -> np.ndarray:
    """Weights as (channels, rows, columns x maps), in the order in which one spike meets them."""
    turned = weight[:, :, ::-1, ::-1].transpose(1, 2, 3, 0)
    return np.ascontiguousarray(turned).reshape(*weight.shape[1:3], -1)


@cached
@njit
def resting(events: Events, synapses: np.ndarray) -> np.ndarray:
    """Potentials of shape (rows, columns x maps)."""
    kernel = synapses.shape[1]
    side = events.width + 1 - kernel % 2
    return np.zeros((side, side * synapses.shape[2] // kernel), np.int32)


@cached
@njit
def deliver(
    potentials: np.ndarray, synapses: np.ndarray, events: Events, first: int, last: int
) -> None:
    """Add the spikes between two entries of `events.starts`."""
    side, kernel, width = len(potentials), synapses.shape[1], np.uint32(events.width)
    maps, reach = synapses.shape[2] // kernel, (kernel - 1) // 2
    for neuron in events.neurons[events.starts[first] : events.starts[last]]:
        line = np.uint32(neuron) // width
        channel = np.uint32(line) // width
        top, left = (
            np.int64(line - channel * width) - reach,
            neuron - np.int64(line * width) - reach,
        )
        start, stop = max(left, 0), min(left + kernel, side)
        # Unsigned indices spare Numba its check for negative ones, which would stop vectorising.
        target, source = np.uint64(start * maps), np.uint64((start - left) * maps)
        for row in range(max(top, 0), min(top + kernel, side)):
            for each in range(np.uint64((stop - start) * maps)):
                potentials[row, target + each] += synapses[channel, row - top, source + each]


@cached
@njit(nogil=True)
def _final_potentials(events: Events, synapses: np.ndarray) -> np.ndarray:
    images = (len(events.starts) - 1) // events.steps
    potentials = np.zeros((images, *resting(events, synapses).shape), np.int32)
    for image in range(images):
        first = image * events.steps
        deliver(potentials[image], synapses, events, first, first + events.steps)
    return potentials


@cached
@njit(nogil=True)
def _first_spikes(
    events: Events, synapses: np.ndarray, threshold: int, pool: int, timed: bool
) -> np.ndarray:
    """Each pool's step, as (samples, rows, columns, maps). Unless `timed`, 0 stands for any."""
    potentials, limit = resting(events, synapses), np.int32(threshold)
    maps, cells = potentials.shape[1] // len(potentials), len(potentials) // pool
    images, stride = (len(events.starts) - 1) // events.steps, 1 if timed else events.steps
    times = np.full((images, cells, cells, maps), NEVER, np.uint8)
    earliest = np.empty((cells, potentials.shape[1]), np.int32)
    for image in range(images):
        potentials.fill(0)
        earliest.fill(NEVER)
        for step in range(0, events.steps, stride):
            moment, now = image * events.steps + step, np.int32(step)
            deliver(potentials, synapses, events, moment, moment + stride)
            for row in range(cells * pool):
                band, line = earliest[row // pool], potentials[row]
                for each in range(len(line)):
                    band[each] = min(band[each], now if line[each] > limit else np.int32(NEVER))
        for row in range(cells):
            for column in range(cells * pool):
                cell, band = times[image, row, column // pool], earliest[row, column * maps :]
                for each in range(maps):
                    cell[each] = min(cell[each], band[each])
    return times


@cached
@njit(nogil=True)
def _listed(times: np.ndarray, steps: int) -> Events:
    """A counting sort by step."""
    images, width, _, maps = times.shape
    places = times.reshape(images, width * width, maps)
    counts = np.zeros((images, NEVER + 1), np.int64)
    for image in range(images):
        for time in places[image].ravel():
            if time != NEVER:
                counts[image, time] += 1
    starts = np.zeros(images * steps + 1, np.int64)
    starts[1:] = counts[:, :steps].copy().cumsum()
    neurons, free = np.empty(starts[-1], np.int32), starts.copy()
    for image in range(images):
        for place in range(width * width):
            for each in range(maps):
                if places[image, place, each] != NEVER:
                    moment = image * steps + places[image, place, each]
                    neurons[free[moment]] = each * width * width + place
                    free[moment] += 1
    return Events(neurons, starts, steps, width)


class Stack:
    """The layers that `build_network` makes, ready to run on events."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.synapses = [mirrored(each.connections[0].weights.weight) for each in layers[::2]]
        neurons = [layer.neuron for layer in layers]
        self.thresholds = [int(n.threshold) for n in neurons if isinstance(n, IntegrateAndFire)]
        self.pools = [n.window.kernel[0] for n in neurons if isinstance(n, MaxPool)]

    def _times(self, events: Events, stage: int, timed: bool) -> np.ndarray:
        settings = self.synapses[stage], self.thresholds[stage], self.pools[stage]
        return _first_spikes(events, *settings, timed)

    def spikes(self, events: Events, stages: int, timed: bool = True) -> Events:
        """What leaves that many stages."""
        for stage in range(stages):
            events = _listed(self._times(events, stage, timed), events.steps)
        return events

    def read_out(self, events: Events) -> np.ndarray:
        """The last layer's output, summed over the steps with the network's read-out weights."""
        last = len(self.synapses) - 1
        if last < len(self.pools):
            times = self._times(self.spikes(events, last), last, True)
            return np.moveaxis((events.steps - times.astype(np.int32)).clip(0), -1, 1)
        # No weight is negative, so whether a neuron fires does not depend on its inputs' order.
        potentials = _final_potentials(self.spikes(events, last, timed=False), self.synapses[last])
        images, side, _ = potentials.shape
        return np.moveaxis(potentials.reshape(images, side, side, -1), -1, 1)
