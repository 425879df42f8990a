"""A detector and its spiking network, run side by side on image files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from neurodeploy.analysis.reference import open_reference
from neurodeploy.data.chunks import Chunk, chunks
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.runtime.cluster import map_batches
from neurodeploy.tasks.choice import detection_for
from neurodeploy.tasks.detection.classes import Names
from neurodeploy.tasks.detection.scoring import Evaluation, Scoring
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network


def _read(job: tuple[Any, ...], chunk: Chunk) -> list[Any]:
    source, simulator, steps, read = job
    spiking = (replace(simulator, steps=each).run(chunk).outputs for each in steps)
    return read([source.run(chunk.inputs), *spiking])


def detect(
    model: Any,
    simulator: Simulator,
    steps: Sequence[int],
    read: Any,
    images: Any,
    scheduler: Any = None,
) -> Iterator[Any]:
    """For each image, what `read` finds in the source model's outputs and in those at `steps`."""
    job = open_reference(model, simulator.network), simulator, steps, read
    for found in map_batches(_read, job, chunks(simulator.network, images), scheduler):
        yield from found


def evaluate(
    model: Any,
    snn: Network,
    images: Any,
    annotations: PathLike | None = None,
    classes: Names = None,
    steps: int | Iterable[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
    task: str | None = None,
) -> Evaluation:
    """Compare a spiking detector with its source model on a folder of images.

    Annotations are looked for in the usual places, unless `annotations` names a folder or a COCO
    file. `classes` are the model's class names, or a file of them. A list of `steps` gives mAP
    against steps. `task` names the outputs' layout, if the network does not know it.
    """
    simulator = Simulator(snn, backend, threads)
    classes = classes or getattr(images, "model_classes", None) or None
    scoring = Scoring.open(
        detection_for(snn, task, classes, model), snn, images, annotations, steps
    )
    return scoring.score(
        detect(model, simulator, scoring.steps, scoring.read, scoring.folder, scheduler)
    )
