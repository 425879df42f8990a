"""A source model that keeps a state, and the choice of how one runs in time."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from neurodeploy.data.chunks import Chunk
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.graph import Graph, Reshape
from neurodeploy_sim.core.samples import Batch, to_numpy
from neurodeploy_sim.core.sequences import Sequences, sample_shapes

from ..builder import Shape
from ..defaults import plain_torch
from ..model import Arrays, Change, SourceModel
from ..ops import Unsupported, keeps
from .folding import folded
from .loops import answers_among, closed, pair_states
from .unrolling import layer_names, scans, unrolled

CHECKED_FRAMES = 64
MOST_UNROLLED = 64
"""Steps of all recurrent layers together. Each takes up to ten layers of neurons."""


def flattened(clips: Arrays) -> Batch:
    """A row for each frame, of one clip after another."""
    return tuple(each.reshape(-1, *each.shape[2:]) for each in clips)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecurrentModel(SourceModel):
    """`graph` is one frame's, and its last inputs are what earlier frames have kept.

    `original` is the model as it was read. It takes whole `sequences` or, if that is None, one
    frame. `nexts` has the places among its outputs of the next values of its states, and `answers`
    those of the others.
    """

    original: SourceModel
    nexts: Sequence[int]
    answers: Sequence[int]
    sequences: Sequences | None = None

    @property
    def input_shapes(self) -> list[Shape]:
        """Of one frame."""
        return list(self.graph.inputs.values())[: len(self.graph.inputs) - len(keeps(self.graph))]

    @property
    def sample_shapes(self) -> dict[str, Shape]:
        frames = dict(zip(self.graph.inputs, self.input_shapes, strict=False))
        return sample_shapes(frames, self.sequences)

    def as_clips(self, batch: Any) -> Batch:
        """The user's data as (clips, frames, ...). Bare frames are one clip."""
        parts = batch if isinstance(batch, tuple | list) else [batch]
        clips = []
        for part, frame in zip(parts, self.input_shapes, strict=False):
            array = np.asarray(to_numpy(part), np.float32)
            if self.sequences:
                array = self.sequences.as_clips(array, frame)
            clips.append(array[None] if array.shape[1:] == frame else array)
        return tuple(clips)

    def as_data(self, clips: Batch) -> Batch:
        """Undo `as_clips`."""
        return tuple(map(self.sequences.as_sequences, clips)) if self.sequences else clips

    def start_of(self, clips: Batch) -> Batch:
        """Enough of long clips to check the graph on. Sequences stay whole."""
        return clips if self.sequences else tuple(each[:, :CHECKED_FRAMES] for each in clips)

    def rows(self, answers: Arrays) -> list[np.ndarray]:
        """From what `run` gives to a row for each frame, or for each clip with one answer."""
        axes = self.sequences.outputs if self.sequences else [0] * len(answers)
        return [
            each if axis is None else np.concatenate(np.moveaxis(each, 1 + axis, 1))
            for each, axis in zip(answers, axes, strict=True)
        ]

    def at_rest(self, samples: int) -> list[np.ndarray]:
        """The original's states before the first frame."""
        shapes = self.original.input_shapes[len(self.input_shapes) :]
        return [np.zeros((samples, *shape), np.float32) for shape in shapes]

    def run(self, batch: Any, shapes: Sequence[Shape] | None = None) -> list[np.ndarray]:
        """The real model's answers from rest: if it takes frames, (clips, frames, ...)."""
        clips = self.as_clips(batch)
        if not self.sequences:
            return self._stepped(clips, {})
        (count, length), shapes = clips[0].shape[:2], self.original.output_shapes
        for place, axis in zip(self.answers, self.sequences.outputs, strict=True):
            if axis is not None:
                shapes[place] = (*shapes[place][:axis], length, *shapes[place][axis + 1 :])
        outputs = self.original.run([*self.as_data(clips), *self.at_rest(count)], shapes)
        return [outputs[place] for place in self.answers]

    def _stepped(self, clips: Batch, carried: dict[str, Any]) -> list[np.ndarray]:
        state, answers = carried.get("state") or self.at_rest(len(clips[0])), []
        for frame in range(clips[0].shape[1]):
            outputs = self.original.run([*(each[:, frame] for each in clips), *state])
            state = [outputs[n].reshape(x.shape) for n, x in zip(self.nexts, state, strict=True)]
            answers.append([outputs[place] for place in self.answers])
        carried["state"] = state
        return [np.stack(each, axis=1) for each in zip(*answers, strict=True)]

    @plain_torch()
    @torch.inference_mode()
    def opened(self, clips: Batch, carried: dict[str, Any] | None = None) -> tuple[Batch, Batch]:
        """The graph's inputs, states included, and its outputs, each as (clips, frames, ...).

        `carried` takes the states from one part of the clips to the next.
        """
        kept, count = list(keeps(self.graph).values()), len(self.graph.outputs)
        graph = replace(self.graph, outputs=(*self.graph.outputs, *(node.name for node in kept)))
        rest = [deque([torch.zeros(len(clips[0]), *x.shape)] * x.op.delay) for x in kept]
        lines, frames = rest if carried is None else carried.setdefault("lines", rest), []
        for frame in range(clips[0].shape[1]):
            inputs = [torch.tensor(x[:, frame]) for x in clips] + [x.popleft() for x in lines]
            outputs = graph.run(torch, inputs)
            for line, value in zip(lines, outputs[count:], strict=True):
                line.append(value)
            frames.append([*inputs, *outputs[:count]])
        stacked = tuple(torch.stack(each, 1).numpy() for each in zip(*frames, strict=True))
        return stacked[:-count], stacked[-count:]

    def follow(self, chunk: Chunk, answer: bool = True) -> tuple[Batch, Batch]:
        """For each of a chunk's frames, the graph's inputs and the model's answers.

        A model that takes whole sequences cannot answer a part of one. The graph then does.
        """
        assert chunk.clips
        clips = tuple(x.reshape(chunk.clips.count, -1, *x.shape[1:]) for x in chunk.inputs)
        carried = chunk.clips.state.setdefault(self, {})
        inputs, outputs = self.opened(clips, carried)
        if answer and not self.sequences:
            outputs = tuple(self._stepped(clips, carried))
        elif answer and self.sequences and chunk.clips.first is not None:
            places = self.sequences.answers(outputs)
            for place, real in zip(places, self.run(self.as_data(clips)), strict=True):
                place[...] = real
        return flattened(inputs), flattened(outputs)

    def timed(self, batches: Sequence[Batch]) -> list[Batch]:
        """From batches of one frame to what the original takes: a state too, or a sequence."""
        if layout := self.sequences:
            frames = map(np.concatenate, zip(*batches, strict=True))
            batches = [
                self.as_data(tuple(np.resize(x, (1, layout.length, *x.shape[1:])) for x in frames))
            ]
        return [(*batch, *self.at_rest(1)) for batch in batches]

    def _run_graph(self, graph: Graph, batch: Any, change: Change | None = None) -> Arrays:
        outputs = self.opened(self.as_clips(batch))[1]
        return self.sequences.answers(outputs) if self.sequences else outputs


