"""The commands that look for a cheaper or a better network."""

from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd

from .building import Budget, Conversion, Shape, open_source
from .options import (
    Calibration,
    Data,
    Labelling,
    Limit,
    Model,
    NetworkOut,
    Output,
    Overwrite,
    Preparation,
    Snn,
    grouped,
    output_file,
    readable,
    trained_run,
)


@grouped
def optimise(
    model: Model,
    calibration: Calibration,
    out: NetworkOut,
    budget: Budget,
    conversion: Conversion,
    labelling: Labelling,
    preparation: Preparation,
    output: Output,
    accuracy: Annotated[
        float | None, typer.Option(help="The share of the calibration data's labels to meet.")
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(help="The frontier's plot. Default: OUT, ending in .png.")
    ] = None,
    shape: Shape = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the cheapest spiking network that holds an agreement or an accuracy."""
    output_file(out, overwrite)
    output_file(picture := picture or out.with_suffix(".png"), overwrite)
    if picture.resolve() == out.resolve():
        raise nd.NeuroDeployError(f"{out} cannot be both the network and the picture.")
    from neurodeploy.report.pictures import require_format

    require_format(picture)
    source = open_source(model, shape, data=calibration)
    data, keywords = conversion.prepare(source, calibration, preparation, trained_run(model))
    if accuracy is not None or labelling.labels:
        labels = labelling.of(data, source.graph, conversion.task)
        keywords |= {"accuracy": accuracy, "labels": labels}
    network = nd.optimise(source, data, **keywords | budget.keywords())
    nd.save(network, out, overwrite)
    nd.frontier(network).save_picture(picture, overwrite)
    output.show(nd.frontier(network))
    typer.echo(f"Wrote {out} and {picture}", err=True)


@grouped
def finetune(
    model: Model,
    snn: Snn,
    data: Data,
    out: NetworkOut,
    labelling: Labelling,
    preparation: Preparation,
    output: Output,
    epochs: Annotated[int, typer.Option(min=1, help="How often to go through the data.")] = 10,
    energy: Annotated[float, typer.Option(min=0, help="The weight of energy in the loss.")] = 2.0,
    cost_model: Annotated[str, typer.Option(help="Its name, or a TOML file.")] = "45nm-fp32",
    limit: Limit = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a spiking network further on your data, with its labels if it has any."""
    output_file(out, overwrite)
    from neurodeploy.analysis.structure import describe
    from neurodeploy.tasks.classification import task_of

    network = nd.load(snn)
    inputs = preparation.open(data, network, limit)
    labels = labelling.of(inputs, network.tail, task_of(network))
    typer.echo(f"Training {'without' if labels is None else 'with'} labels.", err=True)
    network = nd.finetune(readable(model), network, inputs, labels, epochs, energy, cost_model)
    nd.save(network, out, overwrite)
    output.show(describe(network))
    typer.echo(f"Wrote {out}", err=True)
