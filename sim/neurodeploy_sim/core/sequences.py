"""Where a model that takes whole sequences has its time axes. Its network takes frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .errors import NeuroDeployError

RECURRENCE, SEQUENCES = "recurrence", "sequences"
"""Keys in `Network.metadata`: how a recurrent model was read, and its `Sequences` if it has any."""


@dataclass(frozen=True)
class Sequences:
    """Axes count within one sample. An output without one is the answer after the last frame.

    The model was read for sequences of `length` frames. It is `fixed` to that if it sums or
    averages over them, since a mean's divisor is in the weights.
    """

    axis: int
    outputs: Sequence[int | None]
    length: int
    fixed: bool

    @classmethod
    def stored_in(cls, network: Any) -> "Sequences | None":
        stored = network.metadata.get(SEQUENCES)
        return stored and cls(**stored)

    @property
    def answers_last(self) -> bool:
        return self.outputs[0] is None

    @property
    def takes_frames(self) -> bool:
        """Whether a run of bare frames, such as a recording's, is a sequence to the model."""
        return not self.axis and not self.fixed

    def whole(self, frame: tuple[int, ...], length: Any = None) -> tuple[Any, ...]:
        """One sequence's shape."""
        return (*frame[: self.axis], length or self.length, *frame[self.axis :])

    def as_clips(self, samples: np.ndarray, frame: tuple[int, ...]) -> np.ndarray:
        """From the model's layout to (clips, frames, *frame)."""
        if samples.ndim == len(frame) + 2:
            clips = np.moveaxis(samples, 1 + self.axis, 1)
            if clips.shape[2:] == frame and (not self.fixed or clips.shape[1] == self.length):
                return clips
        elif self.takes_frames:
            return samples
        wanted = ", ".join(map(str, self.whole(frame, None if self.fixed else "frames")))
        raise NeuroDeployError(
            f"The data has shape {samples.shape}, but the model takes (samples, {wanted})."
            + f" It sums or averages over {self.length} frames." * self.fixed
        )

    def as_sequences(self, clips: np.ndarray) -> np.ndarray:
        return np.moveaxis(clips, 1, 1 + self.axis)

    def answers(self, outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """From (clips, frames, ...) to what the model returns."""
        pairs = zip(outputs, self.outputs, strict=True)
        return [x[:, -1] if axis is None else np.moveaxis(x, 1, 1 + axis) for x, axis in pairs]


def frame_by_frame(network: Any) -> Any:
    """The network for clips of (clips, frames, ...), whatever layout its model has."""
    metadata = {key: each for key, each in network.metadata.items() if key != SEQUENCES}
    return replace(network, metadata=metadata) if SEQUENCES in network.metadata else network


def sample_shapes(frames: dict[str, tuple[int, ...]], layout: Sequences | None) -> dict[str, Any]:
    """What a sample is in a file of data. A time axis before that shape may have any length."""
    return {k: layout.whole(x) if layout and layout.axis else x for k, x in frames.items()}
