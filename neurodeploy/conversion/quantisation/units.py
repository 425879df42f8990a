"""Chooses thresholds, exponents and units.

Each channel has a unit: the source model's value of one step of integer current. It must be small,
for precise weights, yet large enough that the weights fit their bits and the potential its range.
An IF layer's units are its scales over its one threshold. Other neurons rescale by channel.
"""

from dataclasses import dataclass
from math import ceil, inf, log2

import numpy as np
import torch

from neurodeploy_sim.core.formats import DECAY_UNIT, EXPONENTS, INPUT_GAIN, LIF_INPUT_LIMIT
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.validation import CURRENT_LIMIT

from ..calibration.statistics import RARE, LayerStatistics, bin_centres
from ..codes import Code
from ..lowering.model import Population
from ..settings import Settings
from .trained import MOST

HEADROOM, TRACKER_HEADROOM = 1.25, 4
"""Room above the calibration's greatest current, at `max_steps`. An IF has few bits to spare."""
OUTLIER_HEADROOM, OUTLIER_COST = 4, 1.1
"""An IF keeps that much room at `steps` too, if its squared error grows by no more than this."""
STEP_HEADROOM = 2
"""Of a LIF's input of one step, above the steady current and the reset."""
FRAME_HEADROOM = 4
READOUT_HEADROOM = 16
"""A read-out takes single steps' currents, and a burst is far above the mean."""
OUTLIER_SHARE = 0.05
"""The share of channels whose unit is raised, rather than let them set everyone's precision."""
FLOAT_THRESHOLD = 1024
THRESHOLDS = tuple(mantissa << exponent for exponent in range(12) for mantissa in (4, 5, 6, 7))
"""The reset is a weight too, so a threshold is a short mantissa and an exponent."""


@dataclass(frozen=True, eq=False)
class Load:
    """What one connection brings to each channel.

    `largest` is the greatest weight for one spike, and `variance` the sum of the variances of the
    rates that meet the weights. No spike exceeds `spike`, and no current `worst`. A current that is
    `rounded_once` may have a negative exponent. Weights that keep their trained integers have
    `levels`: the integer that `largest` is.
    """

    connection: Connection
    largest: torch.Tensor
    variance: torch.Tensor
    spike: int
    on_host: bool
    rounded_once: bool
    worst: torch.Tensor
    levels: torch.Tensor | None = None


