"""The geometry of a sliding window, shared by convolutions and pools."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

Shape = tuple[int, int, int]
"""Channels, height, width. A vector is (n, 1, 1) and a 1-D signal is (channels, 1, length)."""


@dataclass(frozen=True)
class Window:
    """Pairs are (vertical, horizontal); padding is (top, bottom, left, right)."""

    kernel: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    dilation: tuple[int, int] = (1, 1)

    def separated(self) -> tuple["Window", "Window"]:
        """A window along the rows, and one down the columns, that together cover this one."""
        kernel, stride, padding, dilation = self.kernel, self.stride, self.padding, self.dilation
        across = Window((1, kernel[1]), (1, stride[1]), (0, 0, *padding[2:]), (1, dilation[1]))
        return across, Window(
            (kernel[0], 1), (stride[0], 1), (*padding[:2], 0, 0), (dilation[0], 1)
        )

    def output_size(self, height: int, width: int) -> tuple[int, int]:
        top, bottom, left, right = self.padding
        rows, columns = (
            (size - (kernel - 1) * dilation - 1) // stride + 1
            for size, kernel, stride, dilation in zip(
                (height + top + bottom, width + left + right),
                self.kernel,
                self.stride,
                self.dilation,
                strict=True,
            )
        )
        return rows, columns

    def pad(self, x: np.ndarray, fill: float = 0) -> np.ndarray:
        """Pad the last two axes."""
        widths = [(0, 0)] * (x.ndim - 2) + [self.padding[:2], self.padding[2:]]
        return np.pad(x, widths, constant_values=fill)

    def crop(self, padded: np.ndarray) -> np.ndarray:
        """Undo `pad`."""
        top, bottom, left, right = self.padding
        return padded[..., top : padded.shape[-2] - bottom, left : padded.shape[-1] - right]

    def taps(self, padded: np.ndarray) -> Iterator[np.ndarray]:
        """For each kernel position, row by row, a view of what it sees from every output."""
        rows, columns = self.output_size(*self.crop(padded).shape[-2:])
        for y, x in np.ndindex(*self.kernel):
            corner = padded[..., y * self.dilation[0] :, x * self.dilation[1] :]
            yield corner[..., :: self.stride[0], :: self.stride[1]][..., :rows, :columns]
