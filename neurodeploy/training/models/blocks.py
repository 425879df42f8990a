"""Parts that the detectors share."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

import torch
from torch import nn

from neurodeploy.ann.darknet.cfg import Section
from neurodeploy.ann.darknet.head import Head

ANCHORS = {8: (0.03, 0.05, 0.08), 16: (0.12, 0.18, 0.27), 32: (0.38, 0.55, 0.8)}
"""The sides of square anchors, in shares of the image, for three grids by their stride."""


def unit(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, kind: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Convolution, BatchNorm and activation."""
    conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), active=kind()))


def enlarged(x: torch.Tensor, factor: int = 2) -> torch.Tensor:
    return nn.functional.interpolate(x, scale_factor=factor)


class Grid(Head):
    """A YOLO head. A box's centre can lie within `reach` cells of its own cell's middle.

    While training it gives undecoded candidates, as (samples, candidates, 5 + classes): offset,
    log size, objectness and classes.
    """

    def __init__(self, sides: Sequence[float], classes: int, stride: int, reach: float = 1) -> None:
        anchors = ",".join(f"{side},{side}" for side in sides)
        options = {"anchors": anchors, "classes": str(classes), "scale_x_y": str(2 * reach)}
        self.channels, self.stride = len(sides) * (5 + classes), stride
        super().__init__(Section("yolo", options), self.channels, (1, 1))

    def predictor(self, inputs: int) -> nn.Conv2d:
        """The convolution that feeds this grid. It starts out expecting few objects."""
        conv = nn.Conv2d(inputs, self.channels, 1)
        bias = torch.zeros(len(self.anchors), 5 + self.classes)
        bias[:, 4] = -5
        conv.bias = nn.Parameter(bias.ravel())
        nn.init.normal_(conv.weight, std=0.01)
        return conv

    def candidates(self, size: int) -> torch.Tensor:
        """For each candidate: its cell's middle (x, y), its anchor's side, and its reach."""
        cells = size // self.stride
        middles = (torch.arange(cells) + 0.5) / cells
        y, x, side = torch.meshgrid(
            middles, middles, torch.tensor(self.anchors)[:, 0], indexing="ij"
        )
        return torch.stack([x, y, side, torch.full_like(x, self.stretch / 2 / cells)], -1).view(
            -1, 4
        )

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:  # type: ignore[override]
        if self.training:
            return (x.permute(0, 2, 3, 1).reshape(len(x), -1, 5 + self.classes),)
        return super().forward(x)


def joined(heads: Iterable[tuple[torch.Tensor, ...]]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.cat(parts, 1) for parts in zip(*heads, strict=True))
