"""The trained networks and data that benchmarks and tests share."""

import csv
import os
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from safetensors.torch import load_file
from torch import nn

DATA = Path(os.environ.get("NEURODEPLOY_DATA", Path(__file__).parents[2] / "shared" / "data"))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    """A residual block. Without `project`, a narrower shortcut is sliced and padded with zeros."""

    def __init__(self, inputs, outputs, stride, project):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        extra = (outputs - inputs) // 2
        if stride == 1:
            self.downsample = nn.Sequential()
        elif project:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
            )
        else:
            self.downsample = lambda x: F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, extra, extra))

    def forward(self, x):
        out = F.relu(self.bn1(self.conv1(x)))
        out = self.bn2(self.conv2(out))
        out += self.downsample(x)
        return F.relu(out)


def _stage(inputs, outputs, blocks, project):
    first = Block(inputs, outputs, outputs // inputs, project)
    return nn.Sequential(first, *(Block(outputs, outputs, 1, project) for _ in range(blocks - 1)))


class ResNet20(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 16, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.layer1 = _stage(16, 16, 3, project=False)
        self.layer2 = _stage(16, 32, 3, project=False)
        self.layer3 = _stage(32, 64, 3, project=False)
        self.linear = nn.Linear(64, 10)

    def forward(self, x):
        out = F.relu(self.bn1(self.conv1(x)))
        out = self.layer3(self.layer2(self.layer1(out)))
        out = F.avg_pool2d(out, out.size()[3])
        return self.linear(out.view(out.size(0), -1))


class ResNet18(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.relu = nn.ReLU(inplace=True)
        self.maxpool = nn.MaxPool2d(3, 2, 1)
        self.layer1 = _stage(64, 64, 2, project=True)
        self.layer2 = _stage(64, 128, 2, project=True)
        self.layer3 = _stage(128, 256, 2, project=True)
        self.layer4 = _stage(256, 512, 2, project=True)
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(512, 1000)

    def forward(self, x):
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(torch.flatten(self.avgpool(x), 1))


def resnet20():
    model = ResNet20()
    model.load_state_dict(load_file(DATA / "cifar10_resnets" / "resnet20.safetensors"))
    return model.eval()


def resnet18():
    from huggingface_hub import hf_hub_download

    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model.eval()


def _normalise(images):
    scaled = (images / np.float32(255) - np.float32(MEAN)) / np.float32(STD)
    return np.ascontiguousarray(scaled.transpose(0, 3, 1, 2))


def cifar10(split):
    """Normalised images and labels of the "calibration" or "test" split."""
    with np.load(DATA / "cifar10" / f"{split}.npz") as arrays:
        return _normalise(arrays["images"]), arrays["labels"]


def imagenet(split):
    """Normalised 224 x 224 centre crops and labels of the "calibration" or "test" split."""
    folder = DATA / "imagenet_sample"
    with open(folder / f"{split}.csv", newline="") as table:
        rows = list(csv.reader(table))[1:]
    crops = []
    for row in rows:
        pixels = np.asarray(Image.open(folder / split / Path(row[0]).name))
        top, left = ((side - 224) // 2 for side in pixels.shape[:2])
        crops.append(pixels[top : top + 224, left : left + 224])
    return _normalise(np.stack(crops)), np.array([int(row[1]) for row in rows])


def mnist(split):
    """Pixels from 0 to 1 and labels of the "train" or "test" split."""
    with np.load(DATA / "mnist" / f"{split}.npz") as arrays:
        return arrays["images"][:, None] / np.float32(255), arrays["labels"]
