"""What the source model's layers do on the calibration data, gathered in one pass."""

from collections.abc import Iterable
from math import inf, log2

import torch

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Input
from neurodeploy_sim.samples import Batch

from .plan import Population
from .rates import RateModel

BINS_PER_OCTAVE = 16
OCTAVES_BELOW, OCTAVES_ABOVE = 14, 6
BINS = BINS_PER_OCTAVE * (OCTAVES_BELOW + OCTAVES_ABOVE)
SAMPLE_AXES = (0, 2, 3)


class LayerStatistics:
    """Per channel: the range and spread of the input current, and a histogram of |value|.

    Bins are spaced logarithmically around the first batch's greatest value. Bin 0 stands for zero.
    """

    def __init__(self, currents: list[torch.Tensor], value: torch.Tensor) -> None:
        ports, channels = len(currents), value.shape[1]
        self.lowest = value.new_full((ports, channels), inf)
        self.highest = value.new_full((ports, channels), -inf)
        self.histogram = value.new_zeros((channels, BINS))
        self._moments = value.new_zeros((4, channels), dtype=torch.float64)
        self._origin = log2(float(value.abs().max()) or 1.0) - OCTAVES_BELOW

    def add(self, currents: list[torch.Tensor], value: torch.Tensor) -> None:
        lowest, highest = (
            torch.stack([extreme(current, SAMPLE_AXES) for current in currents])
            for extreme in (torch.amin, torch.amax)
        )
        self.lowest, self.highest = self.lowest.minimum(lowest), self.highest.maximum(highest)
        current = currents[0]
        self._moments[0] += current[:, 0].numel()
        self._moments[1] += current.sum(SAMPLE_AXES)
        self._moments[2] += current.square().sum(SAMPLE_AXES)
        self._moments[3] += value.mean(SAMPLE_AXES) * current[:, 0].numel()
        octaves = value.abs().clamp_(min=1e-30).log2_().sub_(self._origin)
        bins = octaves.mul_(BINS_PER_OCTAVE).clamp_(0, BINS - 1).int()
        bins += BINS * torch.arange(value.shape[1], device=value.device).view(-1, 1, 1)
        counts = torch.bincount(bins.movedim(1, -1).flatten(), minlength=self.histogram.numel())
        self.histogram += counts.view_as(self.histogram)

    @property
    def centres(self) -> torch.Tensor:
        bins = torch.arange(BINS, device=self.histogram.device)
        return torch.exp2(self._origin + (bins + 0.5) / BINS_PER_OCTAVE) * (bins > 0)

    @property
    def peak(self) -> torch.Tensor:
        """The greatest magnitude of the current, for each port and channel.

        Few samples understate it, so it is at least five deviations beyond the mean.
        """
        seen = self.highest.maximum(-self.lowest)
        seen[0] = seen[0].maximum((self._moments[1] / self._moments[0]).abs() + 5 * self.spread)
        return seen

    @property
    def mean(self) -> torch.Tensor:
        """Of the value, not the current."""
        return (self._moments[3] / self._moments[0]).float()

    @property
    def spread(self) -> torch.Tensor:
        count, total, squares, _ = self._moments
        return (squares / count - (total / count) ** 2).clamp(min=0).sqrt().float()


@torch.no_grad()
def gather_statistics(model: RateModel, batches: Iterable[Batch]) -> dict[str, LayerStatistics]:
    found: dict[str, LayerStatistics] = {}

    def observe(
        layer: Population | Input, currents: list[torch.Tensor], value: torch.Tensor
    ) -> torch.Tensor:
        if not value.sum().isfinite():
            raise NeuroDeployError(
                f"Layer '{layer.name}' gives NaN or infinity on the calibration data. Check the "
                "model's weights and the data's range."
            )
        if layer.name not in found:
            found[layer.name] = LayerStatistics(currents, value)
        found[layer.name].add(currents, value)
        return value

    for batch in batches:
        for source, value in zip(model.plan.inputs, model.arranged(batch).values(), strict=True):
            observe(source, [value], value)
        model(batch, observe)
    return found
