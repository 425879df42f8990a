"""The short clips on which a sigma-delta network is calibrated and checked."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from math import ceil
from typing import Any

import numpy as np

from neurodeploy.ann.source import SourceModel
from neurodeploy.tasks.held_out import split
from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, Shapes, batches
from neurodeploy_sim.core.simulation import Run, join_runs

from .samples import Samples, collect

LENGTH, FEWEST = 12, 5
"""Frames of a clip, unless the data would then give fewer clips than that. It takes several for the
dead bands to fill."""
FADE = 0.25
"""A still's clip begins this far towards another sample."""
SURVEYED_MACS, SURVEYED_FRAMES = 2e10, 48
"""Neighbouring frames are alike, so a large model's ranges come from only some."""


@dataclass(frozen=True, eq=False)
class Clips:
    """`keys` are (clips, key frames, ...), between which the `length` frames lie evenly.

    Answers are judged in the last `judged` frames.
    """

    keys: Samples
    length: int
    judged: int

    @classmethod
    def fading(cls, stills: Samples, others: Batch) -> "Clips":
        """Clips that end in the stills."""
        pairs = zip(stills.arrays, others, strict=True)
        keys = (np.stack([x + FADE * (other - x), x], axis=1) for x, other in pairs)
        return cls(Samples(tuple(keys)), LENGTH // 2, 1)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, which: slice | np.ndarray) -> "Clips":
        return replace(self, keys=self.keys[which])

    def __iter__(self) -> Iterator[Batch]:
        """Each frame, of all clips."""
        for place in np.linspace(0, self.keys.arrays[0].shape[1] - 1, self.length):
            key, share = int(place), np.float32(place % 1)
            yield tuple(
                x[:, key] + share * (x[:, key + 1] - x[:, key]) if share else x[:, key]
                for x in self.keys.arrays
            )

    def play(self, network: Network, engine: Engine) -> Run:
        """The judged frames of one clip after another."""
        player, size = FramePlayer(network, engine), engine.batch_size
        parts = (self[start : start + size] for start in range(0, len(self), size))
        return join_runs(player.play(each, self.length - self.judged) for each in parts)

    @property
    def frames(self) -> Samples:
        """The key frames of one clip after another."""
        return Samples(tuple(each.reshape(-1, *each.shape[2:]) for each in self.keys.arrays))

    def split(
        self, macs: int, seed: int, least: int
    ) -> tuple["Clips", "Clips", np.ndarray, np.ndarray]:
        """Clips to fit on and to hold out; and of `frames`, those to fit on and to judge.

        Up to half are held out, to judge at `least` so many frames.
        """
        fit, held = split(len(self), seed, min(ceil(least / self.judged), len(self) // 2))
        numbers = np.arange(len(self) * self.length).reshape(len(self), -1)
        most = max(SURVEYED_MACS // max(macs, 1), SURVEYED_FRAMES)
        fitted = numbers[fit].ravel()[:: ceil(len(fit) * self.length / most)]
        return self[fit], self[held], fitted, numbers[held, -self.judged :].ravel()


def open_for_frames(open_with: Callable[[Batch], SourceModel], example: Batch) -> SourceModel:
    """The example holds clips if the model takes only their frames, or treats each on its own."""
    if example[0].ndim < 3 or example[0].shape[1] < 2:
        return open_with(example)
    frames = tuple(x[:, -1] if x.shape[:2] == example[0].shape[:2] else x for x in example)
    try:
        whole = open_with(example)
    except NeuroDeployError:
        with suppress(NeuroDeployError):
            return open_with(frames)
        raise
    if whole.recurrence:
        return whole
    if all(len(shape) > 1 and shape[0] == example[0].shape[1] for shape in whole.output_shapes):
        with suppress(NeuroDeployError):
            alone = open_with(frames)
            ours, theirs = (
                source.run(next(batches(data, source.input_shapes, 1)))[0]
                for source, data in ((alone, frames), (whole, example))
            )
            if ours.shape == theirs[:, -1].shape and np.allclose(ours, theirs[:, -1], 1e-3, 1e-5):
                return alone
    return whole


def _pieces(clips: Iterable[Iterable[Batch]], length: int) -> Iterator[Batch]:
    """Each clip comes as batches of its frames. What is left at its end is dropped."""
    for clip in clips:
        frames = (one for batch in clip for one in zip(*batch, strict=True))
        while len(piece := list(islice(frames, length))) == length:
            yield tuple(np.stack(each)[None] for each in zip(*piece, strict=True))


def collect_clips(calibration: Any, data: Any, shapes: Shapes, seed: int) -> Clips:
    """`data` has the calibration's batches."""
    clips: Iterable[Iterable[Batch]]
    if hasattr(calibration, "clips"):
        lengths = [len(numbers) for _, numbers in calibration.chosen()]
        clips = (((batch,) for batch in each) for each in calibration.clips())
    else:
        read = batches(data, shapes, 1, "calibration", timed=True)
        first = list(islice(read, FEWEST))
        lengths = [batch[0].shape[1] for batch in first]
        clips = ([tuple(x[0] for x in batch)] for batch in chain(first, read))
    length = min(max(sum(lengths) // FEWEST, 2), max(lengths), LENGTH)
    if length < 2 or sum(each // length for each in lengths) < 2:
        raise NeuroDeployError(
            f"The calibration's clips have {sum(lengths)} frames, too few to both calibrate a "
            "network and check it. Give a hundred or more."
        )
    found = collect(_pieces(clips, length), [(length, *shape) for shape in shapes], seed)
    return Clips(found, length, length // 2)


def are_clips(calibration: Any, example: Batch, shapes: Shapes) -> bool:
    timed = example[0].ndim == len(shapes[0]) + 2 and example[0].shape[1] > 1
    return timed or hasattr(calibration, "clips")
