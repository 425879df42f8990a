"""Other tools' NIR importers. Each function gives the graph's output for (samples, steps, ...)."""

import sys
from functools import cache
from unittest import mock

import nir
import pytest
import torch


@cache
def norse_importer():
    # Norse's example data sets and tasks need torchvision, and its importer does not.
    sys.modules.update({f"norse.{name}": mock.Mock() for name in ("benchmark", "dataset", "task")})
    return pytest.importorskip("norse.torch").from_nir


def round_as_the_host(module):
    """NIR cannot say that the first layer's current is rounded down."""
    first = next(each for each in module.modules() if isinstance(each, torch.nn.Conv2d))
    first.register_forward_hook(lambda _, inputs, current: current.floor())


@torch.no_grad()
def in_norse(path, trains, rounding=False):
    module, state, outputs = norse_importer()(nir.read(path)), None, []
    if rounding:
        round_as_the_host(module)
    for each in module.modules():
        if isinstance(each, torch.nn.Flatten):
            each.start_dim += 1  # NIR's axes leave the batch out, which Norse forgets.
    for step in torch.from_numpy(trains).unbind(1):
        output, state = module(step, state)
        outputs.append(output)
    return torch.stack(outputs, 1).numpy()


@torch.no_grad()
def in_sinabs(path, trains, rounding=False):
    sinabs = pytest.importorskip("sinabs")
    graph = nir.read(path)
    for node in graph.nodes.values():
        if isinstance(node, nir.IF):
            node.v_threshold = torch.tensor(node.v_threshold + 0.5)
    module = sinabs.from_nir(graph, num_timesteps=trains.shape[1])
    if rounding:
        round_as_the_host(module)
    for each in module.modules():
        if isinstance(each, sinabs.layers.IAF):
            each.spike_fn, each.min_v_mem = sinabs.activation.SingleSpike, None
            each.reset_fn = sinabs.activation.MembraneReset()
    output, _ = module(torch.from_numpy(trains).flatten(0, 1))
    return output.unflatten(0, trains.shape[:2]).numpy()
