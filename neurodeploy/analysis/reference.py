"""The source model that a spiking network is compared with."""

from typing import TYPE_CHECKING, Any

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import Batch

from .decisions import output_shapes

if TYPE_CHECKING:
    from ..ann.source import SourceModel


def open_reference(model: Any, network: Network) -> "SourceModel":
    """Open the model, and check that the network could have come from it."""
    from ..ann.source import open_model

    shapes = [source.source_shape for source in network.inputs]
    source = open_model(model, tuple(np.zeros((1, *shape), np.float32) for shape in shapes))
    outputs = output_shapes(network.tail)
    if (source.input_shapes, source.output_shapes) != (shapes, outputs):
        raise NeuroDeployError(
            f"The model maps {source.input_shapes} to {source.output_shapes}, but the spiking "
            f"network maps {shapes} to {outputs}. Pass the model that it was converted from."
        )
    return source


def require_still(network: Network, inputs: Batch) -> Batch:
    for source, samples in zip(network.inputs, inputs, strict=True):
        if samples.shape[1:] != source.source_shape:
            raise NeuroDeployError(
                f"The inputs have shape {samples.shape}, with a time axis that the source model "
                "does not take. Pass samples without one to compare the two."
            )
    return inputs
