"""The commands that give figures: energy and latency."""

from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd

from .building import Conversion, Shape, open_source, open_test
from .options import (
    Backend,
    Data,
    EarlyExit,
    Limit,
    OptionalModel,
    Output,
    Preparation,
    Scheduler,
    Snn,
    Steps,
    Threads,
    grouped,
    readable,
    trained_run,
)


@grouped
def energy(
    snn: Snn,
    data: Data,
    preparation: Preparation,
    output: Output,
    model: OptionalModel = None,
    cost_model: Annotated[
        list[str] | None,
        typer.Option(help="A built-in cost model, or a .toml file. Repeatable. Default: all."),
    ] = None,
    steps: Steps = None,
    early_exit: EarlyExit = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Count a spiking network's events on real data, and price them beside the ANN's."""
    network = nd.load(snn)
    inputs = preparation.open(data, network, limit)
    costs = cost_model or ()
    output.show(
        nd.energy(
            network, inputs, readable(model), costs, steps, early_exit, backend, threads, scheduler
        )
    )


@grouped
def latency(
    snn: Snn,
    data: Data,
    preparation: Preparation,
    output: Output,
    model: OptionalModel = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Samples in each timed run.")] = 1,
    steps: Steps = None,
    threads: Threads = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each runtime.")] = 1.0,
) -> None:
    """Time the spiking network and the ANN on CPU and GPU, and estimate the time on a chip."""
    network = nd.load(snn)
    inputs = preparation.open(data, network)
    output.show(nd.latency(network, inputs, readable(model), batch_size, steps, threads, seconds))


@grouped
def energy_table(
    conversion: Conversion,
    preparation: Preparation,
    output: Output,
    model: Annotated[
        Path | None,
        typer.Option(help="Measure this model instead. A .weights file is Tiny-YOLO v2's, on VOC."),
    ] = None,
    calibration: Annotated[Path | None, typer.Option(help="Data to convert the model on.")] = None,
    test: Annotated[Path | None, typer.Option(help="Other data, to count spikes on.")] = None,
    limit: Limit = None,
    shape: Shape = None,
) -> None:
    """Reproduce the published Spiking-YOLO energy table, or measure one for your model."""
    if not (model or calibration or test):
        output.show(nd.energy_table())
        return
    if not (model and calibration and test):
        raise nd.NeuroDeployError("A measured table needs --model, --calibration and --test.")
    from neurodeploy.ann.darknet import builtin

    bare = model.suffix.lower() == ".weights"
    source = builtin("tiny-yolo-v2", model) if bare else open_source(model, shape)
    run = trained_run(model)
    data, keywords = conversion.prepare(source, calibration, preparation, run)
    unseen = open_test(test, data, run, limit)
    output.show(nd.energy(nd.convert(source, data, **keywords), unseen, source))
