"""The saliency-fusion detector: a backbone, a pyramid, saliency and a head."""

from collections.abc import Sequence

import torch
from torch import nn

from .backbones import Backbone
from .blocks import AnchorFree, Grid, enlarged, unit

WIDTH = 64
ANCHORS = (0.08, 0.22, 0.55)


class Pyramid(nn.Module):
    """C2 to C5 into P2 to P5 from the top down, and those into one map at P3's size."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(unit(width, WIDTH, kind=nn.Identity) for width in widths)
        self.smooth = nn.ModuleList(unit(WIDTH, WIDTH, 3) for _ in widths)
        self.fuse = unit(len(widths) * WIDTH, WIDTH)

    def forward(self, levels: Sequence[torch.Tensor]) -> torch.Tensor:
        built: list[torch.Tensor] = []
        for level in (3, 2, 1, 0):
            x = self.lateral[level](levels[level])
            built.append(self.smooth[level](torch.relu(x + enlarged(built[-1]) if built else x)))
        p5, p4, p3, p2 = built
        same_size = [nn.functional.avg_pool2d(p2, 2), p3, enlarged(p4), enlarged(p5, 4)]
        return self.fuse(torch.cat(same_size, 1))


class Top(nn.Sequential):
    """What is left without the pyramid: C5 alone."""

    def forward(self, levels: Sequence[torch.Tensor]) -> torch.Tensor:
        return super().forward(levels[-1])


class Saliency(nn.Module):
    """Weighs each channel, then each place. The mask is a learnt sum of feature maps."""

    def __init__(self) -> None:
        super().__init__()
        self.channels = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(WIDTH, WIDTH // 4, 1),
            nn.ReLU(),
            nn.Conv2d(WIDTH // 4, WIDTH, 1),
            nn.Sigmoid(),
        )
        self.maps = unit(WIDTH, WIDTH // 2, 3)
        self.total = nn.Conv2d(WIDTH // 2, 1, 1)
        self.mask = nn.Sigmoid()

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The weighted features, and the mask's logits."""
        x = x * self.channels(x)
        logits = self.total(self.maps(x))
        return x * self.mask(logits), logits


class SaliencyDetector(nn.Module):
    """While training, the mask's logits follow the candidates, so that it can be taught too."""

    def __init__(
        self, backbone: Backbone, classes: int, pyramid: bool, saliency: bool, anchors: bool
    ) -> None:
        super().__init__()
        self.backbone = backbone
        widths = backbone.widths
        self.neck = (
            Pyramid(widths) if pyramid else Top(unit(widths[-1], WIDTH), unit(WIDTH, WIDTH, 3))
        )
        self.context = unit(WIDTH, WIDTH, 3)
        self.saliency = Saliency() if saliency else None
        self.features = unit(WIDTH, WIDTH, 3)
        spacing = (8, 1.5) if pyramid else (32, 1)
        self.grid = Grid(ANCHORS, classes, *spacing) if anchors else AnchorFree(classes)
        self.predict = self.grid.predictor(WIDTH)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, *logits = (self.context(self.neck(self.backbone(image))),)
        if self.saliency:
            x, *logits = self.saliency(x)
        found = self.grid(self.predict(self.features(x)))
        return (*found, *logits) if self.training else found
