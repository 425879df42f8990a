"""The source model, laid out as a network that was converted from it."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from neurodeploy.ann.defaults import plain_torch
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network

from .calibration.centres import centred
from .channels import with_all_channels
from .lowering.lower import lower
from .lowering.model import STAGE, LoweredModel, Population
from .lowering.rates import RateModel


def _partners(lowered: LoweredModel, network: Network) -> dict[str, Population]:
    """The population that each layer stands for, where there is one.

    They pair up by their tensor. Failing that they do by place, since format 1 records no tensors,
    and a model's ONNX export has other names for them.
    """
    waiting = defaultdict(list)
    for each in lowered.populations:
        waiting[each.tensor, each.kind == "read-out", each.shape[1:]].append(each)
    found = {}
    for layer in network.layers:
        if alike := waiting[layer.tensor or "", not layer.spiking, layer.shape[1:]]:
            partner = alike.pop(0)
            if _fits(partner, layer):
                found[layer.name] = partner
    if len(found) < len(network.layers) and _is_one_for_one(lowered, network):
        return {x.name: each for x, each in zip(network.layers, lowered.populations, strict=True)}
    if 2 * len(found) <= sum(STAGE not in layer.name for layer in network.layers):
        raise NeuroDeployError("This network was not converted from this model: the layers differ.")
    return found


def _fits(population: Population, layer: Layer) -> bool:
    if layer.channels is None:
        return population.shape == layer.shape
    return population.shape[1:] == layer.shape[1:] and max(layer.channels) < population.shape[0]


def _is_one_for_one(lowered: LoweredModel, network: Network) -> bool:
    return len(lowered.populations) == len(network.layers) and all(
        map(_fits, lowered.populations, network.layers)
    )


def _lowered_for(graph: Graph, network: Network) -> LoweredModel:
    record = network.metadata.get("conversion", {})
    return lower(graph, record.get("relays", "fewest"), record.get("pools", "none"))


@plain_torch()
def lowered_like(graph: Graph, network: Network) -> tuple[LoweredModel, Network] | None:
    """A model whose values compare, one for one, with a network's mean spikes times their scale.

    That network is this one, with silent channels in place of the pruned ones.
    """
    lowered = _lowered_for(graph, network)
    shapes = {name: each.shape for name, each in _partners(lowered, network).items()}
    if not _is_one_for_one(lowered, network := with_all_channels(network, shapes)):
        return None
    pairs = zip(lowered.populations, network.layers, strict=True)
    centres = {each.name: layer.centre for each, layer in pairs if layer.centre.any()}
    return centred(lowered, {}, centres), network


class LayerActivations:
    """The source model's values at a network's layers, to compare with `Layer.values`."""

    @plain_torch()
    def __init__(self, graph: Graph, network: Network) -> None:
        self._model, self._layers = RateModel(_lowered_for(graph, network)), network.layers
        self._partners = _partners(self._model.lowered, network)

    @plain_torch()
    @torch.no_grad()
    def __call__(self, batch: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        values = self._model(batch)
        return {
            x.name: values[each.name].numpy()[:, slice(None) if x.channels is None else x.channels]
            for x in self._layers
            if (each := self._partners.get(x.name))
        }
