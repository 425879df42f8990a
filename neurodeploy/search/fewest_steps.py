"""Searches for the fewest steps at which a conversion agrees well enough with its source."""

import warnings
from bisect import bisect_left
from dataclasses import replace
from functools import cache

from neurodeploy.conversion.checking import remedy
from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import Settings
from neurodeploy_sim.core.errors import NeuroDeployError

from .goals import Judge, samples_needed

LADDER = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512)
"""Steps, in units of the shortest time between two spikes."""
FIRST_RUNG = LADDER.index(16)
MIN_SAMPLES = 16


def fewest_steps(converter: Converter, settings: Settings) -> Attempt:
    """Quick conversions find a rung of the ladder, and the method asked for goes on from there."""
    if len(converter.job.samples) < MIN_SAMPLES:
        raise NeuroDeployError(f'steps="auto" needs at least {MIN_SAMPLES} calibration samples.')
    goal, most, judge = settings.agreement, settings.steps, Judge(converter.job)
    ladder = [steps for rung in LADDER if (steps := rung * (1 + settings.refractory)) <= most]

    @cache
    def trial(rung: int, method: str) -> Attempt:
        return converter.attempt(replace(settings, steps=ladder[rung], method=method))  # type: ignore[arg-type]

    def passes(rung: int, method: str = settings.method) -> bool:
        return judge(trial(rung, method)[1]) >= goal

    scout = "quick" if settings.method == "tuned" else settings.method
    top = len(ladder) - 1
    rungs = range(min(FIRST_RUNG, top), top, 2)
    above = next((rung for rung in rungs if passes(rung, scout)), top)
    rung = bisect_left(range(above), True, key=lambda rung: passes(rung, scout))
    while not passes(rung):
        if rung == top:
            best = trial(top, settings.method)[1]
            raise NeuroDeployError(
                f"Even at {ladder[top]} steps the agreement is {judge(best):.1%}, not "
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
