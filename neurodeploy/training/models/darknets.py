"""Darknet's own networks, untrained, with heads for other classes."""

from torch import nn

from neurodeploy.ann.darknet.cfg import Section
from neurodeploy.ann.darknet.definitions import BUILTIN
from neurodeploy.ann.darknet.network import Darknet

from .blocks import ANCHORS, Grid

_ONE_GRID = {32: (0.06, 0.12, 0.22, 0.4, 0.7)}


def darknet(name: str, classes: int, size: int) -> Darknet:
    net, *layers = BUILTIN[name]()
    network = Darknet(
        name, [Section("net", net.options | {"channels": "1"}), *layers], (size, size)
    )
    for module in network.to_empty(device="cpu").modules():
        if isinstance(module, nn.Conv2d | nn.BatchNorm2d):
            module.reset_parameters()
    heads = [(n, each.kind) for n, each in enumerate(layers) if each.kind in ("yolo", "region")]
    coarse_first = sorted((ANCHORS if len(heads) > 1 else _ONE_GRID).items(), reverse=True)
    for (number, kind), (stride, sides) in zip(heads, coarse_first, strict=True):
        grid, before = Grid(sides, classes, stride), f"conv_{number - 1}"
        setattr(network, before, grid.predictor(getattr(network, before).in_channels))
        setattr(network, f"{kind}_{number}", grid)
    return network
