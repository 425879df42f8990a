"""Chooses a rate code's scales: the values that a mean output of one spike a step stands for."""

import torch
import torch.nn.functional as F

from ..calibration.calibrate import Calibration
from ..calibration.statistics import LayerStatistics, bin_centres
from ..codes import Code
from ..settings import Settings
from .scales import Scales

GRADED_COST = 5.0
"""A multiplication and an addition, against an addition."""
PERCENTILE = 0.999
ROUNDING_COST, MAX_ROUNDING_COST = 0.7, 12.0
"""What rounding costs against clipping, as a multiple of its squared error. Binary streaming
neurons cannot take an error back, so for them it grows with the network's depth."""
CATCH_UP = 1.3
"""A centred neuron idles near its greatest rate, and needs some left over to correct itself."""
PRIOR = 0.3
"""The weight of the layer's histogram in that of a channel that never fired."""
BLUR_BINS, TAIL_BINS = 32, 8
SPREAD_FLOOR = 1.0
"""The least range of a channel, in deviations of its input: a rare channel may yet fire hard."""


def _with_prior(histogram: torch.Tensor) -> torch.Tensor:
    """Each channel's histogram, plus some of the whole layer's.

    A channel that was rare or dead on the calibration data may yet fire as hard as the others did.
    """
    rarity = (histogram[:, :1] / histogram.sum(dim=1, keepdim=True)) ** 4
    return histogram + PRIOR * rarity * histogram.mean(dim=0)


def foreseen(histogram: torch.Tensor, samples: int) -> torch.Tensor:
    """The counts of the values other than zero, blurred to stand for samples that we have not seen.

    One in every `samples` of those is stronger than all that we have, perhaps by far.
    """
    bins = torch.arange(-BLUR_BINS, BLUR_BINS + 1, device=histogram.device)
    near, far = torch.exp(-0.5 * (bins / 3) ** 2), torch.exp(bins / TAIL_BINS) * (bins < 0)
    blur = (near / near.sum() + far / far.sum() / samples).view(1, 1, -1)
    return F.conv1d(_with_prior(histogram)[:, None, 1:], blur, padding=BLUR_BINS)[:, 0]


def _least_error(histogram: torch.Tensor, levels: float, samples: int) -> torch.Tensor:
    """The range that balances clipping against rounding, by squared error."""
    values, counts = bin_centres(histogram.device), foreseen(histogram, samples)
    value, top = values[1:, None], values[None, 1:]
    error = (value - top).clamp(min=0) ** 2 + torch.minimum(value**2, (top / levels) ** 2 / 12)
    return values[1:][(counts @ error).argmin(dim=1)] * counts.any(dim=1)


def _percentile(counts: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Of each row's values, which are met as often as `counts` says."""
    values, order = values.sort(dim=1)
    below = counts.gather(1, order).double().cumsum(dim=1)
    place = (below < PERCENTILE * below[:, -1:]).sum(dim=1, keepdim=True)
    return values.gather(1, place)[:, 0] * (below[:, -1] > 0)


def _noise(code: Code, settings: Settings, depth: int) -> float:
    monotonic = settings.schedule == "streaming" and code.low == 0
    return min(ROUNDING_COST * depth, MAX_ROUNDING_COST) if monotonic else ROUNDING_COST


def _range(found: LayerStatistics, code: Code, settings: Settings, depth: int) -> torch.Tensor:
    counts = found.histogram[:, 1:]
    values = bin_centres(counts.device)[1:] * found.size[:, None]
    match settings.recipe.ranges:
        case "layer-percentile":
            chosen = _percentile(counts.reshape(1, -1), values.view(1, -1)).expand(len(values))
        case "channel-percentile":
            chosen = _percentile(counts, values)
        case _:
            levels = settings.steps * code.rate / _noise(code, settings, depth) ** 0.5
            chosen = _least_error(found.histogram, levels, found.samples)
            chosen *= CATCH_UP if code.centred and settings.schedule == "streaming" else 1
            chosen = chosen.clamp(min=SPREAD_FLOOR) * found.size
    return torch.where(chosen > 0, chosen, found.size)


def choose_ranges(
    calibration: Calibration, scales: Scales, codes: dict[str, Code], settings: Settings
) -> dict[str, float]:
    """Set the scales, and return each layer's price of an event, in squared error at the outputs.

    Within a tolerance, ranges widen to save spikes. With a range r, a channel's error is a r ** 2
    and its events b / r, so their priced sum is least at r ** 3 = price b / 2 a.
    """
    least, errors, events, depth = {}, {}, {}, len(scales.owners)
    for name in scales.groups:
        found, code = calibration.statistics[name], codes[name]
        least[name] = _range(found, code, settings, depth)
        shares = found.histogram / found.histogram.sum(dim=1, keepdim=True)
        levels = settings.steps * code.rate
        noise = (1 - shares[:, 0]).clamp(min=0.01) * _noise(code, settings, depth) / 12
        errors[name] = found.steady_sensitivity * noise / levels**2
        events[name] = shares @ bin_centres(shares.device) * found.size * levels
        events[name] *= calibration.reach[name] * (GRADED_COST if code.high > 1 else 1)
    best = {name: (events[name] / (2 * errors[name])) ** (1 / 3) for name in least}
    total = float(sum((errors[name] * best[name] ** 2).sum() for name in least)) + 1e-30
    prices = {name: ((code.tolerance or 0) ** 2 / total) ** 1.5 for name, code in codes.items()}
    for name, narrowest in least.items():
        wider = (best[name] * prices[name] ** (1 / 3)).minimum(narrowest * settings.steps / 2)
        scales.set(name, narrowest.maximum(wider) / codes[name].rate)
    for each in calibration.lowered.populations:
        if each.compares:  # At one scale, spike counts compare without any further rounding.
            scales.set(each.name, scales[each.compares])
    return prices
