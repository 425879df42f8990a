"""The calibration samples, and what they say about the network's inputs."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.samples import Batch, Names, Shapes, batches, raw_batches

MAX_SAMPLES = 8192
MAX_BYTES = 1 << 29
"""Calibration holds its samples in memory, and reads no more than these two allow."""


@dataclass(frozen=True, eq=False)
class Samples:
    """`numbers` has each one's place among the `seen` samples of the user's data, if known."""

    arrays: Batch
    numbers: np.ndarray | None = None
    seen: int = 0

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, which: slice | np.ndarray) -> "Samples":
        numbers = None if self.numbers is None else self.numbers[which]
        return Samples(tuple(array[which] for array in self.arrays), numbers, self.seen)

    def batches(self, size: int) -> Iterator[Batch]:
        return (self[start : start + size].arrays for start in range(0, len(self), size))


def peek(data: Any, names: Names | None = None) -> tuple[Batch, Iterator[Batch]]:
    """The first batch, and all of them: the data may be a generator that runs only once."""
    rest = raw_batches(data, "calibration", names)
    first = next(rest)
    return first, chain([first], rest)


def collect(data: Any, shapes: Shapes, seed: int) -> Samples:
    """All the samples or, past the limits, a seeded choice: folders come sorted by class."""
    room = max(min(MAX_SAMPLES, MAX_BYTES // (4 * sum(map(prod, shapes)))), 1)
    rng = np.random.default_rng(seed)
    # Samples are copied at once, since a generator may fill the same array again.
    kept, numbers = tuple(np.empty((room, *x), np.float32) for x in shapes), np.arange(room)
    samples = (
        one
        for batch in batches(data, shapes, 64, "calibration")
        for one in zip(*batch, strict=True)
    )
    for seen, sample in enumerate(samples):
        place = seen if seen < room else int(rng.integers(seen + 1))
        if place < room:
            numbers[place] = seen
            for column, array in zip(kept, sample, strict=True):
                column[place] = array
    return Samples(kept, numbers, seen + 1)[: seen + 1]


def augmented(
    rng: np.random.Generator,
    samples: Samples,
    inputs: tuple[Input, ...],
    size: int,
    task: Task,
    images: bool,
) -> Batch:
    """New samples. `images` says that these came from pixels; else only colours show an image."""
    pairs = rng.integers(len(samples), size=(size, 2))
    seed = rng.integers(1 << 62)
    batch = []
    for source, array in zip(inputs, samples.arrays, strict=True):
        if source.front:  # Token ids cannot be mixed.
            batch.append(array[pairs[:, 0]])
            continue
        same = np.random.default_rng(seed)  # Inputs of one shape vary together.
        out = np.empty((size, *source.source_shape), np.float32)
        is_image = min(source.shape[1:]) > 1 and (images or source.shape[0] == 3)
        axes = source.axes or range(len(source.source_shape))
        for target, pair in zip(out, pairs, strict=True):
            first, second = (array[index].transpose(axes).reshape(source.shape) for index in pair)
            view = target.transpose(axes)
            view[...] = task.augment(same, first, second, is_image).reshape(view.shape)
        batch.append(out)
    return tuple(batch)
