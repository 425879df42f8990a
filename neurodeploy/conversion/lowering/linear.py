"""Tensors of the source model as linear expressions in spikes.

Lowering carries these from one layer of neurons to the next. BatchNorm, residual sums, average
pools and every rearrangement change only the expression, so they cost no neurons, and end up in
the next layer's weights, wiring and bias.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch

from neurodeploy.ann.builder import positions
from neurodeploy.ann.ops import Convolution, SumPooling
from neurodeploy_sim.core.graph import Affine, Gather
from neurodeploy_sim.core.synapses import Connection, Route, SumPool
from neurodeploy_sim.core.window import Shape, Window

from .taps import Tap, channel_gains, connect, has_channel_gains


def per_channel(values: np.ndarray, tolerance: float = 1e-6) -> np.ndarray:
    """(channels, 1, 1) if the values do not vary by place, and otherwise as they are."""
    corner = values[:, :1, :1]
    allowed = tolerance * np.abs(values).max(axis=(1, 2), keepdims=True)
    return corner.copy() if (np.abs(values - corner) <= allowed).all() else values


def as_three_axes(shape: tuple[int, ...]) -> Shape:
    if len(shape) == 3:
        return shape[0], shape[1], shape[2]
    return (shape[0], 1, shape[1]) if len(shape) == 2 else (prod(shape), 1, 1)


def _apply(op: Convolution | SumPooling, offset: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if not offset.any():
        return np.broadcast_to(np.float32(0), shape)
    return op.apply(torch, torch.tensor(offset, dtype=torch.float64)[None])[0].float().numpy()


@dataclass(frozen=True, eq=False)
class Signal:
    """A tensor that has met no weights since it spiked: the sum of its taps, plus `offset`."""

    taps: tuple[Tap, ...]
    offset: np.ndarray

    @classmethod
    def of(cls, source: str, shape: Shape, index: np.ndarray) -> "Signal":
        ones, zeros = (np.broadcast_to(np.float32(value), index.shape) for value in (1, 0))
        return cls((Tap(source, (), shape, index, ones),), zeros)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.offset.shape

    @property
    def is_sum(self) -> bool:
        """Whether some element comes from several taps, each of which would need the weights."""
        return bool(np.max(sum((tap.index >= 0).astype(np.int32) for tap in self.taps)) > 1)

    @property
    def pooled(self) -> int:
        """The most places that one of its elements sums."""
        pools = ([x.window for x in tap.wiring if isinstance(x, SumPool)] for tap in self.taps)
        return max(prod(prod(window.kernel) for window in each) for each in pools)

    @property
    def has_channel_gains(self) -> bool:
        return all(map(has_channel_gains, self.taps))

    def reshape(self, shape: tuple[int, ...]) -> "Signal":
        taps = (
            replace(t, index=t.index.reshape(shape), gain=t.gain.reshape(shape)) for t in self.taps
        )
        return Signal(tuple(taps), self.offset.reshape(shape))

    def transform(self, op: Affine) -> "Signal":
        taps = (replace(tap, gain=tap.gain * op.scale) for tap in self.taps)
        return Signal(tuple(taps), self.offset * op.scale + op.shift)

    def __add__(self, other: "Signal") -> "Signal":
        return Signal(self.taps + other.taps, self.offset + other.offset)

    def pool(self, op: SumPooling, shape: Shape) -> "Signal":
        """Needs `has_channel_gains`."""
        taps = []
        for tap in self.taps:
            route = () if tap.is_whole else (Route(tap.index),)
            gain = np.broadcast_to(np.reshape(channel_gains(tap), (-1, 1, 1)), shape)
            wiring = (*tap.wiring, *route, SumPool(op.window))
            taps.append(Tap(tap.source, wiring, shape, positions(shape), gain))
        return Signal(tuple(taps), _apply(op, self.offset, shape))

    def convolve(self, op: Convolution, shape: Shape) -> "Current":
        """Needs `has_channel_gains`, which a vector always has."""
        connections = (connect(tap, op.weight, op.window, op.groups) for tap in self.taps)
        bias = per_channel(_apply(op, self.offset, shape))
        return Current(shape, tuple(connections), bias, positions(shape))

    def arranged(self, home: Shape, view: np.ndarray) -> "Signal":
        """The same values, laid out as a population of shape `home` that `view` looks at."""
        return gather(Gather(_inverse(view).reshape(home)), [self])

    def as_current(self, home: Shape, view: np.ndarray) -> "Current | None":
        """One synapse a tap and neuron; None if the gains vary within a channel of `home`."""
        signal = self.arranged(home, view)
        if not signal.has_channel_gains:
            return None
        ones = np.ones((home[0], 1, 1, 1), np.float32)
        connections = tuple(connect(tap, ones, Window(), home[0]) for tap in signal.taps)
        return Current(home, connections, per_channel(signal.offset), view)

    def natural_current(self) -> "Current":
        """In the first layout that fits: the source's, the tensor's, or a channel a neuron."""
        first, in_order = self.taps[0], positions(self.shape)
        layouts = [(as_three_axes(self.shape), in_order), ((in_order.size, 1, 1), in_order)]
        if is_permutation(first.index, prod(first.shape)):
            layouts.insert(0, (first.shape, first.index))
        return next(filter(None, (self.as_current(*layout) for layout in layouts)))


def gather(op: Gather, parts: Sequence[Signal]) -> Signal:
    """Rearrange signals. Taps of one source that do not overlap become one."""
    taps: list[Tap] = []
    start = 0
    for part in parts:
        inside = (op.index >= start) & (op.index < start + part.offset.size)
        local = np.where(inside, op.index - start, 0)
        start += part.offset.size
        for tap in part.taps:
            index = np.where(inside, tap.index.ravel()[local], -1).astype(np.int32)
            moved = replace(tap, index=index, gain=tap.gain.ravel()[local])
            twin = next((other for other in taps if other.can_join(moved)), None)
            if twin:
                taps[taps.index(twin)] = twin.join(moved)
            elif (index >= 0).any():
                taps.append(moved)
    return Signal(tuple(taps), op.apply(np, *(part.offset[None] for part in parts))[0])


def is_permutation(index: np.ndarray, size: int) -> bool:
    return index.size == size and index.min() >= 0 and bool(np.bincount(index.ravel()).max() == 1)


def _inverse(view: np.ndarray) -> np.ndarray:
    inverse = np.empty(view.size, np.int32)
    inverse[view.ravel()] = positions((view.size,))
    return inverse


@dataclass(frozen=True, eq=False)
class Current:
    """A tensor that is the input of neurons yet to be made, of shape `home`.

    `view` has the tensor's shape, and says which neuron holds each of its elements.
    """

    home: Shape
    connections: tuple[Connection, ...]
    bias: np.ndarray
    view: np.ndarray

    def reshape(self, shape: tuple[int, ...]) -> "Current":
        return replace(self, view=self.view.reshape(shape))

    def at_home(self, constant: np.ndarray) -> np.ndarray:
        """A constant that broadcasts against the tensor, laid out for the neurons."""
        if constant.size == 1:
            return np.full((self.home[0], 1, 1), constant.item(), np.float32)
        values = np.empty(self.view.size, np.float32)
        values[self.view] = constant
        return per_channel(values.reshape(self.home))

    def transform(self, op: Affine) -> "Current | None":
        """Folds BatchNorm and bias; None if the scale varies within a channel."""
        scale = self.at_home(op.scale)
        if scale.shape[1:] != (1, 1):
            return None
        connections = tuple(
            replace(
                each, weights=replace(each.weights, weight=each.weights.weight * scale[..., None])
            )
            for each in self.connections
        )
        return replace(
            self, connections=connections, bias=self.bias * scale + self.at_home(op.shift)
        )

    def aligned(self, other: "Current | Signal") -> "Current | None":
        """`other` as input for the same neurons, if it can be."""
        if isinstance(other, Signal):
            return other.as_current(self.home, self.view)
        return other if other.home == self.home and np.array_equal(other.view, self.view) else None

    def __add__(self, other: "Current") -> "Current":
        connections = self.connections + other.connections
        return replace(self, connections=connections, bias=self.bias + other.bias)
