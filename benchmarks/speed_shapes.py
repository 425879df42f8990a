"""Other shapes of layer and kinds of spike, against dense PyTorch.

PyTorch runs only the convolutions, in float32 with channels last, with many steps in a batch.
Our time includes the neurons too.
"""

from dataclasses import replace
from itertools import pairwise
from math import prod

import numpy as np
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import Curve, IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Conv, Route, wiring_shapes
from neurodeploy_sim.core.window import Window

from .models import DATA
from .speed_tools import ours, seconds
from .speed_twin import Synapses, channels_last

STEPS, FULL_RATE = 32, 256
BATCH_VALUES = 1 << 21
"""With larger batches PyTorch would spend its time waiting for fresh memory."""

DENSITIES = (0.02, 0.1, 0.3, 0.5, 1.0)
"""Half is the worst for the engine, which lists the silent inputs where they are fewer."""

KINDS = ("binary", "signed", "graded", "phased", "float")
SAME = Window((3, 3), padding=(1, 1, 1, 1))
LAYERS = {
    "3 x 3, 16 to 16": ((16, 56, 56), 16, SAME, 1),
    "3 x 3, 96 to 96": ((96, 20, 20), 96, SAME, 1),
    "3 x 3, 512 to 1024": ((512, 5, 5), 1024, SAME, 1),
    "1 x 1, 24 to 144": ((24, 56, 56), 144, Window(), 1),
    "1 x 1, 144 to 24": ((144, 56, 56), 24, Window(), 1),
    "1 x 1, 960 to 160": ((960, 7, 7), 160, Window(), 1),
    "depthwise 3 x 3, 144": ((144, 28, 28), 144, SAME, 144),
    "32 groups, 256 to 256": ((256, 14, 14), 256, SAME, 32),
    "Conv1d 5, 64 to 64": ((64, 1, 1000), 64, Window((1, 5), padding=(0, 0, 2, 2)), 1),
    "dense, 2048 to 1024": ((2048, 1, 1), 1024, Window(), 1),
}


