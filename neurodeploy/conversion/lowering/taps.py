"""Turns a rearranged view of a layer, and the weights that read it, into one connection.

A route costs time in every back end and has no standard NIR node, so as much of it as possible
goes into the weights (channel order, flattening) and the window (padding, slicing).
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from neurodeploy.ann.builder import positions
from neurodeploy_sim.core.synapses import Connection, Conv, Route, Wiring
from neurodeploy_sim.core.window import Shape, Window

MAX_SPREAD_WEIGHTS = 1 << 20


@dataclass(frozen=True, eq=False)
class Tap:
    """`gain` times the elements `index` (-1: none) of `source`, of `shape` after `wiring`."""

    source: str
    wiring: Wiring
    shape: Shape
    index: np.ndarray
    gain: np.ndarray

    @property
    def is_whole(self) -> bool:
        return np.array_equal(self.index, positions(self.shape))

    def can_join(self, other: "Tap") -> bool:
        same = (self.source, self.wiring) == (other.source, other.wiring)
        return same and not ((self.index >= 0) & (other.index >= 0)).any()

    def join(self, other: "Tap") -> "Tap":
        gain = np.where(self.index >= 0, self.gain, other.gain)
        return replace(self, index=np.maximum(self.index, other.index), gain=gain)


def channel_gains(tap: Tap) -> np.ndarray:
    """The gain of the first live element in each of the tensor's channels."""
    live, gain = (array.reshape(len(array), -1) for array in (tap.index >= 0, tap.gain))
    return gain[np.arange(len(gain)), live.argmax(axis=1)] * live.any(axis=1)


def has_channel_gains(tap: Tap) -> bool:
    """Whether the gain is the same throughout each channel, so that shared weights can hold it."""
    absent, gain = (array.reshape(len(array), -1) for array in (tap.index < 0, tap.gain))
    return bool((absent | np.isclose(gain, channel_gains(tap)[:, None], 1e-6, 0)).all())


def connect(tap: Tap, weight: np.ndarray, window: Window, groups: int) -> Connection:
    """The connection that convolves a tap of three axes, which has channel gains."""
    gains = np.reshape(channel_gains(tap), (groups, 1, -1, 1, 1))
    scaled = weight.reshape(groups, -1, *weight.shape[1:]) * gains
    conv = Conv(scaled.reshape(weight.shape).astype(np.float32), window, groups)
    if tap.is_whole:
        return Connection(tap.source, conv, tap.wiring)
    # A head that reads one token would otherwise get weights for all of them.
    few = 4 * tap.index.size < prod(tap.shape) > MAX_SPREAD_WEIGHTS / len(weight)
    if conv.is_dense(tap.index.shape) and not few:
        spread = _spread(conv.weight.reshape(len(weight), -1), tap.index.ravel(), prod(tap.shape))
        dense = Conv(spread.reshape(-1, *tap.shape), Window(tap.shape[1:]))
        return Connection(tap.source, dense, tap.wiring)
    separated = _separate(tap)
    reordered = separated and _reorder_channels(conv, separated[0], tap.shape[0])
    if not separated or not reordered:
        return Connection(tap.source, conv, (*tap.wiring, Route(tap.index)))
    places = separated[1]
    if folded := _fold_places(window, places, tap.shape[1:]):
        return Connection(tap.source, replace(reordered, window=folded), tap.wiring)
    planes = positions((tap.shape[0], 1, 1)) * prod(tap.shape[1:])
    route = Route(np.where(places >= 0, planes + places, -1).astype(np.int32))
    return Connection(tap.source, reordered, (*tap.wiring, route))


def _spread(weight: np.ndarray, targets: np.ndarray, size: int) -> np.ndarray:
    """Move the weights' second axis to `targets`, adding those that meet."""
    spread = np.zeros((len(weight), size, *weight.shape[2:]), np.float32)
    live = targets >= 0
    if np.bincount(targets[live]).max() == 1:
        spread[:, targets[live]] = weight[:, live]
    else:
        np.add.at(spread.swapaxes(0, 1), targets[live], weight[:, live].swapaxes(0, 1))
    return spread


def _separate(tap: Tap) -> tuple[np.ndarray, np.ndarray] | None:
    """The index as a map of channels and a map of places, if the two are independent."""
    area = prod(tap.shape[1:])
    channels = tap.index.max(axis=(1, 2), keepdims=True) // area
    places = np.where(tap.index >= 0, tap.index % area, -1).max(axis=0)
    rebuilt = np.where((channels >= 0) & (places >= 0), channels * area + places, -1)
    return (channels.ravel(), places) if np.array_equal(rebuilt, tap.index) else None


def _reorder_channels(conv: Conv, channels: np.ndarray, available: int) -> Conv | None:
    if np.array_equal(channels, np.arange(available)):
        return conv
    weight = conv.weight
    if conv.is_diagonal and len(weight) * max(len(weight), available) <= MAX_SPREAD_WEIGHTS:
        weight = np.diag(weight.ravel())[..., None, None]
    elif conv.groups > 1:
        return None
    return Conv(_spread(weight, channels, available), conv.window)


def _fold_places(window: Window, places: np.ndarray, size: tuple[int, int]) -> Window | None:
    """A window on the source that sees just what `window` sees of `places`, if there is one."""
    rows, columns = np.nonzero(places >= 0)
    corner = np.array([rows[0], columns[0]])
    origin = np.array(divmod(places[rows[0], columns[0]], size[1]))
    far = np.array(divmod(places[rows[-1], columns[-1]], size[1]))
    step = np.maximum((far - origin) // np.maximum([rows[-1], columns[-1]] - corner, 1), 1)
    stride, dilation = step * window.stride, np.where(np.array(window.kernel) > 1, step, 1)
    dilation = dilation * window.dilation
    before = (corner + window.padding[::2]) * step - origin
    span = (np.array(window.output_size(*places.shape)) - 1) * stride
    after = np.maximum(span + (np.array(window.kernel) - 1) * dilation + 1 - before - size, 0)
    # Even padding is what most tools can hold, so take it where it changes nothing.
    after = np.where((after < before) & (before - after < stride), before, after)
    if before.min() < 0:
        return None
    padding = np.stack([before, after], axis=1).ravel()
    folded = Window(window.kernel, *(tuple(each.tolist()) for each in (stride, padding, dilation)))
    seen = zip(
        window.taps(window.pad(places, -1)),
        folded.taps(folded.pad(positions(size), -1)),
        strict=True,
    )
    return folded if all(np.array_equal(*pair) for pair in seen) else None
