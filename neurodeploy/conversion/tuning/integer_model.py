"""A finished network with trainable weights and biases.

Its values are those of real spikes. Gradients pass straight through the rounding of weights, and
through each neuron along the slope of its steady rate.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from neurodeploy.ann.ops import MaxPooling
from neurodeploy.cost.prices import CostModel
from neurodeploy.cost.snn_counts import synapse_event
from neurodeploy_sim.core.collective_neurons import Collective
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.synapses import Connection

from ..calibration.statistics import SAMPLE_AXES
from ..currents import input_rates, layer_currents, mantissas_of
from ..lowering.rates import Values, deliver
from ..quantisation.collectives import unrounded
from .adjustments import USUAL_FAN_IN

WEIGHT_RATE, BIAS_RATE = 0.0015, 0.0007
"""Learning rates, as shares of a neuron's usual weight and of its current's deviation."""
SLOPE_SPAN = 0.1
"""A neuron's slope is taken across this many deviations of its current, to either side."""


def _straight(actual: torch.Tensor, smooth: torch.Tensor) -> torch.Tensor:
    return actual + (smooth - smooth.detach())


def _tensor(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32)


class IntegerModel:
    """Synapses that the network lacks stay absent, and shortcuts and pools stay as they are."""

    def __init__(self, network: Network, top: int) -> None:
        self.start, self.top = network, top
        self.mantissas = {each: mantissas_of(each) for _, each in network.connections}
        self.biases = {x: torch.tensor(x.bias, dtype=torch.float64) for x in network.layers}
        self._means = Values()
        self.strides: dict[Any, torch.Tensor] = {}
        for each, weight in self.mantissas.items():
            if not each.weights.is_diagonal:
                usual = weight.square().mean((1, 2, 3), keepdim=True).sqrt()
                share = WEIGHT_RATE * min(USUAL_FAN_IN / weight[0].numel(), 1) ** 0.5
                self.strides[each] = share * usual * (weight != 0)
        self.changes = {
            key: torch.zeros_like(x).requires_grad_() for key, x in self.strides.items()
        }
        self._present: dict[Connection, torch.Tensor] = {}
        for layer in network.layers:
            if not layer.neuron.pool:
                self.changes[layer] = torch.zeros(*layer.bias.shape[:2], 1, 1, requires_grad=True)

    def _weight(self, connection: Connection) -> torch.Tensor:
        weight = self.mantissas[connection]
        if connection not in self.strides:
            return weight
        weight = torch.addcmul(weight, self.strides[connection], self.changes[connection])
        return _straight(weight.detach().round().clamp(-self.top, self.top), weight)

    def _bias(self, layer: Layer) -> torch.Tensor:
        change = self.strides[layer] * self.changes[layer] if layer in self.strides else 0
        return self.biases[layer] + change

    @torch.no_grad()
    def network(self) -> Network:
        def rounded(each: Connection) -> Connection:
            weight = self._weight(each).to(torch.int8).numpy()
            return replace(each, weights=replace(each.weights, weight=weight))

        layers = (
            replace(
                layer,
                connections=tuple(map(rounded, layer.connections)),
                bias=self._bias(layer).round().int().numpy(),
            )
            for layer in self.start.layers
        )
        return replace(self.start, layers=tuple(layers))

    @torch.no_grad()
    def prune(self, share: float, optimiser: torch.optim.Adam) -> None:
        """Save this share of the synapses' energy, with the weights that do least for their cost.

        The energy's gradient says what each costs, and the loss's mean square what it is good for.
        Biases take over what the weights delivered on average.
        """
        harms, savings = {}, {}
        for each, present in self._present.items():
            if each in self.strides and present.grad is not None:
                squares = optimiser.state[self.changes[each]]["exp_avg_sq"]
                harms[each] = squares * (self._weight(each) / (self.strides[each] + 1e-30)) ** 2
                savings[each] = present.grad * present
        if not harms:
            return
        ratios = {each: (harms[each] / savings[each]).nan_to_num(torch.inf) for each in harms}
        ranked, order = torch.cat([each.flatten() for each in ratios.values()]).sort()
        saved = torch.cat([each.flatten() for each in savings.values()])[order].double().cumsum(0)
        limit = ranked[torch.searchsorted(saved, share * saved[-1])]
        for layer, each in self.start.connections:
            if each in ratios:
                gone = ratios[each] < limit
                lost = self._weight(each) * gone * 2.0**each.weights.exponent
                mean = deliver(each, lost, self._means[each.source]).mean(SAMPLE_AXES)
                self.biases[layer][each.port] += mean.view(-1, 1, 1)
                self.mantissas[each][gone] = self.strides[each][gone] = 0

    def _smooth(self, layer: Layer, currents: list[torch.Tensor]) -> torch.Tensor:
        """Something with the gradient of the layer's rates."""
        currents = list(torch.broadcast_tensors(*currents))  # A port may have a bias alone.
        neuron, plain = layer.neuron, [each.detach() for each in currents]
        if neuron.pool:
            return MaxPooling(neuron.pool).apply(torch, currents[0])
        spreads = torch.stack([x.std(SAMPLE_AXES, correction=0) for x in plain])[..., None, None]
        self.strides.setdefault(layer, BIAS_RATE * spreads)
        if isinstance(neuron, Collective):
            return unrounded(neuron, currents[0])
        smooth, (low, high) = torch.zeros(()), neuron.rate_range
        for port, span in enumerate((SLOPE_SPAN * spreads).clamp(min=1)):
            below, above = (
                neuron.steady_rate(
                    [(x + way * span * (n == port)).numpy() for n, x in enumerate(plain)]
                )
                .clip(low, high)
                .astype(np.float32)
                for way in (-1, 1)
            )
            smooth = smooth + torch.from_numpy(above - below) / (2 * span) * currents[port]
        return smooth

    def _spikes(self, layer: Layer, rates: torch.Tensor) -> torch.Tensor:
        """About as many as its neurons send, on average over the samples."""
        size = rates.abs()
        if getattr(layer.neuron, "weighted", False):
            return (2.5 * size).log1p().mean(0, keepdim=True) / 2
        count = size if layer.greatest == 1 else size / (size + 2)
        return count.mean(0, keepdim=True) * (1 if layer.is_framed else self.start.steps)

    def __call__(
        self, batch: Batch, rates: Values, cost: CostModel
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """The outputs, and the synapses' picojoules. `rates` are those of `network()`."""
        network, spikes, energy = self.start, Values(), torch.zeros(())
        values = input_rates(network, batch)
        for layer in network.layers:
            weights = {each: self._weight(each) for each in layer.connections}
            currents = layer_currents(layer, values, self._bias(layer).float(), weights.__getitem__)
            for each, weight in weights.items():
                if each.source in spikes:
                    present = self._present[each] = (weight.detach() != 0).float().requires_grad_()
                    events = deliver(each, present, spikes[each.source]).sum()
                    energy = energy + cost.price(synapse_event(network, each)) * events
            values[layer.name] = _straight(rates[layer.name], self._smooth(layer, currents))
            spikes[layer.name] = self._spikes(layer, values[layer.name])
            mean = rates[layer.name].mean(0, keepdim=True)
            self._means[layer.name] = self._means.get(layer.name, mean).lerp(mean, 0.1)
        scales = {layer.name: layer.scale for layer in network.layers}
        read = [values[name] * _tensor(scales[name]) for name in network.tail.inputs]
        return network.tail.run(torch, read), energy
