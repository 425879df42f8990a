"""The event-driven engine for the CPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import njit

from ...encoding import Drive
from ...errors import RangeError
from ...network import Layer, Network
from ...neurons import INPUT_GAIN, IntegrateAndFire
from ...synapses import Connection
from .. import Request, Trace
from ..reference import ReferenceEngine


@njit(cache=True, nogil=True)
def _scatter(spikes: Any, weight: Any, geometry: Any, out: Any) -> None:
    step_y, step_x, top, left, gap_y, gap_x = geometry
    active = np.empty(spikes.shape[3] + 1, np.uint32)
    total = np.empty(out.shape[3], np.int32)
    for t, y, x in np.ndindex(spikes.shape[:3]):
        count = 0
        for channel in range(spikes.shape[3]):
            active[count] = channel
            count += spikes[t, y, x, channel] != 0
        for ky, kx in np.ndindex(weight.shape[:2] if count else (0, 0)):
            row, column = y + top - ky * gap_y, x + left - kx * gap_x
            if step_y > 1 or step_x > 1:
                if row % step_y or column % step_x:
                    continue
                row, column = row // step_y, column // step_x
            if 0 <= row < out.shape[1] and 0 <= column < out.shape[2]:
                total = out[t, row, column]
                for k in range(count):
                    value, weights = spikes[t, y, x, active[k]], weight[ky, kx, active[k]]
                    for o in range(len(total)):
                        total[o] += np.int32(value) * np.int32(weights[o])


@njit(cache=True, nogil=True)
def _integrate(current: Any, potential: Any, threshold: int, out: Any) -> int:
    peak = 0
    for t in range(len(out)):
        for n in range(len(potential)):
            value = potential[n] + current[t, n]
            peak = max(peak, abs(value))
            out[t, n] = value > threshold
            potential[n] = value - threshold * (value > threshold)
    return peak


def _last(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, -3, -1)


def _first(x: np.ndarray) -> np.ndarray:
    return np.moveaxis(x, -1, -3)


class CpuEngine:
    batch_size = 32

    def __init__(self, network: Network, threads: int | None = None) -> None:
        self.network = network
        self._weights = {
            each: np.ascontiguousarray(each.weights.weight.transpose(2, 3, 1, 0))
            for _, each in network.connections
        }
        self._reach = [
            _last(each.fan_out(network[each.source].shape)).ravel()
            for _, each in network.connections
        ]

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        network = self.network
        delayed = any(each.delay for _, each in network.connections)
        if delayed or not network.is_integer or network.schedule == "phased":
            return ReferenceEngine(network).run(drives, request)
        traces = [
            self._sample([drive[n : n + 1] for drive in drives], request)
            for n in range(len(drives[0]))
        ]
        return Trace(
            np.stack([each.fired for each in traces]),
            np.stack([each.events for each in traces]),
            {name: np.stack([t.weighted[name] for t in traces]) for name in request.weighted},
            {name: np.stack([t.counts[name] for t in traces]) for name in request.counts},
            {name: np.stack([t.spikes[name] for t in traces]) for name in request.spikes},
        )

    def _sample(self, drives: Sequence[Drive], request: Request) -> Trace:
        network = self.network
        sent = {
            d.source.name: _last(d.block(0, 1 if d.still else request.steps)[0]) for d in drives
        }
        for layer in network.layers:
            sent[layer.name] = self._layer(layer, sent, request.steps)
        active = {name: (train != 0).sum(0, np.int32).ravel() for name, train in sent.items()}
        pairs = zip(network.connections, self._reach, strict=True)
        readout = request.readout.astype(np.int32)
        return Trace(
            np.array([active[each.name].sum() * each.spiking for each in network.layers]),
            np.array([active[each.source] @ reach for (_, each), reach in pairs]),
            {name: _first(np.einsum("t,t...", readout, sent[name])) for name in request.weighted},
            {name: _first(sent[name].sum(0)) for name in request.counts},
            {name: _first(sent[name]) for name in request.spikes},
        )

    def _current(self, connection: Connection, spikes: np.ndarray) -> np.ndarray:
        conv, window = connection.weights, connection.weights.window
        for stage in connection.wiring:
            spikes = _last(stage.apply(_first(spikes)))
        if conv.is_diagonal and conv.exponent >= 0:
            return spikes * (conv.weight.ravel().astype(np.int32) << conv.exponent)
        if conv.groups > 1:
            return _last(conv.apply(_first(spikes))).astype(np.int32)
        size = window.output_size(*spikes.shape[1:3])
        out = np.zeros((len(spikes), *size, len(conv.weight)), np.int32)
        geometry = (*window.stride, *window.padding[::2], *window.dilation)
        _scatter(np.ascontiguousarray(spikes), self._weights[connection], geometry, out)
        return out << conv.exponent if conv.exponent >= 0 else out >> -conv.exponent

    def _layer(self, layer: Layer, sent: dict[str, np.ndarray], steps: int) -> np.ndarray:
        neuron, shape = layer.neuron, self.network.current_shape(layer)
        currents = np.empty((neuron.ports, steps, *shape[1:], shape[0]), np.int32)
        currents[...] = _last(layer.bias)[:, None]
        for each in layer.connections:
            currents[each.port] += self._current(each, sent[each.source])
        out = np.empty(
            (steps, *layer.shape[1:], layer.shape[0]), np.int8 if layer.spiking else np.int64
        )
        if (
            type(neuron) is IntegrateAndFire
            and neuron.reset == "subtract"
            and not (neuron.decay or neuron.refractory)
        ):
            start = _last(np.broadcast_to(neuron.initial, shape)).astype(np.int32).flatten()
            flat = currents.reshape(steps, -1), start, int(neuron.threshold), out.reshape(steps, -1)
            if _integrate(*flat) * INPUT_GAIN >= self.network.state_limit:
                raise RangeError(layer.name)
            return out
        rest = neuron.rest(1, shape, np.int64)
        state = {name: _first(_last(value).copy()) for name, value in rest.items()}
        for step in range(steps):
            neuron.charge(state, list(_first(currents[:, step : step + 1])), step == 0)
            if max(np.abs(state[v]).max() for v in neuron.variables) >= self.network.state_limit:
                raise RangeError(layer.name)
            out[step] = _last(neuron.fire(state, step + 1))[0]
        return out
