"""The code that a network gets when the user states none."""

from dataclasses import replace

from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import TOLERANCE, Settings
from neurodeploy.results.progress import say
from neurodeploy.tasks.held_out import GOOD_AGREEMENT, GOOD_ERROR, TELLING_SAMPLES, HeldOut
from neurodeploy_exporters.lava import needs_microcode

from .goals import Judge

TUNING_GAIN = 2.5
"""Full tuning has not been seen to divide what a quick conversion loses by more than this."""
TOLERANCES = TOLERANCE, TOLERANCE / 2, TOLERANCE / 4


def _loss(judge: Judge, held_out: HeldOut) -> float:
    """Up to 1 is accurate enough. A low error is not, if the answers are seen to change."""
    by_error = held_out.error / GOOD_ERROR
    if held_out.agreement is None or held_out.samples < TELLING_SAMPLES or held_out.useless:
        return by_error
    return max((1 - judge(held_out)) / (1 - GOOD_AGREEMENT), by_error / 3)


def by_default(converter: Converter, settings: Settings) -> Attempt:
    """A rate code where that is accurate enough, and weighted spikes elsewhere."""
    judge = Judge(converter.job)
    rated = converter.attempt(replace(settings, method="quick"))
    if _loss(judge, rated.held_out) < TUNING_GAIN:
        rated = converter.attempt(settings)
        if _loss(judge, rated.held_out) <= 1:
            return rated
    tried = []
    for tolerance in TOLERANCES:
        found = converter.attempt(replace(settings, spikes="weighted", tolerance=tolerance))
        tried.append((_loss(judge, found.held_out), found))
        if tried[-1][0] <= 1:
            break
    network, lost = (found := min(tried, key=lambda each: each[0])[1]).network, rated.held_out
    agreement = "" if lost.agreement is None else f"an agreement of {lost.agreement:.1%} and "
    say(
        f"A rate code gives {agreement}an error of {lost.error:.2f}, so the network gets weighted "
        f"spikes. On a chip, {len(needs_microcode(network))} of its {len(network.layers)} layers "
        f"need microcode, and the latency is {network.latency_steps:,} steps in place of "
        f"{rated.network.latency_steps:,}."
    )
    return found
