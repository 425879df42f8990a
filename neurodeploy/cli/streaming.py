"""The command that runs a video or a sound through a network, frame by frame."""

from pathlib import Path
from typing import Annotated

import typer

import neurodeploy as nd

from .lesions import Confidence
from .options import (
    Backend,
    Output,
    Overwrite,
    Preparation,
    Snn,
    Threads,
    grouped,
    output_file,
)


@grouped
def stream(
    snn: Snn,
    clip: Annotated[Path, typer.Argument(help="A video, or a WAV file.", metavar="CLIP")],
    preparation: Preparation,
    output: Output,
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Draw on the video (.mp4), or save the answers (.npz)."),
    ] = None,
    classes: Annotated[Path | None, typer.Option(help="The model's classes, one a line.")] = None,
    confidence: Confidence = 0.25,
    limit: Annotated[int | None, typer.Option(min=1, help="Stop after so many frames.")] = None,
    backend: Backend = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Answer each frame of a video or a sound, and count what it costs."""
    from neurodeploy.report.playback import play

    if out:
        output_file(out, overwrite)
    network = nd.load(snn)
    frames = preparation.open(clip, network, limit)
    output.show(play(network, frames, out, classes, confidence, backend, threads, overwrite))
    if out:
        typer.echo(f"Wrote {out}", err=True)
