"""Lists of events, as input with a time axis."""

from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.validation import MAX_STEPS
from neurodeploy_sim.core.window import Shape

MAX_VALUES = 1 << 31


def bin_events(
    snn: Network, events: Any, dt: float, steps: int | None = None, sensor: Shape | None = None
) -> np.ndarray:
    """Count events in steps of `dt`, which is in the unit of their times. Time starts at 0.

    `events` is one sample or a list of samples. A sample is a structured array with the fields t,
    x and, as needed, y and p (Tonic's form), or has the columns x, p, t or x, y, p, t (Slayer's).
    Events after `steps` steps are left out. The result has the shape (samples, steps, ...).
    `sensor` gives the sizes of (p, y, x) where the network takes them flattened.
    """
    if not 0 < dt < np.inf:
        raise NeuroDeployError(f"dt must be a positive time, not {dt}.")
    if not isinstance(steps, int | np.integer | None):
        raise NeuroDeployError(f"steps must be an integer, not {steps!r}.")
    source = snn.inputs[0]
    shape = sensor or (source.shape[::-1] if source.shape[1:] == (1, 1) else source.shape)
    if len(shape) != 3 or prod(shape) != prod(source.shape):
        raise NeuroDeployError(f"A sensor of {shape} does not fit an input of {source.shape}.")
    samples = [_columns(each) for each in (events if isinstance(events, list) else [events])]
    # The nudge keeps 0.3 / 0.1 out of step 2.
    times = [np.floor(each["t"] / dt + 1e-9) for each in samples]
    if steps is None:
        steps = int(max((each.max(initial=0) for each in times), default=0)) + 1
    if not 0 < steps <= MAX_STEPS or len(samples) * steps * prod(source.shape) > MAX_VALUES:
        raise NeuroDeployError(
            f"{len(samples)} samples of {steps:,} steps cannot be held. Check that dt is in the "
            "unit of the events' times, which start at 0."
        )
    counts = np.zeros((len(samples), steps, prod(source.shape)), np.float32)
    for index, (sample, time) in enumerate(zip(samples, times, strict=True)):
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
    return counts.reshape(len(samples), steps, *source.source_shape)


def _columns(events: Any) -> dict[str, np.ndarray]:
    array = np.asarray(events)
    if {"t", "x"} <= set(names := array.dtype.names or ()):
        given = {key: array[key] for key in "txyp" if key in names}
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
