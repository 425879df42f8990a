"""The command that takes in another tool's network."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import neurodeploy as nd

from .options import DATA_HELP, Group, Output, Overwrite, Preparation, grouped, output_file

if TYPE_CHECKING:
    from neurodeploy_sim.core.network import Network


def _resets(given: list[str]) -> Any:
    """One rule, or a rule for each node named."""
    by_node = {node: rule for node, _, rule in (each.rpartition("=") for each in given)}
    if len(by_node) < len(given) or ("" in by_node and len(given) > 1):
        raise nd.NeuroDeployError("Give --reset one RULE, or NODE=RULE once for each node.")
    return by_node.get("", by_node or None)


def _importing(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Another tool's spiking network", **settings)


@dataclass(frozen=True)
class Importing(Group):
    dt: Annotated[float | None, _importing(help="The time step of a NIR graph.")] = None
    tool: Annotated[
        Literal["nir", "snntorch", "norse", "rockpool", "sinabs"] | None,
        _importing(help="The tool that wrote the graph: use its equations, reset and time step."),
    ] = None
    graded_input: Annotated[
        bool, _importing("--graded-input", help="The input is real numbers, not spikes.")
    ] = False
    scaling: Annotated[
        Literal["layer", "weight", "neuron", "fine"] | None,
        _importing(
            help="How finely to quantise. NetX needs layer, and neuron and fine need microcode. "
            "If stated, a useless result is written, with a warning."
        ),
    ] = None

    def load(self, file: Path, reset: Any) -> "Network":
        return nd.load(file, self.dt, self.graded_input, reset, self.tool)


@grouped
def import_network(
    file: Annotated[Path, typer.Argument(help="A NIR graph or a NetX file.", metavar="FILE")],
    out: Annotated[Path, typer.Argument(help="The .nir file to write.", metavar="OUT")],
    preparation: Preparation,
    output: Output,
    importing: Importing,
    reset: Annotated[
        list[str] | None,
        typer.Option(
            help="What a spike does to the potential: zero, subtract (snnTorch's default), "
            "subtract-immediate, multi-spike, zero-delayed or none. Or NODE=RULE, for each node.",
            metavar="RULE",
        ),
    ] = None,
    quantise: Annotated[
        bool, typer.Option("--quantise", help="Round to the chip's integers, as Lava needs.")
    ] = False,
    inputs: Annotated[
        Path | None, typer.Option(help=f"Samples to quantise on, and to check on. {DATA_HELP}")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Read another tool's spiking network, and save it for the other commands."""
    from neurodeploy.analysis.structure import describe
    from neurodeploy.data.dataset import stored_preprocessing

    output_file(out, overwrite)
    if (inputs or importing.scaling) and not quantise:
        raise nd.NeuroDeployError("--inputs and --scaling are only used with --quantise.")
    network = importing.load(file, _resets(reset or []))
    if preparation.bin_length is not None:
        steps = preparation.over(stored_preprocessing(network)).to_dict()
        network = replace(network, metadata=network.metadata | {"preprocessing": steps})
    if quantise:
        data = inputs and preparation.open(inputs, network)
        network = nd.quantise(network, data, importing.scaling)
    nd.save(network, out, overwrite)
    output.show(describe(network))
    typer.echo(f"Wrote {out}", err=True)
