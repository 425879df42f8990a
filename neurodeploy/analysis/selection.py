"""The few samples that a comparison holds on to, however many pass through it."""

from collections.abc import Callable
from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

import numpy as np

from neurodeploy.data.chunks import Chunk
from neurodeploy.results.totals import Lowest, Totals
from neurodeploy.tasks.task import Outputs
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import Run

_GOLDEN_RATIO = (1 + sqrt(5)) / 2
"""The fractions of its multiples rank samples so that the first few are spread evenly."""


class Sample(NamedTuple):
    """Its inputs and both networks' outputs, each as a batch of one."""

    number: int
    label: int | None
    inputs: Batch
    ann: Outputs
    snn: Outputs


@dataclass(frozen=True)
class SampleSelector:
    """Keeps `spread` samples from all over the data, and the `worst` by a `distance` above zero."""

    spread: int
    worst: int
    distance: Callable[[Outputs, Outputs], np.ndarray]

    def choose(self, chunk: Chunk, labels: np.ndarray | None, ann: Outputs, run: Run) -> Totals:
        def sample(row: int) -> Sample:
            arrays = (tuple(a[[row]] for a in each) for each in (chunk.inputs, ann, run.outputs))
            return Sample(chunk.start + row, None if labels is None else int(labels[row]), *arrays)

        def lowest(count: int, ranks: np.ndarray, rows: np.ndarray) -> Lowest:
            best = rows[np.argsort(ranks[rows], kind="stable")[:count]]
            return Lowest(count, [(ranks[row], sample(row)) for row in best.tolist()])

        rows, distances = np.flatnonzero(run.answered), self.distance(run.outputs, ann)
        places = (chunk.start + np.arange(len(distances))) * _GOLDEN_RATIO % 1
        return {
            "spread": lowest(self.spread, places, rows),
            "worst": lowest(self.worst, -distances, rows[distances[rows] > 0]),
        }
