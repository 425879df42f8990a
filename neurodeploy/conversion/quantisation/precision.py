"""Gives a framed network's precision to the channels where it matters most and costs least.

For each unit that a channel could have, its histogram says what its rounding adds to the task's
squared error, and how many events it causes. Each takes the unit at which error + price x events is
least, and each layer the steps at which that sum is. The one price follows from the tolerance. For
values of many units, this makes the unit go as sqrt(fan-out / sensitivity).
"""

from functools import cache
from math import log2, prod

import numpy as np
import torch

from neurodeploy_sim.core.frame_neurons import FRACTION, greatest_in, number_for, spikes_in

from ..calibration.calibrate import Calibration
from ..calibration.statistics import BINS, BINS_PER_OCTAVE, LayerStatistics, bin_centres
from ..codes import Code
from ..settings import Settings
from .ranges import GRADED_COST, foreseen
from .scales import Scales

BAND = 4
"""A message's dead band, in units. Within it, it saves events; a finer unit costs only range."""
MOST_STEPS = 14
MESSAGE_STEPS = 13
"""A message's range is that of so many steps of weighted spikes."""
CLIPPING_HARM = 16
"""Great values matter more than the mean sensitivity says, and their loss does not average out."""


def band_of(code: Code) -> int:
    return BAND * FRACTION * (code.form == "message")


def event_cost(code: Code) -> float:
    return 1 if code.form == "weighted" else GRADED_COST


def rounding_offset(code: Code) -> float:
    """In sixteenths. A message is rounded down, so half a unit is added first."""
    return FRACTION / 2 * (code.form == "message")


@cache
def _tables(form: str, lift: float | None = None) -> torch.Tensor:
    """By sign, a value's bin and the unit's: the mean error in units, its square, the spikes."""
    code, within = Code("curve", form=form), (np.arange(1024) + 0.5) / 1024 - 0.5  # type: ignore[arg-type]
    gaps = np.arange(1 - BINS, BINS).clip(max=15 * BINS_PER_OCTAVE)[:, None]
    values = np.multiply.outer([1, -1], 2 ** ((gaps + within) / BINS_PER_OCTAVE))
    due = np.floor(values * FRACTION + rounding_offset(code)).astype(np.int64)
    due = due if lift is None else FRACTION * np.floor(values + lift).astype(np.int64)
    sent = number_for(due, form == "weighted", band_of(code))
    spikes = spikes_in(sent) if form == "weighted" else sent != 0
    far = 0 if lift is None else lift - 0.5
    errors = np.where(gaps[:, 0] < 5 * BINS_PER_OCTAVE, (sent - values).mean(-1), far)
    found = np.stack([errors, np.square(sent - values).mean(-1), spikes.mean(-1)])
    bins = np.arange(BINS)
    return torch.tensor(found[..., bins[:, None] - bins + BINS - 1] * (bins > 0)[:, None]).float()


def outcome(
    found: LayerStatistics, code: Code, unit: torch.Tensor, lift: float | None = None
) -> tuple[torch.Tensor, ...]:
    """Each channel's mean error in units, and its mean number of spikes.

    With a `lift`, values are first raised by that many units and rounded down to whole ones.
    """
    tables, bins = _tables(code.form, lift).to(unit.device), bin_centres(unit.device)
    place = torch.bucketize(unit / found.size * 2 ** (-0.5 / BINS_PER_OCTAVE), bins[1:-1]) + 1
    shares = torch.stack([found.histogram - found.negatives, found.negatives])
    shares /= found.histogram.sum(dim=1, keepdim=True)
    return tuple((tables[x][..., place].mT * shares).sum((0, 2)) for x in (0, 2))


