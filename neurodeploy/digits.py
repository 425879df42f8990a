"""The demonstration: a small CNN, trained here on the digits that come with scikit-learn."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from neurodeploy_sim.core.files import PathLike, staged

from .deployment import Deployment, deploy
from .results.progress import track

EPOCHS, BATCH = 15, 32


def train(images: np.ndarray, labels: np.ndarray) -> nn.Module:
    inputs, targets = torch.from_numpy(images), torch.from_numpy(labels).long()
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(128, 10)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in track(range(EPOCHS), "Training a small CNN"):
        for rows in torch.randperm(len(inputs)).split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimiser.step()
    return model.eval()


def demo(out: PathLike, overwrite: bool = False) -> Deployment:
    """Train and deploy. The model and the data are saved too, for trying other commands."""
    with staged(out, overwrite) as folder:
        digits = load_digits()
        images = (digits.images[:, None] / 16).astype(np.float32)
        seen, unseen, seen_labels, unseen_labels = train_test_split(
            images, digits.target, stratify=digits.target, random_state=0
        )
        model = train(seen, seen_labels)
        result = deploy(model, seen, unseen, folder, unseen_labels, lava_samples=3)
        np.savez(folder / "train.npz", images=seen, labels=seen_labels)
        np.savez(folder / "test.npz", images=unseen, labels=unseen_labels)
        any_batch = ({0: torch.export.Dim.DYNAMIC},)
        program = torch.export.export(model, (torch.zeros(2, 1, 8, 8),), dynamic_shapes=any_batch)
        torch.export.save(program, folder / "model.pt2")
    return result
