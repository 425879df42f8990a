"""Searches for the cheapest network that reaches a goal within some limits.

A framed code has one dial, its tolerance, from which each channel's precision, each layer's steps
and the pruning of weights and channels follow. A rate code's dial is its steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, sqrt
from typing import Any

import numpy as np

from neurodeploy.analysis.energy import ann_joules
from neurodeploy.analysis.frontier import FRONTIER, Frontier, Trial
from neurodeploy.ann.ops import needs_frames
from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import FRAMED, TOLERANCE, Settings
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import load_cost_model
from neurodeploy.results.progress import say
from neurodeploy.results.tables import quantity
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import Chip, DoesNotFit, place

from .defaults import is_open
from .goals import Judge
from .pricing import held_out_run

PRICED_SAMPLES = 16
MOST_TRIALS, RESOLUTION = 7, 1.15
"""A dial is turned this often at most, until a pass and a failure lie within this factor."""
FINEST, COARSEST = TOLERANCE / 16, TOLERANCE * 16
HOPELESS = 1.6
"""Tuning its dial does not make up for a code that costs this many times the best so far."""
SMALL_MACS = 2e7
"""A larger model's rate codes are slow to make and never the cheapest, so they come last."""
TUNED = ((0.6, 0.3), (0.75, 0.0))
"""The share of the steps, and the sparsity, at which tuning may match a quick conversion."""

Dial = Callable[[float], dict[str, Any]]


class NothingFits(NeuroDeployError):
    """`frontier` has the networks that were tried."""

    frontier: Frontier


@dataclass(frozen=True)
class Limits:
    chip: Chip
    chips: int | None
    latency: int | None
    stock: bool

    def measure(self, network: Network) -> tuple[int, int | None, int, list[str]]:
        """The last fields of a `Trial`."""
        try:
            chips = place(network, self.chip).chips
        except DoesNotFit:
            chips = None
        latency, microcode = network.latency_steps, len(needs_microcode(network))
        broken = {
            "too slow": latency > (self.latency or inf),
            "too large": (chips or inf) > (self.chips or inf),
            "needs microcode": microcode and (self.stock or not self.chip.programmable),
        }
        return latency, chips, microcode, [name for name, found in broken.items() if found]


