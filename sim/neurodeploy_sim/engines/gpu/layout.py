"""How arrays lie on the device: (steps, samples, height, width, channels).

Channels are padded with zeros to a multiple of `LANES`, so every access is a whole aligned vector.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy_sim.core.window import Shape, Window

LANES = 16
TILE = 64
"""The fewest output channels, and the fewest inputs, in one matrix product."""


def padded_channels(channels: int) -> int:
    return channels + -channels % LANES


def device_shape(shape: Shape) -> tuple[int, int, int]:
    channels, height, width = shape
    return height, width, padded_channels(channels)


def device_size(shape: Shape) -> int:
    height, width, channels = device_shape(shape)
    return height * width * channels


def as_tensor(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(np.require(array, requirements=["C", "W"]))


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    return as_tensor(array).to(device)


def channels_last(x: torch.Tensor, fill: int = 0) -> torch.Tensor:
    """From (..., channels, height, width) to the device's layout."""
    channels = x.shape[-3]
    return F.pad(x.movedim(-3, -1), (0, -channels % LANES), value=fill).contiguous()


def channels_first(x: np.ndarray, channels: int) -> np.ndarray:
    """A view that undoes `channels_last`."""
    return x[..., :channels].swapaxes(-1, -2).swapaxes(-2, -3)


def narrowest(peak: float) -> torch.dtype:
    """The smallest integer type that holds this magnitude."""
    types = (torch.int8, torch.int16, torch.int32)
    return next((each for each in types if peak <= torch.iinfo(each).max), torch.int64)


def geometry(window: Window, source: Shape, *more: int, taps: int = 0) -> np.ndarray:
    """What kernels read about a window. As data, not arguments, it costs no recompilation.

    `taps` is the number in each row of the window, if that is not its width.
    """
    height, width, channels = device_shape(source)
    sizes = (height, width, channels // LANES, *window.output_size(height, width))
    steps = (taps or window.kernel[1], *window.stride, *window.padding[::2], *window.dilation)
    return np.array([*sizes, *steps, *more], np.int32)


def parameter_table(rows: Sequence[Any], channels: int, dtype: type) -> np.ndarray:
    """Each row with one value a channel or, if any varies by place, one a neuron.

    The padding's parameters are zero, which keeps its neurons silent under every rule.
    """
    shape = np.broadcast_shapes((channels, 1, 1), *map(np.shape, rows))
    table: np.ndarray = np.zeros((len(rows), *shape[1:], padded_channels(channels)), dtype)
    for line, row in zip(table, rows, strict=True):
        line[..., :channels].transpose(2, 0, 1)[...] = row
    return table.reshape(len(rows), -1)
