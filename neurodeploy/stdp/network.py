"""Learnt weights as an ordinary spiking network, whose output is the feature vector."""

from collections.abc import Sequence
from dataclasses import asdict
from math import ceil, floor, inf, prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import INPUT_GAIN
from neurodeploy_sim.core.graph import Add, Affine, Function, Gather, Graph, Node, Reshape
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import STATE_LIMIT, IntegrateAndFire, MaxPool, Neuron, Readout
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Shape, Window

from .presets import Coding, Stage


def weight_levels(weights: np.ndarray, threshold: float) -> int:
    """The integer for a weight of 1: as large as 8 bits and a potential's range allow."""
    fan_in = weights[0].size
    if threshold == inf:
        room = (STATE_LIMIT - 1) // fan_in
    else:
        room = (STATE_LIMIT - 1) // (INPUT_GAIN * (fan_in + ceil(threshold)))
    if not room:
        raise NeuroDeployError(
            f"{fan_in:,} synapses a neuron and threshold {threshold:g} exceed the chip's range."
        )
    return min(room, 127)


def integer_weights(weights: np.ndarray, threshold: float) -> np.ndarray:
    return np.rint(weights * np.float32(weight_levels(weights, threshold))).astype(np.int8)


def integer_threshold(weights: np.ndarray, threshold: float) -> int:
    return floor(threshold * weight_levels(weights, threshold))


def _layer(name: str, source: Input | Layer, conv: Conv, neuron: Neuron, scale: int) -> Layer:
    shape = neuron.output_shape(conv.output_shape(source.shape))
    bias = np.zeros((1, shape[0], 1, 1), np.int32)
    scales = np.full((shape[0], 1, 1), scale, np.float32)
    return Layer(name, shape, neuron, (Connection(source.name, conv),), bias, scales)


def _pool_window(stage: Stage, shape: Shape) -> Window:
    side = stage.pool or shape[1]
    return Window((side, side), (side, side))


def _greatest_potentials(layer: Layer, window: Window, levels: int) -> Graph:
    """Max pooling on the host, as rounds of max(a, b) = a + relu(b - a): exact for integers."""
    nodes: list[Node] = []

    def add(op: Any, shape: tuple[int, ...], *inputs: str) -> str:
        nodes.append(Node(f"pool{len(nodes)}", op, inputs, shape))
        return nodes[-1].name

    def times(factor: float) -> Affine:
        return Affine(np.array(factor, np.float32), np.array(0, np.float32))

    places = np.arange(prod(layer.shape)).reshape(layer.shape)
    rivals, last = np.array([tap.ravel() for tap in window.taps(places)]), layer.name
    while len(rivals) > 1:
        half = (len(rivals) + 1) // 2
        shape = rivals[:half].shape
        a, b = (add(Gather(part), shape, last) for part in (rivals[:half], rivals[-half:]))
        lead = add(Add(), shape, b, add(times(-1), shape, a))
        last = add(Add(), shape, a, add(Function("relu"), shape, lead))
        rivals = np.arange(prod(shape)).reshape(shape)
    flat = (rivals.size,)
    features = add(times(1 / levels), flat, add(Reshape(flat), flat, last))
    return Graph({layer.name: layer.shape}, tuple(nodes), (features,))


def build_network(
    source: Input, coding: Coding, stages: Sequence[Stage], weights: Sequence[np.ndarray]
) -> Network:
    """If the last stage never fires, the output is the greatest final potential in each pool.

    Otherwise it is how early each pool fires: `steps` for the first step, 1 for the last, 0 never.
    """
    steps = coding.steps
    earliness = tuple(range(steps, 0, -1))
    metadata = {"stdp": asdict(coding)}
    layers: list[Layer] = []
    for number, (stage, learnt) in enumerate(zip(stages, weights, strict=True), 1):
        before = layers[-1] if layers else source
        conv = Conv(integer_weights(learnt, stage.threshold), stage.window)
        window = _pool_window(stage, conv.output_shape(before.shape))
        if stage.threshold == inf:
            last = _layer(f"S{number}", before, conv, Readout(), steps)
            tail = _greatest_potentials(last, window, weight_levels(learnt, inf))
            return Network((source,), (*layers, last), tail, steps, steps, metadata=metadata)
        threshold = integer_threshold(learnt, stage.threshold)
        fires_once = IntegrateAndFire(threshold, "zero", refractory=steps)
        layers.append(_layer(f"S{number}", before, conv, fires_once, steps))
        # The greatest count in a window of fire-once neurons rises once: at its first spike.
        relay = Conv(np.ones((stage.maps, 1, 1, 1), np.int8), groups=stage.maps)
        layers.append(
            _layer(f"C{number}", layers[-1], relay, MaxPool(0, 1, window), sum(earliness))
        )
    last, flat = layers[-1], (prod(layers[-1].shape),)
    flatten = Node("features", Reshape(flat), (last.name,), flat)
    tail = Graph({last.name: last.shape}, (flatten,), (flatten.name,))
    return Network(
        (source,), tuple(layers), tail, steps, steps, readout=earliness, metadata=metadata
    )
