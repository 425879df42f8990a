"""The detectors that ours is compared with."""

from dataclasses import replace
from functools import partial
from itertools import product
from math import sqrt

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from neurodeploy.ann import darknet
from neurodeploy.ann.source import open_model

from .models import DATA


def _conv(inputs, outputs, size=3, **options):
    return [nn.Conv2d(inputs, outputs, size, **{"padding": size // 2} | options), nn.ReLU()]


def _vgg(inputs, outputs, layers):
    return [x for n in range(layers) for x in _conv(outputs if n else inputs, outputs)]


def _extra(inputs, outputs, **options):
    return [*_conv(inputs, outputs // 2, 1), *_conv(outputs // 2, outputs, **options)]


class SSD300(nn.Module):
    """Liu et al.'s SSD on VGG-16, with 8,732 boxes. Class 0 is the background."""

    SIDES = 38, 19, 10, 5, 3, 1
    STRIDES = 8, 16, 32, 64, 100, 300
    SIZES = 30, 60, 111, 162, 213, 264, 315
    RATIOS = (2,), (2, 3), (2, 3), (2, 3), (2,), (2,)

    def __init__(self, classes=21):
        super().__init__()
        pool = partial(nn.MaxPool2d, 2, ceil_mode=True)
        first = [*_vgg(3, 64, 2), pool(), *_vgg(64, 128, 2), pool(), *_vgg(128, 256, 3), pool()]
        dense = [*_conv(512, 1024, padding=6, dilation=6), *_conv(1024, 1024, 1)]
        stages = [
            [*first, *_vgg(256, 512, 3)],
            [pool(), *_vgg(512, 512, 3), nn.MaxPool2d(3, 1, 1), *dense],
            _extra(1024, 512, stride=2),
            _extra(512, 256, stride=2),
            _extra(256, 256, padding=0),
            _extra(256, 256, padding=0),
        ]
        self.stages = nn.ModuleList(nn.Sequential(*each) for each in stages)
        self.gains = nn.Parameter(torch.full((512, 1, 1), 20.0))
        self.heads = nn.ModuleList(
            nn.Conv2d(channels, (2 + 2 * len(ratios)) * (4 + classes), 3, padding=1)
            for channels, ratios in zip((512, 1024, 512, 256, 256, 256), self.RATIOS, strict=True)
        )
        self.register_buffer("priors", torch.tensor(list(self._priors())) / 300)
        self.classes = classes
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")

    def _priors(self):
        for level, (side, stride) in enumerate(zip(self.SIDES, self.STRIDES, strict=True)):
            size, larger = self.SIZES[level], sqrt(self.SIZES[level] * self.SIZES[level + 1])
            stretches = [sqrt(ratio) ** sign for ratio in self.RATIOS[level] for sign in (1, -1)]
            shapes = [(size, size), (larger, larger), *((size * x, size / x) for x in stretches)]
            for row, column, shape in product(range(side), range(side), shapes):
                yield (column + 0.5) * stride, (row + 0.5) * stride, *shape

    def forward(self, x):
        found = []
        for stage, head in zip(self.stages, self.heads, strict=True):
            x = stage(x)
            level = x if found else F.normalize(x) * self.gains
            found.append(head(level).permute(0, 2, 3, 1).reshape(len(x), -1, 4 + self.classes))
        offset, extent, logits = torch.cat(found, 1).split([2, 2, self.classes], 2)
        centre = self.priors[:, :2] + 0.1 * offset * self.priors[:, 2:]
        half = (0.2 * extent).exp() * self.priors[:, 2:] / 2
        return torch.cat([centre - half, centre + half], 2), logits.softmax(2)


def ssd():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        source = open_model(SSD300().eval(), np.zeros((1, 3, 300, 300), np.float32))
    return replace(source, random_weights=True)


BASELINES = {
    "ssd": ("SSD with VGG-16", ssd),
    "yolo-v1": ("YOLOv1", partial(darknet.builtin, "yolo-v1")),
    "yolo-v2": ("YOLOv2", partial(darknet.builtin, "yolo-v2")),
    "yolo-v3": ("YOLOv3", partial(darknet.builtin, "yolo-v3", size=416)),
    "tiny-yolo": ("Tiny-YOLO", partial(darknet.builtin, "tiny-yolo-v2")),
    "yolo-lite": (
        "YOLO-LITE",
        partial(darknet.load, DATA / "yolo_lite" / "tiny-yolov2-trial3-noBatch.cfg"),
    ),
    "yolo-fastest": (
        "YOLO-Fastest-XL",
        partial(darknet.load, DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg"),
    ),
}
"""Each one's name, and what opens it. Only the last two have trained weights."""
