"""A simulation's answers, as a table and as a file."""

import gzip
import shutil
import warnings
import zipfile
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.tasks.classification import NEAR_CHANCE, classifier_for, is_near_chance, task_of
from neurodeploy_sim.core.files import PathLike, staged
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.sequences import Sequences
from neurodeploy_sim.core.simulation import Run, own_steps

SHOWN_SAMPLES = 10


@dataclass(repr=False)
class RunSummary(Report):
    """Means for a sample. A classifier's `predictions` give each sample's class by its name."""

    samples: int
    steps: float
    latency_steps: int
    accuracy: float | None
    accumulates: float
    macs: float
    spikes: float
    predictions: dict[str, int]

    def tables(self) -> list[Table]:
        columns = [Column("Samples", ","), Column("Steps", ".4g"), Column("Latency steps", ",")]
        columns += [Column("Accuracy", ".2%"), Column("Accumulates", ",.0f")]
        columns += [Column("MACs", ",.0f"), Column("Spikes", ",.0f")]
        means = Table("Means for a sample", columns, [list(vars(self).values())[:-1]])
        rows = list(self.predictions.items())[:SHOWN_SAMPLES]
        title = f"The first {len(rows)} answers" if len(rows) < self.samples else "Answers"
        answers = [Table(title, [Column("Sample"), Column("Class", "d")], rows)] if rows else []
        return [*answers, means.without_empty_columns()]


def summarise_runs(
    network: Network, runs: Iterable[Run], names: Sequence[str], labels: np.ndarray | None
) -> RunSummary:
    classifier = classifier_for(network.tail, task=task_of(network))
    wanted = classifier.classes_of(labels) if classifier else None
    totals = np.zeros(5)
    answers: list[int] = []
    layout = Sequences.stored_in(network)
    for run in runs:
        if run.steps.ndim > 1 and not (layout and layout.answers_last):
            classifier = None  # A clip with an answer for each frame has no one class.
        totals += [x.sum() for x in (run.answered, run.steps, run.accumulates, run.macs, run.fired)]
        answers += classifier.decide(run.outputs[0]).tolist() if classifier else []
    steps, accumulates, macs, spikes = (totals[1:] / totals[0]).tolist()
    accuracy = None
    if classifier and wanted is not None:
        accuracy = float(np.mean(wanted == answers))
        if is_near_chance(accuracy, classifier.tally(np.array(answers), wanted)):
            warnings.warn(NEAR_CHANCE, stacklevel=2)
    predictions = dict(zip(names, answers, strict=False))
    latency = network.latency_at(round(steps))
    return RunSummary(len(names), steps, latency, accuracy, accumulates, macs, spikes, predictions)


def recorded_values(network: Network, batch: Batch, steps: int | None, trains: bool) -> int:
    """How many values a sample's record holds, for data like `batch`."""
    steps = steps or own_steps(network, batch)
    return sum(prod(layer.shape) for layer in network.layers) * (steps if trains else 1)


def _arrays(run: Run) -> dict[str, np.ndarray]:
    arrays = {f"output_{n}" if n else "output": each for n, each in enumerate(run.outputs)}
    arrays |= {"steps": run.steps, "accumulates": run.accumulates, "macs": run.macs}
    arrays |= {f"spike_counts/{name}": counts for name, counts in run.spike_counts.items()}
    return arrays | {f"spikes/{name}": train for name, train in run.spikes.items()}


def saving_runs(
    runs: Iterable[Run], names: Sequence[str], path: PathLike, overwrite: bool
) -> Generator[Run, None, None]:
    """Pass the runs on, holding one at a time. After the last, they are in one .npz file."""
    with staged(path, overwrite) as fresh:
        # An archive takes one array after another, so each grows in a file of its own until then.
        parts: dict[str, tuple[Path, dict[str, Any]]] = {}
        for run in runs:
            for name, array in _arrays(run).items():
                if name not in parts:
                    shape = (len(names), *array.shape[1:])
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                    parts[name] = fresh.with_name(f"part-{len(parts)}"), header
                part, first = parts[name]
                with gzip.open(part, "ab", compresslevel=1) as file:
                    file.write(array.astype(first["descr"], "C", "safe", copy=False).data)
            yield run
        with zipfile.ZipFile(fresh, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            with archive.open("samples.npy", "w", force_zip64=True) as member:
                npy.write_array(member, np.array(names))
            for name, (part, header) in parts.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array_header_1_0(member, header)
                    with gzip.open(part) as file:
                        shutil.copyfileobj(file, member, 1 << 20)
                part.unlink()
