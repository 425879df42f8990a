"""The command that compares a spiking network with its source model, and writes the report."""

import os
import warnings
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import neurodeploy as nd

from .options import (
    Backend,
    Data,
    Group,
    Labelling,
    Limit,
    Model,
    Output,
    Overwrite,
    Preparation,
    Scheduler,
    Snn,
    Task,
    Threads,
    fail_check,
    grouped,
    output_file,
    trained_run,
    whole_numbers,
)

if TYPE_CHECKING:
    from neurodeploy.analysis.diagnosis import Diagnosis

PAGE = "report.html"


@dataclass(frozen=True)
class Reporting(Group):
    """A report that nobody named a place for never makes the command fail."""

    report: Annotated[
        Path | None,
        typer.Option(
            "--report",
            "--out",
            "-o",
            help=f"The report's .html file, or a folder. Default: {PAGE}, or the next free name; "
            "none with JSON or CSV.",
        ),
    ] = None
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Only compare, which is quicker.")
    ] = False
    overwrite: Overwrite = False

    def _place(self) -> Path:
        if self.report:
            named = self.report.suffix.lower() in (".html", ".htm")
            return self.report if named else self.report / PAGE
        if self.overwrite and not Path(PAGE).is_dir():
            return Path(PAGE)
        names = (PAGE if number == 1 else f"report-{number}.html" for number in count(1))
        return Path(next(name for name in names if not os.path.lexists(name)))

    def wanted(self, output: Output) -> bool:
        """Whether to make a report. A place that will not do is refused before the slow work."""
        if self.report:
            if self.no_report:
                raise nd.NeuroDeployError("--report and --no-report exclude each other.")
            output_file(self._place(), self.overwrite)
            return True
        if self.no_report or output.for_programs:
            return False
        if not (writable := os.access(".", os.W_OK)):
            warnings.warn("No report: this folder is read-only. Pass --report.", stacklevel=1)
        return writable

    def write(self, found: "Diagnosis", subject: str) -> None:
        while True:
            place = self._place()
            try:
                found.save(place, self.overwrite, subject)
            except (nd.NeuroDeployError, OSError) as error:
                if self.report:
                    raise
                if self._place() != place:  # Another run took the name meanwhile.
                    continue
                warnings.warn(f"No report: {error}", stacklevel=1)
            else:
                typer.echo(f"Wrote {place}. {found.errors.finding or ''}", err=True)
            return


@grouped
def parity(
    model: Model,
    snn: Snn,
    data: Data,
    labelling: Labelling,
    reporting: Reporting,
    preparation: Preparation,
    output: Output,
    steps: Annotated[str | None, typer.Option(help="Time steps; 8,16,32 gives a sweep.")] = None,
    min_agreement: Annotated[
        float | None, typer.Option(min=0, max=1, help="Exit with status 3 below this share.")
    ] = None,
    task: Task = None,
    limit: Limit = None,
    backend: Backend = "auto",
    threads: Threads = None,
    scheduler: Scheduler = None,
) -> None:
    """Compare a spiking network with its source model, and write report.html.

    MODEL may be a spiking network too, such as the file that was imported and quantised.
    A detector gets mAP too. Its --labels are annotations, as for `detect evaluate`.
    """
    with_report = reporting.wanted(output)
    from neurodeploy.detection.parity import DetectorParity, detector_parity, finds_objects
    from neurodeploy.tasks.classification import classifier_for, task_of
    from neurodeploy.tasks.detection.annotations import images_within

    sweep = None if steps is None else whole_numbers(steps, "--steps")
    network = nd.load(snn)
    chosen = task or task_of(network)
    if min_agreement is not None and not classifier_for(network.tail, task=chosen):
        raise nd.NeuroDeployError("--min-agreement needs a model whose output is class scores.")
    how, run = (sweep, backend, threads, scheduler), trained_run(model)
    source, detects = run.source if run else model, finds_objects(network, data, chosen)
    inputs: Any
    labels: Any
    if detects:
        inputs = run.images(data, "unseen", limit) if run else None
        inputs = inputs or preparation.open(images_within(data), network, limit)
        labels = labelling.labels
    else:
        inputs = preparation.open(data, network, limit)
        labels = labelling.of(inputs, network.tail, chosen)
    result: Any
    if with_report:
        found = nd.diagnose(source, network, inputs, labels, *how, labelling.classes, task)
        result = DetectorParity(found.parity, found.detection) if found.detection else found.parity
    elif detects:
        result = detector_parity(source, network, inputs, labels, labelling.classes, *how, task)
    else:
        result = nd.parity(source, network, inputs, labels, *how, task)
    output.show(result)
    if with_report:
        reporting.write(found, f"{snn.name} against {model.name}, on {data.resolve().name}")
    if min_agreement and (result.agreement or 0) < min_agreement:
        fail_check(f"agreement is {result.agreement:.2%}, below {min_agreement:.2%}.")
