"""A chain of convolutions, dense layers and average pools, converted with a reset to zero."""

from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurodeploy as nd


@cache
def digits_model():
    digits = load_digits()
    images, labels = digits.images[:, None].astype(np.float32) / 16, torch.tensor(digits.target)
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 12, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.Flatten(), nn.Linear(48, 24), nn.ReLU(), nn.Linear(24, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for rows in torch.randint(300, 1797, (200, 32)):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(torch.from_numpy(images)[rows]), labels[rows]).backward()
        optimiser.step()
    return model.eval(), images


@cache
def zero_reset_chain(encoding="direct"):
    """The network, and 100 images that neither training nor conversion saw."""
    model, images = digits_model()
    options = {"reset": "zero", "encoding": encoding, "method": "quick"}
    return nd.convert(model, images[300:500], **options), images[:100]
