"""Parity, and all that explains it, as one result that can be saved as a web page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy.ann.source import SourceModel
from neurodeploy.conversion.activations import lowered_like
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import BUILT_IN, load_cost_models
from neurodeploy.data.chunks import count_samples
from neurodeploy.data.dataset import Dataset, stored_preprocessing
from neurodeploy.data.sources import ImageFolder
from neurodeploy.results import display
from neurodeploy.results.checks import Check
from neurodeploy.results.tables import Column, Report, Table, plain
from neurodeploy.results.totals import Totals
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.classification import task_of
from neurodeploy.tasks.task import Score, Task
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_exporters.lava.checker import check_layers
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import Chip, DoesNotFit, load_chip, place

from . import verdict
from .chip_check import ChipCheck
from .cores import CoreMap
from .energy import Energy, priced
from .errors import Errors, split_errors
from .frontier import FRONTIER, Frontier, frontier
from .parity import Parity, compare
from .quantised import quantising_errors
from .rasters import pick_rasters
from .reference import open_source
from .selection import Sample, SampleSelector
from .verdict import ChipFit

EXAMINED_VALUES = 1 << 23
"""Errors are split on as many samples as have this many neurons' values, within `EXAMINED`."""
EXAMINED = 4, 256
WORST = 16
CHEAP_RUN = 1 << 32
"""Up to this many neurons x steps x samples, the sweep goes on to twice the network's steps."""


@dataclass
class Exhibits:
    """What only the page shows. `rasters` has a (neurons, steps) array for a few layers.

    `worst` has the samples that fare worst by their names, and `files` the images among those.
    """

    densities: dict[str, np.ndarray]
    rasters: dict[str, np.ndarray]
    cores: CoreMap | None
    task: Task
    worst: dict[str, Sample]
    files: dict[str, Path]
    bgr: bool
    frontier: Frontier | None


@dataclass(repr=False)
class Diagnosis(Report):
    """`needs_microcode` has the layers that no stock process runs on a chip, each with the reason.

    `chip_check` has all that a real chip would make of each layer.
    `detection` is the task's own score, if it has one for these inputs.
    """

    settings: dict[str, Any]
    parity: Parity
    detection: Score | None
    energy: Energy
    errors: Errors
    chip: ChipFit
    needs_microcode: dict[str, str]
    chip_check: ChipCheck
    exhibits: Exhibits

    def lava_check(self) -> Check:
        return Check("Lava", "Not checked", "deploy compares the spikes there")

    def accuracy_check(self) -> Check:
        return verdict.accuracy_check(self.parity, self.detection)

    def checks(self) -> list[Check]:
        return [
            self.accuracy_check(),
            verdict.steps_check(self.parity, self.detection),
            verdict.energy_check(next(iter(self.energy.estimates.values()))),
            verdict.chip_check(self.chip, self.chip_check),
            self.lava_check(),
        ]

    def summaries(self) -> list[Table]:
        frames = self.parity.over_time.tables() if self.parity.over_time else []
        scores = [self.detection.summary()] if self.detection else []
        return [*frames, self.parity.summary(), *scores]

    def verdict(self) -> Table:
        rows = [check[:3] for check in self.checks()]
        return Table("Verdict", [Column("Check"), Column("Result"), Column("Detail")], rows)

    def tables(self) -> list[Table]:
        return [self.errors.by_layer(), *self.summaries(), *self.errors.advice(), self.verdict()]

    def to_dict(self) -> dict[str, Any]:
        parts = {name: value for name, value in vars(self).items() if name != "exhibits"}
        return plain({k: v.to_dict() if isinstance(v, Report) else v for k, v in parts.items()})

    def save(self, path: PathLike, overwrite: bool = False, subject: str = "") -> None:
        """Write one HTML file that needs no network and runs no script. `subject` heads it."""
        display.presenter().save(self, path, overwrite, subject)


