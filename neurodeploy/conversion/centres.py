"""Lets signed spikes count from the middle of a channel's values rather than from zero.

A leaky ReLU hardly uses the negative half of a signed code, and its many small values are rounded
to no spike at all. Counting from the middle halves the step, and keeps such neurons firing, so that
their rounding errors average out over time. That costs spikes. Readers get the centre as bias.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from .codes import Code
from .linear import per_channel
from .plan import Plan
from .rates import activate, deliver
from .statistics import LayerStatistics


def choose_centres(
    plan: Plan, statistics: dict[str, LayerStatistics], codes: dict[str, Code]
) -> dict[str, np.ndarray]:
    centres = {}
    for population in plan.populations:
        name, found = population.name, statistics[population.name]
        if codes[name].rule == "curve" and codes[name].low == -1 and not population.nonnegative:
            ends = torch.cat([found.lowest, found.highest])[..., None, None]
            centres[name] = activate(population, [ends]).mean(dim=0).cpu().numpy()
        elif population.window and population.connections[0].source in centres:
            centres[name] = centres[population.connections[0].source]
    return centres


def centred(plan: Plan, centres: Mapping[str, np.ndarray]) -> Plan:
    """The same function, in which each named population's value is less by its centre."""
    shapes, populations = plan.shapes, []
    for population in plan.populations:
        biases = list(population.bias)
        for each in population.connections:
            if each.source in centres and not population.window:
                constant = torch.tensor(centres[each.source]).expand(1, *shapes[each.source])
                current = deliver(each, torch.from_numpy(each.weights.weight), constant)
                biases[each.port] = per_channel(biases[each.port] + current[0].numpy())
        bias = np.stack(np.broadcast_arrays(*biases))
        populations.append(replace(population, bias=bias, centre=centres.get(population.name)))
    return replace(plan, populations=tuple(populations))
