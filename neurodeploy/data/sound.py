"""Sound files, through libsndfile."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError

from .extras import require
from .preprocessing import Preprocessing, Shape


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """An error within the block is put down to the file."""
    require("soundfile", "Reading sound")
    import soundfile

    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise NeuroDeployError(f"The sound {path} cannot be read: {error.error_string}") from None


class Sound:
    """A frame has as many samples as the model takes, or as give a spectrum of that size."""

    def __init__(self, path: Path, shape: Shape, steps: Preprocessing) -> None:
        with _opened(path) as file:
            samples, rate, channels = file.frames, file.samplerate, file.channels
        if steps.rate not in (None, rate):
            raise NeuroDeployError(
                f"{path} has {rate} samples a second, not the model's {steps.rate}. Resample it."
            )
        sizes = [size for size in shape if size > 1]
        if len(sizes) not in (1, 2) or prod(sizes[:-1]) != channels:
            raise NeuroDeployError(
                f"The model takes {shape}, which does not hold the {channels} channel(s) of "
                f"{path}. Mix them down, or pass a .npy file of the model's features."
            )
        self.window = 2 * (sizes[-1] - 1) if steps.spectrum else sizes[-1]
        if not steps.hop:
            raise NeuroDeployError(
                f"The model takes {sizes[-1]} values of {path} at a time. State --hop "
                "(Preprocessing's hop), the samples from one frame to the next, and --spectrum if "
                "those values are FFT magnitudes."
            )
        self.path, self.shape, self.hop = path, shape, steps.hop
        self.steps = replace(steps, rate=rate, for_pixels=False)
        self.length = -(-samples // self.hop)

    def __iter__(self) -> Iterator[np.ndarray]:
        """After each hop, the latest samples from -1 to 1, with silence beyond the file's ends."""
        with _opened(self.path) as file:
            window = np.zeros((file.channels, self.window), np.float32)
            for block in file.blocks(self.hop, dtype="float32", always_2d=True, fill_value=0):
                window = np.concatenate([window, block.T], axis=1)[:, -self.window :]
                yield window

    def prepare(self, frame: np.ndarray, steps: Preprocessing) -> np.ndarray:
        values = np.abs(np.fft.rfft(frame)) if steps.spectrum else frame
        return steps.array(values[None], self.shape)[0]
