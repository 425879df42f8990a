"""Runs a recording through a network, and draws each frame's answer and energy on a video."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Image

from neurodeploy.analysis.over_time import OverTime
from neurodeploy.analysis.runs import saving_runs
from neurodeploy.cost.snn_counts import costs_by_frame, joules_of_each
from neurodeploy.data.chunks import chunks
from neurodeploy.data.dataset import Dataset
from neurodeploy.data.letterbox import corners_in_image
from neurodeploy.data.preprocessing import image_shape
from neurodeploy.data.sources import Recordings
from neurodeploy.data.video import Video, writing_video
from neurodeploy.results.tables import printable, quantity
from neurodeploy.results.totals import Totals, add_up
from neurodeploy.runtime.backends import Backend, Simulator, Unanswered
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.classification import Classifier, task_of
from neurodeploy.tasks.detection.boxes import CONFIDENCE, Boxes
from neurodeploy.tasks.detection.classes import Names
from neurodeploy.tasks.detection.task import Detection
from neurodeploy.tasks.task import Task
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run

from .boxes import panel

DRAWN_SUFFIXES = (".mp4", ".mkv", ".mov", ".avi")
FRAMES_AT_ONCE = 8
"""Few enough for the progress bar to move evenly."""


def _drawn(
    image: Image, video: Video, task: Task, answer: list[Any], title: str, confidence: float
) -> Image:
    """`answer` has the frame's outputs, as a batch of one."""
    boxes, names = Boxes(np.zeros((0, 4)), np.zeros(0, int), np.zeros(0)), task.known_names
    if isinstance(task, Detection):
        (boxes,), names, size = task.boxes(answer, confidence), task.names, image_shape(video.shape)
        if size and (style := video.steps.letterbox_style):
            corners = corners_in_image(boxes.corners, image.size, (size[2], size[1]), style)
            boxes = replace(boxes, corners=corners)
    elif isinstance(task, Classifier) and np.isfinite(answer[0]).all():
        (number,) = task.decide(answer[0])
        title += f", {printable(names[number]) if names else f'class {number}'}"
    return panel(image, title.replace("µ", "u"), boxes, names or [])  # The font has no µ.


def play(
    snn: Network,
    data: Dataset,
    out: Path | None = None,
    classes: Names = None,
    confidence: float = CONFIDENCE,
    backend: Backend = "auto",
    threads: int | None = None,
    overwrite: bool = False,
) -> OverTime:
    """`data` is one video or sound file. `out` is a video to draw, or a .npz of the answers."""
    if not isinstance(data, Recordings) or len(data.recordings) > 1:
        raise NeuroDeployError(f"{data.path} is not one video or sound. `simulate` takes the rest.")
    (recording,), suffix = data.recordings, out and out.suffix.lower()
    suffixes = (".npz", *DRAWN_SUFFIXES * isinstance(recording, Video))
    if out and suffix not in suffixes:
        raise NeuroDeployError(f"{out} must end in {' or '.join(suffixes)}.")
    task, totals = task_for(snn, task_of(snn), classes), Totals()
    simulator = Simulator(snn, backend, threads, keep_going=True)
    if isinstance(recording, Video):
        data.batch_size = FRAMES_AT_ONCE
    with ExitStack() as stack:
        add_frame = None
        if out and isinstance(recording, Video) and suffix != ".npz":
            fresh = stack.enter_context(staged(out, overwrite))
            add_frame = stack.enter_context(writing_video(fresh, recording.rate))
        images: Iterator[Any] = iter(recording)

        def runs() -> Iterator[Run]:
            nonlocal totals
            for chunk in chunks(snn, data):
                run = simulator.run(chunk)
                run = replace(run, frames=chunk.start + np.arange(len(run.steps)))
                joules = joules_of_each(snn, chunk, run)
                own = {"by frame": costs_by_frame(run, joules), "lost": Unanswered.of(run)}
                totals = add_up([totals, own])
                for row, number in enumerate(run.frames if add_frame else ()):
                    assert add_frame and isinstance(recording, Video)
                    cost = quantity(joules[row], "J") if run.answered[row] else "no answer"
                    answer, title = [x[[row]] for x in run.outputs], f"Frame {number}: {cost}"
                    add_frame(_drawn(next(images), recording, task, answer, title, confidence))
                yield run
            totals["lost"].tell()

        played = runs()
        if out and suffix == ".npz":
            played = stack.enter_context(closing(saving_runs(played, data.names, out, overwrite)))
        for _ in played:
            pass
    return OverTime.of(totals["by frame"])
