"""Takes channels out of a network, and puts silent ones in their place.

A depthwise kernel, a shortcut or a pool passes each channel on to its like, so the layers that
they join form a family that gains and loses channels together.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import networkx as nx
import numpy as np

from neurodeploy_sim.core.collective_neurons import Collective
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Route, wiring_shapes
from neurodeploy_sim.core.window import Shape

from .lowering.model import population_of


def _like_first(index: np.ndarray, channels: int, source: Shape) -> np.ndarray:
    """The route that does to every channel what `index` does to its first."""
    offsets = np.arange(channels, dtype=index.dtype).reshape(-1, 1, 1) * prod(source[1:])
    return np.where(index[0] < 0, -1, index[0] + offsets)


def _keeps_channels(connection: Connection, source: Shape) -> bool:
    stages = zip(connection.wiring, wiring_shapes(connection.wiring, source), strict=False)
    return all(
        np.array_equal(each.index, _like_first(each.index, shape[0], shape))
        for each, shape in stages
        if isinstance(each, Route)
    )


def is_depthwise(connection: Connection) -> bool:
    return connection.weights.weight.shape[:2] == (connection.weights.groups, 1)


def families(
    layers: Sequence[Any], shapes: Mapping[str, Shape], read: Iterable[str]
) -> list[set[str]]:
    """Those whose channels can go. `layers` may be populations too, and the host `read`s some."""
    ties = nx.empty_graph(list(shapes))
    fixed = {*read, *(shapes.keys() - {each.name for each in layers})}
    for layer in layers:
        if getattr(layer, "collective", None) or isinstance(
            getattr(layer, "neuron", 0), Collective
        ):
            fixed.add(layer.name)
        for each in layer.connections:
            if is_depthwise(each):
                ties.add_edge(each.source, layer.name)
            elif each.weights.groups > 1:
                fixed |= {each.source, layer.name}
            if not _keeps_channels(each, shapes[each.source]):
                fixed.add(each.source)
    return [family for family in nx.connected_components(ties) if not family & fixed]


def _picked(array: np.ndarray, picks: np.ndarray, axis: int, fill: int = 0) -> np.ndarray:
    picked = array.take(picks, axis)
    np.moveaxis(picked, axis, 0)[picks < 0] = fill
    return picked


def _with_channels(network: Network, picks: Mapping[str, np.ndarray]) -> tuple[Layer, ...]:
    """`picks` has, for whole families, each new channel's old number, or -1 for a silent one."""

    def rewired(each: Connection, target: str) -> Connection:
        conv, wiring = each.weights, list(each.wiring)
        weight = _picked(conv.weight, picks[target], 0) if target in picks else conv.weight
        if each.source in picks:
            shapes = wiring_shapes(each.wiring, network[each.source].shape)
            for place, stage in enumerate(wiring):
                if isinstance(stage, Route):
                    index = _like_first(stage.index, len(picks[each.source]), shapes[place])
                    wiring[place] = Route(index)
            if is_depthwise(each):
                conv = replace(conv, groups=len(weight))
            else:
                weight = _picked(weight, picks[each.source], 1)
        return replace(each, weights=replace(conv, weight=weight), wiring=tuple(wiring))

    def changed(layer: Layer) -> Layer:
        connections = tuple(rewired(each, layer.name) for each in layer.connections)
        if (own := picks.get(layer.name)) is None:
            return replace(layer, connections=connections)

        def by_channel(holder: object) -> dict[str, Any]:
            return {
                name: _picked(each, own, -3, fill=name == "scale")
                for name, each in vars(holder).items()
                if np.ndim(each) > 2 and each.shape[-3] == layer.shape[0]
            }

        neuron = replace(layer.neuron, **by_channel(layer.neuron))
        if neuron.pool:  # Its weights are ones, whatever it pools.
            connections[0].weights.weight[...] = 1
        parts: dict[str, Any] = {
            "shape": (len(own), *layer.shape[1:]),
            "channels": own if min(own) >= 0 else None,
        }
        return replace(layer, neuron=neuron, connections=connections, **parts | by_channel(layer))

    return tuple(map(changed, network.layers))


def without_unread_channels(network: Network) -> Network:
    """The outputs stay as they are, to the bit."""
    shapes = {each.name: each.shape for each in network.inputs + network.layers}
    picks: dict[str, np.ndarray] = {}
    for family in families(network.layers, shapes, network.tail.inputs):
        readers = (x for _, x in network.connections if x.source in family and not is_depthwise(x))
        read = np.any([each.weights.weight.any(axis=(0, 2, 3)) for each in readers], axis=0)
        # With one channel left, its readers would look depthwise.
        if 1 < read.sum() < read.size:
            picks |= dict.fromkeys(family, np.flatnonzero(read))
    return replace(network, layers=_with_channels(network, picks)) if picks else network


def with_all_channels(network: Network, shapes: Mapping[str, Shape]) -> Network:
    """The same function, with layers of the `shapes` that they had before they lost channels."""
    picks = {}
    for layer in network.layers:
        if layer.channels is not None and (shape := shapes.get(population_of(layer.name))):
            picks[layer.name] = np.full(shape[0], -1)
            picks[layer.name][layer.channels] = np.arange(layer.shape[0])
    return replace(network, layers=_with_channels(network, picks)) if picks else network
