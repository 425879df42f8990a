"""Makes a one-message network of stock neurons. A population becomes a few layers, its stages.

The first stage sums the weights' current and scales it to a number n. A relay needs no more, and a
product multiplies two such stages. An activation has a comparator for each knot, whose spikes
switch a multiplier's inputs to those of the piece that n lies in: slope (n + level / slope). Where
a piece is flat and not at zero, as a ReLU6's top is, an adder brings the level instead.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from neurodeploy_sim.core.formats import EXPONENTS
from neurodeploy_sim.core.frame_neurons import Total
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.neurons import Neuron
from neurodeploy_sim.core.stock_neurons import (
    GREATEST_STOCK,
    MOST_SHIFT,
    Adder,
    Comparator,
    Multiplier,
    StockNeuron,
)
from neurodeploy_sim.core.synapses import Connection, Conv

from ..calibration.calibrate import Calibration
from ..lowering.model import STAGE, Population
from .frame_layers import FrameLayerBuilder
from .layers import column
from .parameters import Parameters
from .precision import band_of, outcome
from .units import FRAME_HEADROOM, Load, Units

GREATEST_SENT = GREATEST_STOCK // 2
"""What weights read stays below this, so that their worst sum fits 32 bits."""
GAIN_UNIT = 1 << MOST_SHIFT
SLOPE_BITS = 12
ONE_MESSAGE = False, False
"""A sender's `remembers` and `weighted`."""
INNER = *ONE_MESSAGE, -GREATEST_STOCK, GREATEST_STOCK, 0
"""How a stage sends that only later stages read."""

Terms = dict[Layer | None, Any]
"""A port's input: each earlier stage's weight and, for None, the bias. One, or one a channel."""


