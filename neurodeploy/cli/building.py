"""The commands that start from a trained model."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from neurodeploy_sim.errors import NeuroDeployError

from ..runs import CONVERSION
from .options import (
    DATA_HELP,
    Calibration,
    Group,
    Labelling,
    Limit,
    Model,
    Output,
    Overwrite,
    Preparation,
    fail_check,
    grouped,
    output_file,
    readable,
    trained_run,
    whole_numbers,
)

if TYPE_CHECKING:
    from ..ann.source import SourceModel
    from ..data.dataset import Dataset
    from ..deployment import Deployment
    from ..training import Detector

Shape = Annotated[
    str | None,
    typer.Option(help="One sample's shape, as in 3,224,224, if the model leaves it open."),
]


def _converting(text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel="Conversion", **settings)


@dataclass(frozen=True)
class Conversion(Group):
    steps: Annotated[str | None, _converting("Time steps, or auto. Default: 32; 64 for a run.")] = (
        None
    )
    agreement: Annotated[float, _converting("What --steps auto aims at.", min=0, max=1)] = 0.95
    max_steps: Annotated[int | None, _converting("The longest run to leave room for.")] = None
    spikes: Annotated[
        Literal["auto", "binary", "signed", "graded"] | None,
        _converting("What a spike carries. Default: auto; signed for a run."),
    ] = None
    schedule: Annotated[
        Literal["streaming", "phased"], _converting("Whether layers run together or in turn.")
    ] = "streaming"
    reset: Annotated[Literal["subtract", "zero"], _converting("After a spike.")] = "subtract"
    encoding: Annotated[
        Literal["direct", "rate", "poisson"], _converting("How the input enters.")
    ] = "direct"
    neuron: Annotated[str | None, _converting("A leaky neuron's preset, such as loihi.")] = None
    method: Annotated[
        str, _converting("tuned, quick, channel-percentile, layer-percentile or spiking-yolo.")
    ] = "tuned"
    weight_bits: Annotated[int, _converting("0 keeps floating point.", min=0)] = 8
    sparsity: Annotated[float, _converting("Trades accuracy for fewer spikes.", min=0)] = 0.0
    seed: Annotated[int, _converting("For every random choice.", min=0)] = 0
    device: Annotated[str, _converting("auto, cpu or cuda. auto takes a GPU if it pays.")] = "auto"
    calibration_samples: Annotated[int, _converting("Use at most this many.", min=1)] = 2048

    def prepare(
        self,
        source: "SourceModel",
        calibration: Path,
        preparation: Preparation,
        run: "Detector | None" = None,
    ) -> tuple["Dataset", dict[str, Any]]:
        """The calibration data, and the keywords for `convert`."""
        from ..data.dataset import open_data
        from ..data.preprocessing import Preprocessing

        if self.steps not in (None, "auto") and not str(self.steps).isdecimal():
            raise NeuroDeployError(f"--steps takes a whole number or auto, not '{self.steps}'.")
        steps = preparation.over(Preprocessing.from_dict(source.preprocessing))
        keywords = {key: value for key, value in vars(self).items() if value is not None}
        limit = keywords.pop("calibration_samples")
        if self.steps and self.steps != "auto":
            keywords["steps"] = int(self.steps)
        if run and preparation != Preparation():
            raise NeuroDeployError("A run prepares images as its training did. Drop those options.")
        data: Dataset
        if run and calibration.is_dir():
            data = run.images(calibration, "fitted", limit)
        else:
            data = open_data(calibration, source.graph.inputs, steps, limit)
        return data, (CONVERSION if run else {}) | keywords | {
            "weight_bits": self.weight_bits or None,
            "preprocessing": data.preprocessing.to_dict(),
        }


def open_source(model: Path, shape: str | None) -> "SourceModel":
    import numpy as np

    from ..ann.limits import check_inputs
    from ..ann.source import open_model

    sizes = shape and whole_numbers(shape, "--shape")
    check_inputs([sizes] if sizes else [])
    return open_model(readable(model), np.zeros((1, *sizes), np.float32) if sizes else None)


def open_test(
    path: Path,
    source: "SourceModel",
    calibration: "Dataset",
    preparation: Preparation,
    run: "Detector | None",
    limit: int | None,
) -> "Dataset":
    """The data to measure on, prepared as the calibration data is."""
    from ..data.dataset import open_data

    if run and path.is_dir():
        return run.images(path, "unseen", limit)
    return open_data(path, calibration, limit=limit)


@grouped
def convert(
    model: Model,
    calibration: Calibration,
    out: Annotated[Path, typer.Option("--out", "-o", help="The .nir file to write.")],
    conversion: Conversion,
    preparation: Preparation,
    output: Output,
    shape: Shape = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a model to a spiking network in a NIR file."""
    output_file(out, overwrite)
    import neurodeploy as nd

    from ..analysis.structure import describe

    source = open_source(model, shape)
    data, keywords = conversion.prepare(source, calibration, preparation, trained_run(model))
    network = nd.convert(source, data, **keywords)
    nd.save(network, out, overwrite)
    output.show(describe(network))
    typer.echo(f"Wrote {out}", err=True)


@grouped
def inspect(
    file: Annotated[Path, typer.Argument(help="A model, or a .nir file.", metavar="FILE")],
    output: Output,
    shape: Shape = None,
) -> None:
    """List a spiking network's layers, or say whether a model will convert."""
    import neurodeploy as nd

    from ..analysis.structure import describe

    if file.suffix.lower() in (".nir", ".net"):
        output.show(describe(nd.load(file)))
        return
    inspection = nd.inspect(open_source(file, shape))
    output.show(inspection)
    if inspection.blockers:
        fail_check(f"{file} cannot be converted as it is.")


def _conclude(result: "Deployment", output: Output, out: Path | None) -> None:
    if out:
        typer.echo(f"Wrote {out}. The report is {out / 'report.html'}", err=True)
    output.show(result)
    if result.lava and not result.lava.matched:
        fail_check(f"Lava {result.lava}. Do not use this bundle.")


@grouped
def deploy(
    model: Model,
    calibration: Calibration,
    test: Annotated[Path, typer.Option(help=f"Other inputs, to measure on. {DATA_HELP}")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")],
    labelling: Labelling,
    conversion: Conversion,
    preparation: Preparation,
    output: Output,
    lava_samples: Annotated[int, typer.Option(min=0, help="Samples to check in Lava.")] = 2,
    limit: Limit = None,
    shape: Shape = None,
    overwrite: Overwrite = False,
) -> None:
    """Do the whole job: write the .nir file, the Lava bundle, report.html and report.json."""
    from neurodeploy_sim.files import refuse_existing

    refuse_existing(out, overwrite)
    import neurodeploy as nd

    from ..report.examples import class_names

    source = open_source(model, shape)
    run = trained_run(model)
    data, keywords = conversion.prepare(source, calibration, preparation, run)
    unseen = open_test(test, source, data, preparation, run, limit)
    labels = labelling.of(unseen, source.graph)
    names = class_names(source.graph, labelling.classes, model)
    result = nd.deploy(
        source, data, unseen, out, labels, lava_samples, overwrite, names, **keywords
    )
    _conclude(result, output, out)


@grouped
def demo(
    output: Output,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Keep the files here.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a small CNN on handwritten digits, deploy it, and check its spikes in Lava."""
    from tempfile import TemporaryDirectory

    from .. import digits

    with TemporaryDirectory() as scratch:
        _conclude(digits.demo(out or scratch, overwrite), output, out)
