"""The calibration data's ranges, and whether later data is in the same units.

Samples are judged one by one, so that an outlier, a dark image or a silence decides nothing.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from math import gcd
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.schema import validated

from .preprocessing import Preprocessing

CALIBRATION = "calibration"
"""The key in `Network.metadata`."""

MANY = 8
"""So many samples, or values, are no accident."""
NEAR, FAR = 8, 200
"""Factors that no longer pass for chance: with many samples, and with few."""
CENTRED, UNCENTRED = 1 / 4, 1 / 50
"""Negative shares beyond doubt. What resizing leaves below zero lies between them, or lower."""
GLANCED_VALUES = 1 << 14
UNPREPARED = Preprocessing()

_stored: "WeakKeyDictionary[Network, Ranges | None]" = WeakKeyDictionary()
"""Each call of `simulate` asks for them."""


class Sizes(NamedTuple):
    """A measure of each sample, over those for which it is not 0."""

    least: float
    median: float
    most: float

    @classmethod
    def of(cls, sizes: np.ndarray) -> "Sizes":
        rising = sorted(filter(None, sizes.tolist())) or [0.0]
        return cls(rising[0], rising[(len(rising) - 1) // 2], rising[-1])


def measures(values: np.ndarray) -> np.ndarray:
    """For each sample: its low, its high, its negative share, and its number of non-zero values."""
    rows = values.reshape(len(values), -1)
    found = np.zeros((len(rows), 4))
    found[:, 0], found[:, 1] = rows.min(axis=1), rows.max(axis=1)
    found[:, 3] = np.count_nonzero(rows, axis=1)
    if (signed := found[:, 0] < 0).any():
        rows = rows[signed]
        found[signed, 2] = (1 - rows.sum(axis=1, dtype=float) / abs(rows).sum(1, dtype=float)) / 2
    return found


def _thinned(samples: np.ndarray) -> np.ndarray:
    """Evenly spaced values of each sample. The spacing favours no channel or column."""
    rows = samples.reshape(len(samples), -1)
    spacing = max(rows.size // GLANCED_VALUES, 1)
    while gcd(spacing, rows.shape[1]) > 1:
        spacing += 1
    return np.ascontiguousarray(rows[:, ::spacing])


@dataclass(frozen=True)
class Range:
    """Of one input's samples. `samples` and `values` count those that are not 0.

    A sample's peak is its greatest magnitude, and its span runs from its least to its greatest
    value. `negative` is the mean share of a sample's magnitudes that lies below zero.
    """

    samples: int
    values: int
    low: float
    high: float
    peaks: Sizes
    spans: Sizes
    negative: float | None

    @classmethod
    def of(cls, measured: Iterable[np.ndarray]) -> "Range":
        """From the `measures` of each batch."""
        low, high, shares, values = np.concatenate(list(measured)).T
        peaks = np.maximum(high, -low)
        samples = int(np.count_nonzero(peaks))
        sizes = Sizes.of(peaks), Sizes.of(high - low)
        negative = float(shares.sum() / max(samples, 1))
        return cls(
            samples, int(values.sum()), float(low.min()), float(high.max()), *sizes, negative
        )

    @classmethod
    def up_to(cls, peak: float, signed: bool) -> "Range":
        """What little a peak alone says."""
        peaks, spans = Sizes(peak / 50, peak, peak), Sizes(0, 0, 0)
        return cls(MANY, MANY, -peak * signed, peak, peaks, spans, None if signed else 0)

    def unlike(self, known: "Range", pixels: bool = False, eight_bits: bool = False) -> str | None:
        """How these samples differ from `known` ones, if other units are the likely cause.

        `pixels` were not centred, and so cannot be negative. `eight_bits` have their units from
        their type, however dark they are.
        """
        if not self.samples or not known.samples:
            return None
        many = min(self.samples, known.samples) >= MANY
        faint = NEAR if many and not eight_bits else FAR
        floor = min(known.peaks.least, known.peaks.median / faint)
        if self.values >= MANY and self.peaks.most < floor:
            return "far fainter"
        usual = known.peaks.median if many else known.peaks.most
        if self.peaks.median > max(known.peaks.most, NEAR * usual):
            return "far stronger"
        if many and 0 < self.spans.most < min(known.spans.least, known.spans.median / faint):
            return "far flatter"
        if known.negative is None or self.negative is None:
            return "not centred" if pixels else None
        if known.negative < UNCENTRED and self.negative > CENTRED:
            return "largely negative"
        if known.negative > CENTRED and self.negative < UNCENTRED and (many or pixels):
            return "not centred"
        return None


@dataclass(frozen=True)
class Ranges:
    """One `Range` for each input, as the model takes it.

    Data from files also has `raw` ones: of its values times `steps.scale`, before mean and std.
    `bits` is 8 or 16 if those were pixels, whose type gave the scale.
    """

    prepared: Sequence[Range]
    raw: Sequence[Range] | None = None
    steps: Preprocessing = UNPREPARED
    bits: int | None = None

    @classmethod
    def of(cls, samples: Batch) -> "Ranges":
        starts = range(0, len(samples[0]), 64)
        return cls.of_measures([measures(x[at : at + 64]) for x in samples] for at in starts)

    @classmethod
    def of_measures(cls, batches: Iterable[Sequence[np.ndarray]]) -> "Ranges":
        """From each batch's `measures`, which has one array for each input."""
        return cls(list(map(Range.of, zip(*batches, strict=True))))

    @classmethod
    def stored_in(cls, network: Network) -> "Ranges | None":
        if network not in _stored:
            record = network.metadata.get(CALIBRATION)
            what = "The network's record of its calibration data"
            _stored[network] = (
                cls._from_inputs(network) if record is None else validated(record, cls, what)
            )
        return _stored[network]

    @classmethod
    def _from_inputs(cls, network: Network) -> "Ranges | None":
        """Files of 0.2.0 and before hold only the peak, in their inputs' scale."""
        inputs = network.inputs
        if any(x.full_rate <= 1 or x.offset.any() or (x.gain != 1).any() for x in inputs):
            return None
        steps = Preprocessing.from_dict(network.metadata.get("preprocessing"))
        prepared = [Range.up_to(each.full_rate * each.scale, each.signed) for each in inputs]
        std, mean = max(steps.std), max(map(abs, steps.mean))
        raw = [
            Range.up_to(each.high * std + mean, not steps.for_pixels and (each.low < 0 or mean > 0))
            for each in prepared
        ]
        return cls(prepared, raw, steps)

    def problem_with(self, samples: Batch) -> str | None:
        """`problem`, for these samples. Reading every value can take longer than simulating."""
        glanced = tuple(map(_thinned, samples))
        if any(few.size < each.size for few, each in zip(glanced, samples, strict=True)):
            found = Ranges.of(glanced)
            # Values that were not seen could only raise the peaks.
            usual = (
                ours.samples == len(samples[0]) and ours.peaks.median <= known.peaks.most
                for ours, known in zip(found.prepared, self.prepared, strict=False)
            )
            if all(usual) and not found.problem(self):
                return None
        return Ranges.of(samples).problem(self)

    def to_dict(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))

    def problem(self, known: "Ranges | None") -> str | None:
        """What shows that this data is not in the units of the calibration data, `known`."""
        if known is None:
            return None
        steps = self.steps
        # Mean and std hide a wrong scale, so the raw values are compared wherever they can be.
        ours, theirs, when = self.prepared, known.prepared, ""
        alike = (steps.mean, steps.std) == (known.steps.mean, known.steps.std)
        if self.raw and known.raw and alike:
            ours, theirs, when = self.raw, known.raw, " before mean and std" * steps.normalises
        pixels = steps.for_pixels and max(steps.mean) <= 0
        for found, wanted in zip(ours, theirs, strict=False):
            if how := found.unlike(wanted, pixels, self.bits == 8):
                advice = "Scale both alike."
                if how == "not centred":
                    advice = "State the --mean and --std that the calibration data had."
                elif how == "largely negative" and steps.normalises:
                    advice = "If they are prepared already, state --scale 1 --mean 0 --std 1."
                return (
                    f"The inputs are {how}: they range from {found.low:.4g} to {found.high:.4g}"
                    f"{when}, but the calibration data reached {wanted.high:.4g}"
                    f"{f' and {wanted.low:.4g}' * (wanted.low < 0)}. {advice}"
                )
        return None
