"""Where quantising lost most, and what would help."""

import numpy as np

from neurodeploy.tasks.held_out import output_error
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.imported_neurons import GeneralLIF, as_two_stages
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network

from .fitting import run
from .layers import Scaling
from .samples import Samples

ROUGH_LEAK = 0.02
EXTREME_WEIGHT = 100
"""In thresholds."""


def costliest_layer(source: Network, network: Network, samples: Samples) -> Layer:
    """The source's layer whose spike counts are furthest off, beyond those that it receives."""
    actual, wanted = (run(each, samples, record=True).spike_counts for each in (network, source))
    errors = {
        ours.name: output_error(
            [ours.values(actual[ours.name], 1)], [theirs.values(wanted[ours.name], 1)]
        )
        for ours, theirs in zip(network.layers, source.layers, strict=True)
        if ours.spiking
    }
    own = own_errors(source, errors)
    return max(source.layers, key=lambda layer: own[layer.name])


def own_errors(network: Network, errors: dict[str, float]) -> dict[str, float]:
    """Each layer's error, beyond the greatest of those that it receives."""
    own = {}
    for layer in network.layers:
        sources = {each.source for each in layer.connections} - {layer.name}
        received = max((errors.get(each, 0) for each in sources), default=0)
        own[layer.name] = max(errors.get(layer.name, 0) - received, 0)
    return own


def remedy(source: Network, layer: Layer, closer: Scaling | None) -> str:
    stages = as_two_stages(layer.neuron)
    decays = np.append(stages.current_decay, stages.decay) if stages else np.zeros(0)
    decays = decays * (not isinstance(stages, GeneralLIF))
    if (rough := decays[np.abs(np.rint(decays) - decays) > ROUGH_LEAK * decays]).size:
        return (
            f"Its time constant of {DECAY_UNIT / rough.min():,.0f} steps is too long for a leak of "
            "12 bits: train with a longer step, or with no leak."
        ) + ' scaling="fine" has 22, but needs microcode.' * hasattr(stages, "threshold")
    if closer:
        cost = "does not fit NetX" if closer == "weight" else "needs microcode"
        cost += " and two synapses a weight" * (closer == "fine")
        return f'scaling="{closer}" (--scaling) is finer, but {cost}.'
    weights = (each.weights.weight for each in layer.connections if not source.on_host(each))
    greatest = max(np.abs(each).max() for each in (layer.bias, *weights))
    threshold = np.abs(getattr(layer.neuron, "threshold", 0)).mean()
    if greatest > EXTREME_WEIGHT * threshold > 0:
        return (
            f"A weight or bias of {greatest / threshold:,.0f} times its threshold leaves the "
            "others too few bits: clip it."
        )
    return "Train with smaller weights, or with noise, so that rounding moves fewer spikes."
