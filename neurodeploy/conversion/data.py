"""The calibration samples, and what they say about the network's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Input
from neurodeploy_sim.samples import Batch, Shapes, batches, raw_batches
from neurodeploy_sim.validation import CURRENT_LIMIT

from .plan import Plan
from .settings import Settings

MAX_SAMPLES = 8192
MAX_BYTES = 1 << 29
"""Calibration holds its samples in memory, and reads no more than these two allow."""

INPUT_LIMIT = (1 << 15) - 1
INPUT_HEADROOM = 16


@dataclass(frozen=True, eq=False)
class Samples:
    arrays: Batch

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, which: slice | np.ndarray) -> "Samples":
        return Samples(tuple(array[which] for array in self.arrays))

    def batches(self, size: int) -> Iterator[Batch]:
        return (self[start : start + size].arrays for start in range(0, len(self), size))


def peek(data: Any) -> tuple[Batch, Iterator[Batch]]:
    """The first batch, and all of them: the data may be a generator that runs only once."""
    rest = raw_batches(data, "calibration")
    first = next(rest)
    return first, chain([first], rest)


def collect(data: Any, shapes: Shapes, seed: int) -> Samples:
    """All the samples or, past the limits, a seeded choice: folders come sorted by class."""
    room = max(min(MAX_SAMPLES, MAX_BYTES // (4 * sum(map(prod, shapes)))), 1)
    rng = np.random.default_rng(seed)
    # Samples are copied at once, since a generator may fill the same array again.
    kept = Samples(tuple(np.empty((room, *shape), np.float32) for shape in shapes))
    samples = (
        one
        for batch in batches(data, shapes, 64, "calibration")
        for one in zip(*batch, strict=True)
    )
    for seen, sample in enumerate(samples):
        place = seen if seen < room else int(rng.integers(seen + 1))
        if place < room:
            for column, array in zip(kept.arrays, sample, strict=True):
                column[place] = array
    return kept[: seen + 1]


def calibrate_inputs(plan: Plan, samples: Samples, settings: Settings) -> Iterator[Input]:
    for source, values in zip(plan.inputs, samples.arrays, strict=True):
        low, high = float(values.min()), float(values.max())
        if low == high:
            raise NeuroDeployError(
                f"Every value of the calibration data is {low:g}. Give samples like those that "
                "the network will see."
            )
        limit = min(INPUT_LIMIT, int(CURRENT_LIMIT / _worst_gain(plan, source)))
        full = max(limit // INPUT_HEADROOM, min(255, limit // 2))
        yield replace(
            source,
            scale=float(np.float32(max(high, -low) / full)),
            limit=limit,
            encoding=settings.encoding,
            full_rate=full,
            signed=low < 0,
            seed=settings.seed,
        )


def _worst_gain(plan: Plan, source: Input) -> float:
    """A generous bound on the sum of a first-layer neuron's integer weights."""
    total = 1.0
    for population in plan.populations:
        for each in population.connections:
            if each.source == source.name:
                rows = np.abs(each.weights.weight).reshape(len(each.weights.weight), -1)
                total += 256 * each.pooled * (rows.sum(axis=1) / (rows.max(axis=1) + 1e-30)).max()
    return total
