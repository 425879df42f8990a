"""Gives a sigma-delta network's channels the dead bands at which error + price x events is least.

A layer has one band, counted in units, so a channel's band sets its unit.
"""

from dataclasses import replace

import torch

from neurodeploy_sim.core.frame_neurons import greatest_in
from neurodeploy_sim.core.layers import Input

from ..calibration.calibrate import Calibration
from ..calibration.changes import Changes
from ..codes import Code
from ..settings import Settings
from .precision import MESSAGE_STEPS
from .ranges import GRADED_COST
from .scales import Scales

BAND = 8
"""In units. Half a unit is added for rounding, which would make a band of few units lopsided."""
HEADROOM = 2
"""Room for values beyond the calibration's."""
LEAST_ACTIVITY = 0.02
PRUNING_DOUBT = 10
"""A clip shows few scenes, and a missing weight's error lasts as long as a scene does."""


def _shared(changes: Changes, calibration: Calibration, scales: Scales) -> Changes:
    """By group of channels that share a unit. All of an input's do."""
    groups = {x.name: torch.zeros_like(scales[x.name]).long() for x in calibration.lowered.inputs}
    groups |= scales.groups

    def summed(values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        return {
            name: torch.bincount(groups[name].cpu(), x.cpu()).to(x) for name, x in values.items()
        }

    return replace(changes, harm=summed(changes.harm), events=summed(changes.events))


def choose_bands(
    calibration: Calibration, scales: Scales, codes: dict[str, Code], settings: Settings
) -> tuple[dict[str, float], dict[str, int], tuple[Input, ...]]:
    """Set the scales. Return each layer's price and greatest number, and the inputs."""
    assert calibration.changes
    changes, aim = _shared(calibration.changes, calibration, scales), settings.aim
    price, most = changes.price(aim), greatest_in(MESSAGE_STEPS)
    bands, greatest = changes.bands(price), {}
    for name, groups in scales.groups.items():
        peak = HEADROOM * calibration.values[name].peak.maximum(calibration.statistics[name].size)
        band = bands[name][groups] * (codes[name].tolerance or aim) / aim
        scales.set(name, (band.minimum(peak) / BAND).maximum(peak / most))
        greatest[name] = min(int(HEADROOM * (peak / scales[name]).max()) + 1, most)
    # Pruning saves only the events that happen.
    saved = price / GRADED_COST * max(changes.activity, LEAST_ACTIVITY) / PRUNING_DOUBT
    prices = {name: saved * ((code.tolerance or aim) / aim) ** 2 for name, code in codes.items()}
    inputs = tuple(
        replace(each, band=min(round(float(bands[each.name]) / each.scale), each.full_rate // 8))
        for each in calibration.lowered.inputs
    )
    return prices, greatest, inputs
