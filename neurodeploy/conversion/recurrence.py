"""A recurrent model's calibration data: clips, and the states that the model goes through."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import numpy as np

from neurodeploy.ann.recurrent.model import RecurrentModel, flattened
from neurodeploy.results.progress import say, track
from neurodeploy.tasks.held_out import HELD_OUT_SHARE, split
from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, batches, raw_batches
from neurodeploy_sim.core.sequences import RECURRENCE, SEQUENCES

from .calibration.closed_loop import Runs
from .calibration.samples import MAX_BYTES, MAX_SAMPLES, Samples
from .settings import Settings

MOST_FRAMES = 1 << 16
FEW_CLIPS = 5
"""With fewer, each clip's end is held out, and not whole clips."""
RUN_FRAMES, RUNS = 128, 32
"""An error is followed through so many frames, from so many places."""


def require_frames(settings: Settings) -> None:
    if settings.stock:
        raise NeuroDeployError("The model keeps a state, which needs microcode. Leave stock out.")
    if not settings.framed:
        raise NeuroDeployError(
            f'The model keeps a state, which spikes="{settings.spikes}" cannot carry from frame to '
            'frame. Use "weighted", "one-message" or "sigma-delta".'
        )


def _clips(source: RecurrentModel, data: Iterable[Batch], tell: bool) -> Iterator[Batch]:
    """Batches of clips, none too long. All bare frames make one clip."""
    shapes, bare, layout = source.input_shapes, list[Batch](), source.sequences
    given = (tuple(map(layout.as_clips, raw, shapes)) if layout else raw for raw in data)
    for batch in batches(given, shapes, 64, "calibration", timed=True):
        lengths = {x.shape[: x.ndim - len(shape)] for x, shape in zip(batch, shapes, strict=True)}
        if len(lengths) > 1:
            raise NeuroDeployError("The arrays of the calibration data differ in their frames.")
        # Batches are copied at once, since a generator may fill the same array again.
        if len(lengths.pop()) == 2:
            yield tuple((x if layout else x[:, :MAX_SAMPLES]).copy() for x in batch)
            continue
        bare.append(tuple(each.copy() for each in batch))
        if sum(len(each[0]) for each in bare) >= MAX_SAMPLES:
            break
    if bare:
        if tell:
            say("The calibration's frames are taken for one clip, in their order.")
        yield tuple(each[None] for each in _joined(bare).arrays)


