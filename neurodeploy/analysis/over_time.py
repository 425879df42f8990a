"""Error and energy along clips, with the first frame apart: it sends everything."""

from dataclasses import dataclass
from itertools import pairwise
from math import sqrt

import numpy as np

from neurodeploy.cost.prices import BUILT_IN
from neurodeploy.results.checks import Check, grade
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.results.totals import ByFrame, Totals
from neurodeploy.tasks.choice import task_for
from neurodeploy.tasks.classification import task_of
from neurodeploy.tasks.detection.boxes import count_shared
from neurodeploy.tasks.detection.task import Detection
from neurodeploy.tasks.task import Outputs
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run

STRETCHES = 6


def errors_by_frame(network: Network, run: Run, wanted: Outputs, same: np.ndarray | None) -> Totals:
    """`same` says whether each frame got the source's class, if there are classes."""
    rows = run.answered
    pairs = zip(wanted, run.outputs, strict=True)
    squares = (np.square(a - s).reshape(len(a), -1).sum(1, float) for a, s in pairs)
    sums = {f"squares {number}": each[rows] for number, each in enumerate(squares)}
    if isinstance(task := task_for(network, task_of(network)), Detection):
        ann, snn = (task.boxes([x[rows] for x in each]) for each in (wanted, run.outputs))
        found = [(len(a), count_shared(a, s), len(s)) for a, s in zip(ann, snn, strict=True)]
        counts = np.reshape(found, (-1, 3))
        sums |= dict(zip(("asked", "same", "offered"), counts.T, strict=True))
    elif same is not None:
        sums |= {"asked": rows[rows], "same": same[rows]}
    return {"errors by frame": ByFrame.of(run.frames[rows], sums)}


@dataclass
class Stretch:
    """Means for a frame, from `start` to before `stop`.

    `events` are synaptic, the first layer's included, and `joules` are at the first built-in cost
    model's prices. With a source model there is `error`, over the outputs' spread between all
    frames. `agreement` is the share of its classes or boxes that are kept, and `extra` counts other
    boxes as a share of its own.
    """

    start: int
    stop: int
    events: float
    joules: float
    error: float | None
    agreement: float | None
    extra: float | None


@dataclass(repr=False)
class OverTime(Report):
    """`later` covers all frames but the `first`, and `stretches` cut it up. Lists go by frame."""

    first: Stretch
    later: Stretch | None
    stretches: list[Stretch]
    events: list[float]
    joules: list[float]
    error: list[float | None]

    @classmethod
    def of(cls, sums: ByFrame, spreads: list[float] | None = None) -> "OverTime":
        """`spreads` has each output's summed variance, if `sums` has its squared errors."""

        has_boxes = "offered" in sums.columns

        def stretch(start: int, stop: int) -> Stretch:
            total = {name: float(each[start:stop].sum()) for name, each in sums.columns.items()}
            count, asked = total["count"] or np.nan, total.get("asked")
            errors = (sqrt(total[f"squares {n}"] / count / x) for n, x in enumerate(spreads or ()))
            return Stretch(
                start,
                stop,
                total["events"] / count,
                total["joules"] / count,
                max(errors, default=None),
                total["same"] / asked if asked else None,
                (total["offered"] - total["same"]) / asked if asked and has_boxes else None,
            )

        length = len(sums.columns["count"])
        frames = [stretch(each, each + 1) for each in range(length)]
        bounds = np.unique(np.linspace(1, length, STRETCHES + 1).round()).astype(int).tolist()
        return cls(
            frames[0],
            stretch(1, length) if length > 1 else None,
            [stretch(*each) for each in pairwise(bounds)],
            [each.events for each in frames],
            [each.joules for each in frames],
            [each.error for each in frames],
        )

    def tables(self) -> list[Table]:
        named = {"the first": self.first}
        for each in self.stretches:
            last = f" to {each.stop - 1:,}" * (each.stop > each.start + 1)
            named[f"{each.start:,}{last}"] = each
        named |= {"all later ones": self.later} if self.later else {}
        boxes = any(each.extra is not None for each in named.values())
        columns = [Column("Frames"), Column("Events", ",.0f")]
        columns += [Column(f"Energy, {BUILT_IN[0]}", "J"), Column("Error over spread", ".3f")]
        columns += [Column("ANN's boxes found" if boxes else "Agreement", ".1%")]
        columns += [Column("Extra boxes", ".1%")]
        rows = [[name, *list(vars(each).values())[2:]] for name, each in named.items()]
        return [Table("Over time: means for a frame", columns, rows).without_empty_columns()]

    def boxes_check(self) -> Check | None:
        later = self.later
        if not later or later.agreement is None or later.extra is None:
            return None
        detail = f"after the first frame, with {later.extra:.1%} extra"
        status = grade(min(later.agreement, 1 - later.extra / 2))
        return Check("The ANN's boxes found", f"{later.agreement:.1%}", detail, status)
