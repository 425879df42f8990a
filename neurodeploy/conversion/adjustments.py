"""What tuning may change, in units that let one learning rate suit every layer."""

from typing import Any

import torch

from .effort import MAX_BATCH, Effort
from .quantise import Quantiser

WEIGHT_RATE, CHANNEL_RATE = 0.012, 0.02
"""Learning rates for each unit of relative error that the layers start with."""
SCALE_RATE, INITIAL_RATE = 0.015, 0.06
USUAL_FAN_IN = 288


def _step_sizes(weight: torch.Tensor) -> torch.Tensor:
    """Adam moves all of a neuron's weights at once, so with more of them each must move less.

    Synapses that the model lacks stay absent.
    """
    typical = weight.square().mean((1, 2, 3), keepdim=True).sqrt()
    return typical * min(USUAL_FAN_IN / weight[0].numel(), 1) ** 0.5 * (weight != 0)


class Adjustments:
    """Changes to the weights, and to each channel's gain and bias, on top of the source model's."""

    def __init__(self, quantiser: Quantiser) -> None:
        self.quantiser, model = quantiser, quantiser.model
        self._populations = [each for each in model.plan.populations if not each.window]
        self._weights = {c: model.weights[c] for p in self._populations for c in p.connections}
        self._biases = dict(model.biases)
        self._sizes = {each: _step_sizes(weight) for each, weight in self._weights.items()}
        self._changes = {
            each: torch.zeros_like(w).requires_grad_() for each, w in self._weights.items()
        }
        self._channels = {
            each.name: torch.zeros(2, each.shape[0], 1, 1, device=model.device).requires_grad_()
            for each in self._populations
        }

    def groups(self, error: float, effort: Effort) -> list[dict[str, Any]]:
        """The optimiser's parameters. Smaller batches are noisier, and take smaller steps."""
        quantiser, pace = self.quantiser, (effort.batch / MAX_BATCH) ** 0.5
        groups: list[dict[str, Any]] = [
            {"params": list(self._changes.values()), "lr": WEIGHT_RATE * error * pace},
            {"params": list(self._channels.values()), "lr": CHANNEL_RATE * error * pace},
        ]
        if quantiser.settings.exact:  # The gradient does not see what a lossy neuron loses.
            scales = [each.requires_grad_() for each in quantiser.scales.logarithms.values()]
            groups.append({"params": scales, "lr": SCALE_RATE * pace})
        if effort.timing:
            potentials = [each.requires_grad_() for each in quantiser.initial.values()]
            groups.append({"params": potentials, "lr": INITIAL_RATE})
        return groups

    def apply(self) -> None:
        model = self.quantiser.model
        for population in self._populations:
            gain, shift = self._channels[population.name]
            gain = gain.exp()
            for each in population.connections:
                changed = torch.addcmul(self._weights[each], self._sizes[each], self._changes[each])
                model.weights[each] = changed * gain[..., None]
            spread = self.quantiser.statistics[population.name].spread.view(-1, 1, 1)
            model.biases[population.name] = self._biases[population.name] * gain + shift * spread

    @torch.no_grad()
    def prune(self, share: float) -> None:
        """Remove that share of each connection's weights: those that a spike moves least.

        Shortcuts, depthwise kernels, the first layer and the read-out are small, and are spared.
        """
        inputs = {source.name for source in self.quantiser.inputs}
        for population in self._populations:
            each = max(population.connections, key=lambda each: each.weights.weight.size)
            if each.source in inputs or population.kind == "read-out" or each.weights.groups > 1:
                continue
            effect = self.quantiser.per_spike(each).abs()
            effect /= effect.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-30
            kept = effect > effect.flatten().kthvalue(max(int(share * effect.numel()), 1)).values
            self._weights[each] = self._weights[each] * kept
            self._sizes[each] = self._sizes[each] * kept
