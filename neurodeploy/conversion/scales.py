"""Chooses each channel's scale: the value that a mean output of one spike a step stands for."""

from math import inf

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neurodeploy_sim.synapses import Route, Wiring

from .codes import Code
from .plan import Plan, Population
from .settings import Settings
from .statistics import BINS, BINS_PER_OCTAVE, LayerStatistics

PERCENTILE = 0.999
ROUNDING_COST, MAX_ROUNDING_COST = 0.7, 12.0
"""What rounding costs against clipping, as a multiple of its squared error. Binary streaming
neurons cannot take an error back, so for them it grows with the network's depth."""
CATCH_UP = 1.3
"""A centred neuron idles near its greatest rate, and needs some left over to correct itself."""
PRIOR = 0.3
"""The weight of the layer's histogram in that of a channel that never fired."""
SPREAD_FLOOR = 1.0
"""The least range of a channel, in deviations of its input: a rare channel may yet fire hard."""


def source_channels(wiring: Wiring, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Follow a source's channels through wiring.

    Returns one source channel for each channel that the weights see, and the pairs of source
    channels that meet in one of them, and so must share their scale.
    """
    channels = np.arange(shape[0])
    pairs = [np.zeros((2, 0), int)]
    for stage in wiring:
        if isinstance(stage, Route):
            index = stage.index.reshape(len(stage.index), -1)
            origins = channels[index // (shape[1] * shape[2])]
            channels = np.where(index >= 0, origins, 0).max(axis=1)
            rows, places = np.nonzero((index >= 0) & (origins != channels[:, None]))
            pairs.append(np.stack([channels[rows], origins[rows, places]]))
        shape = stage.output_shape(shape)
    return channels, np.concatenate(pairs, axis=1)


def _with_prior(statistics: LayerStatistics) -> torch.Tensor:
    """Each channel's histogram, plus some of the whole layer's, rescaled to that channel's input.

    A channel that was rare or dead on the calibration data may yet fire as hard as the others did.
    """
    histogram = statistics.histogram
    sizes = statistics.spread.maximum(statistics.mean.abs()).clamp(min=1e-30)
    shifts = ((sizes / sizes.median()).log2() * BINS_PER_OCTAVE).round().long()[:, None]
    places = torch.arange(BINS, device=histogram.device)

    def shifted(rows: torch.Tensor, by: torch.Tensor) -> torch.Tensor:
        inside = (places + by > 0) & (places + by < BINS)
        return rows.gather(1, (places + by).clamp(0, BINS - 1)) * inside

    pooled = shifted(histogram, shifts).mean(dim=0)
    rarity = (histogram[:, :1] / histogram.sum(dim=1, keepdim=True)) ** 4
    return histogram + PRIOR * rarity * shifted(pooled.expand_as(histogram), -shifts)


def _least_error(statistics: LayerStatistics, levels: float) -> torch.Tensor:
    """The range that balances clipping against rounding, by squared error."""
    values = statistics.centres
    # Blurring the histogram stands for the samples that we have not seen.
    blur = torch.exp(-0.5 * (torch.arange(-8, 9, device=values.device) / 3) ** 2)
    counts = F.conv1d(_with_prior(statistics)[:, None, 1:], blur.view(1, 1, -1), padding=8)[:, 0]
    value, top = values[1:, None], values[None, 1:]
    error = (value - top).clamp(min=0) ** 2 + torch.minimum(value**2, (top / levels) ** 2 / 12)
    return values[1:][(counts @ error).argmin(dim=1)] * counts.any(dim=1)


def _percentile(histogram: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Of the values that are not zero."""
    below = histogram[:, 1:].double().cumsum(dim=1)
    return values[1:][(below < PERCENTILE * below[:, -1:]).sum(dim=1)] * (below[:, -1] > 0)


def _noise(code: Code, settings: Settings, depth: int) -> float:
    ratchet = settings.schedule == "streaming" and code.low == 0
    return min(ROUNDING_COST * depth, MAX_ROUNDING_COST) if ratchet else ROUNDING_COST


def _range(
    population: Population, found: LayerStatistics, code: Code, settings: Settings, depth: int
) -> torch.Tensor:
    if settings.method == "layer-percentile":
        whole = _percentile(found.histogram.sum(dim=0, keepdim=True), found.centres)
        chosen = whole.expand(population.shape[0])
    elif settings.method in ("channel-percentile", "spiking-yolo"):
        chosen = _percentile(found.histogram, found.centres)
    else:
        chosen = _least_error(
            found, settings.steps * code.rate / _noise(code, settings, depth) ** 0.5
        )
        if population.centre is not None and settings.schedule == "streaming":
            chosen *= CATCH_UP
        typical = chosen[chosen > 0].median() if chosen.any() else inf
        chosen = chosen.maximum((SPREAD_FLOOR * found.spread).clamp(max=typical))
    return torch.where(chosen > 0, chosen, chosen[chosen > 0].median() if chosen.any() else 1.0)


class Scales:
    """The scales of the spiking layers, as logarithms that tuning can adjust.

    A max-pool shares its source's, and so do channels that one weight reads.
    """

    def __init__(
        self,
        plan: Plan,
        statistics: dict[str, LayerStatistics],
        codes: dict[str, Code],
        settings: Settings,
    ) -> None:
        shapes = plan.shapes
        self._owners: dict[str, str] = {}
        ties: dict[str, list[np.ndarray]] = {}
        for population in plan.populations:
            for each in population.connections:
                if each.source in self._owners:
                    pairs = source_channels(each.wiring, shapes[each.source])[1]
                    ties[self._owners[each.source]].append(pairs)
            if population.kind == "max-pool":
                self._owners[population.name] = self._owners[population.connections[0].source]
            elif population.kind != "read-out":
                self._owners[population.name] = population.name
                ties[population.name] = []
        self._groups: dict[str, torch.Tensor] = {}
        self.logarithms: dict[str, torch.Tensor] = {}
        for population in plan.populations:
            if (name := population.name) in ties:
                ranges = _range(
                    population, statistics[name], codes[name], settings, len(self._owners)
                )
                tied = np.concatenate(ties[name], axis=1)
                links = coo_array((np.ones(tied.shape[1]), tuple(tied)), shape=(len(ranges),) * 2)
                count, groups = connected_components(links, directed=False)
                self._groups[name] = torch.tensor(groups, device=ranges.device).long()
                self.logarithms[name] = ranges.new_full((count,), -inf)
                self.bound(name, ranges / codes[name].rate)

    def __getitem__(self, name: str) -> torch.Tensor:
        owner = self._owners[name]
        return self.logarithms[owner].exp()[self._groups[owner]]

    @torch.no_grad()
    def bound(self, name: str, least: torch.Tensor, most: float = inf) -> None:
        """Move a layer's scales, where need be, to lie between `least` and `most`."""
        logarithms = self.logarithms[name]
        logarithms.scatter_reduce_(0, self._groups[name], least.log(), "amax")
        logarithms.clamp_(max=float(np.log(most)))
