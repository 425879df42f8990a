"""Makes a sigma-delta network of Lava's stock neurons.

They rescale by a fixed shift, so a channel's scale is 64 of its units of current. Each spike loses
up to one of them, so the scales are as fine as the weights and the range allow, and the dead band
is many units wide.
"""

from dataclasses import replace

import numpy as np
import torch

from neurodeploy_sim.core.frame_neurons import FRACTION, Total
from neurodeploy_sim.core.imported_neurons import MESSAGE_SHIFT, STATE_SHIFT
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.neurons import Neuron
from neurodeploy_sim.core.settling import settled
from neurodeploy_sim.core.stock_neurons import GREATEST_STOCK, StockSigmaDelta

from ..lowering.model import Population
from .bands import HEADROOM
from .frame_layers import FrameLayerBuilder
from .units import Units

WIDENED = 0.1
"""The share of channels that get a wider band than they should, to let the others' be finer."""


class StockStreamBuilder(FrameLayerBuilder):
    def layers(self, populations: tuple[Population, ...]) -> tuple[Layer, ...]:
        return tuple(settled(map(self._coarsened, super().layers(populations))))

    def _coarsened(self, layer: Layer) -> Layer:
        """With a bias that NetX can hold."""
        step = 1 << STATE_SHIFT * layer.spiking
        return replace(layer, bias=self._whole(np.rint(layer.bias / step) * step))

    def _units(self, choices: Units) -> tuple[int, torch.Tensor, torch.Tensor]:
        """In place of a threshold, it gives the dead band in scales."""
        name, found, unit = choices.population.name, choices.found, choices.free(0)
        if choices.population.kind == "read-out":
            return 0, unit[None], unit
        peak = HEADROOM * choices.headroom * found.value.peak.maximum(found.size)
        least = (unit * (1 << MESSAGE_SHIFT)).maximum(peak / GREATEST_STOCK)
        wanted = self.parameters.bands[name] * self.parameters.scales[name]
        band = max(int((wanted / least).quantile(WIDENED)), 1)
        scale = self.parameters.scales.tied(name, least.maximum(wanted / band))
        return band, scale[None] / (1 << MESSAGE_SHIFT), scale

    def _neuron(self, population: Population, threshold: int, units: np.ndarray) -> Neuron:
        if population.kind == "read-out":
            return Total(True)
        sending = True, False, -GREATEST_STOCK, GREATEST_STOCK, FRACTION * threshold
        nothing = np.zeros((1, 1, 1), np.int32)
        return StockSigmaDelta(*sending, population.nonnegative, nothing, nothing)
