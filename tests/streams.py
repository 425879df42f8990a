"""A small network, and clips of a square that moves over a fixed background."""

from functools import cache

import numpy as np
import torch
from torch import nn

import neurodeploy as nd

SIDE = 16


def moving_squares(clips, frames, seed=0):
    """Whole grey levels from 0 to 1, as (clips, frames, 3, SIDE, SIDE)."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(40, 120, (clips, 1, 3, SIDE, SIDE)).repeat(frames, axis=1)
    for clip in pixels:
        row, column, colour = *rng.integers(SIDE - 4, size=2), rng.integers(150, 256, (3, 1, 1))
        for number, frame in enumerate(clip):
            left = (column + number) % (SIDE - 4)
            frame[:, row : row + 4, left : left + 4] = colour
    return pixels.astype(np.float32) / 255


@cache
def small_cnn():
    torch.manual_seed(0)
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.LeakyReLU(0.1), nn.MaxPool2d(2)),
        *(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 4)),
    ).eval()


@cache
def converted():
    return nd.convert(small_cnn(), moving_squares(8, 24), spikes="sigma-delta", tolerance=0.15)
