"""What a layer's neurons would send if their input were the same in every step."""

from math import inf

import numpy as np
import torch

from neurodeploy_sim.network import Layer
from neurodeploy_sim.neurons import Curve, ImbalancedIF, IntegrateAndFire, Product

from ..conversion.codes import Code
from ..conversion.plan import Population
from ..conversion.rates import activate


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.asarray(array, np.float32))


def asked_rate(
    layer: Layer, population: Population, code: Code, currents: list[torch.Tensor]
) -> torch.Tensor:
    """The spikes a step that these mean currents call for, however many and unrounded."""
    current = currents[0]
    match layer.neuron:
        case IntegrateAndFire(threshold=threshold):
            rate = ((current / threshold - code.lift) / code.gain).clamp_(min=0)
            return rate.minimum(tensor(((population.ceiling or inf) - layer.centre) / layer.scale))
        case ImbalancedIF(threshold=up, negative_threshold=down):
            return current / torch.where(current < 0, down, up)
        case Curve() as curve:
            rate = tensor(curve.level) + tensor(curve.slope) * current
            for knot, bend in zip(tensor(curve.knots), tensor(curve.bends), strict=True):
                rate += bend * (current - knot).clamp_(min=0)
            return rate * 2.0**-curve.shift
        case Product(gain=gain, shift=shift, preshift=preshift):
            return current * currents[1] * tensor(gain * 2.0 ** -(shift + preshift))
    return activate(population, currents)  # A max-pool or a read-out


def rate_limits(layer: Layer) -> tuple[float, float]:
    low, high = layer.spike_range
    return low, high / (1 + getattr(layer.neuron, "refractory", 0))


def _head_start(layer: Layer, rate: torch.Tensor) -> torch.Tensor | None:
    """The fraction of a spike that a neuron starts with. None if it never rounds."""
    match layer.neuron:
        case IntegrateAndFire(threshold=threshold, initial=initial):
            # It fires only above its threshold, which half a unit of current allows for.
            return tensor((initial % threshold - 0.5).clip(0) / threshold)
        case ImbalancedIF():
            return 0.9999 * (rate < 0)
        case Curve(offset=offset, shift=shift):
            return tensor(offset * 2.0**-shift % 1)
        case Product():
            return torch.tensor(0.5)
    return None


def in_whole_spikes(layer: Layer, rate: torch.Tensor, window: np.ndarray) -> torch.Tensor:
    """The mean, weighted by `window`, of evenly spaced spikes at this rate."""
    start = _head_start(layer, rate)
    if start is None:
        return rate
    # Summing by parts needs the count so far only in the steps where the weight changes.
    drops = -np.diff(window, append=0) / window.sum()
    mean, count = torch.zeros_like(rate), torch.empty_like(rate)
    for step in np.flatnonzero(drops).tolist():
        mean.add_(torch.add(start, rate, alpha=step + 1, out=count).floor_(), alpha=drops[step])
    return mean
