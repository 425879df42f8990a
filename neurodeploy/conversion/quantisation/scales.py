"""Chooses each channel's scale: the value that a mean output of one spike a step stands for."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Route, Wiring

from ..calibration.statistics import LayerStatistics, bin_centres
from ..codes import Code
from ..lowering.model import LoweredModel
from ..settings import Settings

PERCENTILE = 0.999
ROUNDING_COST, MAX_ROUNDING_COST = 0.7, 12.0
"""What rounding costs against clipping, as a multiple of its squared error. Binary streaming
neurons cannot take an error back, so for them it grows with the network's depth."""
CATCH_UP = 1.3
"""A centred neuron idles near its greatest rate, and needs some left over to correct itself."""
PRIOR = 0.3
"""The weight of the layer's histogram in that of a channel that never fired."""
BLUR_BINS, TAIL_BINS = 32, 8
SPREAD_FLOOR = 1.0
"""The least range of a channel, in deviations of its input: a rare channel may yet fire hard."""


def source_channels(wiring: Wiring, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """StraightThrough a source's channels through wiring.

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


def _with_prior(histogram: torch.Tensor) -> torch.Tensor:
    """Each channel's histogram, plus some of the whole layer's.

    A channel that was rare or dead on the calibration data may yet fire as hard as the others did.
    """
    rarity = (histogram[:, :1] / histogram.sum(dim=1, keepdim=True)) ** 4
    return histogram + PRIOR * rarity * histogram.mean(dim=0)


def _least_error(histogram: torch.Tensor, levels: float, samples: int) -> torch.Tensor:
    """The range that balances clipping against rounding, by squared error."""
    values = bin_centres(histogram.device)
    # Blurring the histogram stands for the samples that we have not seen. One in every `samples`
    # of them is stronger than all that we have, perhaps by far.
    bins = torch.arange(-BLUR_BINS, BLUR_BINS + 1, device=values.device)
    near, far = torch.exp(-0.5 * (bins / 3) ** 2), torch.exp(bins / TAIL_BINS) * (bins < 0)
    blur = (near / near.sum() + far / far.sum() / samples).view(1, 1, -1)
    counts = F.conv1d(_with_prior(histogram)[:, None, 1:], blur, padding=BLUR_BINS)[:, 0]
    value, top = values[1:, None], values[None, 1:]
    error = (value - top).clamp(min=0) ** 2 + torch.minimum(value**2, (top / levels) ** 2 / 12)
    return values[1:][(counts @ error).argmin(dim=1)] * counts.any(dim=1)


def _percentile(counts: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Of each row's values, which are met as often as `counts` says."""
    values, order = values.sort(dim=1)
    below = counts.gather(1, order).double().cumsum(dim=1)
    place = (below < PERCENTILE * below[:, -1:]).sum(dim=1, keepdim=True)
    return values.gather(1, place)[:, 0] * (below[:, -1] > 0)


def _noise(code: Code, settings: Settings, depth: int) -> float:
    monotonic = settings.schedule == "streaming" and code.low == 0
    return min(ROUNDING_COST * depth, MAX_ROUNDING_COST) if monotonic else ROUNDING_COST


def _range(found: LayerStatistics, code: Code, settings: Settings, depth: int) -> torch.Tensor:
    counts = found.histogram[:, 1:]
    values = bin_centres(counts.device)[1:] * found.size[:, None]
    match settings.recipe.ranges:
        case "layer-percentile":
            chosen = _percentile(counts.reshape(1, -1), values.view(1, -1)).expand(len(values))
        case "channel-percentile":
            chosen = _percentile(counts, values)
        case _:
            levels = settings.steps * code.rate / _noise(code, settings, depth) ** 0.5
            chosen = _least_error(found.histogram, levels, found.samples)
            chosen *= CATCH_UP if code.centred and settings.schedule == "streaming" else 1
            chosen = chosen.clamp(min=SPREAD_FLOOR) * found.size
    return torch.where(chosen > 0, chosen, found.size)


class Scales:
    """The scales of the spiking layers, as logarithms that tuning can adjust.

    A max-pool shares its source's, and so do channels that one weight reads.
    """

    def __init__(
        self,
        lowered: LoweredModel,
        statistics: dict[str, LayerStatistics],
        codes: dict[str, Code],
        settings: Settings,
    ) -> None:
        shapes, like = lowered.shapes, next(iter(statistics.values())).size
        self.inputs = {
            x.name: like.new_full(x.shape[:1], x.scale * (1 if x.on_host else x.full_rate))
            for x in lowered.inputs
        }
        self.channels: dict[Connection, torch.Tensor] = {}
        """For each channel that a connection's weights see, a source channel with its scale."""
        self._owners: dict[str, str] = {}
        ties: dict[str, list[np.ndarray]] = {}
        for population in lowered.populations:
            for each in population.connections:
                channels, pairs = source_channels(each.wiring, shapes[each.source])
                self.channels[each] = torch.tensor(channels, device=like.device)
                if each.source in self._owners:
                    ties[self._owners[each.source]].append(pairs)
            if population.kind == "max-pool":
                self._owners[population.name] = self._owners[population.connections[0].source]
            elif population.kind != "read-out":
                self._owners[population.name] = population.name
                ties[population.name] = []
        self._groups: dict[str, torch.Tensor] = {}
        self.logarithms: dict[str, torch.Tensor] = {}
        for population in lowered.populations:
            if (name := population.name) in ties:
                ranges = _range(statistics[name], codes[name], settings, len(self._owners))
                tied = np.concatenate(ties[name], axis=1)
                links = coo_array((np.ones(tied.shape[1]), tuple(tied)), shape=(len(ranges),) * 2)
                groups = connected_components(links, directed=False)[1]
                self._groups[name] = torch.tensor(groups, device=ranges.device).long()
                self.logarithms[name] = self._greatest(name, ranges / codes[name].rate).log()

    def __getitem__(self, name: str) -> torch.Tensor:
        if name in self.inputs:
            return self.inputs[name]
        owner = self._owners[name]
        return self.logarithms[owner].exp()[self._groups[owner]]

    def _greatest(self, name: str, scales: torch.Tensor) -> torch.Tensor:
        groups = self._groups[name]
        return scales.new_zeros(int(groups.max()) + 1).scatter_reduce(0, groups, scales, "amax")

    def tied(self, name: str, scales: torch.Tensor) -> torch.Tensor:
        """Channels that share a scale take the greatest of these."""
        return self._greatest(name, scales)[self._groups[name]]

    @torch.no_grad()
    def adopt(self, network: Network) -> None:
        """Take the scales that the chip's limits left of these."""
        for layer in network.layers:
            if (logarithms := self.logarithms.get(layer.name)) is not None:
                scales = torch.tensor(layer.scale.ravel(), device=logarithms.device)
                logarithms.copy_(self._greatest(layer.name, scales).log())
