"""A simulation's answers, as a table and as a file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy_sim.files import PathLike, staged
from neurodeploy_sim.network import Network
from neurodeploy_sim.simulation import Run, join_runs

from ..tables import Column, Report, Table
from .decisions import classifier_for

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
    classifier = classifier_for(network.tail)
    wanted = classifier.classes_of(labels) if classifier else None
    totals = np.zeros(4)
    answers: list[int] = []
    for run in runs:
        totals += [each.sum() for each in (run.steps, run.accumulates, run.macs, run.fired)]
        answers += classifier.decide(run.outputs[0]).tolist() if classifier else []
    steps, accumulates, macs, spikes = (totals / len(names)).tolist()
    accuracy = None if wanted is None else float(np.mean(wanted == answers))
    predictions = dict(zip(names, answers, strict=False))
    latency = network.latency_at(round(steps))
    return RunSummary(len(names), steps, latency, accuracy, accumulates, macs, spikes, predictions)


def save_runs(runs: Iterable[Run], names: Sequence[str], path: PathLike, overwrite: bool) -> None:
    run = join_runs(runs)
    arrays: dict[str, Any] = {"samples": np.array(names), "output": run.outputs[0]}
    arrays |= {f"output_{number}": each for number, each in enumerate(run.outputs[1:], 1)}
    arrays |= {"steps": run.steps, "accumulates": run.accumulates, "macs": run.macs}
    arrays |= {f"spike_counts/{name}": counts for name, counts in run.spike_counts.items()}
    arrays |= {f"spikes/{name}": train for name, train in run.spikes.items()}
    with staged(path, overwrite) as fresh, open(fresh, "wb") as file:
        np.savez_compressed(file, **arrays)
