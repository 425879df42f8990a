"""Decodes a YOLO grid of predictions into boxes and scores."""

import numpy as np
import torch
from torch import nn

from .cfg import Section


class Head(nn.Module):
    """A [yolo] or [region] layer. `size` is the network's (height, width)."""

    def __init__(self, section: Section, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        pairs = section.numbers("anchors")
        if len(pairs) % 2:
            raise ValueError("'anchors' must be pairs of width and height")
        anchors = np.reshape(pairs, (-1, 2))
        used = range(min(section.integer("num", len(anchors)), len(anchors)))
        mask = section.integers("mask") if "mask" in section.options else used
        if not set(mask) <= set(range(len(anchors))):
            raise ValueError(f"'mask' points beyond the {len(anchors)} anchors")
        self.classes = section.integer("classes", 20)
        if channels != len(mask) * (5 + self.classes):
            raise ValueError(
                f"{len(mask)} anchors and {self.classes} classes need filters="
                f"{len(mask) * (5 + self.classes)} in the layer before, not {channels}"
            )
        # A region's anchors count cells, and a yolo layer's count pixels.
        self.in_cells = section.kind == "region"
        self.anchors = (anchors[list(mask)] / (1 if self.in_cells else size[::-1])).tolist()
        self.softmax = section.flag("softmax")
        self.squashed_already = section.flag("new_coords")
        self.stretch = section.numbers("scale_x_y", "1")[0]

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        rows, columns = map(int, x.shape[2:])
        grid = np.array([columns, rows])
        cells = np.stack(np.meshgrid(range(columns), range(rows)), -1)[:, :, None]
        anchors = np.divide(self.anchors, grid if self.in_cells else 1)
        gain, origin, half_anchors = (
            torch.tensor(each, dtype=x.dtype, device=x.device)
            for each in (self.stretch / grid, (cells - (self.stretch - 1) / 2) / grid, anchors / 2)
        )
        x = x.permute(0, 2, 3, 1).reshape(-1, rows, columns, len(anchors), 5 + self.classes)
        offset, extent, objectness, classes = x.split([2, 2, 1, self.classes], -1)
        if self.squashed_already:
            extent = (2 * extent) ** 2
        else:
            offset, extent, objectness = offset.sigmoid(), extent.exp(), objectness.sigmoid()
            classes = classes.softmax(-1) if self.softmax else classes.sigmoid()
        centre, half = offset * gain + origin, extent * half_anchors
        boxes = torch.cat([centre - half, centre + half], -1)
        return boxes.flatten(1, 3), (objectness * classes).flatten(1, 3)


class FirstHead(nn.Module):
    """YOLOv1's [detection] layer. All cells' classes come first, then objectness, then boxes."""

    def __init__(self, section: Section, inputs: int) -> None:
        super().__init__()
        self.side, self.boxes = section.integer("side", 7), section.integer("num", 1)
        self.classes = section.integer("classes", 1)
        self.softmax, self.squares = section.flag("softmax"), section.flag("sqrt")
        if section.integer("coords", 1) != 4:
            raise NotImplementedError("a box must have coords=4")
        if inputs != (needed := self.side**2 * (self.classes + 5 * self.boxes)):
            raise ValueError(f"it needs {needed} values from the layer before, not {inputs}")

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        cells = self.side**2
        sizes = [cells * self.classes, cells * self.boxes, cells * self.boxes * 4]
        classes, objectness, boxes = x.flatten(1).split(sizes, 1)
        classes = classes.unflatten(1, (cells, 1, -1))
        classes = classes.softmax(-1) if self.softmax else classes
        offset, extent = boxes.unflatten(1, (cells, -1, 4)).split(2, -1)
        origin = [[(cell % self.side, cell // self.side)] for cell in range(cells)]
        centre = (offset + torch.tensor(origin, dtype=x.dtype, device=x.device)) / self.side
        half = (extent**2 if self.squares else extent) / 2
        scores = objectness.unflatten(1, (cells, -1, 1)) * classes
        return torch.cat([centre - half, centre + half], -1).flatten(1, 2), scores.flatten(1, 2)
