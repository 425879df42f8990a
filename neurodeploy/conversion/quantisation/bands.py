"""Gives a sigma-delta network's channels the dead bands at which error + price x events is least.

A layer has one band, counted in units, so a channel's band sets its unit.
"""

from dataclasses import replace

import torch

from neurodeploy_sim.core.frame_neurons import greatest_in
from neurodeploy_sim.core.layers import Input

from ..calibration.calibrate import Calibration
from ..calibration.changes import EVENT_POWER, HARM_POWER, Changes
from ..codes import Code
from ..settings import Settings
from .precision import MESSAGE_STEPS
from .ranges import GRADED_COST
from .scales import Scales

BANDS = (8, 6, 4, 3, 2, 1)
"""In units. A layer takes fewer where a message's range allows no units that are fine enough."""
ROUNDING_HARM = 2.6
"""Rounding makes a band of b units lopsided, which adds this over b ** 2 to its squared error."""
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


def _width(
    changes: Changes, name: str, price: float, wanted: torch.Tensor, finest: torch.Tensor
) -> int:
    def cost(width: int) -> float:
        bands = wanted.maximum(width * finest)
        harm = changes.harm[name] * bands**HARM_POWER * (1 + ROUNDING_HARM / width**2)
        return float((harm + price * changes.events[name] * bands**-EVENT_POWER).sum())

    return min(BANDS, key=cost)


def choose_bands(
    calibration: Calibration, scales: Scales, codes: dict[str, Code], settings: Settings
) -> tuple[dict[str, float], dict[str, int], dict[str, int], tuple[Input, ...]]:
    """Set the scales. Return each layer's price, greatest number and band, and the inputs."""
    assert calibration.changes
    changes, aim = _shared(calibration.changes, calibration, scales), settings.aim
    price, most = changes.price(aim), greatest_in(MESSAGE_STEPS)
    bands, greatest, widths = changes.bands(price), {}, {}
    for name, groups in scales.groups.items():
        peak = HEADROOM * calibration.values[name].peak.maximum(calibration.statistics[name].size)
        narrowed = (codes[name].tolerance or aim) / aim
        band, finest = (bands[name][groups] * narrowed).minimum(peak), peak / most
        own_price = price * narrowed ** (HARM_POWER + EVENT_POWER)
        widths[name] = _width(calibration.changes, name, own_price, band, finest)
        scales.set(name, (band / widths[name]).maximum(finest))
        greatest[name] = min(int(HEADROOM * (peak / scales[name]).max()) + 1, most)
    # Pruning saves only the events that happen.
    saved = price / GRADED_COST * max(changes.activity, LEAST_ACTIVITY) / PRUNING_DOUBT
    prices = {name: saved * ((code.tolerance or aim) / aim) ** 2 for name, code in codes.items()}
    inputs = tuple(
        replace(each, band=min(round(float(bands[each.name]) / each.scale), each.full_rate // 8))
        for each in calibration.lowered.inputs
    )
    return prices, greatest, widths, inputs
