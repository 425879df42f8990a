"""Inputs and their labels, cut into pieces that one machine handles at a time."""

import warnings
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy.results.progress import track
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, raw_batches, to_numpy
from neurodeploy_sim.core.sequences import SEQUENCES, Sequences
from neurodeploy_sim.core.simulation import has_time_axis, input_batches, own_steps

from .events import binned
from .integers import for_network
from .ranges import Ranges

CHUNK_VALUES = 1 << 24
CHUNK_SAMPLES = 256
JUDGED_SAMPLES = 32
"""Enough to tell data's units by."""


@dataclass(eq=False)
class Clips:
    """What the chunks of `count` clips share: the `state` that each leaves for the next.

    If they are whole sequences of a model that takes such, `first` is the first one's number.
    """

    count: int
    first: int | None = None
    state: dict[Any, Any] = field(default_factory=dict)


class Chunk(NamedTuple):
    """`start` is the first sample's number, and `expected` the least size of the whole job.

    A framed network's samples may be frames: of several whole `clips`, one after another, or of a
    part of one. `frames` then has each one's number in its clip. `rows` takes them as stills.
    """

    inputs: Batch
    labels: np.ndarray | None
    start: int
    expected: int
    clips: Clips | None = None
    frames: np.ndarray = np.zeros(0, np.int64)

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
        if (
            source.encoding == "direct"
            and source.limit == 1
            and (abs(values) != (values != 0)).any()
        ):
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


def _length_problem(network: Network, batch: Batch) -> str | None:
    if network.is_imported and network.readout and own_steps(network, batch) != network.steps:
        return (
            f"The network answers with the last of {network.steps} steps. These samples have "
            f"{own_steps(network, batch)}, so the answer may mix several steps."
        )
    return None


