"""Connections in ONNX, whose `Conv` takes float32 only and so is exact up to 24 bits."""

from typing import Any

import numpy as np

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv, SumPool

from .symbols import Symbol

EXACT_IN_FLOAT32 = 1 << 24


def exact_peak(connection: Connection) -> int:
    """The greatest input for which every sum is exact."""
    weight = connection.weights.weight
    worst = int(np.abs(weight.reshape(len(weight), -1), dtype=np.int64).sum(axis=1).max())
    return EXACT_IN_FLOAT32 // (max(worst, 1) * connection.pooled)


def current(network: Network, connection: Connection, spikes: Symbol) -> Any:
    """`Connection.apply`. Large integers go through digit by digit."""
    if not network.is_integer:
        return _apply(connection, spikes).astype(np.float64)
    base, peak = exact_peak(connection), network[connection.source].greatest
    rest: Any = spikes
    digits = []
    while peak > base:
        digits.append(rest % base)
        rest, peak = rest // base, peak // base + 1
    total = _apply(connection, rest).astype(np.int64)
    for digit in reversed(digits):
        total = total * base + _apply(connection, digit).astype(np.int64)
    exponent = connection.weights.exponent
    if exponent < 0:
        return total // (1 << -exponent)
    return total * (1 << exponent) if exponent else total


def _apply(connection: Connection, spikes: Symbol) -> Symbol:
    x = spikes.astype(np.float32)
    for stage in connection.wiring:
        if isinstance(stage, SumPool):
            ones = np.ones((x.shape[1], 1, *stage.window.kernel), np.int8)
            x = _convolve(Conv(ones, stage.window, len(ones)), x)
        else:
            x = stage.apply(x)
    return _convolve(connection.weights, x)


def _convolve(conv: Conv, x: Any) -> Any:
    top, bottom, left, right = conv.window.padding
    return x.builder.emit(
        "Conv",
        [x, x.builder.constant(conv.weight).astype(np.float32)],
        np.zeros((1, *conv.output_shape(x.shape[1:])), np.float32),
        strides=conv.window.stride,
        pads=(top, left, bottom, right),
        dilations=conv.window.dilation,
        group=conv.groups,
    )
