"""Where tuning starts: with an allowance for the time that spikes take to get going.

A neuron must charge before it fires, so a deep layer's input lags behind its bias, which is there
from the first step. Left alone it fires on its bias, and a binary neuron cannot take that back.
Long tuning finds initial potentials that hold the bias back, and wider ranges in which to catch up.
Both grow with the depth, and starting from them spares most of the rounds.
"""

from ..quantisation.parameters import Parameters

LAG = 0.25
"""The steps that each layer adds."""
LONGEST_LAG = 1 / 6
"""As a share of the steps: no layer can wait for most of the run."""
LEAD = 0.8
"""The steps by which the first layers do best to run ahead of their bias."""
CAUTION, WIDENING = 0.1, 0.04
"""For each step of lag: the spikes by which a potential starts lower, and the range's growth."""
GREATEST_BIAS = 0.5
"""In spikes a step. Holding back more than this would itself make neurons fire."""


def allow_for_lag(parameters: Parameters, unipolar: set[str]) -> None:
    populations, depths = parameters.model.lowered.populations, dict[str, int]()
    for each in populations:
        before = max(depths.get(connection.source, -1) for connection in each.connections)
        depths[each.name] = before + (not each.window and not each.compares)
    pace = min(LAG, LONGEST_LAG * parameters.settings.steps / max(*depths.values(), 1))
    for each in populations:
        name, scales = each.name, parameters.scales
        if name not in unipolar or depths[name] < 1:
            continue
        lag = pace * depths[name]
        scales.logarithms[name] = scales.logarithms[name] + WIDENING * lag
        if not each.compares:
            bias = parameters.model.biases[name][0].mean((1, 2)) / scales[name]
            held = (lag - LEAD) * bias.clamp(-GREATEST_BIAS, GREATEST_BIAS)
            parameters.initial[name] = parameters.initial[name] - CAUTION * lag - held
