"""A YOLO with cross-stage partial blocks, pyramid pooling, and paths down and up its neck."""

from functools import partial

import torch
from torch import nn

from .blocks import ANCHORS, Grid, enlarged, joined, unit

SIZES = {"n": (16, 1), "s": (32, 1), "m": (48, 2), "l": (64, 3)}
"""The first layer's channels, and the factor on each stage's number of blocks."""

_unit = partial(unit, kind=nn.SiLU)


class _Bottleneck(nn.Sequential):
    def __init__(self, width: int, residual: bool) -> None:
        super().__init__(_unit(width, width), _unit(width, width, 3))
        self.residual = residual

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x) if self.residual else super().forward(x)


class _Transformer(nn.Module):
    """Every place attends to every other. A depthwise convolution tells them where they lie."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.encoder = nn.TransformerEncoderLayer(
            width, 4, 2 * width, dropout=0, batch_first=True, norm_first=True
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = (x + self.position(x)).flatten(2).transpose(1, 2)
        return self.encoder(tokens).transpose(1, 2).reshape(x.shape)


class _CrossStage(nn.Module):
    """Half the channels go through the blocks, and half around them."""

    def __init__(self, inputs: int, outputs: int, blocks: list[nn.Module]) -> None:
        super().__init__()
        self.through = nn.Sequential(_unit(inputs, outputs // 2), *blocks)
        self.around = _unit(inputs, outputs // 2)
        self.merge = _unit(outputs, outputs)

    def forward(self, *parts: torch.Tensor) -> torch.Tensor:
        x = torch.cat(parts, 1) if len(parts) > 1 else parts[0]
        return self.merge(torch.cat([self.through(x), self.around(x)], 1))


def _stage(inputs: int, outputs: int, count: int, residual: bool = False) -> _CrossStage:
    return _CrossStage(inputs, outputs, [_Bottleneck(outputs // 2, residual) for _ in range(count)])


class _PyramidPooling(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow, self.merge = _unit(width, width // 2), _unit(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scales = [self.narrow(x)]
        for _ in range(3):
            scales.append(nn.functional.max_pool2d(scales[-1], 5, 1, 2))
        return self.merge(torch.cat(scales, 1))


class CspYolo(nn.Module):
    """`transformer` puts attention in the stage before the pooling."""

    def __init__(self, size: str, classes: int, transformer: bool = False) -> None:
        super().__init__()
        first, depth = SIZES[size]
        c2, c3, c4, c5 = (first << level for level in (1, 2, 3, 4))
        self.stem = _unit(1, first, 6, 2)
        stages = [_stage(c, c, n * depth, True) for c, n in ((c2, 1), (c3, 2), (c4, 3), (c5, 1))]
        if transformer:
            stages[-1] = _CrossStage(c5, c5, [_Transformer(c5 // 2) for _ in range(depth)])
        pairs = zip((c2, c3, c4, c5), stages, strict=True)
        self.stages = nn.ModuleList(nn.Sequential(_unit(c // 2, c, 3, 2), s) for c, s in pairs)
        self.pooling = _PyramidPooling(c5)
        self.narrow5, self.down4 = _unit(c5, c4), _stage(2 * c4, c4, depth)
        self.narrow4, self.out3 = _unit(c4, c3), _stage(2 * c3, c3, depth)
        self.shrink3, self.out4 = _unit(c3, c3, 3, 2), _stage(2 * c3, c4, depth)
        self.shrink4, self.out5 = _unit(c4, c4, 3, 2), _stage(2 * c4, c5, depth)
        grids = [Grid(sides, classes, stride) for stride, sides in ANCHORS.items()]
        self.heads = nn.ModuleList(
            nn.Sequential(grid.predictor(width), grid)
            for grid, width in zip(grids, (c3, c4, c5), strict=True)
        )

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        top = self.narrow5(self.pooling(levels[4]))
        middle = self.narrow4(self.down4(enlarged(top), levels[3]))
        p3 = self.out3(enlarged(middle), levels[2])
        p4 = self.out4(self.shrink3(p3), middle)
        p5 = self.out5(self.shrink4(p4), top)
        return joined(head(x) for head, x in zip(self.heads, (p3, p4, p5), strict=True))
