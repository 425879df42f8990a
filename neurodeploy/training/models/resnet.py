"""Residual backbones, with the names that timm and torchvision give their weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from neurodeploy_sim.core.errors import NeuroDeployError

Weights = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Stages:
    """The blocks and output channels of C2 to C5."""

    blocks: tuple[int, ...]
    widths: tuple[int, ...]
    stem: int = 64
    bottleneck: bool = False

    @classmethod
    def of(cls, weights: Weights) -> "Stages":
        bottleneck = "layer1.0.conv3.weight" in weights
        last = f"conv{3 if bottleneck else 2}.weight"
        names = [f"layer{stage}." for stage in (1, 2, 3, 4)]
        blocks = (sum(k.startswith(n) and k.endswith(last) for k in weights) for n in names)
        widths = (len(weights[f"{name}0.{last}"]) for name in names)
        return cls(tuple(blocks), tuple(widths), len(weights["conv1.weight"]), bottleneck)


UNTRAINED = {
    "small": Stages((1, 2, 2, 1), (24, 48, 96, 144), 24),
    "resnet18": Stages((2, 2, 2, 2), (64, 128, 256, 512)),
}


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        narrow = outputs // 4
        shapes = [(inputs, outputs, 3, stride), (outputs, outputs, 3, 1)]
        if bottleneck:
            shapes = [(inputs, narrow, 1, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1, 1)]
        self.depth = len(shapes)
        for number, shape in enumerate(shapes, 1):
            self.add_module(f"conv{number}", nn.Conv2d(*shape, shape[2] // 2, bias=False))
            self.add_module(f"bn{number}", nn.BatchNorm2d(shape[1]))
        self.downsample: nn.Module = nn.Identity()
        if (inputs, stride) != (outputs, 1):
            shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shortcut, nn.BatchNorm2d(outputs))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self.downsample(x)
        for number in range(1, self.depth + 1):
            x = getattr(self, f"bn{number}")(getattr(self, f"conv{number}")(x))
            x = torch.relu(x + shortcut if number == self.depth else x)
        return x


class ResNet(nn.Module):
    def __init__(self, stages: Stages) -> None:
        super().__init__()
        self.widths = stages.widths
        self.conv1 = nn.Conv2d(1, stages.stem, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(stages.stem)
        inputs = (stages.stem, *stages.widths)
        for stage, (count, width) in enumerate(zip(stages.blocks, stages.widths, strict=True)):
            first = _Block(inputs[stage], width, 2 if stage else 1, stages.bottleneck)
            others = (_Block(width, width, 1, stages.bottleneck) for _ in range(count - 1))
            self.add_module(f"layer{stage + 1}", nn.Sequential(first, *others))

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        """C2 to C5."""
        levels = [nn.functional.max_pool2d(torch.relu(self.bn1(self.conv1(image))), 3, 2, 1)]
        for stage in (1, 2, 3, 4):
            levels.append(getattr(self, f"layer{stage}")(levels[-1]))
        return levels[1:]


def _fetch(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    if name.lower().endswith(".safetensors"):
        return Path(name)
    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # The client's errors have no common base.
        raise NeuroDeployError(
            f"The backbone '{name}' could not be fetched from Hugging Face "
            f"({type(error).__name__}). Name a ResNet there, such as timm/resnet18.a1_in1k, or a "
            f".safetensors file, or start untrained with {' or '.join(UNTRAINED)}."
        ) from None


def backbone(name: str) -> ResNet:
    """One of `UNTRAINED`, a ResNet on Hugging Face, or a .safetensors file of one."""
    if name in UNTRAINED:
        return ResNet(UNTRAINED[name])
    try:
        weights = {k: v for k, v in load_file(_fetch(name)).items() if not k.startswith("fc.")}
        # A grey image is the same in all three colours.
        weights["conv1.weight"] = weights["conv1.weight"].float().sum(1, keepdim=True)
        network = ResNet(Stages.of(weights))
        network.load_state_dict(weights)
    except (KeyError, RuntimeError, SafetensorError):
        raise NeuroDeployError(
            f"'{name}' is no plain ResNet with timm's names, such as timm/resnet18.a1_in1k."
        ) from None
    return network
