"""Makes up for the charge that a leak, a refractory period or a reset to zero loses.

How much that is depends on how the input arrives, so it is measured. Each channel's value is fitted
with a line in its input current, and its weights and bias are corrected by that line.
"""

import torch

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch

from ..calibration.calibrate import Calibration
from ..calibration.statistics import SAMPLE_AXES
from ..checking import ideal_values, layer_values
from ..lowering.rates import Values
from ..quantisation.headroom import within_range
from ..quantisation.parameters import Parameters

ROUNDS = 4
PRIOR = 4.0
"""The line starts out as the identity, with the weight of this many values."""


@torch.no_grad()
def match_rates(calibration: Calibration, parameters: Parameters, batches: list[Batch]) -> None:
    teacher, student = calibration.model, parameters.model
    lossy = [
        each for each in student.lowered.populations if parameters.codes[each.name].rule == "if"
    ]
    sizes = {each.name: calibration.statistics[each.name].size.view(-1, 1, 1) for each in lossy}

    def moments(network: Network, engine: Engine) -> Values:
        sums: Values = {}
        for batch in batches:
            actual = layer_values(teacher, network, engine, batch)
            ideal = ideal_values(teacher, actual, batch)
            for name, size in sizes.items():
                top = parameters.scales[name].view(-1, 1, 1) * parameters.codes[name].rate
                x, y = ideal[name] / size, actual[name] / size
                inside = (x > 0) & (ideal[name] < top)
                terms = [(inside * each).sum(SAMPLE_AXES) for each in (1.0, x, y, x * x, x * y)]
                sums[name] = torch.stack(terms) + sums.get(name, 0)
        return sums

    for _ in range(ROUNDS):
        found = within_range(calibration, parameters, moments)
        for population in lossy:
            name, sums = population.name, found[population.name][..., None, None]
            (n, x, y), (xx, xy) = sums[:3] + PRIOR, sums[3:] + 2 * PRIOR
            slope = ((n * xy - x * y) / (n * xx - x * x)).clamp(0.5, 2)
            lift = (y - slope * x) / n * sizes[name]
            student.biases[name] = (student.biases[name] - lift) / slope
            for each in population.connections:
                student.weights[each] = student.weights[each] / slope[..., None]
