"""From a calibrated plan to a network in the chip's integers."""

from collections.abc import Sequence
from dataclasses import replace
from math import floor, log2

import numpy as np
import torch

from neurodeploy_sim.network import Input, Layer, Network
from neurodeploy_sim.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Neuron,
    Product,
    Readout,
)
from neurodeploy_sim.synapses import Connection

from .codes import Code, negative_slope
from .curves import fit_pieces
from .plan import Population
from .rates import RateModel
from .rounding import round_weights
from .scales import Scales, source_channels
from .settings import Settings
from .statistics import LayerStatistics
from .units import Units


def _column(values: torch.Tensor | np.ndarray) -> np.ndarray:
    array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values
    return array[..., None, None]


class Quantiser:
    """Builds the network that the present weights, biases, scales and `initial` potentials make."""

    def __init__(
        self,
        model: RateModel,
        inputs: Sequence[Input],
        statistics: dict[str, LayerStatistics],
        substitutes: dict[Connection, np.ndarray],
        codes: dict[str, Code],
        settings: Settings,
    ) -> None:
        self.model, self.inputs, self.statistics = model, tuple(inputs), statistics
        self.codes, self.settings, self._substitutes = codes, settings, substitutes
        plan, shapes = model.plan, model.plan.shapes
        self.scales = Scales(plan, statistics, codes, settings)
        self._units = Units(inputs, self.scales, statistics, codes, settings)
        self.readout: tuple[int, ...] = ()
        rounds = settings.reset == "subtract" and settings.method != "spiking-yolo"
        self.initial = {
            name: 0.5 * rounds + torch.zeros(shapes[name][0], device=model.device)
            for name in self.scales.logarithms
        }
        self._input_scales = {
            each.name: model.tensor(
                np.full(each.shape[0], each.scale * (1 if each.on_host else each.full_rate))
            )
            for each in inputs
        }
        self._integer = settings.weight_bits is not None
        self._channels = {
            each: torch.tensor(
                source_channels(each.wiring, shapes[each.source])[0], device=model.device
            )
            for each in model.weights
        }
        self._pieces = {
            each.name: fit_pieces(each, statistics[each.name], self._tolerance(each.name))
            for each in plan.populations
            if codes[each.name].rule == "curve"
        }

    def _tolerance(self, name: str) -> np.ndarray:
        """A quarter of what one spike in the whole run stands for."""
        return self.scales[name].cpu().numpy() / self.settings.steps / 4

    @torch.no_grad()
    def build(self) -> Network:
        plan, settings = self.model.plan, self.settings
        layers = tuple(
            self._layer(each)
            if each.centre is None
            else replace(self._layer(each), centre=each.centre)
            for each in plan.populations
        )
        return Network(
            self.inputs,
            layers,
            plan.tail,
            settings.steps,
            settings.longest_run,
            settings.schedule,
            self.readout,
        )

    def _layer(self, population: Population) -> Layer:
        name, code = population.name, self.codes[population.name]
        bias = self.model.biases[name]
        if population.window:
            pool = population.connections[0]
            connection = self._connection(pool, self.model.weights[pool], 0)
            neuron: Neuron = MaxPool(code.low, code.high, population.window)
            return Layer(
                name,
                population.shape,
                neuron,
                (connection,),
                self._whole(bias),
                _column(self.scales[name]),
            )
        weights = {each: self.per_spike(each) for each in population.connections}
        rows = {each: weight.flatten(1).abs().amax(dim=1) for each, weight in weights.items()}
        threshold = 0
        if code.rule in ("if", "imbalanced"):
            threshold = self._units.threshold(population, rows)
            units = (self.scales[name] / (threshold * code.gain))[None]
        else:
            units = torch.stack(
                [self._units.free(population, rows, port) for port in range(len(bias))]
            )
        connections, currents = [], bias / units[..., None, None] + code.lift * threshold
        for each, weight in weights.items():
            unit = units[each.port]
            exponent = self._units.exponent(each, rows[each] / unit)
            mantissas = weight.div_((unit * 2.0**exponent).view(-1, 1, 1, 1))
            rounded = self._round(each, mantissas)
            connections.append(self._connection(each, rounded, exponent))
            lost = self._mean_current(each, mantissas - rounded) * 2.0**exponent
            currents[each.port] += lost.view(-1, 1, 1)
        scale = units[0] if code.rule == "read-out" else self.scales[name]
        neuron = self._neuron(population, threshold, units.double().cpu().numpy())
        return Layer(
            name,
            population.shape,
            neuron,
            tuple(connections),
            self._whole(currents),
            _column(scale),
        )

    def _source_scales(self, name: str) -> torch.Tensor:
        return self._input_scales[name] if name in self._input_scales else self.scales[name]

    def per_spike(self, connection: Connection) -> torch.Tensor:
        """The weights with their source's scales folded in."""
        weight, groups = self.model.weights[connection], connection.weights.groups
        scales = self._source_scales(connection.source)[self._channels[connection]]
        grouped = weight.reshape(groups, -1, *weight.shape[1:])
        return (grouped * scales.view(groups, 1, -1, 1, 1)).reshape(weight.shape)

    def _round(self, connection: Connection, mantissas: torch.Tensor) -> torch.Tensor:
        if not self._integer:
            return mantissas
        scales = self._source_scales(connection.source)[self._channels[connection]]
        return round_weights(mantissas, self._units.top, self._substitutes.get(connection), scales)

    def _mean_current(self, connection: Connection, weight: torch.Tensor) -> torch.Tensor:
        """What weights deliver on average. Rounding errors add up there, and a bias can undo it."""
        source, groups = connection.source, connection.weights.groups
        rates = self.statistics[source].mean / self._source_scales(source)
        sums = weight.sum((2, 3)).view(groups, -1, weight.shape[1])
        seen = rates[self._channels[connection]].view(groups, -1, 1)
        return connection.pooled * (sums @ seen).flatten()

    def _connection(
        self, connection: Connection, weight: torch.Tensor, exponent: int
    ) -> Connection:
        array = (weight.to(torch.int8) if self._integer else weight).contiguous().cpu().numpy()
        return replace(
            connection, weights=replace(connection.weights, weight=array, exponent=exponent)
        )

    def _whole(self, values: torch.Tensor | np.ndarray) -> np.ndarray:
        array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values
        if self._integer:
            return np.rint(array).clip(-(1 << 30), 1 << 30).astype(np.int32)
        return array.astype(np.float32)

    def _neuron(self, population: Population, threshold: int, units: np.ndarray) -> Neuron:
        name, code, settings = population.name, self.codes[population.name], self.settings
        if code.rule == "read-out":
            return Readout()
        if code.rule == "imbalanced":
            return ImbalancedIF(threshold, round(threshold / (negative_slope(population) or 1)))
        if code.rule == "if":
            initial = self._whole(_column(self.initial[name] * threshold))
            return IntegrateAndFire(
                threshold, settings.reset, initial, settings.decay, settings.refractory
            )
        scale = self.scales[name].double().cpu().numpy()
        if code.rule == "product":
            # Two 23-bit totals, less the preshift, times a 23-bit gain stay within 63 bits.
            preshift, gain = 7, units[0] * units[1] / scale
            shift = min(max(floor(23 - log2(gain.max()) - preshift), 0), 62)
            whole = np.rint(gain * 2.0 ** (shift + preshift)).astype(np.int32)
            return Product(code.low, code.high, preshift, shift, _column(whole))
        pieces, unit = self._pieces[name], units[0]
        terms = [pieces.level / scale, pieces.slope * unit / scale, pieces.bends * unit / scale]
        start = self.initial[name].double().cpu().numpy()
        largest = max(np.abs(term).max(initial=1) for term in (*terms, start))
        shift = floor(30 - log2(largest))
        offset, level, slope, bends = (
            self._whole(_column(t * 2.0**shift)) for t in (start, *terms)
        )
        knots = self._whole(_column(pieces.knots / unit))
        return Curve(code.low, code.high, shift, offset, level, slope, knots, bends)
