"""Makes a rate-coded network's layers, in the chip's integers.

With source scales s, a unit u and a connection's exponent e, a weight w becomes the mantissa
round(w s / (u 2 ** e)), and a bias b becomes round(b / u).
"""

from dataclasses import replace
from math import floor, log2

import numpy as np
import torch

from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.neurons import (
    Curve,
    ImbalancedIF,
    IntegrateAndFire,
    MaxPool,
    Neuron,
    Product,
    Readout,
)
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Window

from ..calibration.calibrate import Calibration
from ..codes import negative_slope
from ..lowering.model import Population
from ..rounding import round_weights
from .parameters import Parameters
from .units import Load, Units

QUIET_RATE = 0.002
"""The weights of a source that fires less than this are clipped, rather than set a row's unit."""
COARSE_BIAS = 30
"""Where a current's deviation is under this many units, rounding the bias matters."""
CURVE_RANGE, GAIN_RANGE = 32, 256


def column(values: torch.Tensor | np.ndarray) -> np.ndarray:
    array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values
    return array[..., None, None]


def by_source(connection: Connection, weight: torch.Tensor, gains: torch.Tensor) -> torch.Tensor:
    """The weights, times one gain for each channel that they see."""
    groups = connection.weights.groups
    grouped = weight.reshape(groups, -1, *weight.shape[1:])
    return (grouped * gains.view(groups, 1, -1, 1, 1)).reshape(weight.shape)


