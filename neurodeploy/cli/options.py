"""Options that several commands share. Only light modules load here, to keep `--help` quick."""

import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer

from neurodeploy.data import Letterbox
from neurodeploy.runs import is_run
from neurodeploy.runtime.registry import BACKENDS
from neurodeploy.tasks import LayoutName
from neurodeploy_sim.core.errors import NeuroDeployError

if TYPE_CHECKING:
    import numpy as np

    from neurodeploy.data.dataset import Dataset
    from neurodeploy.data.preprocessing import Preprocessing
    from neurodeploy.results.tables import Report
    from neurodeploy.training import Detector
    from neurodeploy_sim.core.graph import Graph
    from neurodeploy_sim.core.network import Network

DATA_HELP = "A .npy, .npz or .csv file, an image, a video, a WAV file, events, or a folder of them."
MODEL_HELP = (
    "The trained model: .onnx, .pt2, .tflite, .keras, .h5, a Darknet .cfg beside its .weights, "
    "or a run folder."
)

Model = Annotated[Path, typer.Argument(help=MODEL_HELP, metavar="MODEL")]
OptionalModel = Annotated[Path | None, typer.Option("--model", help=MODEL_HELP)]
Snn = Annotated[Path, typer.Argument(help="The spiking network: a .nir file.", metavar="SNN")]
Data = Annotated[Path, typer.Argument(help=DATA_HELP, metavar="DATA")]
Calibration = Annotated[Path, typer.Option(help=f"Typical inputs, without labels. {DATA_HELP}")]
NetworkOut = Annotated[Path, typer.Option("--out", "-o", help="The .nir file to write.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use a fixed random choice of this many.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Time steps, if not the network's own.")]
Backend = Annotated[str, typer.Option(help=f"Where to simulate: auto, {', '.join(BACKENDS)}.")]
Threads = Annotated[int | None, typer.Option(min=1, help="CPU threads, if not all.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's cluster.")
]
Task = Annotated[
    Literal["classification", "regression", LayoutName] | None,
    typer.Option(help="What the outputs are: class scores, plain numbers, or a detector's layout."),
]
EarlyExit = Annotated[
    float | None, typer.Option(min=0, max=1, help="Stop each sample once it is this confident.")
]


