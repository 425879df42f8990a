"""A clock of stock neurons, which brings biases and other constant currents with no host.

Each tick is a LIF that charges from its bias and fires once a period. One tick raises a line, a
`Sigma` that goes on sending its value, and another lowers it. A line's value is the exponent of
the weights that it drives, so one synapse process serves all of a layer's currents.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from scipy import sparse

from .core import DECAY_UNIT, INPUT_GAIN, Layer
from .netlist import Netlist, Port
from .plan import CLOCK_STEPS
from .wiring import Synapses, mantissas

CLOCK = "(clock)"
MOST_A_TICK = 13
"""The greatest power of two that one weight takes in range. Several ticks raise a line further."""


def add_clock(netlist: Netlist, layers: Iterable[Layer]) -> dict[tuple[str, int], Port]:
    """The current for each of these layers' ports that has any."""
    plan, lines = netlist.plan, 0
    ticks: list[tuple[int, int, int]] = []
    columns: dict[tuple[Layer, int], dict[int, sparse.csr_matrix]] = defaultdict(dict)
    for layer in layers:
        shape, start = plan.network.current_shape(layer), plan.starts[layer.name] - CLOCK_STEPS
        for port, current, steps in plan.pulses(layer):
            for values, exponent in mantissas(current):
                column = np.broadcast_to(values, shape).T.reshape(-1, 1)
                columns[layer, port][lines] = sparse.csr_matrix(column)
                size = 1 << min(exponent, MOST_A_TICK)
                edges = [(start + steps.start, lines, size), (start + steps.stop, lines, -size)]
                ticks += edges * ((1 << exponent) // size)
                lines += 1
    if not ticks:
        return {}
    times, targets, sizes = np.array(ticks).T
    ticker = netlist.add(
        "LIF",
        CLOCK,
        shape=times.shape,
        du=DECAY_UNIT - 1,
        dv=0,
        bias_mant=INPUT_GAIN,
        vth=plan.period - 1,
        v=INPUT_GAIN * (plan.period - 1 - times),
    )
    held = netlist.add("Sigma", CLOCK, shape=(lines,))
    raising = sparse.csr_matrix((sizes, (targets, np.arange(len(ticks)))))
    for piece in Synapses(raising, 0, (len(ticks), 1, 1)).pieces():
        netlist.chain((ticker, "s_out"), netlist.add_sparse(CLOCK, *piece, graded=False), held)
    every_line, currents = sparse.identity(lines, np.int8, "csr"), {}
    for (layer, port), by_line in columns.items():
        weights = sparse.hstack(list(by_line.values()), "csr") @ every_line[list(by_line)]
        synapse = netlist.add_sparse(layer, weights, 0, graded=True)
        currents[layer.name, port] = netlist.chain((held, "s_out"), synapse)
    return currents
