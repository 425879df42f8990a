"""NIR's linear nodes, folded into the connections between one layer of neurons and the next."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool
from neurodeploy_sim.core.window import Shape, Window

from .parts import Axes, compact, numbers, require_fit, shape_of, sizes, window_of

Fields = dict[str, Any]
MAX_DELAYS = 256


class CannotFold(Exception):
    """Two sets of weights in a row. A layer must carry the values between them."""


@dataclass(frozen=True, eq=False)
class Signal:
    """A node's output: `bias` plus what the connections deliver. Weights are float64 here.

    The arrays have the node's values in the node's order, but `bias.shape` may split them up
    otherwise than `axes` does.
    """

    axes: Axes
    terms: tuple[Connection, ...]
    bias: np.ndarray

    @property
    def shape(self) -> Shape:
        channels, height, width = self.bias.shape
        return channels, height, width

    @classmethod
    def of(cls, source: str | None, axes: Axes) -> "Signal":
        """A layer's spikes as they are, or nothing."""
        shape = shape_of(axes)
        terms = (Connection(source, _diagonal(np.ones(shape[0]))),) if source else ()
        return cls(axes, terms, np.broadcast_to(0.0, shape))

    def reshaped(self, shape: Shape) -> "Signal":
        if shape == self.shape:
            return self
        route = Route(np.arange(prod(shape), dtype=np.int32).reshape(shape))
        terms = []
        for each in self.terms:
            gains = _gains(each)
            if np.ptp(gains):
                raise CannotFold
            weights = _diagonal(np.full(shape[0], gains[0]))
            terms.append(replace(each, weights=weights, wiring=(*each.wiring, route)))
        return Signal(self.axes, tuple(terms), self.bias.reshape(shape))

    def scaled(self, gains: np.ndarray) -> "Signal":
        """By a gain for each channel."""
        column = gains.reshape(-1, 1, 1)
        terms = tuple(_with(each, each.weights.weight * column[..., None]) for each in self.terms)
        return Signal(self.axes, terms, self.bias * column)


def _diagonal(gains: np.ndarray) -> Conv:
    return Conv(gains.reshape(-1, 1, 1, 1), groups=gains.size)


def _gains(term: Connection) -> np.ndarray:
    if not term.weights.is_diagonal:
        raise CannotFold
    return term.weights.weight.ravel()


def _with(term: Connection, weight: np.ndarray, **geometry: Any) -> Connection:
    return replace(term, weights=replace(term.weights, weight=weight, **geometry))


def per_value(fields: Fields, key: str, axes: Axes, default: float | None = None) -> np.ndarray:
    """A parameter for each of a node's values, from one number, one a channel, or one each."""
    values = numbers(fields, key, default)
    if values.size == prod(axes):
        return values.reshape(shape_of(axes))
    values = values.reshape(-1, *[1] * (len(axes) - 1)) if values.shape == axes[:1] else values
    try:
        spread = np.broadcast_to(values.item() if values.size == 1 else values, axes)
    except ValueError:
        raise NeuroDeployError(f"has a {key} of {values.shape} for an input of {axes}.") from None
    return spread.reshape(shape_of(axes))


