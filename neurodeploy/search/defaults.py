"""The code that a network gets when the user states none."""

from dataclasses import replace

from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import TOLERANCE, Settings, Spikes
from neurodeploy.results.progress import say
from neurodeploy.tasks.held_out import GOOD_AGREEMENT, GOOD_ERROR, TELLING_SAMPLES, HeldOut
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.errors import UnsupportedError

from .goals import Judge

TUNING_GAIN = 2.5
"""Full tuning has not been seen to divide what a quick conversion loses by more than this."""
TOLERANCES = TOLERANCE, TOLERANCE / 2, TOLERANCE / 4
RATE_SETTINGS = {"steps", "max_steps", "schedule", "reset", "encoding", "neuron"}
GRADED = "so the network gets graded spikes. Each of their events is a multiplication."
COLLECTIVE = "The model has norms or attention, so it gets weighted spikes, which need microcode."


def _loss(judge: Judge, held_out: HeldOut) -> float:
    """Up to 1 is accurate enough. A low error is not, if the answers are seen to change."""
    by_error = held_out.error / GOOD_ERROR
    if held_out.agreement is None or held_out.samples < TELLING_SAMPLES or held_out.useless:
        return by_error
    return max((1 - judge(held_out)) / (1 - GOOD_AGREEMENT), by_error / 3)


def is_open(settings: Settings, stated: set[str]) -> bool:
    """Whether what was stated leaves the choice between a rate code and a framed one."""
    own = any("spikes" in each for each in settings.layers.values())
    fits = settings.weight_bits is not None and settings.recipe.centres
    return settings.spikes == "auto" and fits and not (own or stated & RATE_SETTINGS)


def _rate_coded(converter: Converter, settings: Settings, judge: Judge) -> Attempt | None:
    try:
        rated = converter.attempt(replace(settings, method="quick"))
    except UnsupportedError:
        if not settings.stock:
            raise
        return None
    # One that needs microcode has nothing over weighted spikes, so it gets no second chance.
    allowed = 1 if needs_microcode(rated.network) else TUNING_GAIN
    hopeful = settings.method != "quick" and _loss(judge, rated.held_out) <= allowed
    return converter.attempt(settings) if hopeful else rated


def by_default(converter: Converter, settings: Settings) -> Attempt:
    """A rate code where that is accurate enough. Else weighted spikes, or stock graded ones."""
    judge, tried = Judge(converter.job), []
    rated = None if settings.framed else _rate_coded(converter, settings, judge)
    if rated and _loss(judge, rated.held_out) <= 1:
        return rated
    spikes: Spikes = "one-message" if settings.stock else "weighted"
    for tolerance in [settings.tolerance] if settings.tolerance else TOLERANCES:
        found = converter.attempt(replace(settings, spikes=spikes, tolerance=tolerance))
        tried.append((_loss(judge, found.held_out), found))
        if tried[-1][0] <= 1:
            break
    network = (found := min(tried, key=lambda each: each[0])[1]).network
    if not rated:
        say(COLLECTIVE if settings.framed else f"Not every layer can send binary spikes, {GRADED}")
        return found
    lost = rated.held_out
    agreement = "" if lost.agreement is None else f"an agreement of {lost.agreement:.1%} and "
    weighted = (
        f"so the network gets weighted spikes. On a chip, {len(needs_microcode(network))} of its "
        f"{len(network.layers)} layers need microcode, and the latency is "
        f"{network.latency_steps:,} steps in place of {rated.network.latency_steps:,}."
    )
    choice = GRADED if settings.stock else weighted
    say(f"A rate code gives {agreement}an error of {lost.error:.2f}, {choice}")
    return found
