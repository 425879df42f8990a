"""The commands for networks that learn by STDP."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from neurodeploy_sim.core.errors import NeuroDeployError

from .options import (
    DATA_HELP,
    Backend,
    Group,
    LabelColumn,
    LabelOrder,
    Output,
    Overwrite,
    grouped,
    output_file,
)

if TYPE_CHECKING:
    from neurodeploy.data.labels import LabelFile

app = typer.Typer(
    no_args_is_help=True,
    help="Classify images with a network that learns by STDP. A research tool, not for diagnosis.",
)

Run = Annotated[Path, typer.Argument(help="The folder that `stdp train` wrote.", metavar="RUN")]
Data = Annotated[Path, typer.Option(help=DATA_HELP)]


@dataclass(frozen=True)
class Labels(Group):
    labels: Annotated[
        Path | None,
        typer.Option(help="A CSV of file and label, if subfolders are not the classes."),
    ] = None
    label_column: LabelColumn = None
    label_order: LabelOrder = None

    def of(self, data: Path) -> "LabelFile | None":
        from neurodeploy.data.dataset import label_file_of
        from neurodeploy.data.labels import LabelFile

        file = self.labels or label_file_of(data)
        if self.label_column and not file:
            raise NeuroDeployError(f"{data} has no table for --label-column. Pass --labels.")
        return LabelFile(file, self.label_column, self.label_order) if file else None


@app.command()
@grouped
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The folder for the run.", metavar="RUN")],
    output: Output,
    labelling: Labels,
    test: Annotated[Path | None, typer.Option(help="Held-out images, instead of a split.")] = None,
    test_share: Annotated[float, typer.Option(help="The share of --data to hold out.")] = 0.25,
    groups: Annotated[
        Path | None, typer.Option(help="A CSV of file and patient, to split by patient.")
    ] = None,
    preset: Annotated[
        Literal["paper", "shallow"],
        typer.Option(help="The paper's three layers, or two that keep position and score higher."),
    ] = "paper",
    features: Annotated[
        Literal["potentials", "spikes"], typer.Option(help="What the forest reads.")
    ] = "potentials",
    filters: Annotated[
        Literal["gabor", "dog"] | None,
        typer.Option(help="Gabor (the default) or difference of Gaussians."),
    ] = None,
    code: Annotated[
        Literal["latency", "poisson"] | None, typer.Option(help="The spike code. Default: latency.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="The images' side. Default: 32.")] = None,
    steps: Annotated[int | None, typer.Option(help="Time steps. Default: 15.")] = None,
    learn: Annotated[
        bool, typer.Option("--learn/--untrained", help="Random weights are the control.")
    ] = True,
    copies: Annotated[int, typer.Option(help="Jittered copies of each image for the forest.")] = 0,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, help="For split and weights.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train the layers without labels and a forest with them, and score on held-out images."""
    from neurodeploy import stdp

    stated: dict[str, Any] = {"filters": filters, "code": code, "size": size, "steps": steps}
    chosen = stdp.PRESETS[preset]
    coding = replace(chosen.coding, **{k: v for k, v in stated.items() if v is not None})
    scores = stdp.train(
        data,
        out,
        labels=labelling.of(data),
        test=test,
        test_share=test_share,
        groups=groups,
        preset=replace(chosen, coding=coding),
        features=features,
        learn=learn,
        copies=copies,
        seed=seed,
        overwrite=overwrite,
    )
    output.show(scores)


@app.command()
@grouped
def evaluate(
    run: Run,
    data: Data,
    output: Output,
    labelling: Labels,
    backend: Backend = "auto",
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Score images that were used in training too.")
    ] = False,
) -> None:
    """Give accuracy, F1 and the diagnostic figures, with 95% intervals."""
    from neurodeploy import stdp

    output.show(stdp.evaluate(run, data, labelling.of(data), backend, include_seen))


@app.command()
@grouped
def predict(run: Run, data: Data, output: Output, backend: Backend = "auto") -> None:
    """Give each image's class, and the forest's probabilities."""
    from neurodeploy import stdp

    output.show(stdp.predict(run, data, backend))


@app.command()
def encode(
    run: Run,
    data: Data,
    out: Annotated[Path, typer.Option(help="The .npz file to write.")],
    overwrite: Overwrite = False,
) -> None:
    """Turn images into input for RUN/network.nir, for simulate, energy, latency and export."""
    from neurodeploy import stdp
    from neurodeploy.stdp.features import save_encoded
    from neurodeploy.stdp.images import read_images
    from neurodeploy_sim.core.files import staged

    if out.suffix != ".npz":
        raise NeuroDeployError(f"{out} must end in .npz.")
    output_file(out, overwrite)
    classifier = stdp.load(run)
    pixels, _ = read_images(data, classifier.size)
    with staged(out, overwrite) as fresh:
        save_encoded(classifier.network, pixels, fresh)
    typer.echo(f"Wrote {out}", err=True)
