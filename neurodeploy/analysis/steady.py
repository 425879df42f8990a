"""What a layer's neurons would send if their input were the same in every step."""

import numpy as np
import torch

from neurodeploy.conversion.codes import Code
from neurodeploy.conversion.lowering.model import Population
from neurodeploy_sim.core.layers import Layer


def tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.asarray(array, np.float32))


def asked_rate(
    layer: Layer, population: Population, code: Code, currents: list[torch.Tensor]
) -> torch.Tensor:
    """The spikes a step that these mean currents call for, however many and unrounded."""
    rate = tensor(layer.neuron.steady_rate([each.numpy() for each in currents]))
    if not population.ceiling:
        return rate
    ends = (tensor((end - layer.centre) / layer.scale) for end in (0, population.ceiling))
    return ((rate - code.lift) / code.gain).clamp(*ends)


def in_whole_spikes(layer: Layer, rate: torch.Tensor, window: np.ndarray) -> torch.Tensor:
    """The mean, weighted by `window`, of evenly spaced spikes at this rate."""
    if (head_start := layer.neuron.head_start(rate.numpy())) is None:
        return rate
    start = tensor(head_start)
    # Summing by parts needs the count so far only in the steps where the weight changes.
    drops = -np.diff(window, append=0) / window.sum()
    mean, count = torch.zeros_like(rate), torch.empty_like(rate)
    for step in np.flatnonzero(drops).tolist():
        mean.add_(torch.add(start, rate, alpha=step + 1, out=count).floor_(), alpha=drops[step])
    return mean
