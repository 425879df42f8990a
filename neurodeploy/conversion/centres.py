"""Lets signed spikes count from the middle of a channel's values rather than from zero.

A leaky ReLU hardly uses the negative half of a signed code, and many channels sit far from zero.
Counting from a centre gives them finer steps. The layers that read them get the centre as bias.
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

CHEAP_FAN_OUT = 32
"""The middle of the range is the finest centre but costs spikes; the mean saves them."""


def choose_centres(
    plan: Plan, statistics: dict[str, LayerStatistics], codes: dict[str, Code]
) -> dict[str, np.ndarray]:
    shapes, centres = plan.shapes, {}
    fan_outs = dict.fromkeys(shapes, 0.0)
    for population in plan.populations:
        for each in population.connections:
            fan_outs[each.source] += each.fan_out(shapes[each.source]).mean()
    for population in plan.populations:
        name, found = population.name, statistics[population.name]
        if codes[name].rule == "curve" and codes[name].low == -1 and not population.nonnegative:
            ends = torch.cat([found.lowest, found.highest])[..., None, None]
            middle = activate(population, [ends]).mean(dim=0)
            chosen = middle if fan_outs[name] <= CHEAP_FAN_OUT else found.mean.view(-1, 1, 1)
            centres[name] = chosen.cpu().numpy()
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
