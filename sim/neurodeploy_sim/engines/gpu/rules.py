"""Which rule of the kernels a neuron follows, and the parameters that it reads."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

from neurodeploy_sim.core.frame_neurons import FRACTION, SLOPE_UNIT, Gate, Maximum, Piecewise, Total
from neurodeploy_sim.core.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Neuron,
    Product,
    Readout,
)
from neurodeploy_sim.core.stock_neurons import COMPARED_LIMIT, Adder, Comparator, Multiplier


def _integrator(neuron: IntegrateAndFire) -> tuple[str, list[Any]]:
    rows: list[Any] = [neuron.threshold, neuron.initial]
    leak = neuron.decay, neuron.refractory, neuron.reset == "subtract", neuron.has_residue
    return ("plain", rows) if neuron.is_lossless else ("leaky", [*rows, *leak])


def _curve(neuron: Curve) -> tuple[str, list[Any]]:
    corners = chain.from_iterable(zip(neuron.knots, neuron.bends, strict=True))
    line = neuron.shift, neuron.offset, neuron.level, neuron.slope
    return "curve", [*line, *corners, *neuron.spike_range]


def _pieces(knots: Any, slopes: Any, offsets: Any) -> list[Any]:
    later = zip(knots, slopes[1:], offsets[1:], strict=True)
    return [slopes[0], offsets[0], *chain.from_iterable(later)]


RULES: dict[type, Callable[[Any], tuple[str, list[Any]]]] = {
    IntegrateAndFire: _integrator,
    ImbalancedIF: lambda n: ("imbalanced", [n.threshold, n.negative_threshold]),
    Curve: _curve,
    Product: lambda n: ("product", [n.preshift, n.shift, n.gain, 1 << n.shift >> 1, n.low, n.high]),
    MaxPool: lambda n: ("total", []),
    Readout: lambda n: ("readout", []),
}
"""By exact type, since a subclass may change the rule."""


FRAME_RULES: dict[type, Callable[[Any], Sequence[Any]]] = {
    Total: lambda n: (),
    Piecewise: lambda n: _pieces(n.knots, n.slopes, n.offsets),
    Maximum: lambda n: _pieces((), [FRACTION * SLOPE_UNIT], [0]),
    Adder: lambda n: _pieces((), [FRACTION * SLOPE_UNIT], [0]),
    # An input beyond its range gives a value that is too.
    Comparator: lambda n: _pieces(
        (1 - COMPARED_LIMIT, 1, COMPARED_LIMIT), [0] * 4, FRACTION * np.array([2, 0, 1, 2])
    ),
    Gate: lambda n: (n.preshift, n.shift, n.gain, n.offset),
    Multiplier: lambda n: (n.shift, 0, FRACTION, 0),
}
"""A framed neuron of one port is taken as piecewise linear, and one of two as a gate."""


def rule_for(neuron: Neuron) -> tuple[str | None, list[Any]]:
    """The rule's name, and the rows that follow the biases. No name means no kernel."""
    return RULES[type(neuron)](neuron) if type(neuron) in RULES else (None, [])
