"""What the source model's layers do on the calibration data, channel by channel."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from neurodeploy.tasks.task import Outputs, Task
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.samples import Batch

from ..lowering.model import Population
from ..lowering.rates import RateModel, Values

BINS_PER_OCTAVE = 16
OCTAVES_BELOW, OCTAVES_ABOVE = 12, 8
BINS = BINS_PER_OCTAVE * (OCTAVES_BELOW + OCTAVES_ABOVE)
FLOAT_NOISE = 2e-6
"""What float32 may leave of a value that is taken off itself."""
SAMPLE_AXES = (0, 2, 3)
WHOLE_READ_OUT, USUAL_SHARE = 0.3, 0.03
RARE = 0.02
"""How often a channel that came close to firing is taken to fire on other data."""
KEPT_OUTPUTS = 1 << 22


@dataclass(frozen=True, eq=False)
class Extent:
    """The range and the moments of `count` values in each channel."""

    count: int
    lowest: torch.Tensor
    highest: torch.Tensor
    mean: torch.Tensor
    spread: torch.Tensor

    @classmethod
    def of(cls, x: torch.Tensor, axes: tuple[int, ...] = SAMPLE_AXES) -> "Extent":
        lowest, highest = x.amin(axes), x.amax(axes)
        mean = x.mean(axes, keepdim=True)
        spread = (x - mean).square_().mean(axes).sqrt().minimum(highest - lowest)
        mean = mean.view_as(lowest).clamp(lowest, highest)  # A constant stays one, to the bit.
        return cls(x.numel() // lowest.numel(), lowest, highest, mean, spread)

    def __add__(self, other: "Extent") -> "Extent":
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / count
        within = torch.lerp(self.spread**2, other.spread**2, share)
        return Extent(
            count,
            self.lowest.minimum(other.lowest),
            self.highest.maximum(other.highest),
            self.mean + share * gap,
            (within + share * (1 - share) * gap**2).sqrt(),
        )

    def less(self, shift: torch.Tensor) -> "Extent":
        noise = FLOAT_NOISE * shift.abs()
        ends = self.lowest - shift - noise, self.highest - shift + noise, self.mean - shift
        return Extent(self.count, *ends, self.spread)

    @property
    def top(self) -> torch.Tensor:
        """Few samples understate the highest value, so this is five deviations up at least."""
        return self.highest.maximum(self.mean + 5 * self.spread)

    @property
    def bottom(self) -> torch.Tensor:
        return self.lowest.minimum(self.mean - 5 * self.spread)

    @property
    def peak(self) -> torch.Tensor:
        return self.top.maximum(-self.bottom)

    @property
    def rms(self) -> torch.Tensor:
        return self.mean.hypot(self.spread)

    @property
    def clearance(self) -> torch.Tensor:
        """How far the values stay from zero, with a margin and their sign; 0 if that is little."""
        width = self.highest - self.lowest
        low = (self.lowest - 0.15 * width).minimum(self.mean - 3.5 * self.spread)
        high = (self.highest + 0.15 * width).maximum(self.mean + 3.5 * self.spread)
        nearest = torch.zeros_like(low).clamp(low, high)
        return nearest * (nearest.abs() > 0.25 * width)


@dataclass(frozen=True, eq=False)
class Survey:
    """A population's current at each port, and its value."""

    currents: tuple[Extent, ...]
    value: Extent

    def __add__(self, other: "Survey") -> "Survey":
        return Survey(
            tuple(map(Extent.__add__, self.currents, other.currents)), self.value + other.value
        )


@dataclass(frozen=True, eq=False)
class LayerStatistics(Survey):
    """`histogram` counts each channel's magnitudes, on `bin_centres` times that channel's `size`.

    `negatives` counts those among them that are below zero. Noise of variance v in a channel's
    values adds `sensitivity` v to the task's squared error, and in a port's current
    `current_sensitivity` v. Putting its mean in a channel's place adds its `saliency`.
    """

    samples: int
    size: torch.Tensor
    histogram: torch.Tensor
    negatives: torch.Tensor
    saliency: torch.Tensor
    sensitivity: torch.Tensor
    current_sensitivity: torch.Tensor

    @property
    def steady_sensitivity(self) -> torch.Tensor:
        """With a little of the layer's usual: few samples can miss what a channel is good for."""
        usual = (self.sensitivity * self.size**2).mean() + 1e-20
        return self.sensitivity + USUAL_SHARE * usual / self.size**2

    def of_current(self) -> "LayerStatistics":
        """As if it passed its current on, for a matrix product, whose channels are others."""
        current, sensitivity = self.currents[0], self.current_sensitivity[0]
        size = current.peak.clamp(min=1e-9 * current.peak.max() + 1e-15)
        return replace(self, value=current, size=size, sensitivity=sensitivity)

    def harm(self, port: int) -> torch.Tensor:
        """A port's sensitivity. The gradient alone is blind to a channel that it saw silent."""
        current = self.currents[port]
        passed = (self.value.spread / current.spread.clamp(min=1e-15)).square()
        near = RARE * (current.highest + 2 * current.spread > 0)
        return (self.current_sensitivity[port] + self.steady_sensitivity * (passed + near)) / 2


