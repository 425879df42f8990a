"""The default conversion of a recurrent model."""

from dataclasses import replace

from neurodeploy.conversion.converter import Attempt, Converter
from neurodeploy.conversion.settings import TOLERANCE, Settings

WANTED_ERROR, ATTEMPTS = 0.08, 3


def for_recurrent(converter: Converter, settings: Settings) -> Attempt:
    """Errors feed back, and may add up to more than foreseen. Finer units then make up for it."""
    attempts, tolerance = [converter.attempt(settings)], TOLERANCE
    while (error := attempts[-1].held_out.error) > WANTED_ERROR and len(attempts) < ATTEMPTS:
        tolerance *= min(max(0.8 * WANTED_ERROR / error, 0.2), 0.7)
        attempts.append(converter.attempt(replace(settings, tolerance=round(tolerance, 4))))
    return min(attempts, key=lambda each: each.held_out.error)