class LayerBuilder:
    """Makes layers in order, since each needs the scales that its sources ended up with."""

    def __init__(self, calibration: Calibration, parameters: Parameters) -> None:
        self.calibration, self.parameters = calibration, parameters
        self.model, self.settings = parameters.model, parameters.settings
        self.integer = self.settings.weight_bits is not None
        self.sources: dict[str, Input | Layer] = {x.name: x for x in calibration.lowered.inputs}
        self.scales = dict(parameters.scales.inputs)

    def layers(self, populations: tuple[Population, ...]) -> tuple[Layer, ...]:
        return tuple(map(self.layer, populations))

    def layer(self, population: Population) -> Layer:
        layer = self._pool(population) if population.window else self._weighted(population)
        layer = layer if population.centre is None else replace(layer, centre=population.centre)
        self.sources[population.name] = layer = replace(layer, tensor=population.tensor)
        return layer

    def _pool(self, population: Population) -> Layer:
        assert population.window
        name, (pool,) = population.name, population.connections
        self.scales[name] = self.scales[pool.source]
        return Layer(
            name,
            population.shape,
            self._pooling(pool.source, population.window),
            (self._connection(pool, self.model.weights[pool], 0),),
            self._whole(self.model.biases[name]),
            column(self.scales[name]),
        )

    def _pooling(self, source: str, window: Window) -> Neuron:
        return MaxPool(*self.sources[source].spike_range, window)

    def _weighted(self, population: Population) -> Layer:
        name, parameters = population.name, self.parameters
        code, bias = parameters.codes[name], self.model.biases[name]
        weights = {
            each: by_source(
                each, self.model.weights[each], self._seen(each, self.scales[each.source])
            )
            for each in population.connections
        }
        found, headroom = self.calibration.statistics[name], parameters.headroom[name]
        found = found.of_current() if population.kind == "matrix product" else found
        loads = [self._load(*each, found.size) for each in weights.items()]
        choices = Units(population, loads, found, code, self.settings, headroom)
        threshold, units, scale = self._units(choices)
        self.scales[name] = scale
        connections, currents = [], bias / units[..., None, None] + code.lift * threshold
        for load, (each, weight) in zip(loads, weights.items(), strict=True):
            exponent = choices.exponent(load, units[each.port])
            mantissas = weight.div_((units[each.port] * 2.0**exponent).view(-1, 1, 1, 1))
            current, wanted = currents[each.port], mantissas
            current += 0.5 * (exponent < 0)  # The host rounds its current down.
            coarse = (found.currents[each.port].spread / units[each.port]).median() < COARSE_BIAS
            if self.integer and coarse:
                rest = (current - current.round()).mean((1, 2)) / 2.0**exponent
                wanted = mantissas + self._spread_over(each, mantissas, rest)
            rounded = self._round(choices, each, wanted, units[each.port] * 2.0**exponent)
            rounded = self._as_trained(each, mantissas, rounded, choices.top)
            connections.append(self._connection(each, rounded, exponent))
            current += self._shortfall(each, mantissas, rounded).view(-1, 1, 1) * 2.0**exponent
        neuron = self._neuron(population, threshold, units.double().cpu().numpy())
        whole = self._whole(currents)
        return Layer(name, population.shape, neuron, tuple(connections), whole, column(scale))

    def _units(self, choices: Units) -> tuple[int, torch.Tensor, torch.Tensor]:
        """The threshold if there is one, each port's units of current, and the scales."""
        population, code, scales = choices.population, choices.code, self.parameters.scales
        if code.rule in ("if", "imbalanced"):
            threshold, scale = choices.threshold(scales[population.name])
            scale = scales.tied(population.name, scale)
            return threshold, (scale / (threshold * code.gain))[None], scale
        units = torch.stack([choices.free(port) for port in range(len(population.bias))])
        if code.rule == "read-out":
            return 0, units, units[0]
        scale = scales[population.name].maximum(self._least_scale(population, units))
        return 0, units, scales.tied(population.name, scale)

    def _least_scale(self, population: Population, units: torch.Tensor) -> torch.Tensor:
        """A layer has one shift, so a channel with far greater coefficients would take its bits."""
        name, parameters = population.name, self.parameters
        if population.kind == "product":
            gains = units.prod(dim=0)
            return gains / (GAIN_RANGE * (gains / parameters.scales[name]).median())
        pieces = parameters.pieces[name]
        slopes = np.abs([pieces.slope, *pieces.bends]).max(axis=0)
        largest = self.model.tensor(np.abs(pieces.level)).maximum(
            self.model.tensor(slopes) * units[0]
        )
        return largest / (CURVE_RANGE * parameters.codes[name].high)

    def _seen(self, connection: Connection, values: torch.Tensor) -> torch.Tensor:
        """From one value for each of the source's channels to one for each that the weights see."""
        return values[self.parameters.scales.channels[connection]]

    def _rates(self, connection: Connection, values: torch.Tensor) -> torch.Tensor:
        return self._seen(connection, values / self.scales[connection.source])

    def _load(self, connection: Connection, weight: torch.Tensor, size: torch.Tensor) -> Load:
        source, extent = self.sources[connection.source], self.calibration.values[connection.source]
        on_host = isinstance(source, Input) and source.on_host
        spike, groups = source.greatest, connection.weights.groups
        sizes = weight.abs().amax((2, 3), keepdim=True)
        largest = sizes.flatten(1).amax(dim=1)
        levels = self.parameters.trained.get(connection)
        if levels is not None:
            levels = levels.abs().amax((1, 2, 3)).clamp(min=1).to(largest)
        elif isinstance(source, Layer) and not source.is_framed:
            loudness = (self._rates(connection, extent.rms) / (QUIET_RATE * spike)).clamp(max=1)
            loud = by_source(connection, sizes, loudness).flatten(1).amax(dim=1)
            # What reads silent channels alone may have any weights, since training never met them.
            largest = torch.where(loud > 0, loud, largest.minimum(4 * size / spike))
        variances = self._rates(connection, extent.spread).square().view(groups, -1).sum(dim=1)
        variance = variances.repeat_interleave(len(weight) // groups) * weight[0, 0].numel()
        single = isinstance(source, Layer) and self.parameters.codes[source.name].form == "message"
        once = (on_host or single) and not self.settings.remembers
        worst = weight.abs().sum((1, 2, 3)) * spike * connection.pooled
        return Load(
            connection,
            largest,
            variance * connection.pooled**2,
            spike,
            on_host,
            once,
            worst,
            levels,
        )

    def _round(
        self, choices: Units, connection: Connection, mantissas: torch.Tensor, steps: torch.Tensor
    ) -> torch.Tensor:
        """`steps` has the source model's value of a mantissa of 1, for a spike of 1."""
        if not self.integer:
            return mantissas
        scales, top = self._seen(connection, self.scales[connection.source]), choices.top
        seen, pruning = (
            self.calibration.kernels[connection],
            self._pruning(choices, connection, steps),
        )
        return round_weights(mantissas.clamp(-top, top), top, seen, scales, *pruning)

    def _as_trained(
        self, connection: Connection, exact: torch.Tensor, rounded: torch.Tensor, top: int
    ) -> torch.Tensor:
        """The trained integers, in each channel whose range has let it have their unit."""
        if connection not in self.parameters.trained:
            return rounded
        whole = self.parameters.trained[connection].to(exact)
        fits = (exact - whole).abs().amax((1, 2, 3), keepdim=True) < 0.01
        return torch.where(fits, whole.clamp(max=top), rounded)

    def _pruning(
        self, choices: Units, connection: Connection, steps: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        return ()  # A rate code's weights are removed while it is tuned.

    def _shortfall(
        self, connection: Connection, exact: torch.Tensor, rounded: torch.Tensor
    ) -> torch.Tensor:
        return self._mean_current(connection, exact - rounded)

    def _mean_rates(self, connection: Connection) -> torch.Tensor:
        """The mean input that each weight meets."""
        mean, shape = self.calibration.kernels[connection].mean, connection.weights.weight.shape
        mean = mean.repeat_interleave(shape[0] // len(mean), 0).view(shape)
        scales = self._seen(connection, self.scales[connection.source])
        return by_source(connection, mean, 1 / scales)

    def _mean_current(self, connection: Connection, weight: torch.Tensor) -> torch.Tensor:
        """What weights deliver on average. Rounding errors add up there, and a bias can undo it."""
        return (weight * self._mean_rates(connection)).sum((1, 2, 3))

    def _spread_over(
        self, connection: Connection, weight: torch.Tensor, current: torch.Tensor
    ) -> torch.Tensor:
        """The small changes to the weights that deliver this current on average.

        They fall short where few inputs, or ones that vary widely, would make that noisy.
        """
        extent = self.calibration.values[connection.source]
        pull = (weight != 0) * self._mean_rates(connection) / connection.pooled
        noise = 4 * connection.pooled * self._rates(connection, extent.spread).square().mean()
        total = self._mean_current(connection, pull) + noise + 1e-30
        return pull * (current / total).view(-1, 1, 1, 1)

    def _connection(
        self, connection: Connection, weight: torch.Tensor, exponent: int
    ) -> Connection:
        array = (weight.to(torch.int8) if self.integer else weight).contiguous().cpu().numpy()
        return replace(
            connection, weights=replace(connection.weights, weight=array, exponent=exponent)
        )

    def _whole(self, values: torch.Tensor | np.ndarray) -> np.ndarray:
        array = values.detach().cpu().numpy() if isinstance(values, torch.Tensor) else values
        if self.integer:
            return np.rint(array).clip(-(1 << 30), 1 << 30).astype(np.int32)
        return array.astype(np.float32)

    def _neuron(self, population: Population, threshold: int, units: np.ndarray) -> Neuron:
        name, settings = population.name, self.settings
        code = self.parameters.codes[name]
        if code.rule == "read-out":
            return Readout()
        if code.rule == "imbalanced":
            return ImbalancedIF(threshold, round(threshold / (negative_slope(population) or 1)))
        start = self.parameters.initial[name].double().cpu().numpy()
        if code.rule == "if":
            initial = self._whole(column(start * threshold))
            return IntegrateAndFire(
                threshold, settings.reset, initial, settings.decay, settings.refractory
            )
        scale = self.scales[name].double().cpu().numpy()
        if code.rule == "product":
            # Two 23-bit totals, less the preshift, times a 23-bit gain stay within 63 bits.
            preshift, gain = 7, units[0] * units[1] / scale
            shift = min(max(floor(23 - log2(gain.max()) - preshift), 0), 62)
            whole = np.rint(gain * 2.0 ** (shift + preshift)).astype(np.int32)
            return Product(code.low, code.high, preshift, shift, column(whole))
        pieces, unit = self.parameters.pieces[name], units[0]
        terms = [pieces.level / scale, pieces.slope * unit / scale, pieces.bends * unit / scale]
        largest = max(np.abs(term).max(initial=1) for term in (*terms, start))
        shift = floor(30 - log2(largest))
        offset, level, slope, bends = (self._whole(column(t * 2.0**shift)) for t in (start, *terms))
        knots = self._whole(column(pieces.knots / unit))
        return Curve(code.low, code.high, shift, offset, level, slope, knots, bends)
