"""The STDP network in dense PyTorch, organised as SpykeTorch is: the reference, and the peer.

An image is a wave of shape (steps, channels, height, width) that counts each neuron's spikes so
far, so one convolution with the steps as its batch gives every potential in every step.
"""

from math import ceil, inf

import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy.stdp.coding import filter_bank
from neurodeploy.stdp.learning import learning_rates
from neurodeploy.stdp.network import integer_threshold, weight_levels


def latency_wave(image, coding):
    pixels = torch.from_numpy(image).double()[None, None]
    pixels = (pixels - pixels.min()) / (pixels.max() - pixels.min()).clamp(min=1e-30)
    bank = torch.from_numpy(filter_bank(coding.filters))[:, None]
    filtered = F.conv2d(F.pad(pixels, [bank.shape[-1] // 2] * 4, mode="replicate"), bank)
    filtered = torch.where(filtered >= coding.floor, filtered, 0)
    means, span = filtered, 2 * coding.radius + 1
    for window in ((span, 1), (1, span)):
        margin = [side // 2 for side in window]
        means = F.avg_pool2d(means, window, 1, margin, count_include_pad=False)
    values = (filtered / (means + coding.floor)).float()
    ranked = values[values > 0].sort(descending=True).values
    ranked = ranked[: ceil(coding.density * values.numel())]
    if not len(ranked):
        return torch.zeros(coding.steps, *values.shape[1:])
    last = [ceil(len(ranked) * (step + 1) / coding.steps) - 1 for step in range(coding.steps)]
    return (values >= ranked[last].view(-1, 1, 1, 1)).float()


class Layer:
    """Potentials are sums of the deployed integers, which float32 holds exactly."""

    def __init__(self, stage, weights):
        self.stage, self.weights = stage, torch.from_numpy(weights.copy())
        self.levels = weight_levels(weights, stage.threshold)
        self.fires = stage.threshold < inf
        self.threshold = integer_threshold(weights, stage.threshold) if self.fires else 0
        self.integers = (self.weights * self.levels).round()
        self.integers = self.integers.contiguous(memory_format=torch.channels_last)

    def potentials(self, wave):
        """A layer that never fires needs only the last step. SpykeTorch computes them all."""
        wave = (wave if self.fires else wave[-1:]).contiguous(memory_format=torch.channels_last)
        return F.conv2d(wave, self.integers, padding=self.stage.kernel // 2)

    def __call__(self, wave):
        """The pooled wave, or the pooled potentials of a layer that never fires."""
        potentials = self.potentials(wave)
        pooled = F.max_pool2d(potentials, self.stage.pool or potentials.shape[-1])
        return (pooled > self.threshold).float() if self.fires else pooled / self.levels

    def winners(self, wave):
        """The map, row, column and step of each winner."""
        potentials = self.potentials(wave)
        peaks = potentials.amax(dim=1)
        waited = (peaks <= self.threshold).sum(dim=0)
        first = waited.clamp(max=len(potentials) - 1)
        # Lateral inhibition leaves one neuron a place: the earliest, then the strongest.
        at_first = potentials.gather(0, first.expand(1, *potentials.shape[1:]))[0]
        peak, maps = at_first.max(dim=0)
        places = torch.arange(maps.numel()).view_as(maps) + maps * maps.numel()
        score = (((len(potentials) - waited) << 23) + peak.long()) * at_first.numel() - places
        score[waited == len(potentials)] = 0
        radius = self.stage.radius
        for _ in range(self.stage.winners):
            y, x = divmod(int(score.argmax()), len(score))
            if score[y, x] <= 0:
                return
            yield int(maps[y, x]), y, x, int(first[y, x]) if self.fires else -1
            score[maps == maps[y, x]] = 0
            score[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = 0

    def learn(self, waves, order):
        kernel = self.stage.kernel
        for image, rates in zip(order, torch.from_numpy(learning_rates(self.stage)), strict=True):
            wave = waves[image].float()
            for best, y, x, step in list(self.winners(wave)):
                seen = F.pad(wave[step], [kernel // 2] * 4)[:, y : y + kernel, x : x + kernel]
                weights = self.weights[best]
                weights += torch.where(seen > 0, *rates) * (weights * (1 - weights))
                self.integers[best] = (weights * self.levels).round()


def train(waves, stages, weights, orders):
    """The trained layers. Each one's input is computed once, and kept for all its passes."""
    layers = []
    for stage, initial, order in zip(stages, weights, orders, strict=True):
        if layers:
            waves = [layers[-1](wave.float()).byte() for wave in waves]
        layers.append(Layer(stage, initial))
        layers[-1].learn(waves, order)
    return layers


def features(layers, waves):
    rows = []
    for wave in waves:
        for layer in layers:
            wave = layer(wave)
        rows.append(wave.sum(dim=0).flatten().numpy())
    return np.array(rows)