def _recurrent(source: SourceModel, graph: Graph, note: str, **parts: Any) -> RecurrentModel:
    changes: dict[str, Any] = {"graph": graph, "recurrence": note, "quantised": None, "states": 0}
    # A state's first axis is no batch.
    original = replace(source, batch_size=source.batch_size or 1)
    return RecurrentModel(**vars(source) | changes, original=original, **parts)


def _streamed(source: SourceModel, axis: int, states: list[str], nexts: list[int]) -> SourceModel:
    answers = answers_among(source.graph, nexts)
    outputs = tuple(source.graph.outputs[place] for place in answers)
    graph, sequences = folded(replace(source.graph, outputs=outputs), axis, states)
    note = f"The network takes one frame at a time, along axis {axis + 1} of the data."
    return _recurrent(source, graph, note, nexts=nexts, answers=answers, sequences=sequences)


def _time_axes(graph: Graph) -> list[int]:
    """The likeliest first: as long as a recurrent layer's sequence, or as its number of calls."""
    shape, steps = next(iter(graph.inputs.values())), [node.shape[0] for node in scans(graph)]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    return sorted(axes, key=lambda n: (shape[n] not in steps, sum(steps) % shape[n] > 0))


def _spelt_out(source: SourceModel, cause: str) -> SourceModel:
    """Unrolled or, if that would take too many layers, with a blocker for the `cause`."""
    graph = source.graph
    steps, first = sum(node.shape[0] for node in scans(graph)), scans(graph)[0]
    if steps <= MOST_UNROLLED:
        note = f"The network cannot stream, so each recurrent step gets its own neurons: {cause}."
        size = source.batch_size or 1
        return replace(source, graph=unrolled(graph), recurrence=note, batch_size=size)
    reason = (
        f"it cannot stream ({cause}), and its {steps} steps are more than the {MOST_UNROLLED} that "
        "can each get their own neurons"
    )
    blocker = replace(first, name=layer_names(graph)[first.name], op=Unsupported(reason))
    alias = replace(first, op=Reshape(first.shape), inputs=(blocker.name,))
    nodes = (x for node in graph.nodes for x in ((blocker, alias) if node is first else (node,)))
    return replace(source, graph=replace(graph, nodes=tuple(nodes)))


def _looped(source: SourceModel, states: list[str]) -> SourceModel:
    if scans(source.graph):
        source = _spelt_out(source, "each frame of the data is a sequence itself")
    if source.blockers:
        return source
    nexts = pair_states(source.graph, states)
    pairs = (f"'{name}' from output {n + 1}" for name, n in zip(states, nexts, strict=True))
    note = f"The network keeps its own state: {', '.join(pairs)}."
    answers = answers_among(source.graph, nexts)
    return _recurrent(
        source, closed(source.graph, states, nexts), note, nexts=nexts, answers=answers
    )


def in_time(source: SourceModel, example: Arrays | None, time_axis: int | None) -> SourceModel:
    """A model with a state or a `time_axis` becomes one frame's graph. Others stay as they are."""
    graph, names = source.graph, list(source.graph.inputs)
    states, shape = names[len(names) - source.states :], source.input_shapes[0]
    if source.blockers or not (states or scans(graph) or time_axis):
        return source
    if time_axis and abs(time_axis) > len(shape):
        raise NeuroDeployError(
            f"time_axis is {time_axis}, but one sample has the shape {shape}. Give an axis of the "
            "data, after the samples'."
        )
    clips = example is not None and example[0].ndim > len(shape) + 1
    whole = any(node.shape[0] > 1 for node in scans(graph)) and not clips
    if states and not (whole or time_axis):
        return _looped(source, states)
    nexts = pair_states(graph, states) if states else []
    if time_axis:
        return _streamed(source, time_axis % (len(shape) + 1) - 1, states, nexts)
    causes = []
    for axis in _time_axes(graph):
        try:
            return _streamed(source, axis, states, nexts)
        except UnsupportedError as error:
            causes += [f"in '{name}', {reason}" for name, reason in error.blockers.items()]
    cause = next(iter(causes), "its input has no time axis")
    if len(names) > 1 and not states and len(scans(graph)[0].inputs) > 1:
        cause = "its first state comes with the data"
    if states:
        raise NeuroDeployError(f"The model takes a state, but cannot stream: {cause}.")
    return _spelt_out(source, cause)