def read_clips(source: RecurrentModel, calibration: Any, data: Iterable[Batch]) -> list[Samples]:
    """A group of clips for each length. `data` has the calibration's batches."""
    room = min(MOST_FRAMES, MAX_BYTES // (4 * sum(map(prod, source.graph.inputs.values()))))
    files = hasattr(calibration, "clips")
    parts = map(raw_batches, calibration.clips()) if files else [data]
    groups: dict[int, list[Batch]] = {}
    for batch in (each for part in parts for each in _clips(source, part, not files)):
        groups.setdefault(batch[0].shape[1], []).append(batch)
        if (room := room - prod(batch[0].shape[:2])) <= 0:
            break
    found = [_joined(each) for each in groups.values()]
    source.verify(source.as_data(source.start_of(found[0][:2].arrays)))
    return found


def _joined(parts: Iterable[Sequence[np.ndarray]]) -> Samples:
    return Samples(tuple(map(np.concatenate, zip(*parts, strict=True))))


def _hold_out(
    groups: list[Samples], seed: int, whole: bool, least: int
) -> tuple[list[Samples], list[Samples]]:
    """The clips to fit on, and those to hold out."""
    fitted, held, count = [], [], sum(map(len, groups))
    if whole or count >= FEW_CLIPS:
        is_held = np.isin(np.arange(count), split(count, seed, min(least, count // 2))[1])
        for group, out in zip(
            groups, np.split(is_held, np.cumsum([*map(len, groups)])), strict=False
        ):
            fitted.append(group[~out])
            held.append(group[out])
    else:
        for group in groups:
            cut = -max(round(HELD_OUT_SHARE * group.arrays[0].shape[1]), 1)
            fitted.append(Samples(tuple(each[:, :cut] for each in group.arrays)))
            held.append(Samples(tuple(each[:, cut:] for each in group.arrays)))
    fitted, held = ([x for x in each if x.arrays[0].size] for each in (fitted, held))
    if not fitted:
        raise NeuroDeployError("One frame cannot calibrate a recurrent model. Give whole clips.")
    return fitted, held


def _runs(opened: list[Batch], answers_last: bool, seed: int) -> Runs:
    clips = max(opened, key=lambda each: prod(each[0].shape[:2]))
    (count, frames), rng = clips[0].shape[:2], np.random.default_rng(seed)
    length = min(frames, RUN_FRAMES)
    runs = min(RUNS * RUN_FRAMES // length, count * (1 if answers_last else frames // length))
    starts = rng.integers((frames - length) * answers_last, frames - length + 1, (runs, 1))
    rows = np.resize(rng.permutation(count), (runs, 1))
    return Runs(Samples(tuple(x[rows, starts + np.arange(length)] for x in clips)), answers_last)


@dataclass(frozen=True, eq=False)
class Recurrence:
    """`fitted` and `held` have clips, a group for each length. `frames` has the fitted ones' frames
    with the states that they met, as samples of the graph. `wanted` has the model's answers to the
    held ones, and then some to others.
    """

    source: RecurrentModel
    fitted: list[Samples]
    held: list[Samples]
    frames: Samples
    runs: Runs
    wanted: list[np.ndarray]

    @classmethod
    def of(
        cls, source: RecurrentModel, groups: list[Samples], seed: int, least_held: int
    ) -> "Recurrence":
        last = source.sequences is not None and source.sequences.answers_last
        fitted, held = _hold_out(groups, seed, source.sequences is not None, least_held * last)
        opened = [
            source.opened(x.arrays)[0] for x in track(fitted, "Following the state", len(fitted))
        ]
        asked = [*held, fitted[0][: 32 * last]]
        wanted = _joined(source.rows(source.run(source.as_data(x.arrays))) for x in asked if len(x))
        frames, runs = _joined(map(flattened, opened)), _runs(opened, last, seed)
        return cls(source, fitted, held, frames, runs, list(wanted.arrays))

    @property
    def held_frames(self) -> Samples:
        return _joined(flattened(each.arrays) for each in self.held)

    def metadata(self, example: Batch) -> dict[str, Any]:
        """The `example`'s shapes let the model be read again as it was."""
        layout, shapes = self.source.sequences, self.source.input_shapes
        given = [layout.whole(x) for x in shapes] if layout else [x.shape[1:] for x in example]
        read = {"note": self.source.recurrence, "example": list(map(list, given[: len(shapes)]))}
        plain = {SEQUENCES: asdict(layout) | {"outputs": list(layout.outputs)}} if layout else {}
        return {RECURRENCE: read, **plain}

    def _answers(self, network: Network, engine: Engine, groups: list[Samples]) -> Batch:
        parts, sequences = [], self.source.sequences
        for clips in (batch for group in groups for batch in group.batches(engine.batch_size)):
            player = FramePlayer(network, engine)
            frames = zip(*(each.swapaxes(0, 1) for each in clips), strict=True)
            outputs = [
                np.stack(x, 1) for x in zip(*(player.step(x).outputs for x in frames), strict=True)
            ]
            parts.append(self.source.rows(sequences.answers(outputs) if sequences else outputs))
        return _joined(parts).arrays

    def play(self, network: Network, engine: Engine) -> Batch:
        """The network's answers to the held clips. The others run too, to check its range."""
        self._answers(network, engine, self.fitted)
        return self._answers(network, engine, self.held)
