"""What a change to a network lost, measured on samples that the change was not fitted to."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError

from .analysis.decisions import Classifier
from .progress import console

HELD_OUT_SHARE, MOST_HELD_OUT = 0.2, 256
GOOD_AGREEMENT, GOOD_ERROR = 0.95, 0.15
"""A network that meets either is good enough to go without a warning."""
USELESS_ERROR = 0.5


def split(samples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the samples to fit on, and of those to hold out."""
    order = np.random.default_rng(seed).permutation(samples)
    held = min(round(HELD_OUT_SHARE * samples), MOST_HELD_OUT)
    return np.sort(order[held:]), np.sort(order[:held])


def output_error(actual: Sequence[np.ndarray], wanted: Sequence[np.ndarray]) -> float:
    """The worst output's RMS difference, over its spread between samples. A constant scores 1."""
    errors = []
    for ours, theirs in zip(actual, wanted, strict=True):
        spread = theirs.var(axis=0, dtype=float).mean() or np.square(theirs, dtype=float).mean()
        errors.append(np.sqrt(np.square(ours - theirs, dtype=float).mean() / (spread or 1)))
    return float(max(errors))


@dataclass(frozen=True)
class HeldOut:
    """Stored as `metadata["conversion"]["held_out"]`. Only a classifier has an `agreement`."""

    agreement: float | None
    error: float
    samples: int

    @classmethod
    def of(
        cls,
        actual: Sequence[np.ndarray],
        wanted: Sequence[np.ndarray],
        classifier: Classifier | None,
    ) -> "HeldOut":
        same = classifier and classifier.decide(actual[0]) == classifier.decide(wanted[0])
        agreement = None if same is None else float(np.mean(same))
        return cls(agreement, output_error(actual, wanted), len(wanted[0]))

    @property
    def good(self) -> bool:
        return self.error <= GOOD_ERROR or (self.agreement or 0) >= GOOD_AGREEMENT

    @property
    def useless(self) -> bool:
        return self.error > USELESS_ERROR and not self.good

    def __str__(self) -> str:
        agreement = "" if self.agreement is None else f"agreement {self.agreement:.1%}, "
        return f"On {self.samples:,} held-out samples: {agreement}error {self.error:.3f}."

    def announce(self, stated: bool, explain: Callable[[], str]) -> None:
        """Print the figures. `explain` names the layer at fault and the remedy.

        A useless network is an error, unless the user `stated` the settings that made it.
        """
        if self.good:
            console.print(str(self), markup=False, highlight=False, soft_wrap=True)
        elif self.useless and not stated:
            raise NeuroDeployError(f"The network would be useless. {self} {explain()}")
        else:
            verdict = "is useless" if self.useless else "loses accuracy"
            warnings.warn(f"The network {verdict}. {self} {explain()}", stacklevel=3)
