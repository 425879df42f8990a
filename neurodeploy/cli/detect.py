"""The commands for object detectors."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd
from neurodeploy.runs import RESEARCH_ONLY, is_run
from neurodeploy.tasks import LayoutName

from .lesions import Confidence, one_of, train
from .options import (
    Backend,
    Limit,
    Model,
    Output,
    Overwrite,
    Preparation,
    Scheduler,
    Steps,
    Threads,
    grouped,
    trained_run,
    whole_numbers,
)

app = typer.Typer(no_args_is_help=True, help="Train, draw and evaluate object detectors.")
app.command()(train)

Snn = Annotated[
    Path | None, typer.Argument(help="Its .nir file. A run needs none.", metavar="[SNN]")
]
Images = Annotated[
    Path | None, typer.Argument(help="An image, or a folder of them.", metavar="IMAGES")
]
Data = Annotated[Path | None, typer.Option(help="The same as IMAGES.")]
Classes = Annotated[
    Path | None,
    typer.Option(help="The model's classes, one a line. Default: a .names file beside it."),
]
Layout = Annotated[
    LayoutName | None, typer.Option(help="The outputs' layout, if it was not recognised or stored.")
]


def _inputs(
    model: Path, snn: Path | None, images: Path | None, data: Path | None
) -> tuple["nd.Network | None", Path]:
    if snn and not images and not data and snn.suffix.lower() != ".nir":
        snn, images = None, snn
    found = one_of(images, data)
    if not snn and not is_run(model):
        raise nd.NeuroDeployError(
            f"{model} is no run's folder, so it needs its .nir file after it."
        )
    return nd.load(snn) if snn else None, found


def _refuse(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise nd.NeuroDeployError(f"--{name} does not apply to {what}.")


@app.command()
@grouped
def predict(
    model: Model,
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")],
    preparation: Preparation,
    output: Output,
    snn: Snn = None,
    images: Images = None,
    data: Data = None,
    classes: Classes = None,
    task: Layout = None,
    confidence: Confidence = 0.25,
    steps: Steps = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw the ANN's boxes and the spiking network's side by side, and list them."""
    from neurodeploy import detection
    from neurodeploy.tasks.detection.annotations import images_within

    network, found = _inputs(model, snn, images, data)
    how = steps, backend, threads, overwrite
    if network and not is_run(model):
        folder = preparation.open(images_within(found), network, limit)
        output.show(detection.predict(model, network, folder, out, classes, confidence, *how, task))
        return
    from neurodeploy import training

    _refuse("a run", classes=classes, task=task, **vars(preparation))
    output.show(training.predict(model, found, out, network, confidence, limit, *how))


@app.command()
@grouped
def evaluate(
    model: Model,
    preparation: Preparation,
    output: Output,
    snn: Snn = None,
    images: Images = None,
    data: Data = None,
    annotations: Annotated[
        Path | None,
        typer.Option(
            help="A folder of VOC XML or YOLO text, or a COCO file. Default: look nearby."
        ),
    ] = None,
    classes: Classes = None,
    task: Layout = None,
    steps: Annotated[
        str | None,
        typer.Option(help="As in 32,64,128. Default: a quarter, half and all of the network's."),
    ] = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Score a run's own training images too.")
    ] = False,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Give mAP@0.5 for the ANN and the spiking network, against time steps.

    A run alone gets mAP@0.5, precision and recall, on the images that it was not trained on.
    """
    from neurodeploy import detection
    from neurodeploy.tasks.detection.annotations import images_within

    network, found = _inputs(model, snn, images, data)
    if is_run(model):
        _refuse("a run", classes=classes, task=task, annotations=annotations, **vars(preparation))
    if not network:
        from neurodeploy import training

        _refuse("a run without a .nir file", steps=steps, scheduler=scheduler)
        output.show(training.evaluate(model, found, include_seen=include_seen, limit=limit))
        return
    shares = [max(network.steps // part, 1) for part in ((1,) if network.is_framed else (4, 2, 1))]
    sweep = shares if steps is None else whole_numbers(steps, "--steps")
    run, how = trained_run(model), (annotations, classes, sweep, backend, threads, scheduler)
    if not run:
        folder = preparation.open(images_within(found), network, limit)
        output.show(detection.evaluate(model, network, folder, *how, task))
        return
    scans = run.images(found, "all" if include_seen else "unseen", limit)
    result = detection.evaluate(run.source, network, scans, *how)
    output.show(replace(result, notes=[*result.notes, *scans.collection.notes, RESEARCH_ONLY]))
