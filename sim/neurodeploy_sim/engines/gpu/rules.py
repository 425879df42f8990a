"""Which rule of the scan kernel a neuron follows, and the table of parameters that it reads."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ...neurons import Curve, ImbalancedIF, IntegrateAndFire, MaxPool, Neuron, Product, Readout
from .layout import padded_channels


def rule_for(neuron: Neuron) -> tuple[str | None, list[Any]]:
    """The rule's name, and the rows that follow the biases. No name means no kernel.

    A subclass may change the rule, so only exact types count.
    """
    if type(neuron) is IntegrateAndFire:
        rows: list[Any] = [neuron.threshold, neuron.initial]
        subtracts = neuron.reset == "subtract"
        if subtracts and not neuron.decay and not neuron.refractory:
            return "plain", rows
        return "leaky", [*rows, neuron.decay, neuron.refractory, subtracts, neuron.has_residue]
    if type(neuron) is ImbalancedIF:
        return "imbalanced", [neuron.threshold, neuron.negative_threshold]
    if type(neuron) is Curve:
        corners = chain.from_iterable(zip(neuron.knots, neuron.bends, strict=True))
        line = neuron.shift, neuron.offset, neuron.level, neuron.slope
        return "curve", [*line, *corners, *neuron.spike_range]
    if type(neuron) is Product:
        half = 1 << neuron.shift >> 1
        return "product", [neuron.preshift, neuron.shift, neuron.gain, half, *neuron.spike_range]
    if type(neuron) is MaxPool:
        return "total", []
    if type(neuron) is Readout:
        return "readout", []
    return None, []


def parameter_table(rows: Sequence[Any], channels: int, dtype: type) -> np.ndarray:
    """Each row with one value a channel or, if any varies by place, one a neuron.

    The padding's parameters are zero, which keeps its neurons silent under every rule.
    """
    shape = np.broadcast_shapes((channels, 1, 1), *map(np.shape, rows))
    table: np.ndarray = np.zeros((len(rows), *shape[1:], padded_channels(channels)), dtype)
    for line, row in zip(table, rows, strict=True):
        line[..., :channels].transpose(2, 0, 1)[...] = row
    return table.reshape(len(rows), -1)
