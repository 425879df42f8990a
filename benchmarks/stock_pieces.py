"""Checks a deep stock network in Lava, a few dozen layers at a time.

Each of Lava's processes takes about 30 MB, and a detector has over 600. A piece is fed the numbers
that the layers before it sent on the CPU engine, which the pieces before have checked.
"""

from contextlib import closing

import numpy as np

import neurodeploy as nd
from neurodeploy_exporters.lava import LavaEngine
from neurodeploy_sim.core.frame_neurons import Total
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import join_runs, run_batches
from neurodeploy_sim.core.stock_neurons import Adder
from neurodeploy_sim.core.synapses import Connection, Conv

LAYERS = 34


def copy_of(layer, name, source, neuron):
    channels = layer.shape[0]
    ones = Connection(source, Conv(np.ones((channels, 1, 1, 1), np.int8), groups=channels))
    bias = np.zeros((1, channels, 1, 1), np.int32)
    return Layer(name, layer.shape, neuron, (ones,), bias, layer.scale)


def piece(snn, layers, images, spikes):
    """A network of these layers, and its inputs."""
    read = {each.source for layer in layers for each in layer.connections}
    inputs = {each: images for each in snn.inputs if each.name in read}
    earlier = [each for each in snn.layers if each.name in read and each not in layers]
    for each in earlier:
        inputs[Input(f"{each.name} sent", each.shape, each.shape)] = spikes[each.name][:, 0]
    relays = [
        copy_of(x, x.name, f"{x.name} sent", Adder(False, False, *x.spike_range, 0))
        for x in earlier
    ]
    last = next(each for each in reversed(layers) if each.spiking)
    end = copy_of(last, "end", last.name, Total(False))
    tail = Graph({"end": end.shape}, (), ("end",))
    network = Network(tuple(inputs), (*relays, *layers, end), tail, 1, 1, "framed")
    return network, tuple(each.astype(np.float32) for each in inputs.values())


def check(snn, images):
    run, differing = nd.simulate(snn, images, "cpu", record="spikes"), []
    for start in range(0, len(snn.layers), LAYERS):
        layers = snn.layers[start : start + LAYERS]
        network, inputs = piece(snn, layers, images, run.spikes)
        with closing(LavaEngine(network)) as engine:
            found = join_runs(run_batches(network, engine, inputs, record="spikes")).spikes
        names = [each.name for each in layers if each.spiking]
        differing += [x for x in names if not np.array_equal(found[x], run.spikes[x])]
        print(f"Layers {start + 1} to {start + len(layers)}: {len(differing)} differ", flush=True)
    return f"{len(differing)} layers differ, in {int(run.fired.sum()):,} spikes"