def bin_centres(device: torch.device) -> torch.Tensor:
    """They are spaced logarithmically. Bin 0 stands for zero."""
    bins = torch.arange(BINS, device=device)
    return torch.exp2((bins + 0.5) / BINS_PER_OCTAVE - OCTAVES_BELOW) * (bins > 0)


@torch.no_grad()
def survey(model: RateModel, batches: Iterable[Batch]) -> tuple[dict[str, Survey], Outputs]:
    """Of each input and population; and the outputs for the first samples."""
    found: dict[str, Survey] = {}
    outputs: list[list[torch.Tensor]] = []

    def add(name: str, currents: list[torch.Tensor], value: torch.Tensor) -> None:
        part = Survey(tuple(map(Extent.of, currents)), Extent.of(value))
        if not part.value.rms.isfinite().all():
            raise NeuroDeployError(
                f"Layer '{name}' gives NaN or infinity on the calibration data. Check the "
                "model's weights and the data's range."
            )
        found[name] = found[name] + part if name in found else part

    def observe(
        each: Population, currents: list[torch.Tensor], value: torch.Tensor
    ) -> torch.Tensor:
        add(each.name, currents, value)
        return value

    for batch in batches:
        inputs = model.arranged(batch)
        for name, value in inputs.items():
            add(name, [], value)
        values = model.forward(inputs, observe)
        if (
            sum(each.numel() for kept in outputs for each in kept) < KEPT_OUTPUTS
            or len(outputs) < 4
        ):
            outputs.append(model.outputs(values))
    return found, [torch.cat(each).cpu().numpy() for each in zip(*outputs, strict=True)]


@torch.no_grad()
def histograms(
    model: RateModel, batches: Iterable[Batch], sizes: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Of the values that are not negative, and of those that are."""
    found = {name: size.new_zeros((2, len(size), BINS)) for name, size in sizes.items()}

    def observe(each: Population, _: list[torch.Tensor], value: torch.Tensor) -> torch.Tensor:
        origins = sizes[each.name].log2().view(-1, 1, 1) - OCTAVES_BELOW
        octaves = value.abs().clamp_(min=1e-37).log2_().sub_(origins)
        bins = octaves.mul_(BINS_PER_OCTAVE).clamp_(0, BINS - 1).int()
        bins += BINS * torch.arange(value.shape[1], device=value.device).view(-1, 1, 1)
        bins.add_(value < 0, alpha=BINS * value.shape[1])
        counts = torch.bincount(bins.movedim(1, -1).flatten(), minlength=found[each.name].numel())
        found[each.name] += counts.view(2, -1, BINS)
        return value

    for batch in batches:
        model(batch, observe)
    return found


def projected(
    model: RateModel,
    values: Values,
    extents: dict[str, Extent],
    task: Task,
    usual: Outputs,
    rng: np.random.Generator,
) -> torch.Tensor:
    """The task's random projection and, since it may pass over much, a little of the read-out's."""

    def signs(like: torch.Tensor) -> torch.Tensor:
        return model.tensor(rng.choice([-1, 1], tuple(like.shape)))

    total = task.projection(model.outputs(values), signs, usual)
    for name in model.lowered.tail.inputs:
        read, extent = values[name], extents[name]
        variance, power = (float(x.square().mean()) for x in (extent.spread, extent.rms))
        # One sample has no spread, and dividing by next to nothing would overflow.
        size = ((variance if variance > 1e-12 * power else power or 1) * read[0].numel()) ** 0.5
        total = total + WHOLE_READ_OUT * (read * signs(read)).sum() / size
    return total


def sensitivities(
    model: RateModel,
    batches: Iterable[Batch],
    surveys: dict[str, Survey],
    task: Task,
    usual: Outputs,
) -> dict[str, list[torch.Tensor]]:
    """By channel: the saliency, and a squared gradient for the value and for each port's current.

    The gradient is that of `projected`.
    """
    rng, samples = np.random.default_rng(0), 0
    extents = {name: each.value for name, each in surveys.items()}
    found: dict[str, list[torch.Tensor]] = {}

    def note(name: str, row: int, gradient: torch.Tensor) -> None:
        found[name][row] += gradient.nan_to_num().square().sum(SAMPLE_AXES)

    def weigh(name: str, value: torch.Tensor, gradient: torch.Tensor) -> None:
        moves = gradient.nan_to_num() * (value - surveys[name].value.mean.view(-1, 1, 1))
        found[name][0] += moves.sum((2, 3)).square().sum(0)

    def watch(each: Population, currents: list[torch.Tensor], value: torch.Tensor) -> torch.Tensor:
        rows = value, value, *currents
        found.setdefault(each.name, [value.new_zeros(x.shape[-3]) for x in rows])
        value = value.view_as(value)  # A relay's value is its current.
        for row, tensor in enumerate([value, *currents], 1):
            if tensor.requires_grad:
                tensor.register_hook(partial(note, each.name, row))
        if value.requires_grad:
            value.register_hook(partial(weigh, each.name, value.detach()))
        return value

    for batch in batches:
        inputs = {name: x.requires_grad_() for name, x in model.arranged(batch).items()}
        projected(model, model.forward(inputs, watch), extents, task, usual, rng).backward()
        samples += len(batch[0])
    return {name: [total / samples for total in rows] for name, rows in found.items()}
