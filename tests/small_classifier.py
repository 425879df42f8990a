"""A small classifier and its conversion, shared by the tests of figures and commands."""

from functools import cache

import numpy as np
import torch
from torch import nn

import neurodeploy as nd


@cache
def classifier():
    """The model, its spiking network, and 40 unseen 8-bit images as the model takes them."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, 8, (3, 2), 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(128, 4)),
    ).eval()
    pixels = rng.integers(0, 256, (240, 3, 8, 6)) * (rng.random((240, 3, 8, 6)) > 0.3)
    images = pixels.astype(np.float32) / 255
    with torch.no_grad():
        model[2].weight *= torch.rand_like(model[2].weight) > 0.2
        model[-1].bias -= model(torch.from_numpy(images[40:])).mean(0)  # Every class wins at times.
    return model, nd.convert(model, images[40:], method="quick"), images[:40]


def ann_outputs(model, images):
    with torch.no_grad():
        return model(torch.from_numpy(images)).numpy()