@dataclass(frozen=True, eq=False)
class Units:
    """The choices for one population."""

    population: Population
    loads: list[Load]
    found: LayerStatistics
    code: Code
    settings: Settings
    headroom: float

    @property
    def top(self) -> int:
        """The greatest mantissa."""
        return (1 << (self.code.weight_bits or self.settings.formats.weight_bits) - 1) - 1

    def _top(self, load: Load) -> torch.Tensor | int:
        return self.top if load.levels is None else load.levels

    def _main(self, port: int) -> Load:
        """The connection whose precision matters most. The others make do with an exponent."""
        loads = (each for each in self.loads if each.connection.port == port)
        return max(loads, key=lambda each: each.connection.weights.weight.size)

    def _in_range(self, total: torch.Tensor) -> torch.Tensor:
        """The least unit at which a potential can hold this much."""
        schedule = self.settings.schedule
        limit = self.settings.formats.for_schedule(schedule).state_limit(schedule == "phased")
        return (total * self.headroom / limit).clamp(min=1e-30)

    def _within_exponents(self, port: int) -> torch.Tensor:
        """The least unit at which no weight on the chip needs a greater exponent than it has."""
        sizes = [x.largest * (not x.on_host) for x in self.loads if x.connection.port == port]
        return torch.stack(sizes).amax(dim=0) / (self.top << EXPONENTS[-1])

    def _beside(self, main: Load, unit: torch.Tensor) -> torch.Tensor:
        """A shortcut has one exponent for all channels, so none may be far finer than the rest."""
        for each in self.loads:
            if each is main or each.connection.port != main.connection.port:
                continue
            if self.code.form:
                unit = self._balanced(main, each, unit)
            else:
                usual = (each.largest / unit).quantile(1 - OUTLIER_SHARE)
                unit = unit.maximum(each.largest / usual.clamp(min=self.top))
        return unit

    def _balanced(self, main: Load, side: Load, unit: torch.Tensor) -> torch.Tensor:
        """The units, for the exponent of `side` at which both connections round least harmfully."""
        powers = 2.0 ** torch.arange(EXPONENTS.stop, device=unit.device)[:, None]
        units = unit.maximum(side.largest / (self.top * powers))
        mantissas = (side.largest / (units * powers) + 1e-3).floor()
        lone = np.count_nonzero(side.connection.weights.weight, axis=(1, 2, 3)).max() <= 1
        exact = (mantissas > 0) & bool(lone)
        units = torch.where(exact, side.largest / (mantissas * powers), units)
        coarse = (units * powers).minimum(3 * side.largest).square() * side.variance * ~exact
        errors = units.square() * (1 + main.variance) + coarse
        return units[(errors @ self.found.harm(main.connection.port)).argmin()]

    def free(self, port: int) -> torch.Tensor:
        """Each channel's unit, for a neuron that rescales by channel."""
        main, current = self._main(port), self.found.currents[port]
        # However quiet a channel is in the source model, single spikes reach it.
        burst = main.largest * main.spike * (not main.on_host)
        if self.code.form:
            least = self._in_range(
                FRAME_HEADROOM * current.peak.maximum(self.found.size * (self.code.rule == "curve"))
            )
            worst = (each.worst for each in self.loads if not each.rounded_once)
            least = least.maximum(sum(worst, 0 * least) / (CURRENT_LIMIT / 2))
        elif self.code.rule == "read-out":
            swing = current.less(current.mean).peak
            least = self._in_range(2 * current.mean.abs() + READOUT_HEADROOM * swing + burst)
        else:
            # A current that never changed in the calibration data may yet do so.
            peak = current.peak.maximum(self.found.size * (self.code.rule == "curve"))
            least = self._in_range((TRACKER_HEADROOM * peak + burst) * self.settings.longest_run)
        least = least.maximum(self._within_exponents(port))
        unit = main.largest / self._top(main)
        # The exponent lets the weights keep their bits while the unit becomes as fine as the range
        # allows, for the sake of the bias. Only the host's exponent can make the unit coarser.
        live = (unit > 0) & (current.spread > 0) & (self.found.value.spread > 0)
        needed = float((least / unit)[live].quantile(1 - 2 * OUTLIER_SHARE)) if live.any() else 1
        coarsest = 23 if main.on_host else -EXPONENTS[0] * main.rounded_once
        exponent = min(max(ceil(log2(needed)), self._finest_exponent(main)), coarsest)
        return self._exact(main, self._beside(main, least.maximum(unit * 2.0**exponent)))

    def _exact(self, load: Load, unit: torch.Tensor) -> torch.Tensor:
        """A channel's only weight can be exact, however few bits the range leaves it."""
        if (
            (load.rounded_once and (load.on_host or self.settings.stock))
            or load.connection.weights.weight[0].size > 1
            or not self.code.weight_bits
        ):
            return unit
        step = 2.0 ** self.exponent(load, unit)
        mantissas = (load.largest / (unit * step) + 1e-3).floor()
        return torch.where(mantissas > 0, load.largest / (mantissas * step), unit)

    def _finest_exponent(self, load: Load) -> int:
        """Less by as many bits as one step's worst current leaves of 32, and at most six."""
        # A read-out's bias is precise enough as it is, and NetX has no exponent to give it.
        if load.on_host or self.code.form or self.code.rule == "read-out":
            # Trained integers of few bits would leave the bias as few.
            return 0 if load.levels is None else -int(log2(MOST / float(load.levels.max())))
        connection = load.connection
        worst = connection.weights.weight[0].size * connection.pooled * load.spike * self.top
        return -min(max(29 - worst.bit_length(), 0), 6)

    def threshold(self, scale: torch.Tensor) -> tuple[int, torch.Tensor]:
        """An IF layer's threshold of least error, and the scales, some of which may give way."""
        settings, centre = self.settings, self.population.centre
        ceiling = torch.full_like(scale, self.population.ceiling or inf)
        ceiling -= 0 if centre is None else torch.tensor(centre.ravel(), device=scale.device)
        scale = scale.clamp(max=ceiling / self.code.limit)
        if self.code.weight_bits is None:
            return FLOAT_THRESHOLD, scale
        memory = 2 * DECAY_UNIT / settings.decay if settings.decay else inf
        current = self.found.currents[0]
        # Only what the spikes do not take away builds up.
        surplus = (current.top - scale * self.code.limit).maximum(-current.bottom)
        tight = HEADROOM * min(settings.longest_run, memory) * surplus.maximum(current.peak / 8)
        ample = tight.maximum(OUTLIER_HEADROOM * min(settings.steps, memory) * current.peak)
        best, roomy = (self._least_error(scale, ceiling, each) for each in (tight, ample))
        _, threshold, scale = roomy if roomy[0] <= OUTLIER_COST * best[0] else best
        scale = self._without_outliers(scale, threshold)
        if self._main(0).connection.pooled > 1:
            steps = threshold * self.code.gain
            scale = self._exact(self._main(0), scale / steps) * steps
        return threshold, scale

    def _least_error(
        self, scale: torch.Tensor, ceiling: torch.Tensor, total: torch.Tensor
    ) -> tuple[float, int, torch.Tensor]:
        """A low threshold rounds all weights coarsely. A high one forces some channels' scales up,
        which rounds their values coarsely, and lifts the ceiling that their greatest rate sets.
        """
        main, found, code = self._main(0), self.found, self.code
        # A potential rises to its threshold, and the leak's fractions take bits too.
        least = self._in_range((total + 2 * scale) * INPUT_GAIN)
        in_a_step = STEP_HEADROOM * (found.currents[0].peak + scale) / LIF_INPUT_LIMIT
        least = least.maximum(in_a_step).maximum(self._within_exponents(0))
        thresholds = torch.tensor(THRESHOLDS, device=scale.device)[:, None]
        # The host's exponent may be negative, so its weights need not limit the unit.
        least = least if main.on_host else least.maximum(main.largest / self.top)
        scales = scale.maximum(least * thresholds * code.gain)
        units = scales / (thresholds * code.gain)
        values = bin_centres(scale.device) * found.size[:, None]
        shares = found.histogram / found.histogram.sum(dim=1, keepdim=True)
        current = found.currents[0]
        active = 1 - shares[:, 0] + RARE * (current.highest + 2 * current.spread > 0)
        at_ceiling = (shares * (values >= 0.95 * ceiling[:, None])).sum(dim=1)
        lifted = ((scales * code.limit).minimum(current.highest) - ceiling).clamp(min=0)
        rounding = (scales / self.settings.steps) ** 2
        rounding += units**2 * (1 + main.variance * (not main.on_host))
        errors = active * rounding / 12 + at_ceiling * lifted**2
        costs = (errors * found.sensitivity).sum(dim=1) + 1e-3 * self._weight(errors, scale)
        best = int(costs.argmin())
        return float(costs[best]), THRESHOLDS[best], scales[best]

    def _weight(self, errors: torch.Tensor, scale: torch.Tensor) -> torch.Tensor:
        """Errors as if all live channels mattered alike: few samples can miss one that does."""
        usual = (self.found.sensitivity * scale**2).mean().clamp(min=1e-20)
        return usual * (errors / scale**2 * (self.found.value.spread > 0)).log1p().sum(dim=1)

    def _without_outliers(self, scale: torch.Tensor, threshold: int) -> torch.Tensor:
        """Raise a channel's scale where it would set an exponent far above the others' needs."""
        steps = threshold * self.code.gain
        for each in self.loads:
            sizes = each.largest * steps / scale
            usual = 4 * sizes.quantile(1 - 2 * OUTLIER_SHARE, interpolation="lower")
            usual = usual.clamp(min=1e-6 if each.on_host else self.top + 0.4)
            scale = scale.maximum(each.largest * steps / usual)
        return scale

    def exponent(self, load: Load, unit: torch.Tensor) -> int:
        if self.code.weight_bits is None:
            return 0
        excess = float((load.largest / unit / (self._top(load) + 0.5)).max())
        exponent = ceil(log2(max(excess, 2.0**-24)))
        if not load.rounded_once:
            return max(exponent, 0)
        return exponent if load.on_host else max(exponent, EXPONENTS[0])
