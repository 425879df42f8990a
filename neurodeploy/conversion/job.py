"""A model and its calibration data, read and checked."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neurodeploy.ann.input_names import input_names
from neurodeploy.ann.ops import needs_frames
from neurodeploy.ann.recurrent.model import RecurrentModel
from neurodeploy.ann.source import SourceModel, open_model
from neurodeploy.data.chunks import label_array
from neurodeploy.data.dataset import Dataset, calibration_ranges
from neurodeploy.data.integers import real_values, record_of
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.data.ranges import CALIBRATION
from neurodeploy.data.sources import ImageFolder
from neurodeploy.results.progress import say
from neurodeploy.tasks.choice import task_for, task_metadata
from neurodeploy.tasks.classification import is_mask, recognise_task
from neurodeploy.tasks.detection.task import Detection
from neurodeploy.tasks.held_out import split
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import Run, join_runs, run_batches

from .calibration.clips import Clips, are_clips, collect_clips, open_for_frames
from .calibration.samples import Samples, augmented, collect, peek
from .codes import for_collectives
from .lowering.lower import lower
from .recurrence import Recurrence, read_clips, require_frames
from .settings import Settings

SPREAD_SAMPLES = 32
"""With fewer held out, fitted samples help to tell how far the outputs spread."""
FADED_SAMPLES = 64


@dataclass(frozen=True, eq=False)
class Job:
    """`samples` are the `held` ones and then the `fitted` ones. `wanted` has the source model's
    outputs for the first of them. `metadata` goes into every network.

    A sigma-delta network has `clips` to fit on, and `held_clips` that end in the `held` samples.
    A model that keeps a state has its clips in `recurrence`, and its samples are their frames.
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
    clips: Clips | None = None
    held_clips: Clips | None = None
    recurrence: Recurrence | None = None

    def labels(self, given: Any) -> np.ndarray:
        """Those of `samples`, from one for each sample of the user's data."""
        if self.samples.numbers is None:
            raise NeuroDeployError("Labels are for stills. With clips, leave them out.")
        if len(labels := label_array(given)) != self.samples.seen:
            raise NeuroDeployError(
                f"There are {len(labels):,} labels for {self.samples.seen:,} samples."
            )
        return labels[self.samples.numbers]

    @property
    def from_pixels(self) -> bool:
        return self.metadata.get("preprocessing", {}).get("for_pixels", False)

    def run_held(self, network: Network, engine: Engine) -> Run:
        if self.held_clips:
            return self.held_clips.play(network, engine)
        return join_runs(run_batches(network, engine, self.held.arrays))


def _with_fades(job: Job) -> Job:
    """Stills stand for clips that fade into them, from a mixture of others."""
    rng, inputs = np.random.default_rng(job.settings.seed), lower(job.graph).inputs
    fitted = job.fitted[:: -(-len(job.fitted) // FADED_SAMPLES)]
    clips, held = (
        Clips.fading(x, augmented(rng, job.fitted, inputs, len(x), job.task, job.from_pixels))
        for x in (fitted, job.held)
    )
    return replace(job, clips=clips, held_clips=held)


def _metadata(
    source: SourceModel, calibration: Any, samples: Batch, preprocessing: Any
) -> dict[str, Any]:
    metadata: dict[str, Any] = {CALIBRATION: calibration_ranges(calibration, samples).to_dict()}
    metadata |= record_of(source.integers) | ({"masks": list(source.masks)} if source.masks else {})
    used = calibration.preprocessing if isinstance(calibration, Dataset) else None
    if kept := preprocessing or used or source.preprocessing:
        plain = kept.to_dict() if isinstance(kept, Preprocessing) else dict(kept)
        unstated = (source.preprocessing or {}).get("letterbox") and plain.get("letterbox") is None
        metadata["preprocessing"] = plain | ({"letterbox": True} if unstated else {})
    return metadata


def _recurrent_job(
    model: Any, found: Recurrence, macs: int, settings: Settings, metadata: dict[str, Any]
) -> Job:
    if settings.task == "auto" and is_mask(found.wanted[0]):
        settings = replace(settings, task="regression")
    graph, samples = found.source.graph, (found.frames, found.held_frames, found.frames)
    task = task_for(found.source, settings.task, model=model)
    metadata |= task_metadata(found.source, task)
    return Job(graph, macs, settings, task, *samples, found.wanted, metadata, recurrence=found)


def open_job(
    model: Any,
    calibration: Any,
    settings: Settings,
    preprocessing: Any,
    least_held: int = 0,
    clips_decide: bool = False,
) -> Job:
    """Up to half of the samples are held out, to make that `least_held`.

    With `clips_decide`, clips make it a sigma-delta network.
    """
    example, data = peek(calibration, input_names(model))
    open_with = partial(open_model, model, time_axis=settings.time_axis)
    takes_clips = settings.remembers or clips_decide
    source = open_for_frames(open_with, example) if takes_clips else open_with(example)
    if any(source.integers):
        stored = isinstance(calibration, Dataset)
        calibration = data = real_values(calibration if stored else data, source.integers)
    letterbox = (source.preprocessing or {}).get("letterbox")
    if letterbox and isinstance(calibration, ImageFolder):
        calibration = calibration.letterboxed()
        data = peek(calibration)[1]
    macs = lower(source.graph).macs  # It refuses what cannot be converted.
    if collectives := needs_frames(source.graph):
        settings, takes_clips = for_collectives(settings, collectives), False
    if source.recurrence:
        say(source.recurrence)
        settings = replace(settings, spikes="weighted") if settings.spikes == "auto" else settings
    if isinstance(source, RecurrentModel):
        require_frames(settings)
        found = Recurrence.of(
            source, read_clips(source, calibration, data), settings.seed, least_held
        )
        given = found.frames.arrays[: len(source.input_shapes)]
        metadata = _metadata(source, calibration, given, preprocessing) | found.metadata(example)
        return _recurrent_job(model, found, macs, settings, metadata)
    clips = held_clips = None
    if takes_clips and are_clips(calibration, example, source.input_shapes):
        settings = replace(settings, spikes="sigma-delta")
        whole = collect_clips(calibration, data, source.input_shapes, settings.seed)
        clips, held_clips, fit, held = whole.split(macs, settings.seed, least_held)
        samples = whole.frames
    else:
        samples = collect(data, source.input_shapes, settings.seed)
        fit, held = split(len(samples), settings.seed, min(least_held, len(samples) // 2))
    source.require_own_units(samples.arrays)
    source.verify(samples[:2].arrays)
    metadata = _metadata(source, calibration, samples.arrays, preprocessing)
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
    job = Job(
        source.graph,
        macs,
        settings,
        task,
        samples,
        samples[:count],
        samples[count:],
        wanted,
        metadata,
        clips,
        held_clips,
    )
    return _with_fades(job) if settings.remembers and not clips else job