class StockLayerBuilder(FrameLayerBuilder):
    """`stages` has the layers that come before each population's own."""

    def __init__(self, calibration: Calibration, parameters: Parameters) -> None:
        super().__init__(calibration, parameters)
        self.stages: dict[str, list[Layer]] = {}
        self._firsts: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}
        """The gains and the scales of each port's first stage."""

    def layers(self, populations: tuple[Population, ...]) -> tuple[Layer, ...]:
        own = super().layers(populations)
        return tuple(each for layer in own for each in (*self.stages[layer.name], layer))

    def _load(self, connection: Connection, weight: torch.Tensor, size: torch.Tensor) -> Load:
        """Only neurons round: Lava's `Conv` ignores exponents, so it shows nothing of a chip's."""
        load = super()._load(connection, weight, size)
        return replace(load, rounded_once=load.on_host)

    def _units(self, choices: Units) -> tuple[int, torch.Tensor, torch.Tensor]:
        """A unit is a whole gain times a first stage's scale, over `GAIN_UNIT`."""
        population, found, name = choices.population, choices.found, choices.population.name
        units = torch.stack([choices.free(port) for port in range(len(population.bias))])
        if population.kind == "read-out":
            return 0, units, units[0]
        room, scales = FRAME_HEADROOM * choices.headroom, self.parameters.scales
        scale = scales[name].maximum(room * found.value.peak.maximum(found.size) / GREATEST_SENT)
        # A gain has 16 bits with its sign.
        peaks = torch.stack([each.peak for each in found.currents])
        firsts = (room * peaks / GREATEST_STOCK).maximum(2.001 * units)
        if population.kind == "product":
            scale = scales.tied(name, scale.maximum(firsts.prod(dim=0)))
            spare = scale / firsts.prod(dim=0)
            firsts = firsts * (spare / 2 ** spare.min().log2().floor().clamp(0, MOST_SHIFT)).sqrt()
        else:
            steepest = self._steepest(name)
            first = (scale / steepest).maximum(firsts[0])
            # A finer scale costs a few events, where a coarser unit would cost the weights' bits.
            first = GAIN_UNIT * units[0] / (GAIN_UNIT * units[0] / first).ceil()
            scale = scales.tied(name, first * steepest)
            firsts = (scale / steepest)[None]
        gains = (GAIN_UNIT * units / firsts - 0.01).ceil().clamp(min=1)
        self._firsts[name] = gains, firsts
        return 0, gains * firsts / GAIN_UNIT, scale

    def _outcome(self, name: str) -> tuple[torch.Tensor, ...]:
        """The dead band is applied to whole numbers, and a product's are rounded down."""
        found, code = self.calibration.statistics[name], self.parameters.codes[name]
        return outcome(found, code, self.scales[name], 0 if code.rule == "product" else 0.5)

    def _steepest(self, name: str) -> torch.Tensor:
        slopes = np.abs(self.parameters.pieces[name].slopes).max(axis=0)
        return self.model.tensor(np.where(slopes > 1e-6, slopes, 1))

    def _neuron(self, population: Population, threshold: int, units: np.ndarray) -> Neuron:
        if population.kind == "read-out":
            return Total(False)
        return Multiplier(*INNER, MOST_SHIFT)

    def _weighted(self, population: Population) -> Layer:
        whole, name = super()._weighted(population), population.name
        stages = self.stages[name] = []
        if population.kind == "read-out":
            return whole
        for port, (gain, scale) in enumerate(zip(*self._firsts[name], strict=True)):
            # The shift rounds down, so half a number is added first.
            bias = whole.bias[port] + self._whole(column(GAIN_UNIT / 2 / gain))
            stages.append(
                replace(
                    whole,
                    name=f"{name}{STAGE}{port + 1}",
                    connections=tuple(
                        replace(x, port=0) for x in whole.connections if x.port == port
                    ),
                    bias=np.stack(np.broadcast_arrays(bias, self._whole(column(gain)))),
                    scale=column(scale),
                )
            )
        if population.kind == "product":
            self._multiply(population)
        elif population.activation:
            self._activate(population)
        last = stages.pop()
        assert isinstance(last.neuron, StockNeuron)
        band = band_of(self.parameters.codes[name])
        neuron = replace(last.neuron, low=-GREATEST_SENT, high=GREATEST_SENT, band=band)
        return replace(last, name=name, neuron=neuron, scale=whole.scale)

    def _multiply(self, population: Population) -> None:
        name = population.name
        first, second = self.stages[name]
        scale = column(self.scales[name])
        shift = round(float(np.log2(scale / (first.scale * second.scale)).mean()))
        self._add_stage(name, Multiplier(*INNER, shift), [{first: 1}, {second: 1}], scale)
        if population.centre is not None:
            terms = {self.stages[name][-1]: 1, None: -(population.centre / scale).ravel()}
            self._add_stage(name, Adder(*INNER), [terms], scale)

    def _activate(self, population: Population) -> None:
        name, pieces = population.name, self.parameters.pieces[population.name]
        (number,), scale = self.stages[name], column(self.scales[name])
        knots = np.floor(pieces.knots / number.scale.ravel()).clip(-GREATEST_STOCK, GREATEST_STOCK)
        binary = Comparator(*ONE_MESSAGE, 0, 1, 0)
        passed = [self._add_stage(name, binary, [{number: 1, None: -x}], scale) for x in knots]

        def by_piece(values: np.ndarray) -> Terms:
            jumps = np.diff(np.rint(values), axis=0)
            return {None: values[0], **dict(zip(passed, jumps, strict=True))}

        slopes = np.rint(pieces.slopes * (number.scale / scale).ravel() * (1 << SLOPE_BITS))
        whole = slopes % (1 << SLOPE_BITS) == 0
        levels = pieces.levels / scale.ravel() + 0.5 * ~whole  # The shift rounds down.
        shifts = levels / np.where(slopes, slopes, np.inf) * (1 << SLOPE_BITS)
        adds = np.rint(levels * (slopes == 0)).any() or np.abs(shifts).max() > GREATEST_STOCK
        shift = 0 if whole.all() else SLOPE_BITS
        ports = [
            {number: 1} | ({} if adds else by_piece(shifts)),
            by_piece(slopes / (1 << SLOPE_BITS - shift)),
        ]
        product = self._add_stage(name, Multiplier(*INNER, shift), ports, scale)
        if adds:
            self._add_stage(name, Adder(*INNER), [{product: 1} | by_piece(levels)], scale)

    def _add_stage(self, name: str, neuron: Neuron, ports: list[Terms], scale: np.ndarray) -> Layer:
        stages = self.stages[name]
        channels = np.zeros(stages[0].shape[0])
        connections = tuple(
            Connection(source.name, weights, port=port)
            for port, terms in enumerate(ports)
            for source, values in terms.items()
            if source
            for weights in self._diagonals(np.rint(channels + values))
        )
        bias = self._whole(column(np.stack([channels + terms.get(None, 0) for terms in ports])))
        label = f"{name}{STAGE}{len(stages) + 1}"
        stages.append(Layer(label, stages[0].shape, neuron, connections, bias, scale))
        return stages[-1]

    def _diagonals(self, values: np.ndarray) -> list[Conv]:
        """Weights that add up to these whole numbers, one a channel."""
        bits, parts = self.settings.formats.weight_bits - 1, []
        while values.any():
            exponent = min(max(int(np.abs(values).max()).bit_length() - bits, 0), EXPONENTS[-1])
            mantissas = np.rint(values / (1 << exponent)).clip(1 - (1 << bits), (1 << bits) - 1)
            weight = mantissas.astype(np.int8).reshape(-1, 1, 1, 1)
            parts.append(Conv(weight, groups=len(weight), exponent=exponent))
            values = values - mantissas * (1 << exponent)
        return parts
