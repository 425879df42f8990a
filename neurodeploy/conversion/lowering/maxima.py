"""A max-pool as ReLUs, for which a chip has stock neurons: max(a, b) = a + relu(b - a).

The values of a window meet in pairs, and the winners meet again, first along the rows and then down
the columns. Windows that overlap share their pairs.
"""

from collections.abc import Callable, Iterator

import numpy as np

from neurodeploy.ann.builder import positions
from neurodeploy_sim.core.graph import Affine, Gather
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window

from .linear import Signal, gather
from .taps import Tap, channel_gains, connect

NEGATE = Affine(np.full(1, -1, np.float32), np.zeros(1, np.float32))


def _contenders(line: Window, shape: tuple[int, ...], axis: int, signed: bool) -> np.ndarray:
    """Each window's places along the axis. If zero could win, one of them stands in for padding."""
    places = np.arange(shape[axis]).reshape((-1, 1) if axis == 1 else (1, -1))
    seen = np.stack([tap.ravel() for tap in line.taps(line.pad(places, -1))], axis=1)
    if not signed:
        return seen
    nearest = np.maximum.accumulate(seen, axis=1)
    first = np.take_along_axis(seen, (seen >= 0).argmax(axis=1, keepdims=True), axis=1)
    return np.where(nearest >= 0, nearest, first)


def _take(signal: Signal, places: np.ndarray, axis: int) -> Signal:
    """A place of -1 gives zero."""
    index = np.moveaxis(positions(signal.shape), axis, -1)[..., places]
    return gather(Gather(np.moveaxis(np.where(places < 0, -1, index), -1, axis)), [signal])


def maximum(
    signal: Signal, window: Window, signed: bool, relu: Callable[[Signal], Signal]
) -> Signal:
    """The windows' maxima, as a sum. `relu` makes a layer for each round."""
    for axis, line in zip((2, 1), window.separated(), strict=True):
        left = _contenders(line, signal.shape, axis, signed)
        while left.shape[1] > 1:
            even = np.pad(left, [(0, 0), (0, left.shape[1] % 2)], "edge")
            pairs, winners = np.unique(even.reshape(-1, 2), axis=0, return_inverse=True)
            meet, kept = pairs[:, 0] != pairs[:, 1], _take(signal, pairs[:, 0], axis)
            if meet.any():
                first, second = (_take(signal, each, axis) for each in pairs[meet].T)
                excess = relu(second + first.transform(NEGATE))
                kept += _take(excess, np.where(meet, meet.cumsum() - 1, -1), axis)
            signal, left = kept, winners.reshape(len(left), -1)
        signal = _take(signal, left[:, 0], axis)
    return signal


def _one_kernel(taps: list[Tap]) -> Conv | None:
    """The depthwise kernel that sums these taps of one source, if they slide over it evenly."""
    (channels, *size), shape = taps[0].shape, np.array(taps[0].index.shape[1:])
    outputs = [np.argwhere(tap.index[0] >= 0) for tap in taps]
    read = [np.stack(np.divmod(x.index[0][x.index[0] >= 0], size[1]), axis=1) for x in taps]
    pairs = list(zip(outputs, read, strict=True))
    stride = np.max([np.ptp(b, axis=0) // np.ptp(a, axis=0).clip(1) for a, b in pairs], axis=0)
    stride = np.where(shape > 1, stride.clip(1), size)
    offsets = np.array([b[0] - stride * a[0] for a, b in pairs])
    before = -offsets.min(axis=0, initial=0)
    # A kernel that is long enough leaves no room for one more window.
    kernel = before + 1 + np.maximum(offsets.max(axis=0), size - shape * stride)
    after = ((shape - 1) * stride + kernel - before - size).clip(0)
    parts = kernel, stride, np.stack([before, after], axis=1).ravel()
    window = Window(*(tuple(each.tolist()) for each in parts))
    seen = list(window.taps(window.pad(positions(tuple(size)), -1)))
    weight = np.zeros((channels, 1, *kernel), np.float32)
    for tap, (row, column) in zip(taps, offsets + before, strict=True):
        if not np.array_equal(seen[row * kernel[1] + column], tap.index[0]):
            return None
        weight[:, 0, row, column] += channel_gains(tap)
    return Conv(weight, window, channels)


def connections(signal: Signal) -> Iterator[Connection]:
    """What delivers a sum of `maximum`'s. Unlike routes, kernels have a standard NIR node."""
    ones = np.ones((signal.shape[0], 1, 1, 1), np.float32)
    for source in dict.fromkeys(tap.source for tap in signal.taps):
        taps = [tap for tap in signal.taps if tap.source == source]
        if kernel := _one_kernel(taps):
            yield Connection(source, kernel)
        else:
            yield from (connect(tap, ones, Window(), len(ones)) for tap in taps)
