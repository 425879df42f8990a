"""Builds the layers of a recurrent network, in which some read a layer that comes later."""

from collections.abc import Callable

import numpy as np
import torch

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.frame_neurons import Sender
from neurodeploy_sim.core.layers import Layer

from .layers import LayerBuilder
from .parameters import Parameters

ATTEMPTS, MARGIN = 12, 1.25


def _stand_in(parameters: Parameters, name: str) -> Layer:
    """What its readers need to know of a layer that is not built yet."""
    high, none = parameters.greatest[name], np.zeros(0)
    weighted = parameters.codes[name].form == "weighted"
    sender = Sender(parameters.settings.remembers, weighted, -high, high, 0)
    return Layer(name, parameters.model.lowered.shapes[name], sender, (), none, none)


def looped_layers(
    start: Callable[[Parameters], LayerBuilder], parameters: Parameters
) -> tuple[Layer, ...]:
    """The chip's range may raise a layer's scales after others have read them. Then start again."""
    parameters, lowered = parameters.copy(), parameters.model.lowered
    for _ in range(ATTEMPTS):
        builder = start(parameters)
        assumed = {name: parameters.scales[name] for name, _ in lowered.pasts}
        builder.scales |= assumed
        builder.sources |= {name: _stand_in(parameters, name) for name in assumed}
        layers = builder.layers(lowered.populations)
        raised = [name for name, own in assumed.items() if not own.equal(builder.scales[name])]
        if not raised:
            return layers
        for name in raised:
            old, new = assumed[name], builder.scales[name]
            parameters.scales.set(name, torch.where(new > old, MARGIN * new, old))
    raise NeuroDeployError(
        f"The state in layer '{raised[0]}' does not fit the chip's range. Check that it stays "
        "bounded on the calibration data."
    )
