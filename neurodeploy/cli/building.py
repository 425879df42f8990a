"""The commands that start from a trained model."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neurodeploy.conversion.settings import RECIPES, Settings, Spikes
from neurodeploy.runs import conversion_of_run
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import Encoding, Schedule

from .importing import Importing
from .options import (
    DATA_HELP,
    Calibration,
    Group,
    Labelling,
    Limit,
    Model,
    NetworkOut,
    Output,
    Overwrite,
    Preparation,
    Task,
    fail_check,
    grouped,
    output_file,
    readable,
    trained_run,
    whole_numbers,
)

if TYPE_CHECKING:
    from neurodeploy.ann.source import SourceModel
    from neurodeploy.data.dataset import Dataset
    from neurodeploy.deployment import Deployment
    from neurodeploy.training import Detector

Shape = Annotated[
    str | None,
    typer.Option(help="One sample's shape, as in 3,224,224, if the model leaves it open."),
]


def _converting(text: str, setting: str = "", **options: Any) -> Any:
    default = f" Default: {getattr(Settings, setting)}." if setting else ""
    return typer.Option(help=text + default, rich_help_panel="Conversion", **options)


@dataclass(frozen=True)
class Conversion(Group):
    """An option that is not given is None, so that `convert` knows which ones were stated."""

    steps: Annotated[str | None, _converting("Time steps, or auto.", "steps")] = None
    agreement: Annotated[
        float | None, _converting("The share of answers to keep: see optimise.", "agreement")
    ] = None
    max_steps: Annotated[int | None, _converting("The longest run to leave room for.")] = None
    spikes: Annotated[Spikes | None, _converting("What a spike carries.", "spikes")] = None
    tolerance: Annotated[float | None, _converting("The error accepted to save energy.")] = None
    schedule: Annotated[Schedule | None, _converting("Layers together, or in turn.")] = None
    reset: Annotated[str | None, _converting("After a spike: subtract, or zero.", "reset")] = None
    encoding: Annotated[Encoding | None, _converting("How the input enters.", "encoding")] = None
    neuron: Annotated[str | None, _converting("A leaky neuron's preset, such as loihi.")] = None
    method: Annotated[str | None, _converting(f"{', '.join(RECIPES)}.", "method")] = None
    weight_bits: Annotated[int | None, _converting("0 keeps floats.", "weight_bits", min=0)] = None
    keep_weights: Annotated[bool | None, _converting("Keep a quantised model's integers.")] = None
    sparsity: Annotated[float | None, _converting("The share of weights to remove.", min=0)] = None
    centre: Annotated[bool | None, _converting("Count signed spikes from the middle.")] = None
    stock: Annotated[bool | None, _converting("Use only neurons that need no microcode.")] = None
    layer: Annotated[
        list[str] | None, _converting("Some layers' own setting, as in 'conv*:spikes=signed'.")
    ] = None
    chip: Annotated[str | None, _converting("loihi1, loihi2, or a chip's TOML file.")] = None
    time_axis: Annotated[int | None, _converting("Stream causal convolutions along it.")] = None
    task: Task = None
    seed: Annotated[int | None, _converting("For every random choice.", "seed", min=0)] = None
    device: Annotated[str | None, _converting("cpu or cuda. Default: cpu.")] = None
    calibration_samples: Annotated[int, _converting("Use at most this many.", min=1)] = 2048

    def keywords(self) -> dict[str, Any]:
        if self.steps not in (None, "auto") and not str(self.steps).isdecimal():
            raise NeuroDeployError(f"--steps takes a whole number or auto, not '{self.steps}'.")
        keywords = {key: value for key, value in vars(self).items() if value is not None}
        del keywords["calibration_samples"]
        for text in keywords.pop("layer", ()):
            if not (found := re.fullmatch(r"(.+):([\w-]+)=(.+)", text)):
                raise NeuroDeployError(f"--layer takes PATTERN:SETTING=VALUE, not '{text}'.")
            is_json = re.fullmatch(r"(0|[1-9]\d*)(\.\d+)?|true|false", found[3])
            own = keywords.setdefault("layers", {}).setdefault(found[1], {})
            own[found[2].replace("-", "_")] = json.loads(found[3]) if is_json else found[3]
        if self.steps and self.steps != "auto":
            keywords["steps"] = int(self.steps)
        return keywords | ({"weight_bits": None} if self.weight_bits == 0 else {})

    def prepare(
        self,
        source: "SourceModel",
        calibration: Path,
        preparation: Preparation,
        run: "Detector | None" = None,
    ) -> tuple["Dataset", dict[str, Any]]:
        """The calibration data, and the keywords for `convert`."""
        from neurodeploy.data.opening import open_data
        from neurodeploy.data.preprocessing import Preprocessing

        keywords, limit = self.keywords(), self.calibration_samples
        steps = preparation.over(Preprocessing.from_dict(source.preprocessing))
        if run and preparation != Preparation():
            raise NeuroDeployError("A run prepares images as its training did. Drop those options.")
        data: Dataset
        if run and calibration.is_dir():
            data = run.images(calibration, "fitted", limit)
        else:
            most = None if source.recurrence else limit  # A choice of frames would be no clip.
            data = open_data(
                calibration, source.sample_shapes, steps, most, integers=source.integers
            )
            data.in_order = hasattr(source, "follow")
        keywords["preprocessing"] = data.preprocessing.to_dict()
        return data, conversion_of_run(keywords) if run else keywords


@dataclass(frozen=True)
class Budget(Group):
    cost_model: Annotated[str | None, _converting("A name or file. Default: 45nm-fp32.")] = None
    chips: Annotated[int | None, _converting("The most chips to fill.", min=1)] = None
    latency: Annotated[int | None, _converting("The most steps to an answer.", min=1)] = None

    def keywords(self) -> dict[str, Any]:
        named = {"cost": self.cost_model, "chips": self.chips, "latency": self.latency}
        return {name: value for name, value in named.items() if value is not None}


def open_source(
    model: Path, shape: str | None, needs_weights: bool = True, data: Path | None = None
) -> "SourceModel":
    """If the `data` holds a model's states, they stay inputs."""
    import numpy as np

    from neurodeploy.ann.limits import check_inputs
    from neurodeploy.ann.source import open_model
    from neurodeploy.data.arrays import StoredArray, array_names

    sizes = shape and whole_numbers(shape, "--shape")
    check_inputs([sizes] if sizes else [])
    example = np.zeros((1, *sizes), np.float32) if sizes else None
    source = open_model(readable(model), example, needs_weights)
    original = getattr(source, "original", source)
    named = original.states and data and data.suffix.lower() == ".npz" and data.is_file()
    if data and named and set(array_names(data)) >= set(original.graph.inputs):
        stored = (StoredArray(data, name).shape[1:] for name in original.graph.inputs)
        return open_model(model, tuple(np.zeros((1, *each), np.float32) for each in stored))
    return source


