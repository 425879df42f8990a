"""A classifier's diagnostic figures, each with its 95% interval."""

from dataclasses import dataclass
from math import nan
from typing import NamedTuple

import numpy as np
from scipy.stats import binomtest, norm

from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.runs import RESEARCH_ONLY

RESAMPLES = 2000
_Z = norm.ppf(0.975)
_TITLES = {
    "f1": "F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "positive_likelihood_ratio": "Positive likelihood ratio",
    "negative_likelihood_ratio": "Negative likelihood ratio",
    "positive_predictive_value": "Positive predictive value",
    "negative_predictive_value": "Negative predictive value",
}


@dataclass(frozen=True)
class Estimate:
    """NaN stands for what the counts leave undefined."""

    value: float = nan
    low: float = nan
    high: float = nan

    def cells(self) -> list[float | None]:
        return [None if np.isnan(each) else each for each in vars(self).values()]


class _Share(NamedTuple):
    hits: int
    total: int

    def exact(self) -> Estimate:
        """With the Clopper-Pearson interval."""
        if not self.total:
            return Estimate()
        return Estimate(self.hits / self.total, *binomtest(*self).proportion_ci())


def _ratio(above: _Share, below: _Share) -> Estimate:
    """The log method. If a share is 0, the interval has half a case added to each count."""
    if not (above.total and below.total and above.hits + below.hits):
        return Estimate()
    hits, totals = np.array([above, below], float).T
    value = hits[0] * totals[1] / (hits[1] * totals[0]) if below.hits else np.inf
    if not hits.all():
        hits, totals = hits + 0.5, totals + 1
    centre = hits[0] * totals[1] / (hits[1] * totals[0])
    spread = np.exp(_Z * np.sqrt((1 / hits - 1 / totals).sum()))
    return Estimate(value, min(centre / spread, value), max(centre * spread, value))


def _predictive(right: _Share, wrong: _Share) -> Estimate:
    """The logit interval at the sample's prevalence, or the exact one where a count is 0."""
    if not (right.hits and wrong.hits):
        return _Share(right.hits, right.hits + wrong.hits).exact()
    odds = (each * right.total / wrong.total for each in vars(_ratio(right, wrong)).values())
    return Estimate(*(each / (1 + each) for each in odds))


def class_figures(confusion: np.ndarray, positive: int) -> dict[str, Estimate]:
    """The figures for telling one class from all the others."""
    cases, called = int(confusion[positive].sum()), int(confusion[:, positive].sum())
    hits, others = int(confusion[positive, positive]), int(confusion.sum()) - cases
    found, missed = _Share(hits, cases), _Share(cases - hits, cases)
    alarms, cleared = _Share(called - hits, others), _Share(others - called + hits, others)
    # F1 rises with the share of hits among hits, misses and false alarms, which is binomial.
    overlap = _Share(hits, cases + alarms.hits).exact()
    figures = (
        Estimate(*(2 * each / (1 + each) for each in vars(overlap).values())),
        found.exact(),
        cleared.exact(),
        _ratio(found, alarms),
        _ratio(missed, cleared),
        _predictive(found, alarms),
        _predictive(cleared, missed),
    )
    return dict(zip(_TITLES, figures, strict=True))


def _mean_f1(confusion: np.ndarray) -> float:
    involved = confusion.sum(axis=0) + confusion.sum(axis=1)
    return float(np.mean(2 * confusion.diagonal()[involved > 0] / involved[involved > 0]))


@dataclass(repr=False)
class Scores(Report):
    """`f1` is the mean over the classes. In `confusion`, rows are true and columns predicted."""

    accuracy: float
    f1: float
    accuracy_interval: tuple[float, float]
    f1_interval: tuple[float, float]
    samples: int
    classes: list[str]
    confusion: np.ndarray
    by_class: dict[str, dict[str, Estimate]]
    notes: list[str]

    @classmethod
    def of(cls, confusion: np.ndarray, classes: list[str]) -> "Scores":
        samples, rng = int(confusion.sum()), np.random.default_rng(0)
        accuracy = _Share(int(confusion.trace()), samples).exact()
        draws = (rng.multinomial(samples, confusion.ravel() / samples) for _ in range(RESAMPLES))
        resampled = [_mean_f1(draw.reshape(confusion.shape)) for draw in draws]
        by_class = {name: class_figures(confusion, row) for row, name in enumerate(classes)}
        low, high = np.percentile(resampled, (2.5, 97.5))
        if low == high:  # Resampling a faultless result shows no doubt, but there is some.
            bounds = [(each["f1"].low, each["f1"].high) for each in by_class.values()]
            low, high = np.nanmean(bounds, axis=0)
        return cls(
            accuracy.value,
            _mean_f1(confusion),
            (accuracy.low, accuracy.high),
            (low, high),
            samples,
            classes,
            confusion,
            by_class,
            [RESEARCH_ONLY],
        )

    def tables(self) -> list[Table]:
        rows: list[list] = [
            ["Accuracy", "all", self.accuracy, *self.accuracy_interval],
            ["F1", "mean", self.f1, *self.f1_interval],
        ]
        for name, figures in self.by_class.items():
            rows += [[_TITLES[key], name, *each.cells()] for key, each in figures.items()]
        columns = [Column("Figure"), Column("Positive class")]
        columns += [Column(title, ".3f") for title in ("Value", "95% from", "95% to")]
        predicted = [Column(f"Called {name}", "d") for name in self.classes]
        counts = [
            [name, *row] for name, row in zip(self.classes, self.confusion.tolist(), strict=True)
        ]
        return [
            Table("Confusion matrix", [Column("True class"), *predicted], counts),
            Table(f"Results on {self.samples} images", columns, rows, self.notes),
        ]
