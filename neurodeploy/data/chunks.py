"""Inputs and their labels, cut into pieces that one machine handles at a time."""

import warnings
from collections.abc import Iterator, Sized
from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy.results.progress import track
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, raw_batches, to_numpy
from neurodeploy_sim.core.simulation import input_batches

from .ranges import Ranges

CHUNK_VALUES = 1 << 24
CHUNK_SAMPLES = 256
JUDGED_SAMPLES = 32
"""Enough to tell data's units by."""


class Chunk(NamedTuple):
    """`start` is the first sample's number, and `expected` the least size of the whole job."""

    inputs: Batch
    labels: np.ndarray | None
    start: int
    expected: int

    def rows(self, part: slice) -> "Chunk":
        labels = None if self.labels is None else self.labels[part]
        start = self.start + (part.start or 0)
        return Chunk(tuple(each[part] for each in self.inputs), labels, start, self.expected)


def count_samples(data: Any) -> int:
    """How many samples the data holds, or 0 if only reading it would tell."""
    data = tuple(data.values()) if isinstance(data, dict) else data
    first = data[0] if isinstance(data, tuple) and data else data
    if getattr(first, "shape", None):
        return len(first)
    held = getattr(data, "dataset", None)  # A data loader has one; files have `samples`.
    known = len(held) if isinstance(held, Sized) else getattr(data, "samples", 0)
    return known if isinstance(known, int) else 0


def chunk_size(values: int) -> int:
    """How many samples of that many values to hold at once. A power of two suits every engine."""
    fitting = max(CHUNK_VALUES // values, 1)
    return min(1 << fitting.bit_length() - 1, CHUNK_SAMPLES)


def spike_problem(network: Network, batch: Batch) -> str | None:
    for source, values in zip(network.inputs, batch, strict=True):
        if source.encoding == "direct" and source.limit == 1 and (values != values**3).any():
            return (
                f"Input '{source.name}' takes spikes, but these values are not all -1, 0 or 1, so "
                "energy would be undercounted. Import the network with graded_input=True."
            )
    return None


def _colour_problem(network: Network, batch: Batch) -> str | None:
    for source, values in zip(network.inputs, batch, strict=True):
        if len(source.source_shape) == 2 and values.shape[1:] == (3, *source.source_shape):
            return (
                f"Samples of shape {values.shape[1:]} are taken for 3 time steps, since the "
                f"network takes {source.source_shape}. If those are colours, make them grey."
            )
    return None


def _doubt(network: Network, inputs: Any, batch: Batch) -> str | None:
    """What is odd about the data, whose first batch this is."""
    problem = spike_problem(network, batch) or _colour_problem(network, batch)
    if problem or not (known := Ranges.stored_in(network)):
        return problem
    found = getattr(inputs, "ranges", None)  # Files know their raw values too.
    if not isinstance(found, Ranges):
        found = Ranges.of(tuple(each[:: -(-len(each) // JUDGED_SAMPLES)] for each in batch))
    return found.problem(known)


def label_array(labels: Any) -> np.ndarray:
    if hasattr(labels, "shape"):
        return np.atleast_1d(to_numpy(labels))
    parts = [np.atleast_1d(to_numpy(part)) for part in labels]
    return np.concatenate(parts) if parts else np.empty(0, np.int64)


def _cut(network: Network, inputs: Any, labels: Any, size: int) -> Iterator[Chunk]:
    shapes = [source.source_shape for source in network.inputs]
    given = None if labels is None else label_array(labels)
    total, start = count_samples(inputs), 0
    waiting = given

    def noting_labels() -> Iterator[Batch]:
        nonlocal waiting
        for raw in raw_batches(inputs, names=lambda keys: [each.name for each in network.inputs]):
            if given is None:
                waiting = np.atleast_1d(raw[len(shapes)]) if len(raw) > len(shapes) else None
            yield raw

    for batch in input_batches(network, noting_labels(), size):
        if start == 0 and (problem := _doubt(network, inputs, batch)):
            warnings.warn(problem, stacklevel=2)
        samples, found = len(batch[0]), None
        if waiting is not None and len(waiting) >= samples:
            found, waiting = waiting[:samples], waiting[samples:]
        elif given is not None:
            raise NeuroDeployError(f"There are {len(given)} labels, but more samples.")
        yield Chunk(batch, found, start, max(total, start + samples))
        start += samples
    if given is not None and len(given) > start:
        raise NeuroDeployError(f"There are {len(given)} labels for {start} samples.")


def chunks(
    network: Network, inputs: Any, labels: Any = None, layers: bool = False
) -> Iterator[Chunk]:
    """Read the inputs once. Labels come from `labels`, or else from the batches themselves.

    With `layers`, a chunk is small enough to hold every layer's values too.
    """
    values = sum(prod(source.shape) for source in network.inputs)
    values += sum(prod(layer.shape) for layer in network.layers) if layers else 0
    size = chunk_size(values)
    pieces, total = _cut(network, inputs, labels, size), count_samples(inputs)
    step = min(size, getattr(inputs, "batch_size", None) or size)
    return iter(track(pieces, "Simulating", -(-total // step))) if total > step else pieces


def take_samples(network: Network, inputs: Any, count: int) -> Batch:
    """The first `count` samples, gathered over as many batches as that takes and no more."""
    taken: list[Batch] = []
    for chunk in _cut(network, inputs, None, count):
        taken.append(chunk.inputs)
        if chunk.start + len(chunk.inputs[0]) >= count:
            break
    return tuple(np.concatenate(parts)[:count] for parts in zip(*taken, strict=True))
