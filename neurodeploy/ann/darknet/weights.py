"""Darknet's .weights format: a short header, then every layer's float32 values in a row."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import nn

from neurodeploy_sim.core.errors import NeuroDeployError

from ..limits import check_weights
from .dense import Connected, Local
from .network import Darknet


def stored_tensors(network: Darknet) -> list[torch.Tensor]:
    """The network's tensors in the file's order."""
    tensors = []
    for layer, following in pairwise([*network.children(), None]):
        if not isinstance(layer, nn.Conv2d):
            continue
        bias, statistics = layer.biases if isinstance(layer, Local) else layer.bias, []
        if isinstance(norm := following, nn.BatchNorm2d):
            bias, statistics = norm.bias, [norm.weight, norm.running_mean, norm.running_var]
        is_dense = isinstance(layer, Connected)
        tensors += (
            [bias, layer.weight, *statistics] if is_dense else [bias, *statistics, layer.weight]
        )
    return [tensor for tensor in tensors if tensor is not None]


def load_weights(network: Darknet, path: Path) -> None:
    if not path.is_file():
        raise NeuroDeployError(f"There is no weights file {path}.")
    major, minor = np.resize(np.fromfile(path, "<i4", 2), 2).tolist()
    # Three numbers of version, then the count of images seen, which version 0.2 made 64 bits wide.
    header = 20 if major * 10 + minor >= 2 and max(major, minor) < 1000 else 16
    sizes = [tensor.numel() for tensor in stored_tensors(network)]
    found, wanted = path.stat().st_size, header + 4 * sum(sizes)
    if found != wanted:
        raise NeuroDeployError(
            f"{path} has {found:,} bytes, but {network.name} needs {wanted:,}. The file is "
            "incomplete, or belongs to another network."
        )
    check_weights(path, sum(sizes))
    values = np.fromfile(path, "<f4", offset=header)
    if not np.isfinite(values).all():
        raise NeuroDeployError(f"{path} holds NaN or infinity. It is damaged, or training failed.")
    parts = torch.from_numpy(values).split(sizes) if sizes else ()
    for tensor, part in zip(stored_tensors(network.to_empty(device="cpu")), parts, strict=True):
        tensor.detach().copy_(part.view_as(tensor))
    for layer in network.children() if max(major, minor) > 1000 else ():
        if isinstance(layer, Connected):  # Such old files hold its weights by input.
            weight = layer.weight.detach()
            weight.copy_(weight.view(-1, len(weight)).T.clone().reshape(weight.shape))


def randomise(network: Darknet) -> None:
    """Seeded weights under which activations neither die out nor overflow."""
    check_weights(network.name, sum(tensor.numel() for tensor in stored_tensors(network)))
    generator = torch.Generator().manual_seed(0)
    for layer in network.to_empty(device="cpu").children():
        if isinstance(layer, nn.BatchNorm2d):
            layer.reset_parameters()
        elif isinstance(layer, nn.Conv2d):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear", generator=generator)
            for name, bias in layer.named_parameters():
                if name != "weight":
                    nn.init.zeros_(bias)
