"""SpikingJelly's own conversion, with its best recipe for CNNs.

Install the peers first: `pip install --no-deps -r benchmarks/requirements-peers.txt`.
"""

import copy
from collections import defaultdict

import torch
import torch.nn.functional as F
from spikingjelly.activation_based import ann2snn, functional
from torch import nn

from .models import Block, ResNet18, ResNet20
from .speed_tools import AGREEMENT, answers


class _ModuleBlock(nn.Module):
    """`Block` as SpikingJelly needs it: a module for each ReLU, and for the padded shortcut."""

    def __init__(self, block):
        super().__init__()
        self.body = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
        self.relu = nn.ReLU()
        self.shortcut = block.downsample
        if not isinstance(block.downsample, nn.Module):
            inputs, outputs = block.conv1.in_channels, block.conv1.out_channels
            self.shortcut = nn.Conv2d(inputs, outputs, 1, 2, bias=False)
            self.shortcut.weight.data = block.downsample(torch.eye(inputs)[..., None, None])
            self.shortcut.weight.data = self.shortcut.weight.data.transpose(0, 1).contiguous()

    def forward(self, x):
        return self.relu(self.body(x) + self.shortcut(x))


def _in_modules(model):
    """The ResNets, edited until SpikingJelly accepts them. Other models are only copied."""
    model = copy.deepcopy(model)
    if not isinstance(model, ResNet18 | ResNet20):
        return model
    pool = [model.maxpool] if isinstance(model, ResNet18) else []
    blocks = [_ModuleBlock(each) for each in model.modules() if isinstance(each, Block)]
    last = model.fc if isinstance(model, ResNet18) else model.linear
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), last
    return nn.Sequential(model.conv1, model.bn1, nn.ReLU(), *pool, *blocks, *head).eval()


def _batches(images):
    return list(torch.as_tensor(images).split(32))


def spikingjelly_convert(model, calibration):
    """Channel-wise thresholds at the 99.9th percentile, with potentials starting at half."""
    recipe = ann2snn.RateCodingRecipe(
        _batches(calibration),
        mode="99.9%",
        channel_wise=True,
        pre_spike_maxpool=True,
        half_threshold=True,
    )
    return ann2snn.Converter(recipe).convert(_in_modules(model)).eval()


def _synaptic_events(module, active):
    """For each sample, the pairs of a non-zero input and a non-zero weight."""
    live = (module.weight != 0).double()
    if isinstance(module, nn.Linear):
        return active.double() @ live.sum(0)
    reach = live.unflatten(0, (module.groups, -1)).sum(1)
    geometry = module.stride, module.padding, module.dilation, module.groups
    return F.conv2d(active.double(), reach, None, *geometry).sum((1, 2, 3))


@torch.no_grad()
def spikingjelly_run(snn, calibration, inputs, steps):
    """The mean output after SpikingJelly's own read-out delay, and each sample's accumulates.

    The first layer, which multiplies, is left out of the count, and so are identity shortcuts.
    """
    first = ann2snn.estimate_delay_start(snn, _batches(calibration), "cpu", steps)
    called = [snn.get_submodule(n.target) for n in snn.graph.nodes if n.op == "call_module"]
    weighted = [module for module in called if isinstance(module, nn.Conv2d | nn.Linear)]
    active = defaultdict(int)

    def count(module, arguments):
        active[module] += arguments[0] != 0

    hooks = [module.register_forward_pre_hook(count) for module in weighted[1:]]
    outputs, accumulates = [], []
    for batch in _batches(inputs):
        functional.reset_net(snn)
        active.clear()
        batch = batch.to(memory_format=torch.channels_last) if batch.ndim == 4 else batch
        outputs.append(torch.stack([snn(batch) for _ in range(steps)][first:]).mean(0))
        accumulates.append(sum(_synaptic_events(*pair) for pair in active.items()))
    for hook in hooks:
        hook.remove()
    return torch.cat(outputs).numpy(), torch.cat(accumulates).long().numpy()


@torch.no_grad()
def spikingjelly_steps(model, calibration, inputs, device="cpu", most=1024):
    """The first step at which its conversion reaches `AGREEMENT`, or `most`, and the agreement."""
    snn, wanted = spikingjelly_convert(model, calibration), answers(model, inputs).to(device)
    delay = ann2snn.estimate_delay_start(snn, _batches(calibration), "cpu", most)
    inputs = torch.as_tensor(inputs).to(device, memory_format=torch.channels_last)
    functional.reset_net(snn.to(device))
    total = 0
    for step in range(most):
        total = snn(inputs) + total * (step > delay)
        agreement = (total.argmax(1) == wanted).float().mean().item()
        if agreement >= AGREEMENT:
            break
    return step + 1, agreement
