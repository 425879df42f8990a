"""Lists of events, as input with a time axis."""

import os
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.validation import MAX_STEPS
from neurodeploy_sim.core.window import Shape

from .parts import Axes, shape_of

MAX_VALUES = 1 << 31
MAX_FILE_BYTES = 1 << 28
NMNIST_SENSOR = 34, 34, 2
"""Its x, y and p, as Tonic states a sensor's size."""
_OVERFLOW_ROW, _OVERFLOW_TIME = 240, 1 << 13


def is_events(data: Any) -> bool:
    return isinstance(data, np.ndarray) and {"t", "x"} <= set(data.dtype.names or ())


def read_events(path: str | os.PathLike) -> np.ndarray:
    """A structured array from a .npy file, or from a .bin file of N-MNIST or N-Caltech101.

    There an event is x, y, a bit for p, and 23 bits of microseconds. Tonic reads it too, but
    imports torch.
    """
    try:
        if (size := os.stat(path).st_size) > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES >> 20} MB")
        if Path(path).suffix.lower() == ".npy":
            events = np.lib.format.open_memmap(path, "r")
            if not is_events(events):
                raise ValueError("its array has no fields t and x")
            return np.array(events)
        if size % 5 or not size:
            raise ValueError(f"its {size:,} bytes are not events of 5 bytes, as N-MNIST's are")
        x, y, *clock = np.fromfile(path, np.uint8).reshape(-1, 5).T
    except (OSError, SyntaxError, TokenError, TypeError, ValueError) as error:
        raise NeuroDeployError(f"{path} is no event recording: {error}.") from None
    high, middle, low = np.array(clock, np.int64)
    t = ((high & 127) << 16 | middle << 8 | low) + _OVERFLOW_TIME * np.cumsum(y == _OVERFLOW_ROW)
    fields = [("x", np.uint8), ("y", np.uint8), ("t", np.int64), ("p", np.uint8)]
    events = np.rec.fromarrays([x, y, t, high >> 7], fields)[y != _OVERFLOW_ROW]
    if np.count_nonzero(np.diff(events["t"]) < 0) > len(events) / 10:
        raise NeuroDeployError(f"{path} is no event recording: its times do not rise.")
    return events


def bin_events(
    snn: Network | Axes,
    events: Any,
    dt: float,
    steps: int | None = None,
    sensor: Shape | None = None,
) -> np.ndarray:
    """Count events in steps of `dt`, which is in the unit of their times. Time starts at 0.

    `events` is one sample or a list of samples. A sample is a structured array with the fields t,
    x and, as needed, y and p (Tonic's form), or has the columns x, p, t or x, y, p, t (Slayer's),
    or is the path of an N-MNIST file. Events after `steps` steps are left out. The result has the
    shape (samples, steps, ...). `snn` is a network, or the shape of one step of its input.
    `sensor` gives the sizes of (p, y, x) where the network takes them flattened.
    """
    if not 0 < dt < np.inf:
        raise NeuroDeployError(f"dt must be a positive time, not {dt}.")
    if not isinstance(steps, int | np.integer | None):
        raise NeuroDeployError(f"steps must be an integer, not {steps!r}.")
    axes = snn.inputs[0].source_shape if isinstance(snn, Network) else tuple(snn)
    whole = snn.inputs[0].shape if isinstance(snn, Network) else shape_of(axes)
    shape = sensor or (whole[::-1] if whole[1:] == (1, 1) else whole)
    if len(shape) != 3 or prod(shape) != prod(whole):
        raise NeuroDeployError(f"A sensor of {shape} does not fit an input of {whole}.")
    samples = [_columns(each) for each in (events if isinstance(events, list) else [events])]
    # The nudge keeps 0.3 / 0.1 out of step 2.
    times = [np.floor(each["t"] / dt + 1e-9) for each in samples]
    if steps is None:
        steps = int(max((each.max(initial=0) for each in times), default=0)) + 1
    if not 0 < steps <= MAX_STEPS or len(samples) * steps * prod(whole) > MAX_VALUES:
        raise NeuroDeployError(
            f"{len(samples)} samples of {steps:,} steps cannot be held. Check that dt is in the "
            "unit of the events' times, which start at 0."
        )
    counts = np.zeros((len(samples), steps, prod(whole)), np.float32)
    for index, (sample, time) in enumerate(zip(samples, times, strict=True)):
        if shape[0] == 1 and (sample["p"] == 1).all():  # As Tonic's cochleas have it.
            sample["p"][:] = 0
        place = tuple(sample[key].astype(np.int64) for key in "pyx")
        if any((axis >= size).any() for axis, size in zip(place, shape, strict=True)):
            reached = tuple(int(axis.max()) for axis in place)
            raise NeuroDeployError(
                f"Sample {index} has events up to (p, y, x) = {reached}, but the input has the "
                f"shape {shape}."
            )
        kept = time < steps
        where = time[kept].astype(np.int64), np.ravel_multi_index(place, shape)[kept]
        np.add.at(counts[index], where, 1)
    return counts.reshape(len(samples), steps, *axes)


def _columns(events: Any) -> dict[str, np.ndarray]:
    array = read_events(events) if isinstance(events, str | os.PathLike) else np.asarray(events)
    if {"t", "x"} <= set(names := array.dtype.names or ()):
        given = {key: array[key] for key in "txyp" if key in names}
        if any(each.ndim != 1 or each.dtype.kind not in "biuf" for each in given.values()):
            raise NeuroDeployError("The events' fields must each be one list of numbers.")
    elif array.ndim == 2 and array.shape[1] in (3, 4) and array.dtype.kind in "iuf":
        given = dict(zip("xpt" if array.shape[1] == 3 else "xypt", array.T, strict=True))
    else:
        raise NeuroDeployError(
            f"Events need the fields t and x, or 3 or 4 columns, not an array of {array.shape}."
        )
    columns = {key: given.get(key, np.zeros(len(array))).astype(np.float64) for key in "txyp"}
    for key, values in columns.items():
        if not ((values >= 0) & (values < 2.0**62)).all():
            raise NeuroDeployError(f"An event's {key} is negative or not a number.")
        if key != "t" and (values % 1).any():
            raise NeuroDeployError(
                f"An event's {key} is not a whole number. The columns are x, p, t or x, y, p, t."
            )
    return columns
