"""Finds video and sound files, and reads chosen frames of them."""

import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError

from .preprocessing import Preprocessing, Shape
from .sound import Sound
from .video import Video

Recording = Video | Sound
"""It yields `length` frames as they are stored, and can `prepare` one for the model."""

KINDS: dict[str, type[Recording]] = {
    **dict.fromkeys((".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".webm"), Video),
    **dict.fromkeys((".flac", ".wav"), Sound),
}


def find_recordings(path: Path) -> list[Path]:
    """The file itself, or those of a folder that has no images."""
    from .images import find_files, is_image

    files = find_files(path) if path.is_dir() else [path]
    found = [] if any(map(is_image, files)) else [x for x in files if x.suffix.lower() in KINDS]
    if len({KINDS[each.suffix.lower()] for each in found}) > 1:
        raise NeuroDeployError(f"{path} holds both video and sound. Keep them apart.")
    return found


def open_recordings(files: list[Path], shape: Shape, steps: Preprocessing) -> list[Recording]:
    """The first one settles what `steps` leaves open."""
    opened: list[Recording] = []
    for file in files:
        opened.append(KINDS[file.suffix.lower()](file, shape, opened[0].steps if opened else steps))
        if not opened[-1].length:
            raise NeuroDeployError(f"{file} holds no frames.")
    return opened


def chosen_frames(recording: Recording, numbers: np.ndarray) -> Iterator[Any]:
    """`numbers` rise."""
    found = 0
    for number, frame in enumerate(islice(recording, numbers[-1] + 1)):
        if number == numbers[found]:
            found += 1
            yield frame
    if lost := len(numbers) - found:
        warnings.warn(f"{lost} frames of {recording.path} cannot be decoded.", stacklevel=2)
