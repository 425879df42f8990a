"""What the parts of the speed benchmark share: a timer, and the networks to time."""

import statistics
import time
from typing import NamedTuple

import numpy as np
import torch

import neurodeploy as nd

from . import models

AGREEMENT = 0.95
"""What both sides must reach, where they are timed at equal accuracy."""

RESNETS = {
    "ResNet-20": (models.resnet20, models.cifar10, (3, 32, 32)),
    "ResNet-18": (models.resnet18, models.imagenet, (3, 224, 224)),
}


class Subject(NamedTuple):
    name: str
    network: nd.Network
    images: np.ndarray


def convert_resnet(name, **options):
    model, data, _ = RESNETS[name]
    return nd.convert(model(), data("calibration")[0][:32], steps=32, method="quick", **options)


def subject(name, network):
    """With 32 test images where we have some of the right shape, and otherwise seeded noise."""
    shape = network.inputs[0].source_shape
    for _, data, known in RESNETS.values():
        if shape == known:
            return Subject(name, network, data("test")[0][:32].copy())
    return Subject(name, network, np.random.default_rng(0).random((32, *shape), np.float32))


@torch.no_grad()
def answers(model, inputs):
    return torch.cat([model(each).argmax(1) for each in torch.as_tensor(inputs).split(32)])


def agreement_with(model, network, inputs):
    return np.mean(nd.simulate(network, inputs).output.argmax(1) == answers(model, inputs).numpy())


def seconds(functions, budget, clock=time.perf_counter):
    """The median time of each function, after a first call that compiles and is not counted.

    The functions take turns, so that a slow spell of the machine hits them all.
    """
    times = [[] for _ in functions]
    for function in functions:
        function()
    for turn in (1, 2, 3):
        for function, own in zip(functions, times, strict=True):
            while sum(own) < budget * turn / 3:
                start = clock()
                function()
                own.append(clock() - start)
    return [statistics.median(own) for own in times]


def ours(network, images, threads):
    return lambda: nd.simulate(network, images, "cpu", threads)
