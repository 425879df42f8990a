"""Residual backbones, with the names that timm and torchvision give their weights."""

from dataclasses import dataclass

import torch
from torch import nn

from .blocks import Weights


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
    STEM, UNUSED, DEEP = "conv1", "fc", r"layer4\.[1-9]"
    PACE = 1.0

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
