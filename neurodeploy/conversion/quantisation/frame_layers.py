"""Makes a framed network's layers. A channel's scale is the value of the number 1."""

from functools import cached_property
from math import floor, log2, prod

import numpy as np
import torch

from neurodeploy_sim.core.frame_neurons import (
    FRACTION,
    SLOPE_UNIT,
    Gate,
    Maximum,
    Piecewise,
    Sender,
    Total,
)
from neurodeploy_sim.core.neurons import Neuron
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Window

from ..channels import is_depthwise
from ..lowering.model import Population
from .collectives import collective_neuron
from .layers import LayerBuilder, by_source, column
from .precision import band_of, event_cost, outcome, rounding_offset
from .units import Units

STEEPEST = 6
"""The most units that one of current may add. A slope of 8 would not fit its 32 bits."""
GAIN_SPREAD = 1 << 10
PRUNING_HARM = 2
"""A missing weight's error is alike in neighbouring places, so it averages out less than noise."""


class FrameLayerBuilder(LayerBuilder):
    @cached_property
    def _masking(self) -> set[Connection]:
        """Those that bring a mask to a softmax, or take a masked one's values. Their zeros are
        exact, and a correction on average would only spoil that.
        """
        lowered = self.model.lowered
        masked = {each.name for each in lowered.populations if each.is_masked}
        tables = {each.name for each in lowered.inputs if each.front}
        return {
            each
            for reader in lowered.populations
            for each in reader.connections
            if each.source in masked or (each.source in tables and reader.kind == "softmax")
        }

    def _pooling(self, source: str, window: Window) -> Neuron:
        sender = getattr(self.sources[source], "neuron", None)
        assert isinstance(sender, Sender)
        return Maximum(sender.remembers, sender.weighted, sender.low, sender.high, 0, window)

    def _least_scale(self, population: Population, units: torch.Tensor) -> torch.Tensor:
        if population.kind == "product":
            return units.prod(dim=0).maximum(super()._least_scale(population, units))
        if population.collective:  # They have one shift, so none may be far finer than the rest.
            return self.parameters.scales[population.name].median() / GAIN_SPREAD
        pieces = self.parameters.pieces[population.name]
        return self.model.tensor(np.abs(pieces.slopes).max(axis=0)) * units[0] / STEEPEST

    def _outcome(self, name: str) -> tuple[torch.Tensor, ...]:
        found, code = self.calibration.statistics[name], self.parameters.codes[name]
        return outcome(found, code, self.scales[name])

    def _pruning(
        self, choices: Units, connection: Connection, steps: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        population, found = choices.population, choices.found
        if connection.source not in self.parameters.codes or population.kind == "matrix product":
            return ()
        spikes = self._seen(connection, self._outcome(connection.source)[1])
        events = spikes * prod(population.shape[1:]) * connection.pooled
        events *= event_cost(self.parameters.codes[connection.source])
        saving = events * self.parameters.prices[population.name]
        if connection.source in self.parameters.idle and not is_depthwise(connection):
            saving[self.parameters.idle[connection.source]] = torch.inf
        return PRUNING_HARM * found.harm(connection.port) * steps**2, saving

    def _shortfall(
        self, connection: Connection, exact: torch.Tensor, rounded: torch.Tensor
    ) -> torch.Tensor:
        """Small values are never sent, so the source's numbers are off on average too."""
        lost = super()._shortfall(connection, exact, rounded)
        if connection in self._masking:
            return 0 * lost
        if connection.source not in self.parameters.codes or self.settings.remembers:
            return lost
        errors = self._seen(connection, self._outcome(connection.source)[0])
        return lost - connection.pooled * by_source(connection, rounded, errors).sum((1, 2, 3))

    def _neuron(self, population: Population, threshold: int, units: np.ndarray) -> Neuron:
        name, remembers = population.name, self.settings.remembers
        code = self.parameters.codes[name]
        if code.rule == "read-out":
            return Total(remembers)
        centre = np.zeros(1) if population.centre is None else population.centre.ravel()
        high, fine = (
            self.parameters.greatest[name],
            FRACTION / self.scales[name].double().cpu().numpy(),
        )
        low = 0 if population.nonnegative and not centre.any() else -high
        band = FRACTION * self.parameters.bands.get(name, 0) or band_of(code)
        sending = remembers, code.form == "weighted", low, high, band
        if population.collective:
            peaks = self.calibration.statistics[name].currents[0].peak.double().cpu().numpy()
            offset = self._whole(column(rounding_offset(code) - centre * fine))
            return collective_neuron(population, sending, units[0], peaks, fine, offset)
        if code.rule == "product":
            gain = units[0] * units[1] * fine
            # Each bit that the product can spare is one more for the gains.
            preshift = min(max(floor(-log2(gain.max())), 4), 14)
            shift = min(max(floor(15 - log2(gain.max())), 0), 62)
            whole = self._whole(column(gain * 2.0 ** (shift + preshift)))
            offset = self._whole(column(rounding_offset(code) - centre * fine))
            return Gate(*sending, preshift, shift, whole, offset)
        pieces, unit = self.parameters.pieces[name], units[0]
        knots, slopes, levels = pieces.knots, pieces.slopes, pieces.levels
        if not low and len(knots) and not slopes[0].any() and not levels[0].round(12).any():
            knots, slopes, levels = knots[1:], slopes[1:], levels[1:]  # `low` does that piece.
        offsets = (levels * fine + rounding_offset(code)).clip(-(1 << 29), 1 << 29)
        steep = np.rint(column(slopes * unit * fine * SLOPE_UNIT)).astype(np.int32)
        return Piecewise(
            *sending, self._whole(column(knots / unit)), steep, self._whole(column(offsets))
        )
