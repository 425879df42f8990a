"""Parts that the detectors share."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

import torch
from torch import nn

from neurodeploy.ann.darknet.cfg import Section
from neurodeploy.ann.darknet.head import Head

Weights = Mapping[str, torch.Tensor]

ANCHORS = {8: (0.03, 0.05, 0.08), 16: (0.12, 0.18, 0.27), 32: (0.38, 0.55, 0.8)}
"""The sides of square anchors, in shares of the image, for three grids by their stride."""


def unit(
    inputs: int, outputs: int, size: int = 1, stride: int = 1, kind: type[nn.Module] = nn.ReLU
) -> nn.Sequential:
    """Convolution, BatchNorm and activation."""
    conv = nn.Conv2d(inputs, outputs, size, stride, (size - 1) // 2, bias=False)
    return nn.Sequential(OrderedDict(conv=conv, norm=nn.BatchNorm2d(outputs), active=kind()))


def conv_like(weights: Weights, name: str, stride: int = 1) -> nn.Conv2d:
    """A convolution that takes the weights called `name`. timm's depthwise ones end in _dw."""
    outputs, inputs, size, _ = weights[f"{name}.weight"].shape
    groups, bias = outputs if name.endswith("_dw") else 1, f"{name}.bias" in weights
    return nn.Conv2d(inputs * groups, outputs, size, stride, size // 2, 1, groups, bias)


def count(weights: Weights, name: str) -> int:
    """How many parts the module called `name` has."""
    inner = (key.removeprefix(f"{name}.") for key in weights if key.startswith(f"{name}."))
    return len({key.partition(".")[0] for key in inner})


def enlarged(x: torch.Tensor, factor: int = 2) -> torch.Tensor:
    return nn.functional.interpolate(x, scale_factor=factor)


def _predictor(inputs: int, boxes: int, classes: int) -> nn.Conv2d:
    """The convolution that feeds a head. It starts out expecting few objects."""
    conv = nn.Conv2d(inputs, boxes * (5 + classes), 1)
    bias = torch.zeros(boxes, 5 + classes)
    bias[:, 4] = -5
    conv.bias = nn.Parameter(bias.ravel())
    nn.init.normal_(conv.weight, std=0.01)
    return conv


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
        return _predictor(inputs, len(self.anchors), self.classes)

    def candidates(self, size: int) -> torch.Tensor:
        """For each candidate: its cell's middle (x, y), its anchor's side, and its reach."""
        cells = size // self.stride
        sides = torch.tensor(self.anchors)[:, :1]
        places = middles(cells, sides.device).repeat_interleave(len(sides), 0)
        reach = torch.full((len(places), 1), self.stretch / 2 / cells)
        return torch.cat([places, sides.repeat(cells**2, 1), reach], 1)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:  # type: ignore[override]
        if self.training:
            return (x.permute(0, 2, 3, 1).reshape(len(x), -1, 5 + self.classes),)
        return super().forward(x)


def middles(cells: int, device: torch.device) -> torch.Tensor:
    """The x and y of each cell of a square grid, row by row, in shares of the image."""
    along = (torch.arange(cells, device=device) + 0.5) / cells
    return torch.stack(torch.meshgrid(along, along, indexing="xy"), -1).view(-1, 2)


class AnchorFree(nn.Module):
    """Each cell gives one box, as its distances to the four sides (FCOS, Tian et al. 2019).

    While training it gives (samples, cells, 5 + classes): corners, and the logits of objectness
    and classes.
    """

    USUAL = 0.12
    """The distance, in shares of the image, for an output of zero."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes

    def predictor(self, inputs: int) -> nn.Conv2d:
        return _predictor(inputs, 1, self.classes)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
        origin = middles(int(x.shape[-1]), x.device)
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        x = x.float() if self.training else x  # Corners need more bits than bfloat16 has.
        before, after, objectness, classes = x.split([2, 2, 1, self.classes], -1)
        sides = origin - before.exp() * self.USUAL, origin + after.exp() * self.USUAL
        if self.training:
            return (torch.cat([*sides, objectness, classes], -1),)
        return torch.cat(sides, -1), objectness.sigmoid() * classes.sigmoid()


def joined(heads: Iterable[tuple[torch.Tensor, ...]]) -> tuple[torch.Tensor, ...]:
    return tuple(torch.cat(parts, 1) for parts in zip(*heads, strict=True))
