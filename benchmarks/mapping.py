"""The cores that real networks take, how long placing them lasts, and Intel's own figures.

python -m benchmarks.mapping [--quick]
"""

import argparse
import time
import warnings

import numpy as np
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.ann import darknet
from neurodeploy.results.tables import Column, Table

from . import intel_runs
from .latency import pictures
from .models import DATA, Block, resnet18, resnet20


def conv(inputs, outputs, kernel=1, stride=1, groups=1, padding=None):
    weights = nn.Conv2d(inputs, outputs, kernel, stride, padding or kernel // 2, groups=groups)
    return nn.Sequential(weights, nn.BatchNorm2d(outputs), nn.ReLU())


def separable(inputs, outputs, stride=1):
    return conv(inputs, inputs, 3, stride, inputs) + conv(inputs, outputs)


class Inverted(nn.Module):
    def __init__(self, inputs, outputs, stride, growth):
        super().__init__()
        widen = conv(inputs, inputs * growth) if growth > 1 else nn.Sequential()
        self.body = widen + separable(inputs * growth, outputs, stride)[:-1]
        self.adds = inputs == outputs

    def forward(self, x):
        return x + self.body(x) if self.adds else self.body(x)


def untrained(layers, channels, classes, shape):
    """A placement depends on shapes alone, once BatchNorm keeps every channel alive."""
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)
    model = nn.Sequential(*layers, *head)
    torch.optim.swa_utils.update_bn([torch.tensor(samples(shape))], model)
    return model.eval(), shape


def samples(shape):
    if shape[0] == 3:
        return np.stack(list(pictures(shape, 2)))
    return np.random.default_rng(0).random((2, *shape), np.float32)


def ds_cnn():
    layers = [conv(1, 64, (10, 4), 2, padding=(5, 1)), *(separable(64, 64) for _ in range(4))]
    return untrained(layers, 64, 12, (1, 49, 10))


def mobilenet_v1():
    widths = [8, 16, 32, 32, 64, 64, *[128] * 6, 256, 256]
    strides = [1, 2, 1, 2, 1, 2, *[1] * 5, 2, 1]
    layers = [conv(3, 8, 3, 2), *map(separable, widths, widths[1:], strides)]
    return untrained(layers, 256, 2, (3, 96, 96))


def resnet8():
    blocks = map(Block, (16, 16, 32), (16, 32, 64), (1, 2, 2), [True] * 3)
    return untrained([conv(3, 16, 3), *blocks], 64, 10, (3, 32, 32))


def mobilenet_v2():
    widths = [32, 16, *[24] * 2, *[32] * 3, *[64] * 4, *[96] * 3, *[160] * 3, 320]
    strides = [2 if number in (1, 3, 6, 13) else 1 for number in range(17)]
    blocks = map(Inverted, widths, widths[1:], strides, [1, *[6] * 16])
    return untrained([conv(3, 32, 3, 2), *blocks, conv(320, 1280)], 1280, 1000, (3, 224, 224))


def models():
    yield "DS-CNN, keywords", *ds_cnn()
    yield "MobileNetV1 0.25, 96 x 96", *mobilenet_v1()
    yield "ResNet-8", *resnet8()
    yield "ResNet-20", resnet20(), (3, 32, 32)
    yield "ResNet-18", resnet18(), (3, 224, 224)
    yield "MobileNetV2", *mobilenet_v2()
    yolo = darknet.load(DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg")
    yield "YOLO-Fastest-XL", yolo, yolo.input_shapes[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    quick, rows = parser.parse_args().quick, []
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "The network is useless")  # Any calibration will do.
    for name, model, shape in models():
        network = nd.convert(model, samples(shape), method="quick")
        for chip in ("loihi1", "loihi2"):
            start = time.process_time()
            result = nd.map_cores(network, chip=chip)
            result.render()
            seconds = time.process_time() - start
            neurons = int(result.placement.by_core("neurons").sum())
            shared = ", ".join(result.placement.overpooled)
            rows.append((name, neurons, chip, result.cores, result.chips, seconds, shared))
        if quick:
            break
    columns = [Column("Network"), Column("Neurons", ","), Column("Chip"), Column("Cores", ",")]
    columns += [Column("Chips", ","), Column("CPU time", "s"), Column("Pool too large for")]
    placed = Table("Placement and traffic, without data", columns, rows)
    run = [intel_runs.run_table()] if intel_runs.has_pilotnet_lif() else []
    for table in (placed, intel_runs.cores_table(), *run):
        print(table.render("markdown"), end="\n\n")


if __name__ == "__main__":
    main()
