"""The slow, obvious engine: every layer, every step, dense NumPy."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ..encoding import Drive
from ..errors import RangeError
from ..network import Layer, Network
from ..neurons import State
from . import Request, Trace

Emission = tuple[Layer, int, np.ndarray]
"""A layer, a step, and what the layer emits in it."""


class ReferenceEngine:
    batch_size = 8

    def __init__(self, network: Network) -> None:
        self.network = network
        self.dtype = np.int64 if network.is_integer else np.float64

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        schedule = self._phased if self.network.schedule == "phased" else self._streaming
        return tally(self.network, drives, request, schedule(drives, request.steps))

    def _streaming(self, drives: Sequence[Drive], steps: int) -> Iterator[Emission]:
        network = self.network
        states = {layer.name: self._rest(layer, drives) for layer in network.layers}
        longest = max(each.delay for _, each in network.connections)
        history: deque[dict[str, np.ndarray]] = deque(maxlen=longest + 1)
        for step in range(steps):
            history.appendleft({d.source.name: d.block(step, step + 1)[:, 0] for d in drives})
            for layer in network.layers:
                state = states[layer.name]
                layer.neuron.charge(state, self._currents(layer, history), step == 0)
                self._check(layer, state)
                history[0][layer.name] = layer.neuron.fire(state, step + 1)
                yield layer, step, history[0][layer.name]

    def _phased(self, drives: Sequence[Drive], steps: int) -> Iterator[Emission]:
        trains = [{d.source.name: d.block(t, t + 1)[:, 0] for d in drives} for t in range(steps)]
        for layer in self.network.layers:
            state = self._rest(layer, drives)
            silence = [np.zeros((), self.dtype)] * layer.neuron.ports
            if layer.spiking:
                for step, arriving in enumerate(trains):
                    layer.neuron.charge(state, self._currents(layer, [arriving]), step == 0)
            for step, sent in enumerate(trains):
                currents = silence if layer.spiking else self._currents(layer, [sent])
                layer.neuron.charge(state, currents, False)
                self._check(layer, state)
                sent[layer.name] = layer.neuron.fire(state, steps)
                yield layer, step, sent[layer.name]

    def _rest(self, layer: Layer, drives: Sequence[Drive]) -> State:
        return layer.neuron.rest(len(drives[0]), self.network.current_shape(layer), self.dtype)

    def _currents(self, layer: Layer, history: Sequence[dict[str, np.ndarray]]) -> list[np.ndarray]:
        """`history[n]` holds what was emitted n steps ago."""
        currents = list(layer.bias.astype(self.dtype))
        for each in layer.connections:
            if each.delay < len(history):
                arriving = each.apply(history[each.delay][each.source])
                currents[each.port] = currents[each.port] + arriving
        return currents

    def _check(self, layer: Layer, state: State) -> None:
        peak = max(np.abs(state[name]).max() for name in layer.neuron.variables)
        if self.network.is_integer and peak >= self.network.state_limit:
            raise RangeError(layer.name)


def tally(
    network: Network, drives: Sequence[Drive], request: Request, emissions: Iterator[Emission]
) -> Trace:
    """Sum up spike trains, wherever they come from. Each layer's steps arrive in order."""
    samples = len(drives[0])
    dtype = np.int64 if network.is_integer else np.float64

    def zeros(names: frozenset[str] | list[str]) -> dict[str, np.ndarray]:
        return {name: np.zeros((samples, *network[name].shape), dtype) for name in names}

    active = zeros([layer.name for layer in network.layers] + [d.source.name for d in drives])
    weighted, counts = zeros(request.weighted), zeros(request.counts)
    trains: dict[str, list[np.ndarray]] = {name: [] for name in request.spikes}
    for drive in drives:
        for step in range(1 if drive.still else request.steps):
            active[drive.source.name] += drive.block(step, step + 1)[:, 0] != 0
    for layer, step, emitted in emissions:
        if layer.spiking:
            active[layer.name] += emitted != 0
        if layer.name in weighted:
            weighted[layer.name] += request.readout[step] * emitted.astype(dtype)
        if layer.name in counts:
            counts[layer.name] += emitted
        if layer.name in trains:
            trains[layer.name].append(emitted)
    fired = [active[layer.name].sum(axis=(1, 2, 3)) for layer in network.layers]
    events = [
        (active[each.source] * each.fan_out(network[each.source].shape)).sum(axis=(1, 2, 3))
        for _, each in network.connections
    ]
    return Trace(
        fired=np.stack(fired, axis=1).astype(np.int64),
        events=np.stack(events, axis=1).astype(np.int64),
        weighted=weighted,
        counts=counts,
        spikes={name: np.stack(train, axis=1) for name, train in trains.items()},
    )
