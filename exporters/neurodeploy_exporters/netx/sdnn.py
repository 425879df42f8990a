"""What differs for a sigma-delta network: a step is a frame, and nothing is ever reset."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.settling import resting_current, settled
from neurodeploy_sim.core.simulation import input_batches

from ..lava.spiking_network.host import as_frames


def own_bias(network: Network, layer: Layer) -> np.ndarray:
    """Without what its sources send before the first frame, which the loader's do by themselves."""
    return layer.bias - resting_current(layer, {each.name: each for each in network.layers})


def is_settled(network: Network) -> bool:
    """Whether the network starts where the loader's will be when the first frame arrives."""
    again = settled(replace(each, bias=own_bias(network, each)) for each in network.layers)
    return all(
        np.all(getattr(ours.neuron, name, 0) == getattr(theirs.neuron, name, 0))
        for ours, theirs in zip(network.layers, again, strict=True)
        for name in ("reported", "resting")
    )


def first_clip(network: Network, inputs: Any) -> np.ndarray:
    """With the clip's axis. Stills are taken for the frames of one."""
    (samples,) = next(input_batches(network, inputs, 1 << 30))
    return samples[:1] if samples.ndim > len(network.inputs[0].source_shape) + 1 else samples[None]


def changes(network: Network, clip: np.ndarray) -> np.ndarray:
    """What the input sends in each frame."""
    return as_frames(network, [encode(network.inputs[0], clip)])[0].values[:, 0]
