"""A spiking ResNet-18 in SpikingJelly, arranged to run as fast as it can on a GPU.

It does less work than SpikingJelly's converter would give it: batch norms and scales are folded
into the weights, the first convolution runs once for all steps, and pooling precedes the spikes.
Dense kernels take as long for any weights, so these are untrained.
"""

import torch
from spikingjelly.activation_based import functional, neuron, surrogate
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from .models import Block, ResNet18


class _TritonNeurons(nn.Module):
    """SpikingJelly's multi-step kernel, which its `IFNode` bypasses in half precision."""

    def __init__(self):
        super().__init__()
        self.surrogate = surrogate.Sigmoid()

    def forward(self, x):
        rest = torch.zeros_like(x[0], dtype=torch.float32)
        return functional.if_multi_step(x, rest, 1.0, None, self.surrogate)[0]


NEURONS = {
    "single-step": lambda: neuron.IFNode(v_reset=None),
    "multi-step": lambda: neuron.IFNode(v_reset=None, step_mode="m"),
    "Triton neurons": _TritonNeurons,
}
MODES = (
    ("Triton neurons", False),
    ("Triton neurons", True),
    ("single-step", True),
    ("multi-step", True),
)
"""The kind of neuron, and whether the network is compiled. Uncompiled `IFNode`s are far slower."""


def _each_step(module, x):
    return functional.seq_to_ann_forward(x, module) if x.ndim == 5 else module(x)


class _Block(nn.Module):
    def __init__(self, block, neurons):
        super().__init__()
        self.first = fuse_conv_bn_eval(block.conv1, block.bn1)
        self.second = fuse_conv_bn_eval(block.conv2, block.bn2)
        self.shortcut = fuse_conv_bn_eval(*block.downsample) if block.downsample else nn.Identity()
        self.inner, self.outer = neurons(), neurons()

    def forward(self, x):
        inner = self.inner(_each_step(self.first, x))
        return self.outer(_each_step(self.second, inner) + _each_step(self.shortcut, x))


class _Body(nn.Module):
    def __init__(self, model, neurons):
        super().__init__()
        blocks = [_Block(each, neurons) for each in model.modules() if isinstance(each, Block)]
        self.layers = nn.Sequential(neurons(), *blocks)
        self.last = model.fc

    def forward(self, current):
        return self.last(self.layers(current).mean((-2, -1)))


def _captured(forward, x):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            forward(x)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward(x)

    def replay(rounds):
        for _ in range(rounds):
            graph.replay()
        return output

    replay.keeps_weights_alive = forward
    return replay


def runner(kind, compiled, shape, steps):
    """A function from a NumPy batch of `shape`, and a number of rounds of `steps`, to scores.

    Every mode runs in half precision, channels last, and is replayed as one CUDA graph. A longer
    run replays it for each round, and so is spared keeping its potentials from one to the next.
    """
    torch.backends.cudnn.benchmark = True
    model = ResNet18().eval()
    stem = nn.Sequential(fuse_conv_bn_eval(model.conv1, model.bn1), model.maxpool)
    body = _Body(model, NEURONS[kind]).eval()
    for part in (stem, body):
        part.requires_grad_(False).to("cuda", torch.half, memory_format=torch.channels_last)
    step = torch.compile(body, dynamic=False) if compiled else body

    @torch.no_grad()
    def forward(x):
        functional.reset_net(body)
        current = stem(x.to(torch.half, memory_format=torch.channels_last))
        if kind != "single-step":
            repeated = torch.cat([current] * steps).unflatten(0, (steps, -1))
            return step(repeated).float().mean(0)
        return torch.stack([step(current) for _ in range(steps)]).float().mean(0)

    staged = torch.randn(shape, device="cuda")
    answer = _captured(forward, staged)

    def run(images, rounds=1):
        staged.copy_(torch.from_numpy(images))
        return answer(rounds).cpu().numpy()

    return run
