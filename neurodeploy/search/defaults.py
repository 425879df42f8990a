"""The code that a network gets when the user states none."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import Settings, Spikes
from neurodeploy.results.progress import say
from neurodeploy.tasks.held_out import GOOD_AGREEMENT, GOOD_ERROR, TELLING_SAMPLES, HeldOut
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.errors import UnsupportedError

from .goals import Judge

TUNING_GAIN = 2.5
"""Full tuning has not been seen to divide what a quick conversion loses by more than this."""
GLANCED_MACS = 2e7
"""A smaller model's quick conversion takes hardly longer than a glance."""
PROMISING_ERROR, HOPELESS_ERROR = 0.25, 0.55
"""At a glance. Only between these does it take a quick conversion to tell what tuning may reach."""
ATTEMPTS, RECURRENT_ERROR = 3, 0.08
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
        if converter.job.macs > GLANCED_MACS:
            network, held_out = rough = converter.glance(settings)
            if held_out.error > HOPELESS_ERROR:
                return rough
            if held_out.error < PROMISING_ERROR and not needs_microcode(network):
                return converter.attempt(settings)
        rated = converter.attempt(replace(settings, method="quick"))
    except UnsupportedError:
        if not settings.stock:
            raise
        return None
    # One that needs microcode has nothing over weighted spikes, so it gets no second chance.
    allowed = 1 if needs_microcode(rated.network) else TUNING_GAIN
    hopeful = settings.method != "quick" and _loss(judge, rated.held_out) <= allowed
    return converter.attempt(settings) if hopeful else rated


def _fine_enough(
    converter: Converter,
    settings: Settings,
    loss: Callable[[HeldOut], float],
    shares: tuple[float, float] = (0.5, 0.5),
) -> Attempt:
    """The first framed network whose `loss` is at most 1, or else the best.

    Each further attempt keeps a share of the tolerance, within these `shares`.
    """
    tried, tolerance = [], settings.aim
    for _ in range(1 if settings.tolerance else ATTEMPTS):
        found = converter.attempt(replace(settings, tolerance=round(tolerance, 4)))
        tried.append((lost := loss(found.held_out), found))
        if lost <= 1:
            break
        tolerance *= min(max(0.8 / lost, shares[0]), shares[1])
    return min(tried, key=lambda each: each[0])[1]


def for_recurrent(converter: Converter, settings: Settings) -> Attempt:
    """Errors feed back, and may add up to more than foreseen. Finer units then make up for it."""
    return _fine_enough(converter, settings, lambda x: x.error / RECURRENT_ERROR, (0.2, 0.7))


def for_streams(converter: Converter, settings: Settings) -> Attempt:
    """Wide dead bands, or narrower ones if they lose much. Kept answers allow twice the error."""

    def loss(held_out: HeldOut) -> float:
        agrees = (held_out.agreement or 0) >= GOOD_AGREEMENT
        return held_out.error / GOOD_ERROR / (1 + agrees)

    return _fine_enough(converter, settings, loss, (0.4, 0.7))


def by_default(converter: Converter, settings: Settings) -> Attempt:
    """A rate code where that is accurate enough. Else weighted spikes, or stock graded ones."""
    judge = Judge(converter.job)
    rated = None if settings.framed else _rate_coded(converter, settings, judge)
    if rated and _loss(judge, rated.held_out) <= 1:
        return rated
    spikes: Spikes = "one-message" if settings.stock else "weighted"
    found = _fine_enough(converter, replace(settings, spikes=spikes), partial(_loss, judge))
    if not rated:
        say(COLLECTIVE if settings.framed else f"Not every layer can send binary spikes, {GRADED}")
        return found
    network, lost = found.network, rated.held_out
    telling = lost.agreement is not None and lost.samples >= TELLING_SAMPLES
    agreement = f"an agreement of {lost.agreement:.1%} and " if telling else ""
    weighted = (
        f"so the network gets weighted spikes. On a chip, {len(needs_microcode(network))} of its "
        f"{len(network.layers)} layers need microcode, and the latency is "
        f"{network.latency_steps:,} steps in place of {rated.network.latency_steps:,}."
    )
    choice = GRADED if settings.stock else weighted
    say(f"A rate code gives {agreement}an error of {lost.error:.2f}, {choice}")
    return found
