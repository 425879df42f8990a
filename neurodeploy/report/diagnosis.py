"""Parity, and all that explains it, as one result that can be saved as a web page."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_exporters.mapping import DoesNotFit, load_chip, place
from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike, staged
from neurodeploy_sim.network import Network

from ..analysis.ann_counts import MacCounter
from ..analysis.cores import CoreMap
from ..analysis.costs import BUILT_IN, load_cost_models
from ..analysis.decisions import task_of
from ..analysis.energy import Energy, priced
from ..analysis.keeping import Keeping
from ..analysis.parity import Parity, compare
from ..analysis.reference import is_spiking, open_source
from ..analysis.totals import Totals
from ..ann.source import SourceModel
from ..backends import Backend, Simulator
from ..data.chunks import count_samples
from ..data.dataset import Dataset, ImageFolder
from ..detection.classes import Names
from ..detection.evaluation import Evaluation, Scoring
from ..tables import Column, Report, Table, plain
from . import html, recording, verdict
from .errors import Errors, split_errors
from .examples import Detections, Example, class_names, differences_for, picture_of
from .quantised import quantising_errors
from .verdict import Check, ChipFit

CHIP = "loihi2"
EXAMINED_VALUES = 1 << 23
"""Errors are split on as many samples as have this many neurons' values, within `EXAMINED`."""
EXAMINED = 4, 256
CHEAP_RUN = 1 << 32
"""Up to this many neurons x steps x samples, the sweep goes on to twice the network's steps."""


@dataclass
class Exhibits:
    """What only the page shows. `rasters` has a (neurons, steps) array for a few layers."""

    densities: dict[str, np.ndarray]
    rasters: dict[str, np.ndarray]
    examples_title: str
    examples: list[Example]
    cores: CoreMap | None


@dataclass(repr=False)
class Diagnosis(Report):
    """`needs_microcode` has the layers that no stock process runs on a chip, each with the reason.

    `detection` is there for a detector on image files.
    """

    settings: dict[str, Any]
    parity: Parity
    detection: Evaluation | None
    energy: Energy
    errors: Errors
    chip: ChipFit
    needs_microcode: dict[str, str]
    exhibits: Exhibits

    def lava_check(self) -> Check:
        return Check("Lava", "Not checked", "deploy compares the spikes there")

    def accuracy_check(self) -> Check:
        return verdict.accuracy_check(self.parity, self.detection)

    def checks(self) -> list[Check]:
        return [
            self.accuracy_check(),
            verdict.steps_check(self.parity, self.detection),
            verdict.energy_check(self.parity, self.energy.estimates[BUILT_IN[0]]),
            verdict.chip_check(self.chip, list(self.needs_microcode)),
            self.lava_check(),
        ]

    def summaries(self) -> list[Table]:
        return [self.parity.summary(), *([self.detection.summary()] if self.detection else [])]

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
        with staged(path, overwrite) as fresh:
            page = html.page(self, "page.html", subject)
            fresh.write_text(page, "utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str:
        return html.page(self, "diagnosis.html")


def _scoring(
    model: Any, simulator: Simulator, images: Any, annotations: Any, classes: Names, steps: Any
) -> Scoring | None:
    try:
        return Scoring.open(model, simulator, images, annotations, classes, steps)
    except NeuroDeployError as error:
        if annotations:
            raise
        warnings.warn(f"mAP is left out. {error}", stacklevel=3)  # Nobody asked for it.
        return None


def _fit(network: Network, counted: Totals) -> tuple[ChipFit, CoreMap | None]:
    chip = load_chip(CHIP)
    try:
        cores = CoreMap.of(place(network, chip), counted)
    except DoesNotFit as error:
        return ChipFit(chip.description, None, None, str(error)), None
    return ChipFit(chip.description, cores.cores, cores.chips), cores


def diagnose(
    model: Any,
    snn: Network,
    inputs: Any,
    labels: Any = None,
    steps: int | Iterable[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
    classes: Names = None,
    task: str | None = None,
) -> Diagnosis:
    """Measure parity, and find which layer loses most, how, and what to change.

    The arguments are those of `parity`; `steps` is a sweep around the network's own by default.
    For a detector on a folder of images, `labels` may name its annotations. `classes` are the
    classes' names, or a file of them.
    """
    simulator = Simulator(snn, backend, threads)
    source, task = open_source(model, snn), task or task_of(snn)
    stated = classes or getattr(inputs, "model_classes", None)
    classes = None if task == "regression" else class_names(snn.tail, stated, model)
    differences = differences_for(
        snn.tail, classes, task, "Source" if is_spiking(source) else "ANN"
    )
    on_images = isinstance(differences, Detections) and isinstance(inputs, ImageFolder)
    neurons, spare = sum(prod(part.shape) for part in snn.inputs + snn.layers), None
    # Lava takes hundreds of times as long, and a recording has its own length.
    if steps is None and backend != "lava" and isinstance(source, SourceModel):
        steps = [max(snn.steps // part, 1) for part in (8, 4, 2, 1)]
        if not on_images and 0 < neurons * snn.steps * count_samples(inputs) <= CHEAP_RUN:
            spare = min(2 * snn.steps, snn.max_steps)
    steps, scoring = list(steps) if isinstance(steps, Iterable) else steps, None
    if on_images:
        scoring, labels = _scoring(source, simulator, inputs, labels, classes, steps), None
    examined = int(np.clip(EXAMINED_VALUES // neurons, *EXAMINED))
    keeping = Keeping(examined, differences.count, differences.distance)
    counter = MacCounter(source.graph) if isinstance(source, SourceModel) else None
    read = scoring.detectors.boxes_in if scoring else None
    parity, counted, spread, worst, boxes = compare(
        source, simulator, inputs, labels, steps, scheduler, keeping, counter, read, task, spare
    )

    samples = [each.inputs for each in spread]
    if isinstance(source, SourceModel):
        joined = tuple(map(np.concatenate, zip(*samples, strict=True)))
        errors, densities = split_errors(source, snn, joined, parity)
    else:
        errors, densities = quantising_errors(source, snn, samples, parity)
    fit, cores = _fit(snn, counted)
    names = inputs.names if isinstance(inputs, Dataset) else range(parity.samples)
    examples = [
        differences.example(
            str(names[each.number]), picture_of(snn, inputs, each, differences.size), each
        )
        for each in worst
    ]
    culprit = errors.finding.layer if errors.finding else None
    rasters = recording.rasters(snn, spread[0].inputs, parity.steps, culprit)
    return Diagnosis(
        snn.metadata,
        parity,
        scoring.score(boxes) if scoring else None,
        priced(snn, counted, counter, load_cost_models(BUILT_IN)),
        errors,
        fit,
        needs_microcode(snn),
        Exhibits(densities, rasters, differences.title, examples, cores),
    )
