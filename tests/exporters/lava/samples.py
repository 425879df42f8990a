"""Small networks built by hand, for what the random ones rarely hold."""

import numpy as np

from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Conv, SumPool
from neurodeploy_sim.core.window import Window

SAME = Window((3, 3), padding=(1, 1, 1, 1))


def weights(*shape, seed=0, **options):
    return Conv(np.random.default_rng(seed).integers(-110, 128, shape, np.int8), **options)


def layer(name, shape, neuron, *connections, bias=300):
    biases = np.random.default_rng(len(name)).integers(
        -bias, bias + 1, (1, shape[0], 1, 1), np.int32
    )
    return Layer(name, shape, neuron, connections, biases, np.ones((shape[0], 1, 1), np.float32))


def network_of(shape, *layers, steps=8, schedule="streaming"):
    last = layers[-1]
    tail = Graph({last.name: last.shape}, (), (last.name,))
    source = Input("x", shape, shape, scale=1 / 255, limit=2047)
    return Network((source,), layers, tail, steps, 4 * steps, schedule)


def residual(schedule="streaming"):
    """Both kinds of shortcut, a pool and a dense layer, under names that are no identifiers."""
    neuron = IntegrateAndFire(992, initial=np.full((1, 1, 1), 496, np.int32))
    channels = 4
    shape, first, second = (channels, 4, 6), "a'\"); exit() #", "/b\n"

    def conv(seed, inputs=channels, exponent=1):
        return weights(channels, inputs, 3, 3, seed=seed, window=SAME, exponent=exponent)

    pool = (SumPool(Window((2, 2), (2, 2))),)
    dense = weights(5, channels, 2, 3, window=Window((2, 3)), exponent=1)
    identity = Connection(first, weights(channels, 1, 1, 1, groups=channels, exponent=3))
    projection = Connection(first, weights(channels, channels, 1, 1, exponent=2))
    return network_of(
        (2, 4, 6),
        layer(first, shape, neuron, Connection("x", conv(1, 2, -5))),
        layer(second, shape, neuron, Connection(first, conv(2))),
        layer("sum", shape, neuron, Connection(second, conv(3)), identity, projection),
        layer("out", (5, 1, 1), Readout(), Connection("sum", dense, pool)),
        schedule=schedule,
    )


def draining(neuron, schedule="streaming"):
    """Its second layer leaves the range if the first fires in every step."""
    gain = Conv(np.full((1, 1, 1, 1), 127, np.int8), exponent=-2)
    drain = Conv(np.full((1, 1, 1, 1), -128, np.int8), exponent=8)
    if not isinstance(neuron, IntegrateAndFire):
        drain = Conv(drain.weight, exponent=14)
    return network_of(
        (1, 1, 1),
        layer("first", (1, 1, 1), IntegrateAndFire(4096), Connection("x", gain), bias=0),
        layer("drained", (1, 1, 1), neuron, Connection("first", drain), bias=0),
        schedule=schedule,
    )
