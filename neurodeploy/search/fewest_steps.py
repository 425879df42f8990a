"""Searches for the fewest steps at which a conversion agrees well enough with its source."""

import warnings
from bisect import bisect_left
from dataclasses import replace
from functools import cache
from math import ceil, log

from neurodeploy.conversion.checking import remedy
from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import Settings
from neurodeploy.tasks.held_out import DOUBT, HeldOut
from neurodeploy_sim.core.errors import NeuroDeployError

LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""Steps, in units of the shortest time between two spikes."""
FIRST_RUNG = LADDER.index(16)
MIN_SAMPLES = 16


def samples_needed(goal: float) -> int:
    """With fewer samples, even a network that agrees on all may well fall short of the goal."""
    return ceil(log(DOUBT) / log(min(goal, 0.999)))


def _reached(held_out: HeldOut) -> float:
    """Agreement, as measured and as expected. Without classes, one less the error."""
    if held_out.agreement is None or held_out.expected is None:
        return 1 - held_out.error
    return min(held_out.agreement, held_out.expected)


def fewest_steps(converter: Converter, settings: Settings) -> Attempt:
    """Quick conversions find a rung of the ladder, and the method asked for goes on from there."""
    if len(converter.job.samples) < MIN_SAMPLES:
        raise NeuroDeployError(f'steps="auto" needs at least {MIN_SAMPLES} calibration samples.')
    goal, most = settings.agreement, settings.steps
    ladder = [steps for rung in LADDER if (steps := rung * (1 + settings.refractory)) <= most]

    @cache
    def trial(rung: int, method: str) -> Attempt:
        return converter.attempt(replace(settings, steps=ladder[rung], method=method))  # type: ignore[arg-type]

    def passes(rung: int, method: str = settings.method) -> bool:
        return _reached(trial(rung, method)[1]) >= goal

    scout = "quick" if settings.method == "tuned" else settings.method
    top = len(ladder) - 1
    rungs = range(min(FIRST_RUNG, top), top, 2)
    above = next((rung for rung in rungs if passes(rung, scout)), top)
    rung = bisect_left(range(above), True, key=lambda rung: passes(rung, scout))
    while not passes(rung):
        if rung == top:
            best = trial(top, settings.method)[1]
            raise NeuroDeployError(
                f"Even at {ladder[top]} steps the agreement is {_reached(best):.1%}, not "
                f"{goal:.1%}. Ask for less. {remedy(replace(settings, steps=ladder[top]))}"
            )
        rung += 1
    while rung and passes(rung - 1):
        rung -= 1
    held_out = trial(rung, settings.method).held_out
    if held_out.agreement is not None and held_out.samples < samples_needed(goal):
        warnings.warn(
            f"{held_out.samples} held-out samples are too few to show an agreement of {goal:.1%}: "
            f"they show only that it is above {held_out.interval[0]:.0%}. Give "
            f"{2 * samples_needed(goal)} calibration samples or more.",
            stacklevel=2,
        )
    return trial(rung, settings.method)
