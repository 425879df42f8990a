"""The commands that give figures: parity, energy and latency."""

from pathlib import Path
from typing import Annotated, Any

import typer

import neurodeploy as nd

from .building import Conversion, Shape, open_source
from .detect import open_images
from .options import (
    Backend,
    Data,
    EarlyExit,
    Labelling,
    Limit,
    Model,
    OptionalModel,
    Output,
    Overwrite,
    Preparation,
    Scheduler,
    Snn,
    Steps,
    Threads,
    fail_check,
    grouped,
    output_file,
    readable,
    trained_run,
    whole_numbers,
)


@grouped
def parity(
    model: Model,
    snn: Snn,
    data: Data,
    labelling: Labelling,
    preparation: Preparation,
    output: Output,
    steps: Annotated[str | None, typer.Option(help="Time steps; 8,16,32 gives a sweep.")] = None,
    min_agreement: Annotated[
        float | None, typer.Option(min=0, max=1, help="Exit with status 3 below this share.")
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            "--report", "--out", "-o", help="Write the HTML report: a .html file, or a folder."
        ),
    ] = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
    overwrite: Overwrite = False,
) -> None:
    """Compare a spiking network with its source model, layer by layer and overall.

    A detector gets mAP too. Its --labels are annotations, as for `detect evaluate`.
    """
    if report:
        report = report if report.suffix.lower() in (".html", ".htm") else report / "report.html"
        output_file(report, overwrite)
    from ..analysis.decisions import classifier_for
    from ..detection.parity import DetectorParity, detector_parity, finds_objects

    sweep = None if steps is None else whole_numbers(steps, "--steps")
    network = nd.load(snn)
    if min_agreement is not None and not classifier_for(network.tail):
        raise nd.NeuroDeployError("--min-agreement needs a model whose output is class scores.")
    how, run = (sweep, backend, threads, scheduler), trained_run(model)
    source, detects = run.source if run else model, finds_objects(network, data)
    inputs: Any
    labels: Any
    if detects:
        inputs = run.images(data, "unseen", limit) if run else None
        inputs, labels = inputs or open_images(data, network, preparation, limit), labelling.labels
    else:
        inputs = preparation.open(data, network, limit)
        labels = labelling.of(inputs, network.tail)
    result: Any
    if report:
        found = nd.diagnose(source, network, inputs, labels, *how, labelling.classes)
        found.save(report, overwrite)
        typer.echo(f"Wrote {report}. {found.errors.finding or ''}", err=True)
        result = DetectorParity(found.parity, found.detection) if found.detection else found.parity
    elif detects:
        result = detector_parity(source, network, inputs, labels, labelling.classes, *how)
    else:
        result = nd.parity(source, network, inputs, labels, *how)
    output.show(result)
    if min_agreement and (result.agreement or 0) < min_agreement:
        fail_check(f"agreement is {result.agreement:.2%}, below {min_agreement:.2%}.")


@grouped
def energy(
    snn: Snn,
    data: Data,
    preparation: Preparation,
    output: Output,
    model: OptionalModel = None,
    cost_model: Annotated[
        list[str] | None,
        typer.Option(help="A built-in cost model, or a .toml file. Repeatable. Default: all."),
    ] = None,
    steps: Steps = None,
    early_exit: EarlyExit = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Count a spiking network's events on real data, and price them beside the ANN's."""
    network = nd.load(snn)
    inputs = preparation.open(data, network, limit)
    costs = cost_model or ()
    output.show(
        nd.energy(
            network, inputs, readable(model), costs, steps, early_exit, backend, threads, scheduler
        )
    )


@grouped
def latency(
    snn: Snn,
    data: Data,
    preparation: Preparation,
    output: Output,
    model: OptionalModel = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Samples in each timed run.")] = 1,
    steps: Steps = None,
    threads: Threads = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each runtime.")] = 1.0,
) -> None:
    """Time the spiking network and the ANN on CPU and GPU, and estimate the time on a chip."""
    network = nd.load(snn)
    inputs = preparation.open(data, network)
    output.show(nd.latency(network, inputs, readable(model), batch_size, steps, threads, seconds))


@grouped
def energy_table(
    conversion: Conversion,
    preparation: Preparation,
    output: Output,
    model: Annotated[
        Path | None,
        typer.Option(help="Measure this model instead. A .weights file is Tiny-YOLO v2's, on VOC."),
    ] = None,
    calibration: Annotated[Path | None, typer.Option(help="Data to convert the model on.")] = None,
    test: Annotated[Path | None, typer.Option(help="Other data, to count spikes on.")] = None,
    limit: Limit = None,
    shape: Shape = None,
) -> None:
    """Reproduce the published Spiking-YOLO energy table, or measure one for your model."""
    if not (model or calibration or test):
        output.show(nd.energy_table())
        return
    if not (model and calibration and test):
        raise nd.NeuroDeployError("A measured table needs --model, --calibration and --test.")
    from ..ann.darknet import builtin

    bare = model.suffix.lower() == ".weights"
    source = builtin("tiny-yolo-v2", model) if bare else open_source(model, shape)
    data, keywords = conversion.prepare(source, calibration, preparation)
    unseen = nd.open_data(test, source.graph.inputs, data.preprocessing, limit)
    output.show(nd.energy(nd.convert(source, data, **keywords), unseen, source))