def dense_pytorch(network, layers):
    """A function that runs these layers' convolutions on one sample's steps."""
    work = []
    for connection in (each for layer in layers for each in layer.connections):
        if not network.on_host(connection) and not connection.weights.is_diagonal:
            shape = wiring_shapes(connection.wiring, network[connection.source].shape)[-1]
            values = max(prod(shape), prod(connection.weights.output_shape(shape)))
            x = channels_last(torch.rand(network.steps, *shape))
            synapses = Synapses(connection)
            work += [(synapses, part) for part in x.split(max(BATCH_VALUES // values, 1))]

    @torch.no_grad()
    def run():
        for synapses, x in work:
            if x.shape[2:] == synapses.window.kernel == (1, 1) and synapses.groups == 1:
                x.flatten(1) @ synapses.weight.flatten(1).T
            else:
                synapses.convolve(x)

    return run


def _firing(shape, kind, density, rng):
    """A layer whose neurons fire at rates of their own, driven by their bias."""
    rates = rng.beta(density / (1.001 - density), 1, shape) * FULL_RATE
    start = rng.integers(0, FULL_RATE, shape, np.int32)
    neuron = IntegrateAndFire(FULL_RATE, initial=start + 1)
    if kind in ("signed", "graded"):
        rates *= rng.choice([-1, 1], shape)
        one, none = np.ones((1, 1, 1), np.int32), np.zeros((0, 1, 1, 1), np.int32)
        high = 1 if kind == "signed" else 7
        neuron = Curve(-high, high, 8, start, 0 * one, one, none, none)
    idle = Connection("input", Conv(np.zeros((shape[0], 1, 1, 1), np.int8)))
    bias = np.rint(rates).astype(np.int32)[None]
    return Layer("source", shape, neuron, (idle,), bias, np.ones((shape[0], 1, 1)))


def _layer(name, neuron, connection, source):
    shape = connection.output_shape(source.shape)
    bias = np.zeros((1, shape[0], 1, 1), np.int32)
    return Layer(name, shape, neuron, (connection,), bias, np.ones((shape[0], 1, 1)))


def _network(layers, kind):
    corner = Route(np.zeros((1, 1, 1), np.int32))
    tap = Connection(layers[-1].name, Conv(np.ones((1, 1, 1, 1), np.int8)), (corner,))
    layers = [*layers, _layer("output", Readout(), tap, layers[-1])]
    for number, layer in enumerate(layers if kind == "float" else ()):
        (connection,) = layer.connections
        conv = replace(connection.weights, weight=connection.weights.weight.astype(np.float32))
        connections = (replace(connection, weights=conv),)
        layers[number] = replace(layer, connections=connections, bias=layer.bias.astype(np.float32))
    shape = (1, *layers[0].shape[1:])
    tail = Graph({"output": (1, 1, 1)}, (), ("output",))
    schedule = "phased" if kind == "phased" else "streaming"
    return Network((Input("input", shape, shape),), tuple(layers), tail, STEPS, STEPS, schedule)


def layer_networks(name, kind, density):
    """A network with the layer, and one with only what feeds it."""
    shape, outputs, window, groups = LAYERS[name]
    rng = np.random.default_rng(0)
    source = _firing(shape, kind, density, rng)
    weight = rng.integers(-4, 5, (outputs, shape[0] // groups, *window.kernel), np.int8)
    connection = Connection("source", Conv(weight, window, groups))
    layer = _layer("layer", IntegrateAndFire(100), connection, source)
    return _network([source, layer], kind), _network([source], kind)


def layers(options):
    rows = []
    densities = DENSITIES[1::3] if options.quick else DENSITIES
    for name in list(LAYERS)[:: 3 if options.quick else 1]:
        for kind in KINDS:
            ratios = []
            for density in densities:
                whole, feeder = layer_networks(name, kind, density)
                inputs = np.zeros((2 * options.threads, *whole.inputs[0].shape), np.float32)
                timed = [ours(each, inputs, options.threads) for each in (whole, feeder)]
                timed.append(dense_pytorch(whole, [whole["layer"]]))
                both, fed, dense = seconds(timed, 0.06, options.clock)
                ratios.append(dense * len(inputs) / (both - fed))
            rows.append((name, kind, dense, *ratios))
    columns = [Column("Layer"), Column("Spikes"), Column("PyTorch", "s")]
    columns += [Column(f"{each:.0%} active", ".1f") for each in densities]
    return Table(f"Speed-up of one layer over dense PyTorch, {STEPS} steps", columns, rows)


def _unit(inputs, outputs, kernel=1, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)
    return conv, nn.BatchNorm2d(outputs, momentum=1.0), nn.ReLU()


def _mobilenet():
    """MobileNet v1 at half width."""
    widths = [16, 32, 64, 64, 128, 128, *[256] * 6, 512, 512]
    parts = [*_unit(3, 16, 3, 2)]
    for inputs, outputs in pairwise(widths):
        stride = 2 if outputs > inputs > 16 else 1
        parts += [*_unit(inputs, inputs, 3, stride, inputs), *_unit(inputs, outputs)]
    return nn.Sequential(*parts, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def _mlp():
    hidden = [each for n in (784, 1024, 1024) for each in (nn.Linear(n, 1024), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(1024, 10))


def _conv1d():
    parts = []
    for inputs, outputs in ((12, 32), (32, 64), (64, 128), (128, 128)):
        parts += [nn.Conv1d(inputs, outputs, 7, padding=3), nn.ReLU(), nn.MaxPool1d(2)]
    return nn.Sequential(*parts, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(128, 5))


def convert_model(build, inputs):
    torch.manual_seed(0)
    model = build()
    if isinstance(model, nn.Module):
        for weight in model.parameters():
            if weight.ndim > 1:
                nn.init.kaiming_normal_(weight)
        model(torch.from_numpy(inputs))  # Sets the batch norms' statistics.
    return nd.convert(model, inputs, steps=STEPS, method="quick")


MODELS = {
    "MLP": (_mlp, (784,)),
    "Conv1d": (_conv1d, (12, 2000)),
    "MobileNet": (_mobilenet, (3, 128, 128)),
    "YOLO-Fastest-XL": (lambda: DATA / "yolo_fastest" / "yolo-fastest-1.1-xl.cfg", (3, 320, 320)),
}


def whole_models(options):
    rows = []
    for name, (build, shape) in list(MODELS.items())[: 3 if options.quick else None]:
        inputs = np.random.default_rng(0).random((4, *shape), np.float32)
        network = convert_model(build, inputs)
        neurons = sum(np.prod(layer.shape) for layer in network.layers)
        density = ours(network, inputs, options.threads)().fired.sum(1).mean() / neurons / STEPS
        timed = ours(network, inputs, options.threads), dense_pytorch(network, network.layers)
        batch, dense = seconds(timed, options.budget, options.clock)
        rows.append((name, density, batch / len(inputs), dense, dense * len(inputs) / batch))
    columns = [Column("Model"), Column("Active", ".0%"), Column("NeuroDeploy", "s")]
    columns += [Column("Dense PyTorch", "s"), Column("Speed-up", ".1f")]
    return Table(f"Time a sample, {STEPS} steps, on noise", columns, rows)