@dataclass(frozen=True)
class Group:
    """A dataclass whose fields are options. See `grouped`."""


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Turn each parameter that is a `Group` into its options, and hand the command the group."""
    own = signature(command).parameters
    groups = {
        name: each.annotation
        for name, each in own.items()
        if isinstance(each.annotation, type) and issubclass(each.annotation, Group)
    }

    @wraps(command)
    def call(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{each.name: values.pop(each.name) for each in fields(group)})
        command(**values)

    flat = [each for name, each in own.items() if name not in groups]
    flat += [each for group in groups.values() for each in signature(group).parameters.values()]
    keywords = [each.replace(kind=Parameter.KEYWORD_ONLY) for each in flat]
    call.__signature__ = signature(command).replace(parameters=keywords)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call


def numbers(text: str, option: str) -> tuple[float, ...]:
    """Numbers or fractions, with commas or spaces between them."""
    try:
        found = tuple(float(Fraction(part)) for part in text.replace(",", " ").split())
    except (ValueError, ZeroDivisionError, OverflowError):
        found = ()
    if not found:
        raise NeuroDeployError(f"{option} takes numbers such as 0.5,0.25 or 1/255, not '{text}'.")
    return found


def whole_numbers(text: str, option: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and int(part) for part in parts):
        raise NeuroDeployError(f"{option} takes whole numbers such as 8,16,32, not '{text}'.")
    return tuple(map(int, parts))


@dataclass(frozen=True)
class Output(Group):
    format: Annotated[
        Literal["text", "markdown", "csv", "json"],
        typer.Option(metavar="KIND", help="text, markdown, csv or json."),
    ] = "text"
    json: Annotated[bool, typer.Option("--json", help="Short for --format json.")] = False

    @property
    def for_programs(self) -> bool:
        return self.json or self.format in ("json", "csv")

    def show(self, report: "Report") -> None:
        typer.echo(report.render("json" if self.json else self.format))


def _preparing(*names: str, **settings: Any) -> Any:
    panel = "Preprocessing (stored in the .nir file, and reused)"
    return typer.Option(*names, rich_help_panel=panel, **settings)


@dataclass(frozen=True)
class Preparation(Group):
    scale: Annotated[
        str | None, _preparing(help="Multiplies stored values. Default: 1/255 for pixels, else 1.")
    ] = None
    mean: Annotated[str | None, _preparing(help="Subtracted next, as in 0.485,0.456,0.406.")] = None
    std: Annotated[str | None, _preparing(help="Divides last, as in 0.229,0.224,0.225.")] = None
    crop: Annotated[
        float | None, _preparing(help="Crop images to this share of their middle; else stretch.")
    ] = None
    letterbox: Annotated[
        Literal[Letterbox, "none"] | None,
        _preparing(help="Fit whole images on grey: centre for YOLOv5 and v8, top-left for YOLOX."),
    ] = None
    bgr: Annotated[bool | None, _preparing("--bgr/--rgb", help="The model's colour order.")] = None
    hop: Annotated[int | None, _preparing(help="A sound's samples from frame to frame.")] = None
    spectrum: Annotated[bool | None, _preparing(help="Take a sound's FFT magnitudes.")] = None
    bin_length: Annotated[
        float | None, _preparing(help="Count events in bins of so many seconds, one a step.")
    ] = None

    def over(self, stored: "Preprocessing | None" = None) -> "Preprocessing":
        """The stored preprocessing, or the default, with these options in place of its own."""
        from neurodeploy.data.preprocessing import Preprocessing

        stated: dict[str, Any] = {k: v for k, v in vars(self).items() if v is not None}
        for name in stated.keys() & {"scale", "mean", "std"}:
            stated[name] = numbers(stated[name], f"--{name}")
        if "scale" in stated:
            if len(stated["scale"]) > 1:
                raise NeuroDeployError(f"--scale takes one number, not '{self.scale}'.")
            stated["scale"] = stated["scale"][0]
        if self.letterbox == "none":
            stated["letterbox"] = False
        elif self.letterbox:
            if self.crop:
                raise NeuroDeployError("--crop and --letterbox exclude each other.")
            stated["crop"] = None
        if stated:
            stated["for_pixels"] = False  # What is stated now applies to this data, whatever it is.
        return replace(stored or Preprocessing(), **stated)

    def open(self, path: Path, network: "Network", limit: int | None = None) -> "Dataset":
        """Data for a converted network. Values in the wrong range are refused, unless scaled."""
        from neurodeploy.data.chunks import spike_problem
        from neurodeploy.data.dataset import STATE_SCALE, stored_preprocessing
        from neurodeploy.data.opening import open_data
        from neurodeploy.data.ranges import Ranges
        from neurodeploy.data.sources import EventData

        steps = self.over(stored_preprocessing(network))
        if steps.scan and path.is_dir():  # Such a folder holds masks and other files too.
            from neurodeploy.medical import open_cases
            from neurodeploy.medical.scans import CaseImages

            return CaseImages(open_cases(path), [], network.inputs[0].source_shape, steps, limit)
        data = open_data(path, network, steps, limit)
        # A stored scale says nothing about this data, unless it is counts of events.
        if self.scale is None and steps.scale and not isinstance(data, EventData):
            data.require_like(Ranges.stored_in(network), STATE_SCALE)
            if problem := spike_problem(network, data.head):
                raise NeuroDeployError(f"{path}: {problem} To go on as it is, state --scale.")
        return data


LabelColumn = Annotated[
    str | None, typer.Option(help="The labels' column, by heading or number, or their .npz array.")
]
LabelOrder = Annotated[
    Literal["rows", "numeric", "text"] | None,
    typer.Option(help="How labels without file names meet the samples, if that is in doubt."),
]


@dataclass(frozen=True)
class Labelling(Group):
    labels: Annotated[
        Path | None, typer.Option(help="Labels kept apart: a CSV of file and label, text or .npy.")
    ] = None
    classes: Annotated[
        Path | None, typer.Option(help="Class names in the model's order, one a line.")
    ] = None
    label_column: LabelColumn = None
    label_order: LabelOrder = None
    class_order: Annotated[
        Literal["numeric", "text"] | None,
        typer.Option(help="How the model's classes are sorted: 1, 2, 10, or as text: 1, 10, 2."),
    ] = None
    no_labels: Annotated[bool, typer.Option("--no-labels", help="Leave accuracy out.")] = False

    def of(self, data: "Dataset", graph: "Graph", task: str | None) -> "np.ndarray | None":
        """The labels, if there are any and `graph`, a model or a network's tail, classifies."""
        from neurodeploy.data.labels import AmbiguousLabels
        from neurodeploy.tasks.classification import classifier_for

        if self.no_labels:
            if self.labels:
                raise NeuroDeployError("--labels and --no-labels exclude each other.")
            return None
        classifier = classifier_for(graph, self.labels is not None, task or "auto")
        if not classifier:
            return None
        try:
            return data.labels(
                classifier.outputs,
                self.labels,
                self.classes,
                column=self.label_column,
                order=self.label_order,
                class_order=self.class_order,
            )
        except NeuroDeployError as error:
            if self != Labelling():
                raise
            if isinstance(error, AmbiguousLabels):
                raise NeuroDeployError(f"{error} --no-labels leaves accuracy out.") from None
            warnings.warn(f"Accuracy is left out. {error}", stacklevel=1)  # Nobody asked for it.
            return None


def trained_run(model: Path | None) -> "Detector | None":
    """The detector, if the model is what `detect train` wrote."""
    if not (model and is_run(model)):
        return None
    from neurodeploy.training import open_run

    return open_run(model)


def readable(model: Path | None) -> Any:
    """The model as the API takes it."""
    run = trained_run(model)
    return run.source if run else model


def fail_check(message: str) -> NoReturn:
    """The command did its work, and the result is not good enough."""
    typer.echo(f"Failed: {message}", err=True)
    raise typer.Exit(3)


def output_file(path: Path, overwrite: bool) -> None:
    """Refuse, before the slow work, a place where the result could not be written."""
    from neurodeploy_sim.core.files import refuse_existing

    if path.is_dir():
        raise NeuroDeployError(f"{path} is a folder. Name a file.")
    refuse_existing(path, overwrite)
    nearest = next(place for place in path.resolve().parents if place.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise NeuroDeployError(f"{path} cannot be written: {nearest} is not a writable folder.")