def _fit(
    network: Network, chip: Chip, counted: Totals, found: ChipCheck
) -> tuple[ChipFit, CoreMap | None]:
    try:
        cores = CoreMap.of(place(network, chip), counted)
    except DoesNotFit as error:
        return ChipFit(chip.description, None, None, str(error)), None
    helpers = sum(ceil(layer.helpers / chip.compartments) for layer in found.layers)
    helpers *= chip.compiler == "lava"
    chips = max(cores.chips, ceil((cores.cores + helpers) / chip.cores))
    overpooled = len(cores.placement.overpooled)
    return ChipFit(chip.description, cores.cores, chips, None, helpers, overpooled), cores


def diagnose(
    model: Any,
    snn: Network,
    inputs: Any,
    labels: Any = None,
    steps: int | Iterable[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
    classes: PathLike | Sequence[str] | None = None,
    task: str | None = None,
    chip: PathLike = "loihi2",
    cost: PathLike = BUILT_IN[0],
) -> Diagnosis:
    """Measure parity, and find which layer loses most, how, and what to change.

    The arguments are those of `parity`; `steps` is a sweep around the network's own by default.
    For a detector on a folder of images, `labels` may name its annotations. `classes` are the
    classes' names, or a file of them. The verdict is for this `chip` and `cost` model.
    """
    simulator = Simulator(snn, backend, threads)
    limits, costs = load_chip(chip), load_cost_models([cost, *BUILT_IN])
    source, stated = open_source(model, snn), task or task_of(snn)
    classes = classes or getattr(inputs, "model_classes", None) or None
    found = task_for(snn, stated, classes=classes, model=model)
    neurons, spare = sum(prod(part.shape) for part in snn.inputs + snn.layers), None
    # Lava takes hundreds of times as long, and a recording has its own length.
    may_sweep = backend != "lava" and isinstance(source, SourceModel) and not snn.is_framed
    if sweeps := steps is None and may_sweep:
        steps = [max(snn.steps // part, 1) for part in (8, 4, 2, 1)]
    steps = list(steps) if isinstance(steps, Iterable) else steps
    if scorer := found.scorer(snn, inputs, labels, steps):
        labels = None
    elif sweeps and 0 < neurons * snn.steps * count_samples(inputs) <= CHEAP_RUN:
        spare = min(2 * snn.steps, snn.max_steps)
    selection = SampleSelector(
        int(np.clip(EXAMINED_VALUES // neurons, *EXAMINED)), WORST, found.distance
    )
    counter = MacCounter(source.graph) if isinstance(source, SourceModel) else None
    read = scorer.read if scorer else None
    parity, counted, spread, worst, readings = compare(
        source, simulator, inputs, labels, steps, scheduler, selection, counter, read, stated, spare
    )

    samples = [each.inputs for each in spread]
    if isinstance(source, Network):
        errors, densities = quantising_errors(source, snn, samples, parity)
    elif alike := not snn.is_recurrent and lowered_like(source.graph, snn):
        joined = tuple(map(np.concatenate, zip(*samples, strict=True)))
        errors, densities = split_errors(source, *alike, joined, parity)
    else:  # Errors are split layer for layer, within one frame.
        errors, densities = Errors(0, [], {}, None), {}
    on_chip = ChipCheck(check_layers(snn, spread[0].inputs), measured=True)
    fit, cores = _fit(snn, limits, counted, on_chip)
    named = isinstance(inputs, Dataset) and inputs.samples == parity.samples  # Not if it has clips.
    names = inputs.names if named else range(parity.samples)
    shown = {str(names[each.number]): each for each in worst}
    paths = (
        inputs.paths
        if isinstance(inputs, ImageFolder) and not inputs.preprocessing.letterbox
        else []
    )
    files = {name: paths[each.number] for name, each in shown.items() if paths}
    culprit = errors.finding.layer if errors.finding else None
    rasters = pick_rasters(snn, spread[0].inputs, parity.steps, culprit)
    bgr, tried = stored_preprocessing(snn).bgr, frontier(snn) if FRONTIER in snn.metadata else None
    return Diagnosis(
        snn.metadata,
        parity,
        scorer.score(readings) if scorer else None,
        priced(snn, counted, counter, costs),
        errors,
        fit,
        needs_microcode(snn),
        on_chip,
        Exhibits(densities, rasters, cores, found, shown, files, bgr, tried),
    )
