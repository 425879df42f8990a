"""One of our networks with a peer's neurons, arranged to run as fast as the peer can.

The twin does less than the peer's own conversion would: scales are folded into the weights,
shortcuts are plain multiplications, and the first layer runs once for all steps. Its weights are
the file's integers, which float32 sums exactly, so it gives the file's answers.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool
from neurodeploy_sim.core.simulation import decode
from neurodeploy_sim.core.synapses import SumPool


def channels_last(values):
    return torch.as_tensor(values).float().contiguous(memory_format=torch.channels_last)


def _padded(x, window, fill=0.0):
    """The input, and the padding that is left for the operator to do."""
    top, bottom, left, right = window.padding
    if top == bottom and left == right:
        return x, (top, left)
    return F.pad(x, (left, right, top, bottom), value=fill), 0


class Synapses(nn.Module):
    def __init__(self, connection, bias=None):
        super().__init__()
        conv = connection.weights
        self.wiring, self.window, self.groups = connection.wiring, conv.window, conv.groups
        self.diagonal = conv.is_diagonal and bias is None
        self.weight = nn.Parameter(channels_last(conv.weight * 2.0**conv.exponent), False)
        self.bias = None if bias is None else nn.Parameter(torch.tensor(bias).float(), False)

    def forward(self, x):
        for stage in self.wiring:
            if not isinstance(stage, SumPool):
                raise SystemExit("The peers' twin has no routes.")
            x, padding = _padded(x, stage.window)
            x = F.avg_pool2d(x, stage.window.kernel, stage.window.stride, padding, False, True, 1)
        return x * self.weight.view(-1, 1, 1) if self.diagonal else self.convolve(x)

    def convolve(self, x):
        x, padding = _padded(x, self.window)
        geometry = self.window.stride, padding, self.window.dilation, self.groups
        return F.conv2d(x, self.weight, self.bias, *geometry)


class _Maximum(nn.Module):
    """The maximum of rates, which no peer has a module for."""

    def __init__(self, window, together):
        super().__init__()
        self.window, self.together = window, together

    def begin(self, samples):
        self.total = self.sent = None

    def _pool(self, total):
        total, padding = _padded(total, self.window, -torch.inf)
        return F.max_pool2d(total, self.window.kernel, self.window.stride, padding)

    def forward(self, x):
        if self.together:
            return torch.cat([self._step(each) for each in x.chunk(self.together)])
        return self._step(x)

    def _step(self, x):
        self.total = x if self.total is None else self.total + x
        before, self.sent = self.sent, self._pool(self.total)
        return self.sent if before is None else self.sent - before


class _Neurons(nn.Module):
    """With `together` steps at once, the batch axis holds all of them, step after step."""

    def __init__(self, layer, together):
        super().__init__()
        self.together = together
        # Half a unit lower, "at or above the threshold" and "above it" are the same.
        self.start = np.broadcast_to(layer.neuron.initial - 0.5, layer.shape).astype(np.float32)
        self.node = self.make(float(layer.neuron.threshold))

    def begin(self, samples):
        start = torch.tensor(self.start).expand(samples, *self.start.shape)
        self.set_potential(channels_last(start).clone())

    def forward(self, x):
        return self.node(x)


class SpikingJelly(_Neurons):
    def make(self, threshold):
        from spikingjelly.activation_based import neuron

        return neuron.IFNode(threshold, v_reset=None, step_mode="m" if self.together else "s")

    def set_potential(self, potential):
        self.node.v = potential

    def forward(self, x):
        if not self.together:
            return self.node(x)
        # Elementwise neurons take any order of axes, and this one keeps the channels last.
        steps = x.permute(0, 2, 3, 1).unflatten(0, (self.together, -1))
        return self.node(steps).flatten(0, 1).permute(0, 3, 1, 2)

    def begin(self, samples):
        super().begin(samples)
        if self.together:
            self.node.v = self.node.v.permute(0, 2, 3, 1)


class SnnTorch(_Neurons):
    def make(self, threshold):
        import snntorch

        return snntorch.Leaky(beta=1.0, threshold=threshold)

    def set_potential(self, potential):
        self.node.mem = potential

    def forward(self, x):
        return self.node(x)[0]


class Sinabs(_Neurons):
    def make(self, threshold):
        from sinabs import activation, layers

        return layers.IAF(torch.tensor(threshold), spike_fn=activation.SingleSpike)

    def set_potential(self, potential):
        self.node.v_mem = potential

    def forward(self, x):
        steps = x.unflatten(0, (self.together or 1, -1)).transpose(0, 1)
        return channels_last(self.node(steps).transpose(0, 1).flatten(0, 1))


class _Layer(nn.Module):
    def __init__(self, network, layer, kind, together):
        super().__init__()
        self.name, neuron = layer.name, layer.neuron
        host = [each for each in layer.connections if network.on_host(each)]
        rest = [each for each in layer.connections if not network.on_host(each)]
        plain = isinstance(neuron, IntegrateAndFire) and neuron.reset == "subtract"
        if isinstance(neuron, MaxPool):
            self.neurons = _Maximum(neuron.window, together)
        elif plain and not neuron.decay and not neuron.refractory:
            self.neurons = kind(layer, together)
        elif layer.spiking:
            raise SystemExit(f"The peers have no neuron like that of layer '{layer.name}'.")
        else:
            self.neurons = None
        # A bias for each channel rides on the first convolution.
        rides = bool(rest) and layer.bias.shape[2:] == (1, 1)
        biases = [layer.bias.ravel() if rides else None] + [None] * len(rest)
        self.bias = None if rides else torch.tensor(layer.bias)
        self.host = nn.ModuleList(map(Synapses, host))
        self.synapses = nn.ModuleList(map(Synapses, rest, biases))
        if isinstance(neuron, MaxPool):
            self.synapses = nn.ModuleList([nn.Identity()])
        self.sources = [each.source for each in rest]


class Twin(nn.Module):
    """Call `simulate`. With `together`, each layer takes all steps at once; otherwise one."""

    def __init__(self, network, kind, together=False, compiled=False):
        super().__init__()
        if network.schedule != "streaming" or not network.inputs[0].on_host:
            raise SystemExit("The peers' twin needs a streaming network with a direct input.")
        self.network, self.together = network, network.steps * together
        self.layers = nn.ModuleList(_Layer(network, n, kind, self.together) for n in network.layers)
        self.eval()
        if compiled:
            self.compile(dynamic=False)

    def forward(self, steady):
        sent = {}
        for layer, current in zip(self.layers, steady, strict=True):
            for synapses, source in zip(layer.synapses, layer.sources, strict=True):
                arriving = synapses(sent[source])
                current = arriving if current is None else current + arriving
            sent[layer.name] = layer.neurons(current) if layer.neurons else current
        return [sent[name] for name in self.network.tail.inputs]

    @torch.no_grad()
    def simulate(self, images):
        network, steady = self.network, []
        x = channels_last(encode(network.inputs[0], images).values[:, 0])
        for layer in self.layers:
            current = layer.bias
            for synapses in layer.host:
                current = channels_last(current + synapses(x).floor())
            if self.together and layer.host:
                current = torch.cat([current] * self.together)
            steady.append(current)
            if layer.neurons:
                layer.neurons.begin(len(images))
        if self.together:
            trains = [each.unflatten(0, (network.steps, -1)) for each in self(steady)]
        else:
            steps = [self(steady) for _ in range(network.steps)]
            trains = map(torch.stack, zip(*steps, strict=True))
        readout = network.readout_weights(network.steps)
        sums = (np.tensordot(readout, each.numpy(), 1) for each in trains)
        return decode(network, dict(zip(network.tail.inputs, sums, strict=True)), readout)