def _weighted(x: Signal, conv: Conv, fields: Fields, axes: Axes) -> Signal:
    outputs, inputs = conv.weight.shape[:2]
    terms = []
    for each in x.terms:
        gains = np.repeat(_gains(each).reshape(conv.groups, inputs), outputs // conv.groups, 0)
        terms.append(
            replace(each, weights=replace(conv, weight=conv.weight * gains[..., None, None]))
        )
    shape, own = shape_of(axes), numbers(fields, "bias", 0)
    if own.size not in (1, outputs):
        raise NeuroDeployError(f"has {own.size} biases for {outputs} outputs.")
    passed = conv.apply(x.bias[None])[0] if x.bias.any() else 0
    return Signal(axes, tuple(terms), np.broadcast_to(passed + own.reshape(-1, 1, 1), shape))


def dense(x: Signal, fields: Fields, dt: float) -> Signal:
    weight = numbers(fields, "weight")
    if weight.ndim < 2 or prod(weight.shape[:-2]) > 1 or weight.shape[-1] != x.bias.size:
        raise NeuroDeployError(f"has weights of {weight.shape} for an input of {x.axes}.")
    conv = Conv(weight.reshape(-1, *x.shape), Window(x.shape[1:]))
    return _weighted(x, conv, fields, weight.shape[-2:-1])


def convolution(x: Signal, fields: Fields, dt: float) -> Signal:
    weight, [groups] = numbers(fields, "weight"), sizes(fields, "groups")
    x = x.reshaped(shape_of(x.axes))
    fits = weight.ndim in (3, 4) and len(x.axes) >= weight.ndim - 1
    if not fits or weight.shape[1] * groups != x.shape[0] or len(weight) % groups:
        raise NeuroDeployError(f"has weights of {weight.shape} for an input of {x.axes}.")
    window = window_of(fields, weight.shape[2:])
    require_fit(window, x.shape)
    conv = Conv(weight.reshape(*weight.shape[:2], *window.kernel), window, groups)
    channels, *size = conv.output_shape(x.shape)
    return _weighted(x, conv, fields, (channels, *size[4 - weight.ndim :]))


def sum_pool(x: Signal, fields: Fields, dt: float) -> Signal:
    x = x.reshaped(shape_of(x.axes))
    pool = SumPool(window_of(fields, (sizes(fields, "kernel_size") * 2)[:2]))
    require_fit(pool.window, x.shape)
    shape = shape_of(pool.output_shape(x.shape))
    bias = pool.apply(x.bias[None])[0] if x.bias.any() else np.broadcast_to(0.0, shape)
    return Signal(shape, tuple(pooled_term(each, pool) for each in x.terms), bias)


def pooled_term(term: Connection, pool: SumPool) -> Connection:
    """A pool after a convolution is one convolution, with a wider kernel."""
    conv, window = term.weights, term.weights.window
    if conv.is_diagonal:
        return replace(term, wiring=(*term.wiring, pool))
    if any(pool.window.padding) or window.dilation != (1, 1):
        raise CannotFold
    kernel = (np.array(pool.window.kernel) - 1) * window.stride + window.kernel
    weight = np.zeros((*conv.weight.shape[:2], *kernel))
    for y, x in np.ndindex(*pool.window.kernel):
        corner = weight[..., y * window.stride[0] :, x * window.stride[1] :]
        corner[..., : window.kernel[0], : window.kernel[1]] += conv.weight
    stride = np.multiply(window.stride, pool.window.stride)
    wider = Window(tuple(kernel.tolist()), tuple(stride.tolist()), window.padding)
    return _with(term, weight, window=wider)


def average_pool(x: Signal, fields: Fields, dt: float) -> Signal:
    area = prod((sizes(fields, "kernel_size") * 2)[:2])
    return sum_pool(x, fields, dt).scaled(np.array(1 / area))


def flatten(x: Signal, fields: Fields, dt: float) -> Signal:
    """Exporters disagree on whether `start_dim` counts the batch, so all axes are joined."""
    return replace(x, axes=(prod(x.axes),))


def _times(x: Signal, gains: np.ndarray) -> Signal:
    gains = compact(gains.reshape(x.shape), keep_channels=True)
    if gains.shape[1:] == (1, 1):
        return x.scaled(gains)
    return x.reshaped((gains.size, 1, 1)).scaled(gains)


def scale(x: Signal, fields: Fields, dt: float) -> Signal:
    return _times(x, per_value(fields, "scale", x.axes))


def delay(x: Signal, fields: Fields, dt: float) -> Signal:
    steps = np.rint(per_value(fields, "delay", x.axes) / dt)
    distinct = np.unique(steps)
    if distinct[0] < 0 or len(distinct) > MAX_DELAYS:
        raise NeuroDeployError(f"has negative delays, or over {MAX_DELAYS} different ones.")
    if x.bias.any():  # The bias, too, must arrive late.
        raise CannotFold
    if compact(steps.reshape(x.shape)).shape[1:] != (1, 1):
        x = x.reshaped((steps.size, 1, 1))
    terms = tuple(
        replace(term, delay=term.delay + int(each))
        for each in distinct
        for term in _times(x, steps == each).terms
    )
    return replace(x, terms=terms)


def unchanged(x: Signal, fields: Fields, dt: float) -> Signal:
    return x


LINEAR_NODES = {
    "Affine": dense,
    "AvgPool2d": average_pool,
    "Conv1d": convolution,
    "Conv2d": convolution,
    "Delay": delay,
    "Flatten": flatten,
    "Input": unchanged,
    "Linear": dense,
    "Output": unchanged,
    "Scale": scale,
    "SumPool2d": sum_pool,
}