class Search:
    """`stated` names the settings that it must leave as they are."""

    def __init__(
        self,
        converter: Converter,
        settings: Settings,
        stated: set[str],
        judge: Judge,
        goal: float,
        cost: PathLike,
        limits: Limits,
    ) -> None:
        self.converter, self.settings, self.stated = converter, settings, stated
        self.judge, self.prices, self.limits = judge, load_cost_model(cost), limits
        measure = "agreement" if judge.labels is None else "accuracy"
        ann = ann_joules(self.prices, MacCounter(converter.job.graph).layers(), dense=True)
        self.frontier = Frontier(measure, goal, self.prices.name, ann, [])
        self.attempts: dict[str, tuple[Trial, Attempt]] = {}

    def run(self) -> Attempt:
        settings, limits, frontier = self.settings, self.limits, self.frontier
        free = is_open(settings, self.stated - {"steps"}) and "spikes" not in self.stated
        if settings.framed or (free and limits.chip.programmable):
            codes = ["one-message"] if limits.stock else FRAMED[:2]
            # A transformer got its code for want of a rate code, and the other may be cheaper.
            kept = "spikes" in self.stated or not needs_frames(self.converter.job.graph)
            for spikes in [settings.spikes] if settings.framed and kept else codes:
                self._framed({"spikes": spikes})
        small = self.converter.job.macs < SMALL_MACS
        if not settings.framed and (small or not frontier.chosen):
            self._rate_coded()
        if not (chosen := frontier.chosen):
            raise self._nothing_fits()
        network, held_out = self.attempts[str(chosen)][1]
        metadata = network.metadata | {FRONTIER: frontier.to_dict()}
        ann = frontier.ann_joules
        share = f", {chosen.joules / ann:.2f} of the ANN's" if ann else ""
        say(
            f"The cheapest network has {chosen}. It takes {quantity(chosen.joules, 'J')}{share}, "
            f"and {chosen.latency_steps:,} steps. {chosen.microcode_layers} layers need microcode."
        )
        return Attempt(replace(network, metadata=metadata), held_out)

    def _try(self, changes: dict[str, Any]) -> Trial:
        changes = {name: x for name, x in changes.items() if name not in self.stated - {"steps"}}
        named = Trial("", changes, 0, 0, 0, 0, 0, [])
        if str(named) not in self.attempts:
            attempt = self.converter.attempt(settings := replace(self.settings, **changes))
            _, joules = held_out_run(
                self.converter.job, attempt.network, self.prices, PRICED_SAMPLES
            )
            code = settings.spikes if settings.framed else f"{settings.schedule} rate code"
            limited = self.limits.measure(attempt.network)
            trial = Trial(code, changes, self.judge(attempt.held_out), joules, *limited)
            say(f"{trial}: {trial.reached:.1%} for {quantity(trial.joules, 'J')}.")
            self.attempts[str(trial)] = trial, attempt
            self.frontier.trials.append(trial)
        return self.attempts[str(named)][0]

    def _turn(self, dial: Dial, tolerance: float) -> Trial | None:
        """The coarsest setting that is accurate enough, unless the code is beaten anyway."""
        frontier, best = self.frontier, self.judge.best
        passed, low, high = None, 0.0, inf
        for _ in range(MOST_TRIALS):
            trial, rival = self._try(dial(tolerance)), frontier.chosen
            if accurate := trial.reached >= frontier.goal:
                passed, low = trial, tolerance
            else:
                high = tolerance
            beaten = rival and trial.joules > rival.joules * (HOPELESS if accurate else 1)
            at_end = tolerance >= COARSEST if accurate else tolerance <= FINEST
            if beaten or at_end or high <= low * RESOLUTION or "needs microcode" in trial.obstacles:
                break
            # What is lost grows about as the tolerance does.
            room = (best - frontier.goal + 1e-4) / (best - trial.reached + 1e-4)
            factor = np.clip(room, 1.3, 3) if accurate else np.clip(room, 1 / 4, 1 / 1.3)
            tolerance = sqrt(low * high) if low and high < inf else tolerance * float(factor)
            tolerance = min(max(tolerance, FINEST), COARSEST)
        return passed

    def _framed(self, base: dict[str, Any]) -> None:
        """Fewer steps mend a latency, and narrower weights a size."""
        chosen, limits = self.frontier.chosen, self.limits
        start = chosen.settings.get("tolerance", TOLERANCE) if chosen else self.settings.aim
        trial = self._turn(lambda x: base | {"tolerance": float(f"{x:.3g}")}, start)
        if not trial or not trial.obstacles:
            return
        network, bits = self.attempts[str(trial)][1].network, base.get("weight_bits", 8)
        if "too slow" in trial.obstacles and limits.latency and network.steps > 1:
            layers = [network.sending_steps(x.name) for x in network.layers if x.spiking]
            fewer = int(np.mean(layers) * limits.latency / trial.latency_steps)
            if fewer > 1:
                self._framed(base | {"steps": min(fewer, network.steps - 1)})
        elif trial.obstacles == ["too large"] and bits > 4 and "weight_bits" not in self.stated:
            self._framed(base | {"weight_bits": bits - 2})

    def _rate_coded(self) -> None:
        """Quick conversions find the steps, and tuning then tries to do with fewer."""
        settings, passed = self.settings, []
        most = settings.steps if "steps" in self.stated else settings.max_steps or inf
        free = settings.exact and "schedule" not in self.stated
        for schedule in ("streaming", "phased") if free else (settings.schedule,):

            def dial(tolerance: float, schedule: str = schedule) -> dict[str, Any]:
                steps = round(Settings.steps * TOLERANCE / tolerance) * (1 + settings.refractory)
                return {"schedule": schedule, "steps": min(steps, most), "method": "quick"}

            try:
                passed.append(self._turn(dial, 4 * TOLERANCE))
            except UnsupportedError:
                if not self.attempts:
                    raise
        rival = self.frontier.chosen
        hopeful = [x for x in passed if x and "needs microcode" not in x.obstacles]
        best = min(hopeful, key=lambda x: (len(x.obstacles), x.joules), default=None)
        if not best or "method" in self.stated or (rival and best.joules > 2.5 * rival.joules):
            return
        for share, sparsity in TUNED:
            steps = max(round(share * best.settings["steps"]), 1 + settings.refractory)
            tuned = {"steps": steps, "method": "tuned", "sparsity": sparsity}
            if self._try(best.settings | tuned) is self.frontier.chosen:
                return

    def _nothing_fits(self) -> NothingFits:
        frontier, lines = self.frontier, []
        if within := [each for each in frontier.trials if not each.obstacles]:
            best = max(within, key=lambda each: each.reached)
            lines.append(f"Within the limits, the best has {best.reached:.1%} ({best}).")
        if accurate := [each for each in frontier.trials if each.reached >= frontier.goal]:
            near = min(accurate, key=lambda each: (len(each.obstacles), each.joules))
            lines.append(
                f"One that reaches it ({near}) takes {near.latency_steps:,} steps and "
                f"{near.chips or 'too many'} chips. "
                f"Of its layers, {near.microcode_layers} need microcode."
            )
        remedy = "Ask for less" + (", or loosen a limit" * (len(within) < len(frontier.trials)))
        error = NothingFits(
            f"Nothing fits: none of the {len(frontier.trials)} networks tried has an "
            f"{frontier.measure} of {frontier.goal:.1%} within the limits. {' '.join(lines)} "
            f"{remedy}."
        )
        error.frontier = frontier
        return error
