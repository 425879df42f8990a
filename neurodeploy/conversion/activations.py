"""The source model, laid out as a network that was converted from it."""

from collections.abc import Sequence

import numpy as np
import torch

from neurodeploy.ann.defaults import plain_torch
from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.graph import Graph
from neurodeploy_sim.network import Network

from .centres import centred
from .lowering import lower
from .plan import Plan
from .rates import RateModel


@plain_torch()
def plan_of(graph: Graph, network: Network) -> Plan:
    """A plan whose values compare with the layers' mean spikes times their scale.

    They pair up by place, not by name: an ONNX export names the same layers otherwise.
    """
    plan = lower(graph, network.metadata.get("conversion", {}).get("pools", "folded"))
    if [each.shape for each in plan.populations] != [layer.shape for layer in network.layers]:
        raise NeuroDeployError("This network was not converted from this model: the layers differ.")
    pairs = zip(plan.populations, network.layers, strict=True)
    centres = {each.name: layer.centre for each, layer in pairs if layer.centre.any()}
    return centred(plan, {}, centres)


class LayerActivations:
    """The source model's values at a network's layers, to compare with `Layer.values`."""

    def __init__(self, graph: Graph, network: Network) -> None:
        self._layers, self._model = network.layers, RateModel(plan_of(graph, network))

    @plain_torch()
    @torch.no_grad()
    def __call__(self, batch: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        pairs = zip(self._layers, self._model(batch).values(), strict=True)
        return {layer.name: value.numpy() + layer.centre for layer, value in pairs}
