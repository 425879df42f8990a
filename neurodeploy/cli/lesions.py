"""The commands that train and explain lesion detectors."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import neurodeploy as nd
from neurodeploy.runs import RESEARCH_ONLY, Architecture, Preset, Recipe

from .options import Backend, Group, Limit, Output, Overwrite, Threads, grouped

SCANS_HELP = "Images with masks or boxes, BUSI, MIAS, CBIS-DDSM or DICOM."
Confidence = Annotated[float, typer.Option(min=0, max=1, help="The least score of a box.")]


def _setting(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="Recipe")


@dataclass(frozen=True)
class Settings(Group):
    model: Annotated[Architecture, _setting("The detector.")] = Recipe.model
    backbone: Annotated[
        str, _setting("timm's weights on Hugging Face or in a file; untrained, small or resnet18.")
    ] = Recipe.backbone
    slim: Annotated[bool, _setting("Leave out the backbone's last blocks.")] = Recipe.slim
    anchors: Annotated[bool, _setting("A YOLO head, or one box for each cell.")] = Recipe.anchors
    pyramid: Annotated[bool, _setting("The feature pyramid.")] = Recipe.pyramid
    saliency: Annotated[bool, _setting("Channel and spatial saliency.")] = Recipe.saliency
    size: Annotated[int, _setting("The side that images are resized to.")] = Recipe.size
    clahe: Annotated[bool, _setting("Equalise and smooth, for scanned film.")] = Recipe.clahe
    one_class: Annotated[bool, _setting("Find lesions, whatever their class.")] = Recipe.one_class
    augment: Annotated[Preset, _setting("upright suits ultrasound.")] = Recipe.augment
    balance: Annotated[bool, _setting("Repeat the rarer classes' images.")] = Recipe.balance
    epochs: Annotated[int, _setting("Passes over the training images.")] = Recipe.epochs
    batch_size: Annotated[int, _setting("Images in a step.")] = Recipe.batch_size
    learning_rate: Annotated[float, _setting("AdamW's, at its peak.")] = Recipe.learning_rate
    average: Annotated[bool, _setting("End on the weights' moving average.")] = Recipe.average
    folds: Annotated[int, _setting("The parts that the images are dealt into.")] = Recipe.folds
    fold: Annotated[int, _setting("The part that is held out.")] = Recipe.fold
    validate: Annotated[bool, _setting("Keep an eighth of the rest to watch.")] = Recipe.validate
    seed: Annotated[int, _setting("For the split and the training.")] = Recipe.seed


def _report(row: dict[str, Any]) -> None:
    watched = f", validation mAP {row['validation_map50']:.3f}" if "validation_map50" in row else ""
    typer.echo(f"Epoch {row['epoch']}: loss {row['loss']:.3f}{watched}", err=True)


@grouped
def train(
    data: Annotated[Path, typer.Option(help=SCANS_HELP)],
    out: Annotated[Path, typer.Option("--out", "-o", help="The run's folder.")],
    settings: Settings,
    output: Output,
    transfer: Annotated[
        Path | None, typer.Option(help="An earlier run, whose model and weights to start from.")
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(help="A larger run of the same fold, to learn to follow.")
    ] = None,
    cross_validate: Annotated[
        bool, typer.Option("--cross-validate", help="Hold each fold out in turn, as OUT/fold-N.")
    ] = False,
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="Default: a GPU if there is one.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a lesion detector, for research only. Without --overwrite, a repeat resumes it."""
    recipe = Recipe(**vars(settings))
    from neurodeploy import training

    if not cross_validate:
        training.train(data, out, recipe, transfer, device, overwrite, _report, teacher)
    elif teacher:
        raise nd.NeuroDeployError("A teacher has seen the other folds. Leave out --cross-validate.")
    else:
        training.cross_validate(data, out, recipe, transfer, device, overwrite, _report)
    typer.echo(f"Wrote {out}", err=True)
    try:
        output.show(training.evaluate(out, data))
    except nd.NeuroDeployError as error:  # The run is sound all the same.
        typer.echo(f"Warning: the held-out images give no score. {error} {RESEARCH_ONLY}", err=True)


@grouped
def explain(
    run: Annotated[Path, typer.Argument(help="A run's folder, or busi-small.", metavar="RUN")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder for the overlays.")],
    output: Output,
    images: Annotated[
        Path | None, typer.Argument(help="An image, or a folder of them.", metavar="IMAGES")
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The same as IMAGES.")] = None,
    snn: Annotated[
        Path | None, typer.Option(help="Its spiking network. Default: RUN/network.nir.")
    ] = None,
    layer: Annotated[str | None, typer.Option(help="Eigen-CAM's layer. Default: the last.")] = None,
    occlusion: Annotated[bool, typer.Option(help="It runs each image 50 times.")] = True,
    unseen: Annotated[
        bool, typer.Option("--unseen", help="Skip the images that the training saw.")
    ] = False,
    confidence: Confidence = 0.25,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw where a lesion detector and its spikes looked, for research only."""
    found = one_of(images, data)
    from neurodeploy.explain import explain

    network, running = nd.load(snn) if snn else None, (limit, backend, threads, overwrite)
    output.show(explain(run, found, out, network, layer, occlusion, unseen, confidence, *running))


def one_of(images: Path | None, data: Path | None) -> Path:
    if bool(images) == bool(data):
        raise typer.BadParameter("Name the images once: as IMAGES, or with --data.")
    return images or data or Path()
