"""The commands for object detectors."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import neurodeploy as nd

from .options import (
    Backend,
    Limit,
    Model,
    Output,
    Overwrite,
    Preparation,
    Scheduler,
    Snn,
    Steps,
    Threads,
    grouped,
    whole_numbers,
)

if TYPE_CHECKING:
    from ..data.dataset import Dataset

app = typer.Typer(no_args_is_help=True, help="Draw and evaluate a spiking object detector.")

Images = Annotated[Path, typer.Argument(help="An image, or a folder of them.", metavar="IMAGES")]
Classes = Annotated[
    Path | None,
    typer.Option(help="The model's classes, one a line. Default: a .names file beside it."),
]


def open_images(
    path: Path, network: "nd.Network", preparation: Preparation, limit: int | None
) -> "Dataset":
    from ..detection.annotations import images_within

    return preparation.open(images_within(path), network, limit)


@app.command()
@grouped
def predict(
    model: Model,
    snn: Snn,
    images: Images,
    out: Annotated[Path, typer.Option(help="The folder for the pictures.")],
    preparation: Preparation,
    output: Output,
    classes: Classes = None,
    confidence: Annotated[float, typer.Option(min=0, max=1, help="The least score.")] = 0.25,
    steps: Steps = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw the ANN's boxes and the spiking network's side by side, and list them."""
    from .. import detection

    network = nd.load(snn)
    folder = open_images(images, network, preparation, limit)
    output.show(
        detection.predict(
            model, network, folder, out, classes, confidence, steps, backend, threads, overwrite
        )
    )


@app.command()
@grouped
def evaluate(
    model: Model,
    snn: Snn,
    images: Images,
    preparation: Preparation,
    output: Output,
    annotations: Annotated[
        Path | None,
        typer.Option(
            help="A folder of VOC XML or YOLO text, or a COCO file. Default: look nearby."
        ),
    ] = None,
    classes: Classes = None,
    steps: Annotated[
        str | None,
        typer.Option(help="As in 32,64,128. Default: a quarter, half and all of the network's."),
    ] = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Give mAP@0.5 for the ANN and the spiking network, against time steps."""
    from .. import detection

    network = nd.load(snn)
    shares = [max(network.steps // part, 1) for part in (4, 2, 1)]
    sweep = shares if steps is None else whole_numbers(steps, "--steps")
    folder = open_images(images, network, preparation, limit)
    output.show(
        detection.evaluate(
            model, network, folder, annotations, classes, sweep, backend, threads, scheduler
        )
    )
