"""A finished network's mean rates of real spikes, and their currents. Delays are left out."""

from collections.abc import Callable
from dataclasses import replace

import torch

from neurodeploy_sim.core.encoding import arrange
from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import drives_for, request_for
from neurodeploy_sim.core.synapses import Connection

from .lowering.rates import Values, channels_last, deliver


def input_rates(network: Network, batch: Batch) -> Values:
    """What each input sends in a step."""
    rates = {}
    for source, samples in zip(network.inputs, batch, strict=True):
        levels = torch.tensor(arrange(source, samples), dtype=torch.float32) / source.scale
        levels = levels.round() if network.is_integer or not source.on_host else levels
        rates[source.name] = channels_last(levels / (1 if source.on_host else source.full_rate))
    return rates


def layer_rates(network: Network, engine: Engine, batch: Batch, steps: int) -> Values:
    """What each layer sends in a step, averaged as the read-out is."""
    names = frozenset(layer.name for layer in network.layers)
    request = replace(request_for(network, steps), weighted=names)
    sums, total = engine.run(drives_for(network, batch), request).weighted, request.readout.sum()
    return {name: channels_last(torch.from_numpy(x).float() / total) for name, x in sums.items()}


def mantissas_of(connection: Connection) -> torch.Tensor:
    return torch.tensor(connection.weights.weight, dtype=torch.float32)


def layer_currents(
    layer: Layer,
    rates: Values,
    bias: torch.Tensor,
    mantissas: Callable[[Connection], torch.Tensor] = mantissas_of,
) -> list[torch.Tensor]:
    """At each port, with this bias and these weights."""
    currents = list(bias)
    for each in layer.connections:
        weight = mantissas(each) * 2.0**each.weights.exponent
        currents[each.port] = deliver(each, weight, rates[each.source]) + currents[each.port]
    return currents
