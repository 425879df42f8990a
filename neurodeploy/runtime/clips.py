"""Runs chunks of frames, each from the state that the one before it left."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from neurodeploy.data.chunks import Chunk
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.sequences import Sequences
from neurodeploy_sim.core.simulation import Run, join_runs, map_run, unanswered


class ClipRunner:
    """A frame that leaves the chip's range gets no answer, and a sigma-delta network goes on at the
    next. A recurrent one has missed that frame, and answers no more of the clip.
    """

    def __init__(self, player: FramePlayer) -> None:
        self.player = player
        self.failure: RangeError | None = None

    def run(self, chunk: Chunk) -> Run:
        assert chunk.clips
        count = chunk.clips.count
        clips = tuple(each.reshape(count, -1, *each.shape[1:]) for each in chunk.inputs)
        run = self._together(clips, chunk.start) if count > 1 else self._alone(clips, chunk.start)
        return replace(run, frames=chunk.frames)

    def _together(self, clips: Batch, start: int) -> Run:
        """Clips that share a chunk are whole, so they can start again."""
        (count, length), size = clips[0].shape[:2], self.player.engine.batch_size
        runs = []
        for first in range(0, count, size):
            some = tuple(each[first : first + size] for each in clips)
            try:
                runs.append(self.player.play(tuple(x[:, t] for x in some) for t in range(length)))
            except RangeError:
                for clip in range(first, first + len(some[0])):
                    self.player.reset()
                    alone = tuple(each[clip, None] for each in clips)
                    runs.append(ClipRunner(self.player)._alone(alone, start + clip * length))
        return join_runs(runs)

    def _alone(self, clip: Batch, start: int) -> Run:
        frames = range(clip[0].shape[1])
        return join_runs(self._frame(tuple(x[:, t] for x in clip), start + t) for t in frames)

    def _frame(self, frame: Batch, number: int) -> Run:
        network, error = self.player.network, self.failure
        if not error:
            try:
                return self.player.step(frame)
            except RangeError as caught:
                error = type(caught)(caught.args[0], number)
        self.failure = error if network.has_delays else None
        return unanswered(network, self.player.request, error)


def as_the_model_answers(network: Network, run: Run) -> Run:
    """With a frame axis, and the outputs as a model that takes whole sequences lays them out."""
    run, layout = with_frame_axis(run), Sequences.stored_in(network)
    if not layout:
        return run
    outputs = tuple(layout.answers(run.outputs))
    return replace(run, output=outputs if len(outputs) > 1 else outputs[0])


def by_clip(network: Network, runs: Iterable[Run]) -> Iterator[Run]:
    """Runs of whole clips, as `simulate` gives them, from runs of their frames."""
    waiting: list[Run] = []
    for run in runs:
        if waiting and not run.frames[0]:
            yield as_the_model_answers(network, join_runs(waiting))
            waiting = []
        waiting.append(run)
    yield as_the_model_answers(network, join_runs(waiting))


def with_frame_axis(run: Run) -> Run:
    """From a row for each frame to (clips, frames, ...). A run of stills stays as it is."""
    if not len(run.frames):
        return run
    lengths = np.diff(np.flatnonzero(np.append(run.frames, 0) == 0))
    if np.ptp(lengths) or lengths.sum() != len(run.steps):
        raise NeuroDeployError(
            "The clips differ in length, so their answers fit no one array. Simulate them one by "
            "one."
        )
    return map_run(run, lambda each: each.reshape(len(lengths), -1, *each.shape[1:]))
