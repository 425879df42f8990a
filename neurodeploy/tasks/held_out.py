"""What a change to a network lost, measured on samples that the change was not fitted to."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from neurodeploy.results.progress import say
from neurodeploy_sim.core.errors import NeuroDeployError

from .task import Outputs, Task

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 256
GOOD_AGREEMENT, GOOD_ERROR = 0.95, 0.15
"""A network that meets either goes without a warning, unless it is useless."""
USELESS_ERROR = 0.5
TELLING_SAMPLES = 20
DOUBT = 0.05
"""The chance that the true agreement lies beyond one end of its interval."""


def split(samples: int, seed: int, least: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the samples to fit on, and of those to hold out."""
    if samples < 2:
        raise NeuroDeployError(
            "One sample cannot both calibrate a network and check it. Give a few hundred."
        )
    order = np.random.default_rng(seed).permutation(samples)
    held = max(min(round(HELD_OUT_SHARE * samples), MOST_HELD_OUT), least, 1)
    return np.sort(order[held:]), np.sort(order[:held])


def output_error(actual: Outputs, wanted: Outputs) -> float:
    """The worst output's RMS difference, over its spread between samples. A constant scores 1.

    `wanted` may go on with further samples, which count towards the spread alone.
    """
    errors = []
    for ours, theirs in zip(actual, wanted, strict=True):
        spread = theirs.var(axis=0, dtype=float).mean() or np.square(theirs, dtype=float).mean()
        squares = np.square(ours - theirs[: len(ours)], dtype=float).mean()
        errors.append(np.sqrt(squares / (spread or 1)))
    return float(np.nan_to_num(max(errors), nan=1e30, posinf=1e30))


@dataclass(frozen=True)
class HeldOut:
    """The agreement is the task's, if it has one. `outputs` are the network's."""

    agreement: float | None
    error: float
    samples: int
    outputs: Outputs = field(default=(), repr=False, compare=False)

    @classmethod
    def of(cls, actual: Outputs, wanted: Outputs, task: Task) -> "HeldOut":
        agreement, error = task.agreement(actual, wanted), output_error(actual, wanted)
        return cls(agreement, error, len(actual[0]), actual)

    def to_dict(self) -> dict[str, float | None]:
        """As stored in `metadata["conversion"]["held_out"]`."""
        return {"agreement": self.agreement, "error": self.error, "samples": self.samples}

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's, for the agreement."""
        from scipy.special import betaincinv

        same = round((self.agreement or 0) * self.samples)
        other = self.samples - same
        low = betaincinv(same, other + 1, DOUBT) if same else 0
        return float(low), float(betaincinv(same + 1, other, 1 - DOUBT)) if other else 1

    @property
    def useless(self) -> bool:
        return self.error > USELESS_ERROR

    @property
    def good(self) -> bool:
        agrees = (self.agreement or 0) >= GOOD_AGREEMENT and self.samples >= TELLING_SAMPLES
        return self.error <= GOOD_ERROR or (agrees and not self.useless)

    def __str__(self) -> str:
        figures = f"error {self.error:.3f}"
        if self.agreement is not None:
            low, high = self.interval
            figures = f"agreement {self.agreement:.1%} (likely {low:.0%} to {high:.0%}), {figures}"
        return f"On {self.samples:,} held-out sample{'s' * (self.samples != 1)}: {figures}."

    def announce(self, stated: bool, explain: Callable[[], str]) -> None:
        """Print the figures. `explain` names the layer at fault and the remedy.

        A useless network is an error, unless the user `stated` the settings that made it.
        """
        if self.good:
            say(str(self))
        elif self.useless and not stated:
            raise NeuroDeployError(f"The network would be useless. {self} {explain()}")
        else:
            verdict = "is useless" if self.useless else "loses accuracy"
            warnings.warn(f"The network {verdict}. {self} {explain()}", stacklevel=3)
