"""From a batch of samples to the integers or spikes that enter a network, step by step."""

import zlib
from dataclasses import dataclass

import numpy as np

from .errors import InputRangeError
from .graph import Lookup
from .layers import Input

MOST_CLIPPED = 0.2
"""The share of a sample, by its Euclidean length, that a rate code may cut off."""


def arrange(source: Input, samples: np.ndarray) -> np.ndarray:
    """Put the trailing axes into the network's layout, and the features onto one scale."""
    leading = samples.ndim - len(source.source_shape)
    if source.front:
        (features,) = source.front.run(np, [samples.reshape(-1, *source.source_shape)])
        samples = features.reshape(*samples.shape[:leading], -1)
    if source.axes:
        samples = samples.transpose(*range(leading), *(leading + axis for axis in source.axes))
    samples = samples.reshape(*samples.shape[:leading], *source.shape)
    if source.offset.any() or (source.gain != 1).any():
        return (samples - source.offset) * source.gain
    return samples


def restore(source: Input, values: np.ndarray) -> np.ndarray:
    """The batch of samples that `arrange` turns into these values.

    A front end cannot be undone, so that input gets the values themselves, as far as they fit.
    """
    tables = [x.op.table for x in getattr(source.front, "nodes", ()) if isinstance(x.op, Lookup)]
    if tables:  # It takes token ids.
        ids = np.resize(np.abs(values / source.scale), (len(values), *source.source_shape))
        return (ids // 1 % min(map(len, tables))).astype("f4")
    if source.front:
        return np.resize(values / source.gain, (len(values), *source.source_shape)).astype("f4")
    axes = source.axes or range(len(source.source_shape))
    moved = (values / source.gain + source.offset).astype(np.float32)
    moved = moved.reshape(len(values), *(source.source_shape[axis] for axis in axes))
    return moved.transpose(0, *(1 + np.argsort(axes)))


@dataclass(frozen=True, eq=False)
class Drive:
    """One input's quantised values: (samples, 1 or steps, channels, height, width).

    They are int16, or float32 for a floating-point network. With a time axis that is shorter than
    the run, the input is zero afterwards.
    """

    source: Input
    values: np.ndarray
    timed: bool

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, samples: slice | np.ndarray) -> "Drive":
        return Drive(self.source, self.values[samples], self.timed)

    @property
    def still(self) -> bool:
        """Whether the host computes this input's current once, for all steps."""
        return self.source.on_host and not self.timed

    def block(self, start: int, stop: int) -> np.ndarray:
        """What the input emits in steps `start` to `stop`, with the step as second axis."""
        if self.timed:
            values = self.values[:, start:stop]
            if missing := stop - start - values.shape[1]:
                values = np.pad(values, [(0, 0), (0, missing), *[(0, 0)] * 3])
        else:
            values = np.broadcast_to(self.values, (len(self), stop - start, *self.source.shape))
        if self.source.encoding == "direct":
            return values
        full = self.source.full_rate
        levels = np.minimum(np.abs(values), full).astype(np.int64)
        if self.source.encoding == "rate":
            steps = np.arange(start, stop).reshape(-1, 1, 1, 1)
            fired = (levels * steps + full // 2) % full + levels >= full
        else:
            fired = self._uniform(start, stop) * full < levels
        return (fired * np.sign(values)).astype(self.values.dtype)

    def _uniform(self, start: int, stop: int) -> np.ndarray:
        """Random numbers that depend on the seed, the sample and the step, but not on batching."""
        draws = np.empty((len(self), stop - start, *self.source.shape))
        for sample, out in zip(self.values, draws, strict=True):
            bits = np.random.PCG64([self.source.seed, zlib.crc32(sample.tobytes())])
            np.random.Generator(bits.advance(start * out[0].size)).random(out=out)
        return draws


def _within_rates(source: Input, values: np.ndarray) -> np.ndarray:
    """No rate exceeds a spike a step. A little beyond that is clipped, and much is an error."""
    kept = np.clip(values, -source.full_rate * source.signed, source.full_rate)
    lost, whole = (np.square(x).reshape(len(x), -1).sum(axis=1) for x in (values - kept, values))
    if (lost > MOST_CLIPPED**2 * np.maximum(whole, source.full_rate**2)).any():
        raise InputRangeError(source.name)
    return kept


def encode(source: Input, samples: np.ndarray, integer: bool = True) -> Drive:
    """Quantise a batch in the source model's layout, with or without a time axis."""
    timed = samples.ndim == len(source.source_shape) + 2
    values = arrange(source, samples if timed else samples[:, None]) / np.float32(source.scale)
    if not integer and source.encoding == "direct":
        return Drive(source, np.ascontiguousarray(values, np.float32), timed)
    np.rint(values, out=values)
    if not max(values.max(), -values.min()) <= source.limit:  # A front end may give NaN.
        raise InputRangeError(source.name)
    if source.encoding != "direct":
        values = _within_rates(source, values)
    return Drive(source, np.ascontiguousarray(values, np.int16 if integer else np.float32), timed)
