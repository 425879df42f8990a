"""What stock sigma-delta layers send before the first frame reaches them.

Lava cannot hold them back. Their biases act from its first step, while a frame takes a step for
each layer. So a network starts in the state in which that leaves it, on every back end.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from .layers import Layer
from .stock_neurons import StockSigmaDelta


def resting_current(layer: Layer, layers: Mapping[str, Layer]) -> np.ndarray:
    """The part of a settled layer's bias that its sources have sent it."""
    total = np.zeros((1, *layer.shape), np.int64)
    for each in layer.connections:
        if source := layers.get(each.source):
            resting = np.broadcast_to(getattr(source.neuron, "resting", 0), source.shape)
            total += each.apply(resting[None])
    return total


def _compact(values: np.ndarray) -> np.ndarray:
    """One value a channel, if they do not differ by place."""
    corner = values[..., :1, :1]
    return (corner if (values == corner).all() else values).astype(np.int32)


def settled(layers: Iterable[Layer]) -> Iterator[Layer]:
    """From layers that have their own biases, and have sent nothing."""
    done: dict[str, Layer] = {}
    trains: dict[str, np.ndarray] = {}
    for layer in layers:
        neuron = layer.neuron
        if isinstance(neuron, StockSigmaDelta):
            feeds = [x.apply(trains[x.source]) for x in layer.connections if x.source in trains]
            currents = np.zeros((1 + max(map(len, feeds), default=0), *layer.shape), np.int64)
            for each in feeds:
                currents[1 : 1 + len(each)] += each
            fresh = replace(neuron, reported=0 * neuron.reported[:1, :1, :1])
            state = fresh.rest(1, layer.shape, np.int64)
            potentials = currents.cumsum(axis=0) + layer.bias[0]
            train = np.concatenate([fresh.respond(state, [x[None]]) for x in potentials])
            trains[layer.name] = train
            reported, resting = map(_compact, (state["reported"][0], train.sum(axis=0)))
            neuron = replace(neuron, reported=reported, resting=resting)
        bias = _compact(layer.bias + resting_current(layer, done))
        done[layer.name] = replace(layer, neuron=neuron, bias=bias)
        yield done[layer.name]
