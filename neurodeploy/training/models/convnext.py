"""ConvNeXt backbones, with the names that timm gives their weights."""

from collections import OrderedDict

import torch
from torch import nn

from .blocks import Weights, conv_like, count


class _ChannelNorm(nn.LayerNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1e-6)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Block(nn.Module):
    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.conv_dw = conv_like(weights, f"{name}.conv_dw")
        width = self.conv_dw.out_channels
        self.norm, self.gamma = nn.LayerNorm(width, 1e-6), nn.Parameter(torch.ones(width))
        wide, narrow = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.mlp = nn.Sequential(OrderedDict(fc1=wide, active=nn.GELU(), fc2=narrow))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        change = self.mlp(self.norm(self.conv_dw(x).permute(0, 2, 3, 1))) * self.gamma
        return x + change.permute(0, 3, 1, 2)


class ConvNeXt(nn.Module):
    """Shaped like `weights`."""

    STEM, UNUSED, DEEP = "stem.0", "head", r"stages\.3\.blocks\.[1-9]"
    PACE = 0.1

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.widths = [len(weights[f"stages.{stage}.blocks.0.gamma"]) for stage in range(4)]
        self.stem = nn.Sequential(nn.Conv2d(1, self.widths[0], 4, 4), _ChannelNorm(self.widths[0]))
        self.stages = nn.ModuleList()
        for stage, width in enumerate(self.widths):
            name, parts = f"stages.{stage}.blocks", OrderedDict[str, nn.Module]()
            if stage:
                inputs = self.widths[stage - 1]
                halve = nn.Conv2d(inputs, width, 2, 2)
                parts["downsample"] = nn.Sequential(_ChannelNorm(inputs), halve)
            blocks = (_Block(weights, f"{name}.{n}") for n in range(count(weights, name)))
            self.stages.append(nn.Sequential(parts | {"blocks": nn.Sequential(*blocks)}))

    def forward(self, image: torch.Tensor) -> list[torch.Tensor]:
        """C2 to C5. A few channels grow huge, so each level is normalised."""
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        last = (x.permute(0, 2, 3, 1) for x in levels[1:])
        return [nn.functional.layer_norm(x, x.shape[-1:]).permute(0, 3, 1, 2) for x in last]
