"""Which rule of the scan kernel a neuron follows, and the table of parameters that it reads."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from neurodeploy_sim.core.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Neuron,
    Product,
    Readout,
)

from .layout import padded_channels


def _integrator(neuron: IntegrateAndFire) -> tuple[str, list[Any]]:
    rows: list[Any] = [neuron.threshold, neuron.initial]
    leak = neuron.decay, neuron.refractory, neuron.reset == "subtract", neuron.has_residue
    return ("plain", rows) if neuron.is_lossless else ("leaky", [*rows, *leak])


def _curve(neuron: Curve) -> tuple[str, list[Any]]:
    corners = chain.from_iterable(zip(neuron.knots, neuron.bends, strict=True))
    line = neuron.shift, neuron.offset, neuron.level, neuron.slope
    return "curve", [*line, *corners, *neuron.spike_range]


RULES: dict[type, Callable[[Any], tuple[str, list[Any]]]] = {
    IntegrateAndFire: _integrator,
    ImbalancedIF: lambda n: ("imbalanced", [n.threshold, n.negative_threshold]),
    Curve: _curve,
    Product: lambda n: ("product", [n.preshift, n.shift, n.gain, 1 << n.shift >> 1, n.low, n.high]),
    MaxPool: lambda n: ("total", []),
    Readout: lambda n: ("readout", []),
}
"""By exact type, since a subclass may change the rule."""


def rule_for(neuron: Neuron) -> tuple[str | None, list[Any]]:
    """The rule's name, and the rows that follow the biases. No name means no kernel."""
    return RULES[type(neuron)](neuron) if type(neuron) in RULES else (None, [])


def parameter_table(rows: Sequence[Any], channels: int, dtype: type) -> np.ndarray:
    """Each row with one value a channel or, if any varies by place, one a neuron.

    The padding's parameters are zero, which keeps its neurons silent under every rule.
    """
    shape = np.broadcast_shapes((channels, 1, 1), *map(np.shape, rows))
    table: np.ndarray = np.zeros((len(rows), *shape[1:], padded_channels(channels)), dtype)
    for line, row in zip(table, rows, strict=True):
        line[..., :channels].transpose(2, 0, 1)[...] = row
    return table.reshape(len(rows), -1)
