"""Small detectors with random weights, whose outputs are laid out as each maker's are."""

import numpy as np
import torch
from torch import nn

HEIGHT, WIDTH, STRIDES, CLASSES = 64, 96, (8, 16, 32), 3
IMAGES = np.random.default_rng(0).random((6, 3, HEIGHT // 8, WIDTH // 8), np.float32)
IMAGES = IMAGES.repeat(8, 2).repeat(8, 3)
CELLS = torch.tensor(
    [(x, y, s) for s in STRIDES for y, x in np.ndindex(HEIGHT // s, WIDTH // s)]
).float()
PLACES, STEPS = CELLS[:, :2], CELLS[:, 2:]
SIZE = torch.tensor([WIDTH, HEIGHT] * 2)


class Detector(nn.Module):
    """`head` gets a (batch, cells, channels) tensor for each of `channels`."""

    def __init__(self, head, *channels):
        super().__init__()
        torch.manual_seed(0)
        self.head, self.trunk = head, nn.ModuleList(nn.Conv2d(3, 8, s, s) for s in STRIDES)
        self.maps = nn.ModuleList(nn.Conv2d(8, n, 1) for n in channels)
        for each in self.maps:
            nn.init.normal_(each.weight, std=2)
        self.bins = nn.Conv2d(6, 1, 1, bias=False)
        self.bins.weight.data = torch.arange(6.0).view(1, 6, 1, 1)

    def forward(self, x):
        levels = [each(x).relu() for each in self.trunk]
        maps = (torch.cat([each(y).flatten(2) for y in levels], 2) for each in self.maps)
        return self.head(self, *(each.transpose(1, 2) for each in maps))


def corners(boxes):
    return torch.cat(
        [boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1
    )


def yolox_raw(_, boxes, objectness, classes):
    return torch.cat([boxes, objectness.sigmoid(), classes.sigmoid()], 2)


def on_grid(raw):
    return torch.cat(
        [(raw[..., :2] + PLACES) * STEPS, raw[..., 2:4].exp() * STEPS, raw[..., 4:]], 2
    )


def yolov5(_, maps):
    offset, extent, scores = maps.unflatten(2, (2, -1)).sigmoid().split([2, 2, 1 + CLASSES], 3)
    centre = (2 * offset + PLACES[:, None] - 0.5) * STEPS[:, None]
    size = (2 * extent) ** 2 * torch.tensor([[1.0, 2], [3, 1]]) * STEPS[:, None]
    return torch.cat([centre, size, scores], 3).flatten(1, 2)


def yolov8(model, sides, classes, *extra):
    bins = sides.unflatten(2, (4, -1)).permute(0, 3, 2, 1).softmax(1)
    before, after = model.bins(bins)[:, 0].transpose(1, 2).chunk(2, 2)
    boxes = torch.cat([PLACES + 0.5 + (after - before) / 2, before + after], 2) * STEPS
    return torch.cat([boxes, classes.sigmoid(), *extra], 2).transpose(1, 2)


def ssd(_, boxes, classes):
    decoded = torch.cat([PLACES + 0.5 + boxes[..., :2] / 10, (boxes[..., 2:] / 5).exp()], 2)
    return classes.softmax(2), corners(decoded * STEPS) / SIZE


MAKERS = {
    "yolox raw": lambda: Detector(yolox_raw, 4, 1, CLASSES),
    "yolox": lambda: Detector(lambda *x: on_grid(yolox_raw(*x)), 4, 1, CLASSES),
    "yolov5": lambda: Detector(yolov5, 2 * (5 + CLASSES)),
    "yolov8": lambda: Detector(yolov8, 4 * 6, CLASSES),
    "ssd": lambda: Detector(ssd, 4, 1 + CLASSES),
}


class Then(nn.Module):
    """A maker's model, and something more."""

    def __init__(self, maker, function):
        super().__init__()
        self.model, self.function = MAKERS[maker](), function

    def forward(self, x):
        return self.function(self.model(x))


def exported(model, folder):
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), (torch.tensor(IMAGES[:1]),), path, dynamo=False)
    return path
