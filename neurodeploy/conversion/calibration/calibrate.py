"""All that a conversion learns from the source model and its samples, before any spike."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil, prod

import numpy as np
import torch

from neurodeploy.results.progress import track
from neurodeploy.tasks.task import Outputs, Task
from neurodeploy_sim.core.synapses import Connection

from ..codes import Code
from ..lowering.model import LoweredModel, Population
from ..lowering.rates import RateModel, activate
from ..rounding import KernelInputs, kernel_inputs
from .centres import centred, choose_centres, find_modes
from .changes import Changes, Projector, measure_changes
from .clips import Clips
from .closed_loop import ClosedLoop, Runs
from .samples import Samples
from .statistics import (
    FLOAT_NOISE,
    OCTAVES_ABOVE,
    Extent,
    LayerStatistics,
    Survey,
    histograms,
    sensitivities,
    survey,
)

BATCH_VALUES = 1 << 23
"""A batch holds about this many activations."""

SQUASHED_SIZE = 0.25
"""A cell's value may grow for ever, but its unit must suit tanh. This ends its histogram at 64."""

FEW_SAMPLES = 48
"""Enough for correlations and sensitivities. Ranges hang on rare values, and take all samples."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """It never changes, so that a search can try many steps and weights on one calibration.

    `model` is the source model, with the centres taken off. `values` has the extent of each input
    and population. A sigma-delta network that was calibrated on clips has `changes`.
    """

    model: RateModel
    values: dict[str, Extent]
    statistics: dict[str, LayerStatistics]
    kernels: dict[Connection, KernelInputs]
    changes: Changes | None = None

    @property
    def lowered(self) -> LoweredModel:
        return self.model.lowered

    def rounding_plainly(self) -> "Calibration":
        """With this one, no weight's rounding error is handed on, which is quicker."""
        plain = {each: replace(seen, feedback=None) for each, seen in self.kernels.items()}
        return replace(self, kernels=plain)

    @cached_property
    def reach(self) -> dict[str, torch.Tensor]:
        """The events that follow if each of a channel's neurons fires once."""
        shapes, found = self.lowered.shapes, {}
        for name, readers in self.lowered.readers.items():
            parts = (x.fan_out(shapes[name]) * reader.repeats(x) for reader, x in readers)
            fan_out = sum(parts, np.zeros(shapes[name]))
            found[name] = self.model.tensor(fan_out.sum((1, 2)))
        return found


def batch_size(lowered: LoweredModel) -> int:
    return max(BATCH_VALUES // sum(map(prod, lowered.shapes.values())), 1)


def _size(population: Population, found: Survey) -> torch.Tensor:
    """A yardstick for a channel's values: how far one deviation of its current moves them.

    A channel that never fired has one too, unless its current never changed.
    """
    value = found.value
    moved = value.spread
    if population.kind in ("activation", "relay"):
        spread = found.currents[0].spread
        ends = activate(population, [torch.stack([-spread, 0 * spread, spread])[..., None, None]])
        moved = ends.diff(dim=0).abs().amax(dim=0).flatten()
    size = moved.maximum(value.mean.abs()).maximum(value.peak / 2 ** (OCTAVES_ABOVE - 1))
    centre = np.zeros(1, np.float32) if population.centre is None else population.centre.ravel()
    least = 1e-25 + 1e-9 * size.max()  # A gate that stays shut leaks far less than its neighbours.
    known = size > least + FLOAT_NOISE * torch.tensor(abs(centre), device=size.device)
    return torch.where(known, size, size[known].median() if known.any() else 1.0)


def calibrate(
    lowered: LoweredModel,
    samples: Samples,
    codes: dict[str, Code],
    task: Task,
    device: torch.device,
    runs: Runs | None = None,
) -> Calibration:
    """Of the `codes`, only their signs and centring matter. A recurrent model needs `runs`."""
    size = batch_size(lowered)
    few, count = samples[:: ceil(len(samples) / max(FEW_SAMPLES, size))], ceil(len(samples) / size)
    source, framed = RateModel(lowered, device), any(code.form for code in codes.values())
    surveys, usual = survey(source, track(samples.batches(size), "Surveying", count))
    modes = find_modes(source, few.batches(size)) if framed else {}
    origins, centres = choose_centres(lowered, surveys, codes, modes)
    model = RateModel(centred(lowered, origins, centres), device)
    for name, origin in origins.items():
        current = surveys[name].currents[0].less(model.tensor(origin.ravel()))
        surveys[name] = replace(surveys[name], currents=(current,))
    for name, centre in centres.items():
        value = surveys[name].value.less(model.tensor(centre.ravel()))
        surveys[name] = replace(surveys[name], value=value)
    sizes = {each.name: _size(each, surveys[each.name]) for each in model.lowered.populations}
    sizes |= {name: sizes[name].clamp(max=SQUASHED_SIZE) for name in lowered.unbounded}
    counts = histograms(model, track(samples.batches(size), "Calibrating", count), sizes)
    if runs:
        over_time = ClosedLoop(model, runs), runs.samples.batches(max(size // runs.length, 1))
        summed = sensitivities(*over_time, surveys, task, usual)
        sensitivity = {name: [x / runs.answers for x in each] for name, each in summed.items()}
    else:
        sensitivity = sensitivities(model, few.batches(size), surveys, task, usual)
    statistics = {}
    for name, counted in counts.items():
        spreads = surveys[name].currents, surveys[name].value, len(samples), sizes[name]
        effects = sensitivity[name][0], sensitivity[name][1], torch.stack(sensitivity[name][2:])
        statistics[name] = LayerStatistics(*spreads, counted.sum(0), counted[1], *effects)
    values = {name: each.value for name, each in surveys.items()}
    # A framed network is rounded once, and a rate-coded one in each round of tuning.
    kernels = kernel_inputs(model, (samples if framed else few).batches(size), thorough=framed)
    return Calibration(model, values, statistics, kernels)


def with_changes(calibration: Calibration, clips: Clips, task: Task, usual: Outputs) -> Calibration:
    """`usual` has the source model's outputs for many samples."""
    model, size = calibration.model, batch_size(calibration.lowered)
    project = Projector(model, calibration.values, task, usual, np.random.default_rng(0))
    changes = measure_changes(project, calibration.statistics, calibration.reach, clips, size)
    return replace(calibration, changes=changes)
