"""A model and its calibration data, read and checked."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neurodeploy.ann.input_names import input_names
from neurodeploy.ann.source import open_model
from neurodeploy.data.chunks import label_array
from neurodeploy.data.dataset import Dataset, ImageFolder, calibration_ranges
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.data.ranges import CALIBRATION
from neurodeploy.tasks.choice import task_for, task_metadata
from neurodeploy.tasks.classification import recognise_task
from neurodeploy.tasks.detection.task import Detection
from neurodeploy.tasks.held_out import split
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph

from .calibration.samples import Samples, collect, peek
from .lowering.lower import lower
from .settings import Settings

SPREAD_SAMPLES = 32
"""With fewer held out, fitted samples help to tell how far the outputs spread."""


@dataclass(frozen=True, eq=False)
class Job:
    """`samples` are the `held` ones and then the `fitted` ones. `wanted` has the source model's
    outputs for the first of them. `metadata` goes into every network.
    """

    graph: Graph
    macs: int
    settings: Settings
    task: Task
    samples: Samples
    held: Samples
    fitted: Samples
    wanted: list[np.ndarray]
    metadata: dict[str, Any]

    def labels(self, given: Any) -> np.ndarray:
        """Those of `samples`, from one for each sample of the user's data."""
        if len(labels := label_array(given)) != self.samples.seen:
            raise NeuroDeployError(
                f"There are {len(labels):,} labels for {self.samples.seen:,} samples."
            )
        return labels[self.samples.numbers]

    @property
    def from_pixels(self) -> bool:
        return self.metadata.get("preprocessing", {}).get("for_pixels", False)


def open_job(
    model: Any, calibration: Any, settings: Settings, preprocessing: Any, least_held: int = 0
) -> Job:
    """Up to half of the samples are held out, to make that `least_held`."""
    example, data = peek(calibration, input_names(model))
    source = open_model(model, example)
    letterbox = (source.preprocessing or {}).get("letterbox")
    if letterbox and isinstance(calibration, ImageFolder):
        calibration = calibration.letterboxed()
        data = peek(calibration)[1]
    macs = lower(source.graph).macs  # It refuses what cannot be converted.
    samples = collect(data, source.input_shapes, settings.seed)
    source.verify(samples[:2].arrays)
    metadata = {CALIBRATION: calibration_ranges(calibration, samples.arrays).to_dict()}
    used = calibration.preprocessing if isinstance(calibration, Dataset) else None
    if kept := preprocessing or used or source.preprocessing:
        plain = kept.to_dict() if isinstance(kept, Preprocessing) else dict(kept)
        unstated = letterbox and plain.get("letterbox") is None
        metadata["preprocessing"] = plain | ({"letterbox": True} if unstated else {})
    fit, held = split(len(samples), settings.seed, min(least_held, len(samples) // 2))
    samples, count = samples[np.append(held, fit)], len(held)
    examined = samples[: max(count, SPREAD_SAMPLES)]
    outputs = zip(*map(source.run, examined.batches(16)), strict=True)
    wanted = list(map(np.concatenate, outputs))
    if settings.task == "auto":
        settings = replace(settings, task=recognise_task(examined.arrays, wanted))
    task = task_for(source, settings.task, model=model)
    metadata |= task_metadata(source, task)
    if isinstance(task, Detection) and isinstance(calibration, ImageFolder):
        task.layout.check(calibration.preprocessing)
    return Job(
        source.graph,
        macs,
        settings,
        task,
        samples,
        samples[:count],
        samples[count:],
        wanted,
        metadata,
    )
