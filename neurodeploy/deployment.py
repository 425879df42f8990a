"""The whole job: convert, save, measure, export to Lava, and check the spikes there."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_exporters.lava import TooLargeForLava, lava_python
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, batches, raw_batches
from neurodeploy_sim.core.sequences import frame_by_frame
from neurodeploy_sim.hardware import load_chip
from neurodeploy_sim.importers.loading import load
from neurodeploy_sim.nir_io import save

from .analysis.diagnosis import Diagnosis, diagnose
from .analysis.latency import DISTINCT_SAMPLES, Latency, latency
from .analysis.reference import is_spiking
from .ann.input_names import input_names
from .ann.recurrent.model import RecurrentModel
from .ann.source import SourceModel, open_model
from .ann.spiking import is_spiking_module
from .conversion.calibration.clips import are_clips, collect_clips, open_for_frames
from .conversion.calibration.samples import collect, peek
from .conversion.imported import quantise
from .conversion.imported.samples import with_preprocessing
from .conversion.imported.trained import MODULE_SETTINGS, import_module
from .conversion.recurrence import read_clips
from .cost.prices import BUILT_IN, load_cost_model
from .data.chunks import chunks, label_array
from .data.dataset import Dataset, calibration_ranges
from .data.integers import real_batch, real_values
from .data.ranges import Ranges, measures
from .results.checks import Check
from .results.progress import console
from .results.tables import Table
from .runtime.backends import Simulator, simulate
from .runtime.targets import export
from .search.convert import convert
from .search.optimise import optimise
from .tasks.choice import task_for
from .tasks.classification import classifier_for

NETWORK_FILE, LAVA_FOLDER = "network.nir", "lava"
REPORT_FILE, PAGE_FILE = "report.json", "report.html"
REPORT_VERSION = 1
GOALS = {"agreement", "chips", "latency"}
REPORT_SETTINGS = ("task", "chip", "cost")
LOAD_SETTINGS = ("dt", "graded_input", "reset", "tool")

Making = tuple[SourceModel | Network, Callable[[], Network]]
"""The checked source, and the slow work that is still to do."""


@dataclass
class LavaCheck:
    """Real Lava's spike trains and outputs against the engine's, in every layer and step."""

    samples: int
    spikes: int
    differing: list[str]
    matched: bool

    def __str__(self) -> str:
        if not self.matched:
            return f"DIFFERS in {', '.join(self.differing)}"
        samples = f"{self.samples} sample{'s' * (self.samples > 1)}"
        return f"identical: all {self.spikes:,} spikes of {samples}"


def check_in_lava(network: Network, samples: Batch) -> LavaCheck:
    ours = simulate(network, samples, "cpu", record="spikes")
    theirs = simulate(network, samples, "lava", record="spikes")
    differing = [
        k for k, train in ours.spikes.items() if not np.array_equal(train, theirs.spikes[k])
    ]
    if not all(map(np.array_equal, ours.outputs, theirs.outputs)):
        differing.append("the output")
    return LavaCheck(len(samples[0]), int(ours.fired.sum()), differing, not differing)


@dataclass(repr=False)
class Deployment(Diagnosis):
    """What `report.json` holds, and `report.html` shows. `lava` is None if it was not checked.

    `unchecked` then says why, unless nobody asked for the check.
    """

    latency: Latency
    lava: LavaCheck | None = None
    version: int = REPORT_VERSION
    unchecked: str | None = None

    def lava_check(self) -> Check:
        if not self.lava:
            return Check("Lava", "Not checked", self.unchecked or "lava_samples was 0")
        if self.lava.matched:
            return Check("Lava", "Matched", str(self.lava), "good")
        return Check("Lava", "Differs", str(self.lava), "bad")

    def tables(self) -> list[Table]:
        figures = [*self.summaries(), self.energy.summary(), *self.latency.tables()]
        return [*figures, self.chip_check.summary(), *self.errors.advice(), self.verdict()]


def _frames(batch: Batch, source: SourceModel) -> Batch:
    return tuple(x.reshape(-1, *shape) for x, shape in zip(batch, source.input_shapes, strict=True))


def _check_test_data(
    source: SourceModel, known: Ranges, test: Any, labels: Any, task: str, clips: bool
) -> None:
    """Read all of it once, so that a fault there does not come to light after the conversion."""
    measured, samples, has_frames = [], 0, False
    if layout := getattr(source, "sequences", None):
        given = raw_batches(test, "test", input_names(source))
        data = (tuple(map(layout.as_clips, raw, source.input_shapes)) for raw in given)
    for batch in batches(
        data if layout else test, source.input_shapes, 64, "test", clips, input_names(source)
    ):
        measured.append(list(map(measures, _frames(batch, source))))
        samples += len(batch[0])
        has_frames |= len(measured[-1][0]) > len(batch[0])
    found = test.ranges if isinstance(test, Dataset) else Ranges.of_measures(measured)
    if problem := found.problem(known):
        raise NeuroDeployError(f"The test data does not suit the calibration. {problem}")
    classifier = classifier_for(source.graph, labels is not None, task)
    if classifier and labels is not None:
        classifier.classes_of(None if has_frames else labels)
        if len(labels) != samples:
            raise NeuroDeployError(f"There are {len(labels)} labels for {samples} test samples.")


def _converted(
    model: Any, calibration: Any, test: Any, labels: Any, settings: dict[str, Any]
) -> Making:
    if settings.get("weight_bits", 8) is None:
        raise NeuroDeployError("Lava runs integers. Use `convert` for a floating-point network.")
    example, data = peek(calibration, input_names(model))
    searches = bool(settings.keys() & GOALS) and settings.get("steps") != "auto"
    clips = settings["spikes"] == "sigma-delta" if "spikes" in settings else searches
    open_with = partial(open_model, model, time_axis=settings.get("time_axis"))
    source = open_for_frames(open_with, example) if clips else open_with(example)
    example, data = real_batch(example, source.integers), real_values(data, source.integers)
    test = real_values(test, source.integers, input_names(source))
    if isinstance(calibration, Dataset) and any(source.integers):
        calibration = calibration.dequantised(source.integers)
        example = calibration.head
    shapes, seed = source.input_shapes, settings.get("seed", 0)
    if isinstance(source, RecurrentModel):
        clips, groups = True, read_clips(source, calibration, data)
    else:
        first = _frames(next(batches(example, shapes, 16, "calibration", clips)), source)
        source.verify(tuple(each[:16] for each in first))
    if isinstance(calibration, Dataset):
        known = calibration_ranges(calibration)
    elif isinstance(source, RecurrentModel):
        calibration = [source.as_data(each.arrays) for each in groups]
        known = calibration_ranges(_frames(groups[0].arrays, source))
    else:  # It may be a generator, which runs only once.
        if clips and are_clips(calibration, example, shapes):
            calibration = collect_clips(calibration, data, shapes, seed).keys.arrays
        else:
            calibration = collect(data, shapes, seed).arrays
        known = calibration_ranges(_frames(calibration, source))
    _check_test_data(source, known, test, labels, settings.get("task", "auto"), clips)
    if searches:
        return source, lambda: optimise(source, calibration, **settings)
    stated = {name: value for name, value in settings.items() if name != "cost"}
    return source, lambda: convert(source, calibration, **stated)


def _quantised(
    model: Any, calibration: Any, test: Any, labels: Any, settings: dict[str, Any]
) -> Making:
    if is_spiking_module(model):
        reading = {name: settings[name] for name in MODULE_SETTINGS if name in settings}
        settings = {name: each for name, each in settings.items() if name not in reading}
        model, calibration = import_module(model, calibration, **reading)
    allowed = ["scaling", *REPORT_SETTINGS, *(() if isinstance(model, Network) else LOAD_SETTINGS)]
    if unknown := settings.keys() - allowed:
        raise NeuroDeployError(
            f"The model is a spiking network already, so '{min(unknown)}' does not apply. "
            f"It takes {', '.join(allowed)}."
        )
    reading = {name: settings[name] for name in LOAD_SETTINGS if name in settings}
    source = model if isinstance(model, Network) else load(model, **reading)
    source = with_preprocessing(source, calibration)
    for _ in chunks(source, test, labels):
        pass
    return source, lambda: quantise(source, calibration, settings.get("scaling"))


def _first_answered(network: Network, test: Any, count: int) -> Batch:
    """The first samples that stay in the chip's range, and last as long as the first of them."""
    simulator, kept = Simulator(network, keep_going=True), list[Batch]()
    for chunk in chunks(network, test, layers=True):
        for row in range(len(chunk.inputs[0])):
            one = chunk.rows(slice(row, row + 1))
            alike = not kept or [x.shape for x in one.inputs] == [x.shape for x in kept[0]]
            kept += [one.inputs] * bool(alike and simulator.run(one).answered[0])
            if len(kept) == count:
                return tuple(map(np.concatenate, zip(*kept, strict=True)))
    return tuple(map(np.concatenate, zip(*kept, strict=True)))


