"""Darknet's layers that share no weights between places. Both are convolutions here."""

import torch
import torch.nn.functional as F
from torch import nn

from .cfg import Section


class Connected(nn.Conv2d):
    """A dense layer, as a kernel as large as its input. The file orders its tensors differently."""


class Local(nn.Conv2d):
    """A convolution with other weights at each place: every window is a group of its own."""

    def __init__(self, section: Section, shape: tuple[int, ...]) -> None:
        channels, *sides = shape
        filters, size, stride = (section.integer(key, 1) for key in ("filters", "size", "stride"))
        pad = section.integer("pad", 0, least=0)
        if pad and size != 2 * pad + 1:  # Darknet then disagrees with itself on the places.
            raise NotImplementedError("'pad' counts pixels here, and needs size = 2 * pad + 1")
        rows, columns = ((side + 2 * pad - size) // stride + 1 for side in sides)
        if min(rows, columns) < 1:
            raise ValueError(f"its size of {size} is more than that of its input")
        places = rows * columns
        super().__init__(
            places * channels * size**2, places * filters, 1, groups=places, bias=False
        )
        self.window = {"kernel_size": size, "padding": pad, "stride": stride}
        self.biases = nn.Parameter(torch.empty(filters, rows, columns))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        windows = F.unfold(x, **self.window).transpose(1, 2).reshape(-1, self.in_channels, 1, 1)
        filters, rows, columns = self.biases.shape
        by_place = super().forward(windows).reshape(-1, rows, columns, filters)
        return by_place.permute(0, 3, 1, 2) + self.biases