def open_test(
    path: Path, calibration: "Dataset", run: "Detector | None", limit: int | None
) -> "Dataset":
    """The data to measure on, prepared as the calibration data is."""
    from neurodeploy.data.opening import open_data

    if run and path.is_dir():
        return run.images(path, "unseen", limit)
    return open_data(path, calibration, limit=limit)


@grouped
def convert(
    model: Model,
    calibration: Calibration,
    out: NetworkOut,
    conversion: Conversion,
    preparation: Preparation,
    output: Output,
    shape: Shape = None,
    overwrite: Overwrite = False,
) -> None:
    """Convert a model to a spiking network in a NIR file."""
    output_file(out, overwrite)
    import neurodeploy as nd
    from neurodeploy.analysis.structure import describe

    source = open_source(model, shape, data=calibration)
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
    from neurodeploy.analysis.reference import is_spiking
    from neurodeploy.analysis.structure import describe

    if is_spiking(file):
        output.show(describe(nd.load(file)))
        return
    inspection = nd.inspect(open_source(file, shape, needs_weights=False))
    output.show(inspection)
    if inspection.blockers:
        fail_check(f"{file} cannot be converted as it is.")


def _conclude(result: "Deployment", output: Output, out: Path | None, brief: bool = False) -> None:
    if out:
        typer.echo(f"Wrote {out}. The report is {out / 'report.html'}", err=True)
    output.show(result.verdict() if brief else result)
    if result.lava and not result.lava.matched:
        fail_check(f"Lava {result.lava}. Do not use this bundle.")
    if (check := result.accuracy_check()).status == "bad":
        told = f"the verdict is red. {check.title}: {check.result} ({check.detail})"
        hint = ". `deploy --agreement 0.98` looks for a network that keeps more."
        helps = result.parity.source == "ANN" and not result.parity.near_chance
        fail_check(told + hint * helps)


@grouped
def deploy(
    model: Model,
    calibration: Calibration,
    test: Annotated[Path, typer.Option(help=f"Other inputs, to measure on. {DATA_HELP}")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write.")],
    labelling: Labelling,
    conversion: Conversion,
    budget: Budget,
    importing: Importing,
    preparation: Preparation,
    output: Output,
    lava_samples: Annotated[int, typer.Option(min=0, help="Samples to check in Lava.")] = 2,
    limit: Limit = None,
    shape: Shape = None,
    overwrite: Overwrite = False,
) -> None:
    """Do the whole job: write the .nir file, the Lava bundle, report.html and report.json.

    With --agreement, --chips or --latency, it takes the cheapest network that holds them.
    MODEL may also be another tool's spiking network, which is then quantised.
    """
    from neurodeploy_sim.core.files import refuse_existing

    refuse_existing(out, overwrite)
    import neurodeploy as nd
    from neurodeploy.analysis.reference import is_spiking
    from neurodeploy.tasks.choice import task_for

    source: Any
    if is_spiking(model):
        keywords = conversion.keywords()
        source = importing.load(model, keywords.pop("reset", None))
        keywords |= {"scaling": importing.scaling} if importing.scaling else {}
        data = preparation.open(calibration, source, conversion.calibration_samples)
        graph, unseen = source.tail, preparation.open(test, source, limit)
    else:
        if importing != Importing():
            raise NeuroDeployError(
                f"{model} is no spiking network, so drop the options to import one."
            )
        source, run = open_source(model, shape, data=calibration), trained_run(model)
        data, keywords = conversion.prepare(source, calibration, preparation, run)
        graph, unseen = source.graph, open_test(test, data, run, limit)
    labels = labelling.of(unseen, graph, conversion.task)
    names = task_for(source, conversion.task or "auto", labelling.classes, model).known_names
    result = nd.deploy(
        source,
        data,
        unseen,
        out,
        labels,
        lava_samples,
        overwrite,
        names,
        **keywords | budget.keywords(),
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

    from neurodeploy import digits

    with TemporaryDirectory() as scratch:
        result = digits.demo(out or scratch, overwrite)
    _conclude(result, output, out, brief=not output.for_programs)
    if out:
        folder = shlex.quote(str(out))
        files = f"{folder}/model.pt2 --calibration {folder}/train.npz -o {folder}/cheapest.nir"
        advice = (
            f"look for the cheapest network that keeps the answers:\n  neurodeploy optimise {files}"
        )
    else:
        advice = "keep the model, the data and the report:\n  neurodeploy demo --out demo"
    typer.echo(f"\nNext, {advice}", err=True)