class _Curves:
    """For a layer and the pools that share its units, by group of channels and by unit.

    Units and tops are `bin_centres` times the group's `size`.
    """

    def __init__(self, calibration: Calibration, scales: Scales, name: str, code: Code) -> None:
        lowered, groups = calibration.lowered, scales.groups[name]
        self.code, self.groups, self.bins = code, groups, bin_centres(groups.device)
        own = calibration.statistics[name].size
        self.size = own.new_zeros(int(groups.max()) + 1).scatter_reduce(0, groups, own, "amax")
        harm, reach = own.new_zeros(2, len(self.size), BINS)
        self.neurons, readers, unread = 0, lowered.readers, lowered.only_pooled
        for member in (each for each, owner in scales.owners.items() if owner == name):
            found, shape = calibration.statistics[member], lowered.shapes[member]
            total = found.histogram.sum(dim=1, keepdim=True)
            likely = torch.nn.functional.pad(foreseen(found.histogram, found.samples), (1, 0))
            if member not in unread:
                harm += self._aligned(found, likely / total * found.steady_sensitivity[:, None])
            reach += self._aligned(found, likely / total * calibration.reach[member][:, None])
            # Each step is a test for its own neurons, and a doubling for its readers'.
            self.neurons += prod(shape) + sum(
                prod(x.shape) for x in {x for x, _ in readers[member]}
            )
        _, squares, spikes = _tables(code.form).mean(dim=1).to(own.device)
        harm *= self.size[:, None] ** 2
        self.rounding = harm @ squares * self.bins**2
        self.clipping = CLIPPING_HARM * harm @ (self.bins[:, None] - self.bins).clamp(min=0) ** 2
        self.events = reach @ spikes * event_cost(code)

    def _aligned(self, found: LayerStatistics, counts: torch.Tensor) -> torch.Tensor:
        """Summed by group, on the group's bins."""
        gap = ((found.size / self.size[self.groups]).log2() * BINS_PER_OCTAVE).round().long()
        places = (torch.arange(BINS, device=gap.device) + gap[:, None]).clamp(0, BINS - 1)
        total = counts.new_zeros(len(self.size), BINS)
        return total.index_put_((self.groups[:, None], places), counts, accumulate=True)

    def choose(self, price: float, most_steps: int) -> tuple[torch.Tensor, int, float]:
        """Each channel's unit, the greatest number, and the squared error."""
        weighted, best = self.code.form == "weighted", None
        costs = self.rounding + price * self.events
        costs[:, 0] = torch.inf
        for steps in range(most_steps, 0, -1) if weighted else [MESSAGE_STEPS]:
            gap = int(log2(greatest_in(steps)) * BINS_PER_OCTAVE)
            whole = costs.clone()
            whole[:, : BINS - gap] += self.clipping[:, gap:]
            least, places = whole[:, : -2 * BINS_PER_OCTAVE].min(dim=1)
            total = float(least.sum()) + price * steps * self.neurons
            if best and total > best[0]:
                break
            best = total, places, steps
        assert best
        _, places, steps = best
        error = float(self.rounding.gather(1, places[:, None]).sum())
        return (self.bins[places] * self.size)[self.groups], greatest_in(steps), error


def choose_units(
    calibration: Calibration, scales: Scales, codes: dict[str, Code], settings: Settings
) -> tuple[dict[str, float], dict[str, int]]:
    """Set the scales, and return each layer's price and its greatest number."""
    curves = {name: _Curves(calibration, scales, name, codes[name]) for name in scales.groups}
    steps, aim = min(settings.steps, MOST_STEPS), settings.aim**2
    price = aim / max(calibration.lowered.macs, 1) * 10
    for _ in range(3):
        error = sum(each.choose(price, MOST_STEPS)[2] for each in curves.values())
        price *= min(max(aim / (error + 1e-30), 1 / 64), 64)
    prices = {name: price * (code.tolerance or 0) ** 2 / aim for name, code in codes.items()}
    greatest = {}
    for name, each in curves.items():
        units, greatest[name], _ = each.choose(prices[name], steps)
        scales.set(name, units)
    return prices, greatest
