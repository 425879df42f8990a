"""Splits each layer's own error by cause, and shares the output's error out among those parts.

A layer's own error is what its spikes say, less what the source model's layer makes of the same
input spikes. Adding every layer's own error to the source model gives the spiking network's output
exactly. The gradient along the way there says how much of the output's error each part brings.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import torch

from neurodeploy.conversion.checking import ideal_values
from neurodeploy.conversion.codes import Code, choose_codes
from neurodeploy.conversion.currents import input_rates, layer_currents, layer_rates
from neurodeploy.conversion.lowering.model import LoweredModel
from neurodeploy.conversion.lowering.rates import RateModel, Values
from neurodeploy.conversion.settings import Settings
from neurodeploy.results.totals import Totals, moments
from neurodeploy.runtime.backends import engine_for
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch

from .steady import asked_rate, in_whole_spikes, tensor

CAUSES = ("clipping", "rounding", "weights", "timing")
BINS = 48
PLOTTED_VALUES = 50_000

_ALONG_THE_WAY = (0.5 - 0.5 / 3**0.5, 0.5 + 0.5 / 3**0.5)
"""Gauss's two points, which integrate the gradient from no error to all of it."""


class Attribution:
    """`sizes` has the mean square of each of the source model's outputs."""

    def __init__(
        self,
        lowered: LoweredModel,
        network: Network,
        settings: Settings,
        steps: int,
        sizes: Sequence[float],
    ) -> None:
        self.network, self.steps, self.sizes = network, steps, sizes
        self.window = network.readout_weights(steps)
        self.source = RateModel(lowered)
        pairs = zip(lowered.populations, network.layers, strict=True)
        self.layers = {population.name: layer for population, layer in pairs}
        self.codes = {} if settings.exact else choose_codes(lowered, replace(settings, layers={}))
        self.densities = Densities()

    def measure(self, batch: Batch) -> Totals:
        """Sums for each layer, under keys of a figure's name and the layer's."""
        sent = layer_rates(self.network, engine_for(self.network, "cpu"), batch, self.steps)
        rates = {name: sent[layer.name] for name, layer in self.layers.items()}
        totals: Totals = {}
        with torch.no_grad():
            wanted = self.source(batch)
            actual = {name: rates[name] * tensor(each.scale) for name, each in self.layers.items()}
            parts = self._own_errors(batch, rates, actual, totals)
            own = {name: reduce(torch.add, each) for name, each in parts.items()}
            outputs = self.source.outputs(wanted)
        for name, layer in self.layers.items():
            centred = wanted.pop(name), actual.pop(name)
            totals["missed", layer.name] = int(((centred[0] != 0) & (centred[1] == 0)).sum())
            ann, snn = (each.numpy() + layer.centre for each in centred)
            totals["moments", layer.name] = moments(ann, snn)
            totals["density", layer.name] = self.densities.count(layer.name, ann, snn)
            squares = [float(part.square().sum()) for part in (*parts[name], own[name])]
            totals["squares", layer.name] = np.array(squares)
        return totals | self._costs(batch, parts, own, outputs)

    def _own_errors(
        self, batch: Batch, rates: Values, actual: Values, totals: Totals
    ) -> dict[str, list[torch.Tensor]]:
        """In the order of `CAUSES`, and in the source model's units."""
        ideal, parts = ideal_values(self.source, actual, batch), {}
        network, sent = self.network, input_rates(self.network, batch)
        sent |= {layer.name: rates[name] for name, layer in self.layers.items()}
        for each in self.source.lowered.populations:
            name, layer = each.name, self.layers[each.name]
            currents = layer_currents(layer, sent, tensor(layer.bias))
            if network.is_integer and all(map(network.on_host, layer.connections)):
                currents = [current.floor() for current in currents]  # As the host rounds.
            asked = asked_rate(layer, each, self.codes.get(name, Code("if")), currents)
            possible, scale = asked.clamp(*layer.neuron.rate_range), tensor(layer.scale)
            whole = (
                rates[name] if layer.is_framed else in_whole_spikes(layer, possible, self.window)
            )
            totals["saturated", layer.name] = int((asked != possible).sum())
            parts[name] = [
                (possible - asked) * scale,
                (whole - possible) * scale,
                asked * scale - ideal.pop(name),
                (rates[name] - whole) * scale,
            ]
        return parts

    def _costs(
        self,
        batch: Batch,
        parts: dict[str, list[torch.Tensor]],
        own: Values,
        outputs: list[torch.Tensor],
    ) -> Totals:
        """What each part adds to the outputs' relative squared error, summed over the samples."""
        costs = {name: np.zeros(len(CAUSES)) for name in parts}
        for share in _ALONG_THE_WAY:
            added = {name: share * error for name, error in own.items()}
            gradients = self._gradients(batch, added, outputs)
            for name, gradient in zip(parts, gradients, strict=True):
                costs[name] += [float((gradient * part).nansum()) for part in parts[name]]
        return {
            ("costs", self.layers[name].name): cost / len(_ALONG_THE_WAY)
            for name, cost in costs.items()
        }

    def _gradients(
        self, batch: Batch, added: Values, outputs: list[torch.Tensor]
    ) -> Sequence[torch.Tensor]:
        leaves = [each.requires_grad_() for each in added.values()]
        values = self.source(batch, lambda each, _, value: value + added[each.name])
        compared = zip(self.source.outputs(values), outputs, self.sizes, strict=True)
        errors = [len(got) * (got - ann).square().mean() / size for got, ann, size in compared]
        return torch.autograd.grad(torch.stack(errors).mean(), leaves, materialize_grads=True)


class Densities:
    """Counts by the SNN's value (rows) and the source's, over the first batch's range of that."""

    def __init__(self) -> None:
        self.ranges: dict[str, tuple[float, float]] = {}

    def count(self, name: str, ann: np.ndarray, snn: np.ndarray) -> np.ndarray:
        size = ann.size
        places = np.random.default_rng(0).choice(size, min(size, PLOTTED_VALUES), replace=False)
        rows, columns = (each.flat[places] for each in (snn, ann))
        low, high = self.ranges.setdefault(name, (min(columns.min(), 0), max(columns.max(), 1e-9)))
        rows, columns = (
            ((each - low) / (high - low) * BINS).clip(0, BINS - 1).astype(int)
            for each in (rows, columns)
        )
        return np.bincount(rows * BINS + columns, minlength=BINS**2).reshape(BINS, BINS)
