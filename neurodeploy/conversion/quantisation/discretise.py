"""From a calibration and parameters to a network in the chip's integers. It changes neither."""

from functools import partial

import torch

from neurodeploy_sim.core.network import Network

from ..calibration.calibrate import Calibration
from .frame_layers import FrameLayerBuilder
from .layers import LayerBuilder
from .loops import looped_layers
from .parameters import Parameters
from .stock_layers import StockLayerBuilder
from .stock_streams import StockStreamBuilder


@torch.no_grad()
def discretise(calibration: Calibration, parameters: Parameters) -> Network:
    lowered, settings = calibration.lowered, parameters.settings
    stock = StockStreamBuilder if settings.remembers else StockLayerBuilder
    framed = stock if settings.stock else FrameLayerBuilder
    start = partial(framed if settings.framed else LayerBuilder, calibration)
    if lowered.pasts:
        layers = looped_layers(start, parameters)
    else:
        layers = start(parameters).layers(lowered.populations)
    network = partial(
        Network,
        parameters.inputs,
        layers,
        lowered.tail,
        formats=settings.formats.for_schedule(settings.schedule),
    )
    if settings.framed:
        steps = max(getattr(layer.neuron, "steps", 1) for layer in layers)
        return network(steps, steps, "framed")
    return network(settings.steps, settings.longest_run, settings.schedule, parameters.readout)