def deploy(
    model: Any,
    calibration: Any,
    test: Any,
    out: PathLike,
    labels: Any = None,
    lava_samples: int = 2,
    overwrite: bool = False,
    classes: PathLike | Sequence[str] | None = None,
    **conversion: Any,
) -> Deployment:
    """Write the .nir file, the Lava bundle and the report into `out`, whole or not at all.

    The figures are those of the saved file, on `test`. Its first `lava_samples` samples also run
    in real Lava. `classes` names the classes in the report. Further keywords go to `convert`;
    with an `agreement`, `chips` or a `latency`, to `optimise`; and if the model is a spiking
    network or its file, to `load` and `quantise`. The report is for their `chip` and `cost` model.
    """
    if Path(out).is_file():
        raise NeuroDeployError(f"{out} is a file. Name a folder for the results.")
    with staged(out, overwrite) as folder:
        folder.mkdir()
        test = list(test) if isinstance(test, Iterator) else test
        labels = None if labels is None else label_array(labels)
        prepare = _quantised if is_spiking(model) else _converted
        source, make = prepare(model, calibration, test, labels, conversion)
        classes = task_for(source, conversion.get("task", "auto"), classes, model).known_names
        reported = {name: conversion[name] for name in REPORT_SETTINGS if name in conversion}
        load_cost_model(reported.get("cost", BUILT_IN[0]))  # Faults should come before the work.
        load_chip(reported.get("chip", "loihi2"))
        if lava_samples:
            lava_python()  # Setting Lava up can fail too.

        save(make(), folder / NETWORK_FILE)
        network = load(folder / NETWORK_FILE)
        found = diagnose(source, network, test, labels, classes=classes, **reported)
        timed = _first_answered(network, test, max(lava_samples, DISTINCT_SAMPLES))
        samples = tuple(each[: lava_samples or 2] for each in timed)
        export(network, "lava", folder / LAVA_FOLDER, test if network.is_recurrent else samples)
        if found.energy.over_time:  # The first frames are timed and checked as a clip.
            timed, samples = (tuple(each[None] for each in x) for x in (timed, samples))
            network = frame_by_frame(network)
        ann = source if isinstance(source, SourceModel) else None
        result = Deployment(**vars(found), latency=latency(network, timed, ann, seconds=0.5))
        if lava_samples:
            try:
                with console.status("Checking the spikes in Lava"):
                    result.lava = check_in_lava(network, samples)
            except TooLargeForLava as error:  # All the rest is still worth having.
                result.unchecked = str(error)
                warnings.warn(f"The spikes were not checked in Lava. {error}", stacklevel=2)
        (folder / REPORT_FILE).write_text(result.render("json") + "\n", "utf-8")
        result.save(folder / PAGE_FILE)
    return result
