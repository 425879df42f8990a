"""Finds the channels of a framed network that cost more than they are worth."""

from math import prod

import torch

from ..calibration.calibrate import Calibration
from ..calibration.statistics import RARE
from ..channels import families, is_depthwise
from ..codes import Code
from .precision import event_cost, outcome
from .scales import Scales

CHANNEL_HARM = 4
"""Of many channels, those that look least useful on few samples are the most underrated."""
NEURON_COST = {"weighted": 20, "message": 8}
"""About so many additions a neuron."""


def idle_channels(
    calibration: Calibration, scales: Scales, codes: dict[str, Code], prices: dict[str, float]
) -> dict[str, torch.Tensor]:
    """A channel goes if its mean would do for its readers, at the price of all that it causes."""
    lowered, statistics = calibration.lowered, calibration.statistics
    idle: dict[str, torch.Tensor] = {}
    populations, readers = {each.name: each for each in lowered.populations}, lowered.readers
    events = {
        name: outcome(statistics[name], codes[name], scales[name])[1] * event_cost(codes[name])
        for name in scales.owners
    }
    for family in families(lowered.populations, lowered.shapes, lowered.tail.inputs):
        balance = torch.zeros(lowered.shapes[min(family)][0], device=calibration.model.device)
        for name in sorted(family):
            found, work = statistics[name], NEURON_COST[codes[name].form or "message"]
            for each in populations[name].connections:
                if each.source in events and not is_depthwise(each):
                    work += each.weights.weight[0].size * each.pooled * events[each.source].mean()
            cost = work * prod(lowered.shapes[name][1:]) + events[name] * calibration.reach[name]
            balance += prices[name] * cost
            if not all(is_depthwise(each) for _, each in readers[name]):
                near = found.currents[0].highest + 2 * found.currents[0].spread > 0
                variance = found.value.spread**2 + RARE * near * found.size**2
                balance -= CHANNEL_HARM * (found.saliency + found.sensitivity * variance)
        idle |= dict.fromkeys(family, balance > balance.quantile(0.25).clamp(min=0))
    return idle
