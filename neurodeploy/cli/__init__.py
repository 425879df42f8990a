"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import signal
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper
from typing import Annotated

import typer

from neurodeploy_sim.core.errors import NeuroDeployError

from . import (
    building,
    cores,
    detect,
    figures,
    importing,
    lesions,
    parity,
    running,
    searching,
    stdp,
    streaming,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(building.demo)
app.command()(building.deploy)
app.command()(building.inspect)
app.command()(building.convert)
app.command()(searching.optimise)
app.command()(searching.finetune)
app.command()(running.simulate)
app.command()(streaming.stream)
app.command()(parity.parity)
app.command()(figures.energy)
app.command()(figures.latency)
app.command("map")(cores.map_cores)
app.command()(running.export)
app.command("import")(importing.import_network)
app.command()(figures.energy_table)
app.command()(lesions.explain)
app.add_typer(detect.app, name="detect")
app.add_typer(stdp.app, name="stdp")


def _print_version(asked: bool) -> None:
    if asked:
        from neurodeploy import __version__

        typer.echo(f"neurodeploy {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Convert trained networks to spiking networks, store them as NIR and run them in Lava."""


def main(arguments: Sequence[str] | None = None) -> None:
    """What the user can put right ends in one short message and exit status 1."""
    # Leaving by an exception removes half-written outputs and stops child processes.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows code pages cannot draw a table.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: typer.echo(
                f"Warning: {message}", err=True
            )
            app(arguments, prog_name="neurodeploy")
    except (NeuroDeployError, OSError, MemoryError) as error:
        typer.echo(f"Error: {str(error) or 'out of memory.'}", err=True)
        sys.exit(1)
