"""The commands that run or hand over a saved network. They never import torch."""

from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Literal

import typer

import neurodeploy as nd
from neurodeploy.runtime.registry import TARGETS

from .options import (
    DATA_HELP,
    Backend,
    Data,
    EarlyExit,
    Labelling,
    Limit,
    Output,
    Overwrite,
    Preparation,
    Scheduler,
    Snn,
    Steps,
    Threads,
    grouped,
    output_file,
)

CHECK_SAMPLES = 2


@grouped
def simulate(
    snn: Snn,
    data: Data,
    labelling: Labelling,
    preparation: Preparation,
    output: Output,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Save the run as .npz.")] = None,
    record: Annotated[
        Literal["counts", "spikes"] | None, typer.Option(help="Save every neuron's too.")
    ] = None,
    steps: Steps = None,
    early_exit: EarlyExit = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Run data through a spiking network."""
    from neurodeploy.analysis.runs import recorded_values, saving_runs, summarise_runs
    from neurodeploy.data.chunks import chunk_size
    from neurodeploy.runtime.backends import Simulator
    from neurodeploy.runtime.clips import by_clip
    from neurodeploy.tasks.classification import task_of
    from neurodeploy_sim.core.simulation import has_time_axis

    if out:
        output_file(out, overwrite)
    elif record:
        raise nd.NeuroDeployError("--record needs --out, the file to save the spikes in.")
    network = nd.load(snn)
    inputs = preparation.open(data, network, limit)
    labels = labelling.of(inputs, network.tail, task_of(network))
    recorded = "spikes" if record == "spikes" else bool(record)
    simulator = Simulator(network, backend, threads, steps, recorded, early_exit)  # type: ignore[arg-type]
    if record:
        values = recorded_values(network, inputs.head, steps, record == "spikes")
        inputs.batch_size = min(inputs.batch_size, chunk_size(values))
    runs = simulator.stream(inputs, scheduler)
    if network.is_framed and has_time_axis(network, inputs.head):
        runs = by_clip(network, runs)
    with ExitStack() as stack:
        if out:
            runs = stack.enter_context(closing(saving_runs(runs, inputs.names, out, overwrite)))
        summary = summarise_runs(network, runs, inputs.names, labels)
    output.show(summary)


@grouped
def export(
    snn: Snn,
    target: Annotated[str, typer.Argument(help=", ".join(TARGETS), metavar="TARGET")],
    out: Annotated[Path, typer.Argument(help="The folder or file to write.", metavar="OUT")],
    preparation: Preparation,
    inputs: Annotated[
        Path | None, typer.Option(help=f"Samples for the export to check itself on. {DATA_HELP}")
    ] = None,
    limit: Limit = CHECK_SAMPLES,
    overwrite: Overwrite = False,
) -> None:
    """Write a spiking network for another tool."""
    network = nd.load(snn)
    samples = inputs and preparation.open(inputs, network, limit)
    nd.export(network, target, out, samples, overwrite)
    if target == "lava":
        typer.echo(nd.check_chip(network, samples).summary().render())
    typer.echo(f"Wrote {out}", err=True)
