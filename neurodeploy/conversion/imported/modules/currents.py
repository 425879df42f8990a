"""What a trained spiking network does to currents before they reach its neurons.

A converted network would make them spike first. Here that would change the result, so pools and
further weights are folded into the connections.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from neurodeploy.ann.builder import positions
from neurodeploy.ann.ops import Convolution
from neurodeploy_sim.core.graph import Affine
from neurodeploy_sim.core.synapses import Connection, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window
from neurodeploy_sim.importers.signals import CannotFold, pooled_term

from ...lowering.linear import Current, per_channel


def _with(connection: Connection, weight: np.ndarray) -> Connection:
    return replace(
        connection, weights=replace(connection.weights, weight=weight.astype(np.float32))
    )


def _require_in_order(x: Current, groups: bool = True) -> None:
    grouped = not groups and any(each.weights.groups > 1 for each in x.connections)
    if grouped or isinstance(x, Pooled) or not np.array_equal(x.view.ravel(), range(x.view.size)):
        raise CannotFold


@dataclass(frozen=True, eq=False)
class Pooled(Current):
    """`sign` times the greatest current in each window. The currents have the shape `before`."""

    window: Window
    before: Shape
    sign: np.ndarray

    @classmethod
    def of(cls, x: Current, window: Window, shape: Shape) -> "Pooled":
        _require_in_order(x)
        if x.view.shape != x.home:
            raise CannotFold
        sign = np.ones((shape[0], 1, 1))
        return cls(shape, x.connections, x.bias, positions(shape), window, x.home, sign)

    def transform(self, op: Affine) -> "Pooled | None":
        scale, shift = self.at_home(op.scale), self.at_home(op.shift)
        if scale.shape[1:] != (1, 1) or shift.shape[1:] != (1, 1):
            return None
        sign, size = np.where(scale < 0, -self.sign, self.sign), np.abs(scale)
        scaled = tuple(_with(c, c.weights.weight * size[..., None]) for c in self.connections)
        return replace(self, connections=scaled, bias=self.bias * size + shift * sign, sign=sign)

    def plus(self, other: Current, shape_of: Callable[[str], Shape]) -> "Pooled":
        """What is added after the pool is added to each current of its window instead."""
        kernel = self.window.kernel
        if self.window != Window(kernel, kernel) or isinstance(other, Pooled):
            raise CannotFold
        spare = [(0, 0), *((0, n % k) for n, k in zip(self.before[1:], kernel, strict=True))]

        def spread(values: np.ndarray, fill: int) -> np.ndarray:
            repeated = values.repeat(kernel[0], 1).repeat(kernel[1], 2)
            return np.pad(repeated, spare, constant_values=fill)

        connections = list(self.connections)
        for each in other.connections:
            conv, window = each.weights, each.weights.window
            if window.stride != (1, 1):
                raise CannotFold
            route = Route(
                spread(positions(wiring_shapes(each.wiring, shape_of(each.source))[-1]), -1)
            )
            padding = tuple((np.repeat(kernel, 2) * window.padding).tolist())
            dilation = tuple(np.multiply(kernel, window.dilation).tolist())
            wider = replace(conv, window=replace(window, padding=padding, dilation=dilation))
            moved = replace(each, weights=wider, wiring=(*each.wiring, route))
            connections.append(_with(moved, conv.weight * self.sign[..., None]))
        bias = other.bias if other.bias.shape[1:] == (1, 1) else spread(other.bias, 0)
        return replace(self, connections=tuple(connections), bias=self.bias + bias * self.sign)


def sum_pooled(x: Current, window: Window, shape: Shape) -> Current:
    _require_in_order(x)
    if x.view.shape != x.home:
        raise CannotFold
    pool = SumPool(window)
    terms = (pooled_term(each, pool) for each in x.connections)
    bias = per_channel(pool.apply(np.broadcast_to(x.bias, x.home)[None])[0])
    connections = tuple(_with(each, each.weights.weight) for each in terms)
    return Current(shape, connections, bias, positions(shape))


def mixed(x: Current, op: Convolution, shape: Shape) -> Current:
    """Weights that only mix the channels multiply those before them."""
    _require_in_order(x, groups=False)
    if op.window != Window() or op.groups > 1 or x.view.shape != x.home:
        raise CannotFold
    matrix = op.weight[..., 0, 0].astype(np.float64)
    connections = tuple(_with(c, np.tensordot(matrix, c.weights.weight, 1)) for c in x.connections)
    return Current(shape, connections, np.tensordot(matrix, x.bias, 1), positions(shape))


def of_channels(index: np.ndarray, parts: Sequence[Current]) -> Current:
    """Whole channels, sliced or joined. The weights get rows of zeros for the others."""
    size = parts[0].home[1:]
    if index.size % prod(size) or any(x.home[1:] != size for x in parts):
        raise CannotFold
    planes = index.reshape(-1, prod(size))
    channels, home = planes[:, 0] // prod(size), (len(planes), *size)
    if (planes != channels[:, None] * prod(size) + np.arange(prod(size))).any():
        raise CannotFold
    connections, bias = list[Connection](), np.zeros(home)
    for x in parts:
        _require_in_order(x, groups=False)
        own = ((channels >= 0) & (channels < x.home[0])).reshape(-1, 1, 1)
        rows = channels.clip(0, x.home[0] - 1)
        connections += [_with(c, c.weights.weight[rows] * own[..., None]) for c in x.connections]
        bias += x.bias[rows] * own
        channels = channels - x.home[0]
    return Current(home, tuple(connections), per_channel(bias), positions(index.shape))
