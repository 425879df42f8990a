"""The command that takes in another tool's network."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import neurodeploy as nd

from .options import DATA_HELP, Output, Overwrite, Preparation, grouped, output_file


def _resets(given: list[str]) -> Any:
    """One rule, or a rule for each node named."""
    by_node = {node: rule for node, _, rule in (each.rpartition("=") for each in given)}
    if len(by_node) < len(given) or ("" in by_node and len(given) > 1):
        raise nd.NeuroDeployError("Give --reset one RULE, or NODE=RULE once for each node.")
    return by_node.get("", by_node or None)


@grouped
def import_network(
    file: Annotated[Path, typer.Argument(help="A NIR graph or a NetX file.", metavar="FILE")],
    out: Annotated[Path, typer.Argument(help="The .nir file to write.", metavar="OUT")],
    preparation: Preparation,
    output: Output,
    dt: Annotated[float | None, typer.Option(help="The time step of a NIR graph.")] = None,
    reset: Annotated[
        list[str] | None,
        typer.Option(
            help="What a spike does to the potential: zero, subtract (snnTorch's default), "
            "subtract-immediate, multi-spike, zero-delayed or none. Or NODE=RULE, for each node.",
            metavar="RULE",
        ),
    ] = None,
    tool: Annotated[
        Literal["nir", "snntorch", "norse", "rockpool", "sinabs"] | None,
        typer.Option(help="The tool that wrote the graph: use its equations, reset and time step."),
    ] = None,
    graded_input: Annotated[
        bool, typer.Option("--graded-input", help="The input is real numbers, not spikes.")
    ] = False,
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Round to the chip's integers, as Lava needs.")
    ] = False,
    inputs: Annotated[
        Path | None, typer.Option(help=f"Samples to quantise on, and to check on. {DATA_HELP}")
    ] = None,
    scaling: Annotated[
        Literal["layer", "weight", "neuron"] | None,
        typer.Option(
            help="How finely to quantise. NetX needs layer, and neuron needs microcode. "
            "If stated, a useless result is written, with a warning."
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read another tool's spiking network, and save it for the other commands."""
    from ..analysis.structure import describe

    output_file(out, overwrite)
    if (inputs or scaling) and not quantise:
        raise nd.NeuroDeployError("--inputs and --scaling are only used with --quantise.")
    network = nd.load(file, dt, graded_input, _resets(reset or []), tool)
    if quantise:
        network = nd.quantise(network, inputs and preparation.open(inputs, network), scaling)
    nd.save(network, out, overwrite)
    output.show(describe(network))
    typer.echo(f"Wrote {out}", err=True)
