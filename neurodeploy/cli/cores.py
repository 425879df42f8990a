"""The command that places a network on a chip's cores."""

from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd

from .options import (
    DATA_HELP,
    Backend,
    Limit,
    Output,
    Overwrite,
    Preparation,
    Snn,
    Steps,
    Threads,
    grouped,
    output_file,
)


@grouped
def map_cores(
    snn: Snn,
    preparation: Preparation,
    output: Output,
    data: Annotated[
        Path | None,
        typer.Argument(help=f"Inputs, for traffic and energy. {DATA_HELP}", metavar="DATA"),
    ] = None,
    chip: Annotated[str, typer.Option(help="loihi1, loihi2, or a .toml file.")] = "loihi2",
    chips: Annotated[int | None, typer.Option(min=1, help="Fail if it takes more chips.")] = None,
    picture: Annotated[Path | None, typer.Option(help="Draw it: a .png, .svg or .pdf.")] = None,
    each_core: Annotated[bool, typer.Option("--each-core", help="A row for every core.")] = False,
    steps: Steps = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Place a spiking network on a chip's cores: what each holds, and the traffic between them."""
    if picture:
        from neurodeploy.report.pictures import require_format

        output_file(picture, overwrite)
        require_format(picture)
    network = nd.load(snn)
    inputs = None if data is None else preparation.open(data, network, limit)
    result = nd.map_cores(network, inputs, chip, chips, steps, backend, threads)
    if picture:
        result.save_picture(picture, overwrite)
    output.show(result.each_core() if each_core else result)
