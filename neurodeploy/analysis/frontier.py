"""The networks that `optimise` tried: what each reaches, and what it costs."""

from dataclasses import dataclass
from typing import Any

from neurodeploy.results import display
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network

FRONTIER = "frontier"
"""Its key in `Network.metadata`."""


@dataclass
class Trial:
    """`settings` are keywords of `convert`, and `obstacles` the stated limits that it breaks."""

    code: str
    settings: dict[str, Any]
    reached: float
    joules: float
    latency_steps: int
    chips: int | None
    microcode_layers: int
    obstacles: list[str]

    def __str__(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings.items())


@dataclass(repr=False)
class Frontier(Report):
    """`measure` is "agreement" or "accuracy". `ann_joules` is None if `cost` prices no ANN."""

    measure: str
    goal: float
    cost: str
    ann_joules: float | None
    trials: list[Trial]

    @property
    def chosen(self) -> Trial | None:
        fitting = (x for x in self.trials if x.reached >= self.goal and not x.obstacles)
        return min(fitting, key=lambda each: each.joules, default=None)

    def tables(self) -> list[Table]:
        columns = [Column("Settings"), Column(self.measure.capitalize(), ".1%")]
        columns += [Column("Energy", "J"), Column("Latency steps", ","), Column("Chips", ",")]
        columns += [Column("Microcode layers", ","), Column("Outcome")]
        rows = [
            [str(each), *list(vars(each).values())[2:-1], self._outcome(each)]
            for each in sorted(self.trials, key=lambda each: each.joules)
        ]
        title = f"Networks tried for an {self.measure} of {self.goal:.1%}, at {self.cost} prices"
        note = f"The {self.measure} is a cautious estimate, from held-out calibration samples."
        return [Table(title, columns, rows, [note])]

    def _outcome(self, trial: Trial) -> str:
        faults = ["not accurate enough"] * (trial.reached < self.goal) + trial.obstacles
        return "chosen" if trial is self.chosen else ", ".join(faults) or "dearer"

    def save_picture(self, path: PathLike, overwrite: bool = False) -> None:
        """Draw what each network reaches against its energy, as .png, .svg or .pdf."""
        display.presenter().save(self, path, overwrite)


def frontier(snn: Network) -> Frontier:
    """The networks from which `optimise` chose this one."""
    if FRONTIER not in snn.metadata:
        raise NeuroDeployError("Only a network from `optimise` has a frontier.")
    stored = snn.metadata[FRONTIER]
    return Frontier(**stored | {"trials": [Trial(**each) for each in stored["trials"]]})
