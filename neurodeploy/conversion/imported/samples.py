"""The samples that a network is quantised on: the user's, or random ones."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.events import binned
from neurodeploy.data.sources import EventData
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import input_batches

Samples = list[Batch]
"""Batches of one, since samples may differ in length."""

FEWEST, MOST, MOST_VALUES = 20, 1280, 1 << 26
RANDOM_SAMPLES, RANDOM_DENSITY = 80, 0.15


def read_samples(network: Network, inputs: Any) -> Samples:
    return first_samples(input_batches(network, binned(network, inputs), 1))


def with_preprocessing(network: Network, data: Any) -> Network:
    """It keeps the length of the bins that the data's events were counted in."""
    if not isinstance(data, EventData):
        return network
    stored = {"scale": 1.0} | {k: v for k, v in data.preprocessing.to_dict().items() if v}
    return replace(network, metadata=network.metadata | {"preprocessing": stored})


def first_samples(given: Iterable[Batch]) -> Samples:
    """As many of the first as are worth holding."""
    samples, values = [], 0
    for sample in given:
        samples.append(sample)
        values += sum(each.size for each in sample)
        if len(samples) == MOST or (len(samples) >= FEWEST and values >= MOST_VALUES):
            break
    return samples


def random_samples(network: Network, like: Batch | None = None) -> Samples:
    """Spikes whose rates differ by sample and by place, or values drawn so from a sample's own."""
    rng, columns = np.random.default_rng(0), []
    values = network.steps * sum(prod(source.shape) for source in network.inputs)
    count = min(max(MOST_VALUES // values, FEWEST), RANDOM_SAMPLES)
    for index, source in enumerate(network.inputs):
        pool, density = np.ones(1, np.float32), RANDOM_DENSITY
        if like is not None and (given := like[index]).any():
            pool, density = given[given != 0], np.count_nonzero(given) / given.size
        shape = 1, network.steps, *source.source_shape
        rates = (4 * density * rng.random() * rng.random(shape[2:]) for _ in range(count))
        columns.append([rng.choice(pool, shape) * (rng.random(shape) < each) for each in rates])
    return list(zip(*columns, strict=True))


def joined(samples: Iterable[Batch], size: int = 32) -> Iterator[Batch]:
    """Neighbours of one length share a batch."""
    for _, alike in groupby(samples, lambda sample: [each.shape for each in sample]):
        group = list(alike)
        for start in range(0, len(group), size):
            yield tuple(map(np.concatenate, zip(*group[start : start + size], strict=True)))
