"""snnTorch's neurons for each of ours. All take a current and give (spikes, ..., potential).

`unit` is the worth of one of the chip's integers. It is a power of two, which keeps the arithmetic
exact, and it puts the threshold near 1, where snnTorch's surrogate gradients expect it.
"""

from math import log2
from typing import Any

import numpy as np
import snntorch
import torch
from torch import Tensor, nn
from torch.nn import functional

from .core import (
    DECAY_UNIT,
    INPUT_GAIN,
    MOST_SPIKES,
    STATE_LIMIT,
    DelayedResetLIF,
    IntegrateAndFire,
    Layer,
    LeakyIntegrator,
    MaxPool,
    MultiSpikeLIF,
    TwoStage,
)


def tensor(values: Any) -> Tensor:
    return torch.tensor(np.asarray(values, np.float32))


def rounded(values: Tensor, step: float, rounding: Any = torch.trunc) -> Tensor:
    """To a multiple of `step`, unless that is 0. The gradient passes as if nothing happened."""
    if not step:
        return values
    return rounding(values.detach() / step) * step + (values - values.detach())


def unit_of(layer: Layer) -> float:
    size = np.mean(np.abs(getattr(layer.neuron, "threshold", 1 / np.mean(np.abs(layer.scale)))))
    if layer.neuron.pool or not 0 < size < np.inf:
        return 1.0
    return 2.0 ** -round(log2(size))


def neurons_for(layer: Layer, unit: float, integer: bool) -> nn.Module:
    """A stock neuron wherever it is exact."""
    neuron, step = layer.neuron, unit / INPUT_GAIN * integer
    if isinstance(neuron, IntegrateAndFire):
        if neuron.refractory or (neuron.decay and integer):
            return ChipLeaky(neuron, unit, step)
        beta, threshold = 1 - neuron.decay / DECAY_UNIT, neuron.threshold * unit
        return snntorch.Leaky(beta, threshold, reset_mechanism=neuron.reset)
    if isinstance(neuron, TwoStage):
        return ChipSynaptic(neuron, unit, step)
    return RateMaxPool(neuron) if isinstance(neuron, MaxPool) else nn.Identity()


def _decayed(values: Tensor, kept: Tensor, step: float) -> Tensor:
    # A 24-bit state times a 12-bit share needs more than float32.
    return rounded(values.double() * kept.clamp(0, 1), step).to(values.dtype)


class ChipLeaky(snntorch.Leaky):
    """`Leaky` with Loihi's rounding of the leak, its voltage residue, and a refractory period."""

    def __init__(self, neuron: IntegrateAndFire, unit: float, step: float) -> None:
        beta, threshold = 1 - neuron.decay / DECAY_UNIT, neuron.threshold * unit
        super().__init__(beta, threshold, reset_mechanism=neuron.reset)
        self.step, self.refractory = step, neuron.refractory
        self.has_residue = neuron.has_residue and step > 0
        self.reset_mem()

    def reset_mem(self) -> None:
        self.mem = self.fired = self.asleep = self.residue = torch.zeros_like(self.threshold)

    def forward(self, current: Tensor) -> tuple[Tensor, Tensor]:
        awake = self.asleep == 0
        self.mem = _decayed(self.mem, self.beta, self.step) + current * awake
        if self.reset_mechanism == "subtract":
            self.mem = self.mem - self.threshold * self.fired
        voltage = self.mem + self.residue
        spikes = self.fire(voltage) * awake
        self.fired = spikes.detach()
        if self.has_residue:
            self.residue = rounded(voltage.detach() / DECAY_UNIT, self.step) * (1 - self.fired)
        self.asleep = torch.where(self.fired > 0, self.refractory, (self.asleep - 1).clamp(min=0))
        if self.reset_mechanism == "zero":
            self.mem = self.mem * (1 - self.fired)
        return spikes, self.mem


class ChipSynaptic(snntorch.Synaptic):
    """`Synaptic` with Loihi's rounding, a resting potential and the imported neurons' resets.

    Without a threshold it sends its potential, in the network's own units.
    """

    def __init__(self, neuron: TwoStage, unit: float, step: float) -> None:
        alpha, beta = (tensor(1 - d / DECAY_UNIT) for d in (neuron.current_decay, neuron.decay))
        threshold = getattr(neuron, "threshold", 1 / unit) * unit
        super().__init__(alpha, beta, tensor(threshold), reset_mechanism="zero")
        self.register_buffer("drive", tensor(neuron.drive * unit))
        self.register_buffer("reset_to", tensor(getattr(neuron, "reset", 0) * unit))
        self.neuron, self.unit, self.step = neuron, unit, step
        self.reset_mem()

    def reset_mem(self) -> None:
        self.syn = self.mem = self.fired = torch.zeros_like(self.threshold)

    def forward(self, current: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        self.syn = _decayed(self.syn, self.alpha, self.step) + current
        self.mem = _decayed(self.mem, self.beta, self.step) + self.syn + self.drive
        spikes = self.send()
        return spikes, self.syn, self.mem

    def send(self) -> Tensor:
        neuron = self.neuron
        if isinstance(neuron, LeakyIntegrator):
            offset = tensor(neuron.offset).to(self.mem)
            return rounded(self.mem / self.unit, bool(self.step)) + offset
        if isinstance(neuron, MultiSpikeLIF):
            times = rounded(self.mem.double() / self.threshold, 1, torch.floor)
            spikes = times.clamp(0, MOST_SPIKES).to(self.mem)
            self.mem = self.mem - spikes.detach() * self.threshold
            return spikes
        if isinstance(neuron, DelayedResetLIF):
            after = self.mem - self.reset_to if neuron.subtracts else self.reset_to
            self.mem = torch.where(self.fired > 0, after, self.mem)
            spikes = self.fire(self.mem)
            self.fired = spikes.detach()
            return spikes
        if self.step:
            self.mem = self.mem.clamp(min=(1 - STATE_LIMIT) * self.step)
        spikes = self.fire(self.mem)
        self.mem = torch.where(spikes > 0, self.reset_to, self.mem)
        return spikes


class RateMaxPool(nn.Module):
    """Follows the greatest spike count in each window. It has no threshold to learn."""

    def __init__(self, neuron: MaxPool) -> None:
        super().__init__()
        self.neuron = neuron
        self.reset_mem()

    def reset_mem(self) -> None:
        self.total: Any = 0
        self.sent: Any = 0

    def forward(self, current: Tensor) -> tuple[Tensor, Tensor]:
        window = self.neuron.window
        self.total = self.total + current
        padded = functional.pad(
            self.total, window.padding[2:] + window.padding[:2], value=-STATE_LIMIT
        )
        target = functional.max_pool2d(padded, window.kernel, window.stride, 0, window.dilation)
        spikes = (target - self.sent).clamp(self.neuron.low, self.neuron.high)
        self.sent = self.sent + spikes
        return spikes, self.total
