"""The network as a `torch.nn.Module` that takes what the source model takes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .core import (
    Connection,
    Drive,
    Layer,
    Network,
    NeuroDeployError,
    SumPool,
    Window,
    drive_batches,
    steps_for,
)
from .neurons import neurons_for, rounded, tensor, unit_of


def _padded(x: Tensor, window: Window) -> Tensor:
    sides = window.padding[2:] + window.padding[:2]
    return functional.pad(x, sides) if any(sides) else x


class Synapses(nn.Module):
    """Weightless wiring, then a convolution. A dense layer is a kernel as large as its input."""

    def __init__(self, network: Network, connection: Connection, unit: float) -> None:
        super().__init__()
        self.connection, conv = connection, connection.weights
        weight, self.gain, self.step = conv.weight * (unit * 2.0**conv.exponent), 1.0, 0.0
        self.on_host = network.on_host(connection) and network.is_integer
        if self.on_host:
            # The input's integers are large, so its weights would be too small to train.
            self.gain = 2.0 ** round(np.log2(network[connection.source].scale).item())
            self.step = unit
        self.weight = nn.Parameter(tensor(weight / self.gain))

    def forward(self, x: Tensor) -> Tensor:
        conv = self.connection.weights
        x = x.double() * self.gain if self.on_host else x  # Its sums exceed float32's 24 bits.
        for stage in self.connection.wiring:
            if isinstance(stage, SumPool):
                pool, ones = stage.window, x.new_ones(x.shape[1], 1, *stage.window.kernel)
                x = functional.conv2d(
                    _padded(x, pool), ones, None, pool.stride, 0, pool.dilation, len(ones)
                )
            else:
                index = torch.tensor(stage.index, dtype=torch.long, device=x.device)
                x = x.flatten(1)[:, index] * (index >= 0)
        window, weight = conv.window, self.weight.to(x.dtype)
        current = functional.conv2d(
            _padded(x, window), weight, None, window.stride, 0, window.dilation, conv.groups
        )
        return rounded(current, self.step, torch.floor).to(self.weight.dtype)


class SpikingLayer(nn.Module):
    """`name` is the source model's. It stays data, so it is no attribute's name."""

    scale: Tensor
    initial: Tensor

    def __init__(self, network: Network, layer: Layer) -> None:
        super().__init__()
        self.name, self.unit = layer.name, unit_of(layer)
        self.synapses = nn.ModuleList(Synapses(network, x, self.unit) for x in layer.connections)
        self.bias = nn.Parameter(tensor(layer.bias[0] * self.unit))
        self.neurons: Any = neurons_for(layer, self.unit, network.is_integer)
        self.spiking = layer.spiking
        self.register_buffer("initial", tensor(getattr(layer.neuron, "initial", 0) * self.unit))
        self.register_buffer("scale", tensor(layer.scale))
        self.requires_grad_(not layer.neuron.pool)  # It must count whole spikes.

    def forward(self, currents: Sequence[Tensor], first: bool) -> Tensor:
        current = sum(currents, self.bias)
        if not self.spiking:
            return current / self.unit
        if first:
            self.neurons.reset_mem()
            current = current + self.initial
        return self.neurons(current)[0]


class SpikingNetwork(nn.Module):
    """Every call starts from rest and runs all steps. Inputs may have a time axis, second."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.layers: Any = nn.ModuleList(SpikingLayer(network, each) for each in network.layers)

    def forward(self, *inputs: Tensor, steps: int | None = None) -> Tensor | tuple[Tensor, ...]:
        """The source model's output, in its shape and units."""
        drives, steps = self._encode(inputs, steps)
        weights = self.network.readout_weights(steps)
        sums: dict[str, Any] = dict.fromkeys(self.network.tail.inputs, 0)
        for weight, sent in zip(weights.tolist(), self._run(drives, steps), strict=True):
            sums = {name: total + weight * sent[name].double() for name, total in sums.items()}
        scales = {layer.name: layer.scale.double() / int(weights.sum()) for layer in self.layers}
        means = [(total * scales[name]).float() for name, total in sums.items()]
        outputs = self.network.tail.run(torch, means)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def spikes(self, *inputs: Tensor, steps: int | None = None) -> dict[str, Tensor]:
        """What each layer sends, with the step first, as snnTorch's losses take it."""
        trains = list(self._run(*self._encode(inputs, steps)))
        return {
            layer.name: torch.stack([sent[layer.name] for sent in trains]).squeeze((3, 4))
            if self.network[layer.name].shape[1:] == (1, 1)
            else torch.stack([sent[layer.name] for sent in trains])
            for layer in self.layers
        }

    def _encode(self, inputs: tuple[Tensor, ...], steps: int | None) -> tuple[list[Drive], int]:
        if steps is not None and steps < 1:
            raise NeuroDeployError(f"steps must be at least 1, not {steps}.")
        drives = next(drive_batches(self.network, inputs, size=1 << 62))
        return drives, steps_for(self.network, drives, steps)

    def _run(self, drives: list[Drive], steps: int) -> Iterator[dict[str, Tensor]]:
        like = self.layers[0].bias
        still = {drive.source.name for drive in drives if drive.still}
        steady: dict[Connection, Tensor] = {}
        longest = max(each.delay for _, each in self.network.connections)
        history: list[dict[str, Tensor]] = []

        def current(synapses: Synapses) -> Tensor:
            each = synapses.connection
            if each in steady:
                return steady[each]
            if each.delay >= len(history):
                return synapses(like.new_zeros(len(drives[0]), *self.network[each.source].shape))
            result = synapses(history[each.delay][each.source])
            return steady.setdefault(each, result) if each.source in still else result

        for step in range(steps):
            sent = {d.source.name: tensor(d.block(step, step + 1)[:, 0]).to(like) for d in drives}
            history = [sent, *history[:longest]]
            for layer in self.layers:
                sent[layer.name] = layer([current(each) for each in layer.synapses], step == 0)
            yield sent
        # State that holds on to autograd's graph would keep the module from being copied.
        for layer in self.layers:
            if layer.spiking:
                layer.neurons.reset_mem()
