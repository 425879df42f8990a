"""The commands that give figures: parity, energy and latency."""

from typing import Annotated

import typer

import neurodeploy as nd

from .options import (
    Backend,
    Data,
    EarlyExit,
    Labelling,
    Limit,
    Model,
    OptionalModel,
    Output,
    Preparation,
    Scheduler,
    Snn,
    Steps,
    Threads,
    fail_check,
    grouped,
    whole_numbers,
)


@grouped
def parity(
    model: Model,
    snn: Snn,
    data: Data,
    labelling: Labelling,
    preparation: Preparation,
    output: Output,
    steps: Annotated[str | None, typer.Option(help="Time steps; 8,16,32 gives a sweep.")] = None,
    min_agreement: Annotated[
        float | None, typer.Option(min=0, max=1, help="Exit with status 3 below this share.")
    ] = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare a spiking network with its source model, layer by layer and overall."""
    from ..analysis.decisions import classifier_for

    sweep = None if steps is None else whole_numbers(steps, "--steps")
    network = nd.load(snn)
    if min_agreement is not None and not classifier_for(network.tail):
        raise nd.NeuroDeployError("--min-agreement needs a model whose output is class scores.")
    inputs = preparation.open(data, network, limit)
    labels = labelling.of(inputs, network.tail)
    result = nd.parity(model, network, inputs, labels, sweep, backend, threads, scheduler)
    output.show(result)
    if min_agreement and (result.agreement or 0) < min_agreement:
        fail_check(f"agreement is {result.agreement:.2%}, below {min_agreement:.2%}.")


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
        nd.energy(network, inputs, model, costs, steps, early_exit, backend, threads, scheduler)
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
    output.show(nd.latency(network, inputs, model, batch_size, steps, threads, seconds))


@grouped
def energy_table(output: Output) -> None:
    """Reproduce the published Spiking-YOLO energy table, beside the figures for one image."""
    output.show(nd.energy_table())
