"""What tuning may change, in units that let one learning rate suit every layer."""

from typing import Any

import torch

from neurodeploy_sim.core.synapses import Connection

from ..calibration.calibrate import Calibration
from ..quantisation.layers import by_source
from ..quantisation.parameters import Parameters
from .budget import MAX_BATCH, Budget

WEIGHT_RATE, CHANNEL_RATE = 0.012, 0.02
"""Learning rates for each unit of relative error that the layers start with."""
SCALE_RATE, INITIAL_RATE = 0.015, 0.06
USUAL_FAN_IN = 288


def _step_sizes(connection: Connection, weight: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Adam moves all of a neuron's weights at once, so with more of them each must move less.

    The steps are alike for one spike of any source. Synapses that the model lacks stay absent.
    """
    typical = by_source(connection, weight, scales).square().mean((1, 2, 3), keepdim=True).sqrt()
    sizes = typical * min(USUAL_FAN_IN / weight[0].numel(), 1) ** 0.5 * (weight != 0)
    return by_source(connection, sizes, 1 / scales)


class Adjustments:
    """Changes to the weights, and to each channel's gain and bias, on top of the source model's."""

    def __init__(self, calibration: Calibration, parameters: Parameters) -> None:
        self.calibration, self.parameters, model = calibration, parameters, parameters.model
        self._populations = [each for each in model.lowered.populations if not each.window]
        self._weights = {c: model.weights[c] for p in self._populations for c in p.connections}
        self._biases = dict(model.biases)
        self._sizes = {
            each: _step_sizes(each, weight, self._source_scales(each))
            * (each not in parameters.trained)
            for each, weight in self._weights.items()
        }
        self._changes = {
            each: torch.zeros_like(w).requires_grad_() for each, w in self._weights.items()
        }
        self._channels = {
            each.name: torch.zeros(2, each.shape[0], 1, 1, device=model.device).requires_grad_()
            for each in self._populations
        }

    def _source_scales(self, connection: Connection) -> torch.Tensor:
        scales = self.parameters.scales
        return scales[connection.source][scales.channels[connection]].detach()

    def groups(self, error: float, budget: Budget) -> list[dict[str, Any]]:
        """The optimiser's parameters. Smaller batches are noisier, and take smaller steps."""
        parameters, pace = self.parameters, (budget.batch / MAX_BATCH) ** 0.5
        groups: list[dict[str, Any]] = [
            {"params": list(self._changes.values()), "lr": WEIGHT_RATE * error * pace},
            {"params": list(self._channels.values()), "lr": CHANNEL_RATE * error * pace},
        ]
        if parameters.settings.exact:  # The gradient does not see what a lossy neuron loses.
            scales = [each.requires_grad_() for each in parameters.scales.logarithms.values()]
            groups.append({"params": scales, "lr": SCALE_RATE * pace})
        if budget.timing:
            potentials = [each.requires_grad_() for each in parameters.initial.values()]
            groups.append({"params": potentials, "lr": INITIAL_RATE})
        return groups

    def apply(self) -> None:
        model = self.parameters.model
        for population in self._populations:
            name = population.name
            gain, shift = self._channels[name]
            gain = gain.exp()
            for each in population.connections:
                changed = torch.addcmul(self._weights[each], self._sizes[each], self._changes[each])
                model.weights[each] = changed * gain[..., None]
            spreads = torch.stack([x.spread for x in self.calibration.statistics[name].currents])
            model.biases[name] = self._biases[name] * gain + shift * spreads[..., None, None]

    @torch.no_grad()
    def prune(self, progress: float) -> None:
        """Remove that much of each layer's `sparsity`: the weights that a spike moves least.

        Shortcuts, depthwise kernels, the first layer and the read-out are small, and are spared.
        """
        model = self.parameters.model
        for population in self._populations:
            share = progress * self.parameters.codes[population.name].sparsity
            each = max(population.connections, key=lambda each: each.weights.weight.size)
            small = each.source in self.parameters.scales.inputs or each.weights.groups > 1
            if small or population.kind == "read-out" or not share:
                continue
            effect = by_source(each, model.weights[each], self._source_scales(each)).abs()
            effect /= effect.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-30
            kept = effect > effect.flatten().kthvalue(max(int(share * effect.numel()), 1)).values
            self._weights[each] = self._weights[each] * kept
            self._sizes[each] = self._sizes[each] * kept
