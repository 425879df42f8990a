"""The command that takes in another tool's network."""

from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd

from .options import DATA_HELP, Output, Overwrite, Preparation, grouped, output_file


@grouped
def import_network(
    file: Annotated[Path, typer.Argument(help="A NIR graph or a NetX file.", metavar="FILE")],
    out: Annotated[Path, typer.Argument(help="The .nir file to write.", metavar="OUT")],
    preparation: Preparation,
    output: Output,
    dt: Annotated[float | None, typer.Option(help="The time step of a NIR graph.")] = None,
    graded_input: Annotated[
        bool, typer.Option("--graded-input", help="The input is real numbers, not spikes.")
    ] = False,
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Round to the chip's integers, as Lava needs.")
    ] = False,
    inputs: Annotated[
        Path | None, typer.Option(help=f"Samples to quantise on. {DATA_HELP}")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read another tool's spiking network, and save it for the other commands."""
    from ..analysis.structure import describe

    output_file(out, overwrite)
    if inputs and not quantise:
        raise nd.NeuroDeployError("--inputs is only used with --quantise.")
    network = nd.load(file, dt, graded_input)
    if quantise:
        network = nd.quantise(network, inputs and preparation.open(inputs, network))
    nd.save(network, out, overwrite)
    output.show(describe(network))
    typer.echo(f"Wrote {out}", err=True)
