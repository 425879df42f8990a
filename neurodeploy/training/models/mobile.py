"""MobileNetV2 and EfficientNet backbones, with the names that timm gives their weights."""

import torch
from torch import nn

from .blocks import Weights, conv_like, count

_STRIDES = (1, 2, 2, 2, 1, 2, 1)


class _SqueezeExcite(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.conv_reduce = conv_like(weights, f"{name}.conv_reduce")
        self.conv_expand = conv_like(weights, f"{name}.conv_expand")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        narrow = nn.functional.silu(self.conv_reduce(x.mean((2, 3), keepdim=True)))
        return x * self.conv_expand(narrow).sigmoid()


class _Block(nn.Sequential):
    """An inverted residual. Those of the first stage do not widen their input."""

    def __init__(self, weights: Weights, name: str, stride: int, kind: type[nn.Module]) -> None:
        super().__init__()
        widens = f"{name}.conv_pwl.weight" in weights
        order = ("conv_pw", "conv_dw", "conv_pwl") if widens else ("conv_dw", "conv_pw")
        for number, own in enumerate(order, 1):
            conv = conv_like(weights, f"{name}.{own}", stride if own == "conv_dw" else 1)
            self.add_module(own, conv)
            self.add_module(f"bn{number}", nn.BatchNorm2d(conv.out_channels))
            if number < len(order):
                self.add_module(f"active{number}", kind())
            if own == "conv_dw" and f"{name}.se.conv_reduce.weight" in weights:
                self.se = _SqueezeExcite(weights, f"{name}.se")
        self.width = conv.out_channels
        self.residual = stride == 1 and getattr(self, order[0]).in_channels == self.width

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x) if self.residual else super().forward(x)


class MobileNet(nn.Module):
    """Shaped like `weights`. With squeeze-and-excitation it is an EfficientNet, which has SiLU."""

    STEM, UNUSED, DEEP = "conv_stem", r"conv_head|bn2|classifier", r"blocks\.(5\.[1-9]|6)"
    PACE = 1.0

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        kind = nn.SiLU if any(".se." in key for key in weights) else nn.ReLU6
        self.conv_stem = conv_like(weights, self.STEM, 2)
        self.bn1, self.active = nn.BatchNorm2d(self.conv_stem.out_channels), kind()
        stages = [
            [
                _Block(weights, f"blocks.{stage}.{n}", 1 if n else _STRIDES[stage], kind)
                for n in range(count(weights, f"blocks.{stage}"))
            ]
            for stage in range(count(weights, "blocks"))
        ]
        self.blocks = nn.ModuleList(nn.Sequential(*each) for each in stages)
        self.taps = (1, 2, 4, len(stages) - 1)
        self.widths = [stages[stage][-1].width for stage in self.taps]

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        """C2 to C5."""
        levels = [self.active(self.bn1(self.conv_stem(image)))]
        for stage in self.blocks:
            levels.append(stage(levels[-1]))
        return [levels[stage + 1] for stage in self.taps]
