"""Networks and chips small enough to count by hand."""

from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.hardware import load_chip

TO_ZERO = IntegrateAndFire(1, "zero")
SAME = Window((3, 3), padding=(1, 1, 1, 1))


def loihi1(**changes):
    return replace(load_chip("loihi1"), **changes)


def ones(outputs, inputs, window=None, groups=1):
    window = window or Window()
    return Conv(np.ones((outputs, inputs // groups, *window.kernel), np.int8), window, groups)


def chain(shape, *convs, neuron=TO_ZERO, wiring=(), loop=None):
    """Layers "a", "b", ... behind an input of spikes. The last gets `wiring` and feeds `loop`."""
    source = Input("input", shape, shape, limit=1)
    layers = [source]
    for name, conv in zip("abcdef", convs, strict=False):
        last = len(layers) == len(convs)
        connections = [Connection(layers[-1].name, conv, wiring if last else ())]
        shape = neuron.output_shape(connections[0].output_shape(shape))
        connections += [Connection(name, loop, delay=1)] if loop and last else []
        bias, scale = np.zeros((1, shape[0], 1, 1), np.int32), np.ones((shape[0], 1, 1), np.float32)
        layers.append(Layer(name, shape, neuron, tuple(connections), bias, scale))
    return Network((source,), tuple(layers[1:]), Graph({name: shape}, (), (name,)), 4, 4)