def _oddity(network: Network, inputs: Any, batch: Batch) -> str | None:
    problem = spike_problem(network, batch) or _colour_problem(network, batch)
    problem = problem or _length_problem(network, batch)
    if problem or not (known := Ranges.stored_in(network)):
        return problem
    found = getattr(inputs, "ranges", None)  # Files know their raw values too.
    if isinstance(found, Ranges):
        return found.problem(known)
    return known.problem_with(tuple(each[:: -(-len(each) // JUDGED_SAMPLES)] for each in batch))


def doubt(network: Network, inputs: Any, batch: Batch) -> None:
    """Warn of what is odd about the data, whose first batch this is."""
    if problem := _oddity(network, inputs, batch):
        warnings.warn(problem, stacklevel=3)


def label_array(labels: Any) -> np.ndarray:
    if hasattr(labels, "shape"):
        return np.atleast_1d(to_numpy(labels))
    parts = [np.atleast_1d(to_numpy(part)) for part in labels]
    return np.concatenate(parts) if parts else np.empty(0, np.int64)


def _samples(network: Network, inputs: Any, labels: Any, size: int) -> Iterator[Chunk]:
    shapes = [source.source_shape for source in network.inputs]
    given = None if labels is None else label_array(labels)
    total, start = count_samples(inputs), 0
    waiting, inputs = given, for_network(network, inputs)

    def noting_labels() -> Iterator[Batch]:
        nonlocal waiting
        for raw in raw_batches(inputs, names=lambda keys: [each.name for each in network.inputs]):
            if given is None:
                waiting = np.atleast_1d(raw[len(shapes)]) if len(raw) > len(shapes) else None
            yield raw

    for batch in input_batches(network, noting_labels(), size):
        samples, found = len(batch[0]), None
        if waiting is not None and len(waiting) >= samples:
            found, waiting = waiting[:samples], waiting[samples:]
        elif given is not None:
            raise NeuroDeployError(f"There are {len(given)} labels, but more samples.")
        yield Chunk(batch, found, start, max(total, start + samples))
        start += samples
    if given is not None and len(given) > start:
        raise NeuroDeployError(f"There are {len(given)} labels for {start} samples.")


def _frames(network: Network, clips: Chunk, start: int, size: int) -> Iterator[Chunk]:
    """Cut clips into chunks of frames. An input without a frame axis is the same in each."""
    count, length = len(clips.inputs[0]), own_steps(network, clips.inputs)
    arrays, labels = [], clips.labels
    for source, array in zip(network.inputs, clips.inputs, strict=True):
        array = array.reshape(count, -1, *source.source_shape)
        if array.shape[1] not in (1, length):
            raise NeuroDeployError(f"The inputs have {array.shape[1]} and {length} frames.")
        arrays.append(np.broadcast_to(array, (count, length, *source.source_shape)))
    if labels is not None:
        arrays.append(
            labels if labels.shape[1:2] == (length,) else labels[:, None].repeat(length, 1)
        )
    whole = SEQUENCES in network.metadata
    together, size = max(size // length, 1), max(size, length * whole)
    for first in range(0, count, together):
        shared = Clips(min(together, count - first), clips.start + first if whole else None)
        for frame in range(0, length, size):
            parts = (each[first : first + together, frame : frame + size] for each in arrays)
            rows = [each.reshape(-1, *each.shape[2:]) for each in parts]
            numbers = np.tile(np.arange(frame, min(frame + size, length)), shared.count)
            found = None if labels is None else rows.pop()
            yield Chunk(tuple(rows), found, start, clips.expected * length, shared, numbers)
            start += len(numbers)


def _recorded(network: Network, files: Any, labels: Any, size: int) -> Iterator[Chunk]:
    """Each file is a clip, and no batch has frames of two."""
    clips, first = Clips(1), 0

    def noting_clips() -> Iterator[np.ndarray]:
        nonlocal clips, first
        read = 0
        for batches in files.clips():
            clips, first = Clips(1), read
            for batch in batches:
                read += len(batch)
                yield batch

    for chunk in _samples(network, noting_clips(), labels, size):
        frames = chunk.start - first + np.arange(len(chunk.inputs[0]))
        yield chunk._replace(clips=clips, frames=frames)


def _cut(network: Network, inputs: Any, labels: Any, size: int) -> Iterator[Chunk]:
    start, bare, layout = 0, Clips(1), Sequences.stored_in(network)
    recorded = (
        network.keeps_state and hasattr(inputs, "clips") and (not layout or layout.takes_frames)
    )
    for whole in (_recorded if recorded else _samples)(network, inputs, labels, size):
        are_clips = network.is_framed and has_time_axis(network, whole.inputs)
        if network.is_recurrent and not (are_clips or whole.clips):  # Its frames are one clip.
            whole = whole._replace(clips=bare, frames=whole.start + np.arange(len(whole.inputs[0])))
        for chunk in _frames(network, whole, start, size) if are_clips else [whole]:
            if not start:
                doubt(network, inputs, chunk.inputs)
            start += len(chunk.inputs[0])
            yield chunk


def chunks(
    network: Network, inputs: Any, labels: Any = None, layers: bool = False
) -> Iterator[Chunk]:
    """Read the inputs once. Labels come from `labels`, or else from the batches themselves.

    With `layers`, a chunk is small enough to hold every layer's values too.
    """
    values = sum(prod(source.shape) for source in network.inputs)
    values += sum(prod(layer.shape) for layer in network.layers) if layers else 0
    size, inputs = chunk_size(values), binned(network, inputs)
    pieces, total = _cut(network, inputs, labels, size), count_samples(inputs)
    shape: Any = getattr(inputs, "shape", ())
    if network.is_framed and len(shape) == 2 + len(network.inputs[0].source_shape):
        total *= shape[1]
    step = min(size, getattr(inputs, "batch_size", None) or size)
    return iter(track(pieces, "Simulating", -(-total // step))) if total > step else pieces


def take_samples(network: Network, inputs: Any, count: int) -> Batch:
    """The first `count` samples, gathered over as many batches as that takes and no more.

    Those that last longer or shorter than the first are left out.
    """
    taken: list[Batch] = []
    for chunk in _cut(network, binned(network, inputs), None, count):
        if not taken or chunk.inputs[0].shape[1:] == taken[0][0].shape[1:]:
            taken.append(chunk.inputs)
        if chunk.start + len(chunk.inputs[0]) >= count:
            break
    return tuple(np.concatenate(parts)[:count] for parts in zip(*taken, strict=True))


def first_clip(network: Network, inputs: Any, most: int) -> Batch | None:
    """At most so many of the first clip's frames, or None if the inputs are stills."""
    pieces = _cut(network, inputs, None, most)
    first = next(pieces)
    if not first.clips:
        return None
    parts = [tuple(each[: len(each) // first.clips.count] for each in first.inputs)]
    while sum(len(each[0]) for each in parts) < most and (more := next(pieces, None)):
        if more.clips is not first.clips:
            break
        parts.append(more.inputs)
    return tuple(np.concatenate(each)[:most] for each in zip(*parts, strict=True))
