"""The slow, obvious engine: every layer, every step, dense NumPy."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Engine, Request, Running, Trace
from neurodeploy_sim.core.errors import RangeError
from neurodeploy_sim.core.frame_neurons import FrameNeuron, take_in
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import State

Emission = tuple[Layer, int, np.ndarray]
"""A layer, a step, and what the layer emits in it."""


class ReferenceEngine(Engine):
    batch_size = 8

    def __init__(self, network: Network) -> None:
        self.network = network

    def start(self, drives: Sequence[Drive], request: Request) -> Running:
        return _Running(self.network, drives, request)


class _Running:
    def __init__(self, network: Network, drives: Sequence[Drive], request: Request) -> None:
        self.network, self.drives, self.elapsed = network, drives, 0
        self.dtype = np.int64 if network.is_integer else np.float64
        self.states = {layer.name: self._rest(layer, drives) for layer in network.layers}
        longest = max(each.delay for _, each in network.connections)
        self.history: deque[dict[str, np.ndarray]] = deque(maxlen=longest + 1)
        self.tally = Tally(network, len(drives[0]), request)

    def advance(self, steps: int) -> Trace:
        span = range(self.elapsed, self.elapsed + steps)
        self.elapsed += steps
        schedule = getattr(self, f"_{self.network.schedule}")
        return self.tally.add(self.drives, span, schedule(self.drives, span))

    def next_frame(self, drives: Sequence[Drive]) -> None:
        self.drives, self.elapsed = drives, 0
        self.tally.next_frame()

    def keep(self, samples: np.ndarray) -> None:
        self.drives = [drive[samples] for drive in self.drives]
        for arrays in (*self.states.values(), *self.history, *self.tally.sums, *self.tally.numbers):
            arrays.update({name: each[samples] for name, each in arrays.items()})

    def _streaming(self, drives: Sequence[Drive], span: range) -> Iterator[Emission]:
        history = self.history
        for step in span:
            history.appendleft({d.source.name: d.block(step, step + 1)[:, 0] for d in drives})
            for layer in self.network.layers:
                state = self.states[layer.name]
                layer.neuron.charge(state, self._currents(layer, history), step == 0)
                self._check(layer, [state[name] for name in layer.neuron.variables])
                history[0][layer.name] = layer.neuron.fire(state, step + 1)
                yield layer, step, history[0][layer.name]

    def _phased(self, drives: Sequence[Drive], span: range) -> Iterator[Emission]:
        trains = [{d.source.name: d.block(t, t + 1)[:, 0] for d in drives} for t in span]
        for layer in self.network.layers:
            state = self.states[layer.name]
            silence = [np.zeros((), self.dtype)] * layer.neuron.ports
            if layer.spiking:
                for step, arriving in enumerate(trains):
                    layer.neuron.charge(state, self._currents(layer, [arriving]), step == 0)
            for step, sent in enumerate(trains):
                currents = silence if layer.spiking else self._currents(layer, [sent])
                layer.neuron.charge(state, currents, False)
                self._check(layer, [state[name] for name in layer.neuron.variables])
                sent[layer.name] = layer.neuron.fire(state, len(span))
                yield layer, step, sent[layer.name]

    def _framed(self, drives: Sequence[Drive], span: range) -> Iterator[Emission]:
        """`history` has whole trains here, and goes back by frames."""
        self.history.appendleft({d.source.name: d.values for d in drives})
        for layer in self.network.layers:
            neuron, state = layer.neuron, self.states[layer.name]
            assert isinstance(neuron, FrameNeuron)
            totals = [np.zeros_like(state["potential"])] * neuron.ports
            for left in reversed(span):
                currents = [np.zeros((), np.int64)] * neuron.ports
                for each in layer.connections:
                    past = self.history[each.delay] if each.delay < len(self.history) else None
                    if past and left < past[each.source].shape[1]:
                        arriving = each.apply(past[each.source][:, -1 - left])
                        currents[each.port] = currents[each.port] + arriving
                totals = list(map(take_in, totals, currents))
            potentials = neuron.potentials(state, totals, list(layer.bias.astype(np.int64)))
            self._check(layer, potentials)
            number = neuron.respond(state, potentials)
            train = [neuron.emit(number, left) for left in reversed(span)]
            self.history[0][layer.name] = np.stack(train[-neuron.steps :], axis=1)
            yield from ((layer, step, spikes) for step, spikes in enumerate(train))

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

    def _check(self, layer: Layer, values: Sequence[np.ndarray]) -> None:
        peak = max(np.abs(each).max() for each in values)
        if self.network.is_integer and peak >= self.network.state_limit:
            raise RangeError(layer.name)


class Tally:
    """Sums up spike trains, wherever they come from."""

    def __init__(self, network: Network, samples: int, request: Request) -> None:
        self.network, self.request = network, request
        self.kept = {each.name for each in network.layers if network.remembers and each.spiking}
        dtype = np.int64 if network.is_integer else np.float64
        everything = [part.name for part in network.inputs + network.layers]
        self.sums = [
            {name: np.zeros((samples, *network[name].shape), dtype) for name in names}
            for names in (everything, request.weighted, request.counts)
        ]
        longest = max(each.delay for _, each in network.connections)
        self.numbers: deque[dict[str, np.ndarray]] = deque(maxlen=longest + 1)
        """What a sigma-delta network's inputs and layers sent, by frames back."""

    def next_frame(self) -> None:
        """What sigma-delta layers have sent goes on adding up."""
        for number, sums in enumerate(self.sums):
            for name, each in sums.items():
                each *= number > 0 and name in self.kept

    def add(self, drives: Sequence[Drive], span: range, emissions: Iterator[Emission]) -> Trace:
        """Each layer's steps arrive in order."""
        network, (active, weighted, counts) = self.network, self.sums
        trains: dict[str, list[np.ndarray]] = {name: [] for name in self.request.spikes}
        numbers = {x.source.name: x.values[:, 0] for x in drives if network.remembers}
        for drive in drives:
            for step in range(span.start, 1 if drive.still else span.stop):
                active[drive.source.name] += drive.block(step, step + 1)[:, 0] != 0
        for layer, step, emitted in emissions:
            if layer.spiking:
                active[layer.name] += emitted != 0
            weights = np.int64(self.request.readout[step]), np.int64(1)
            if network.is_framed:
                weights = (np.int64(1 << span.stop - 1 - step),) * 2
            for sums, weight in zip((weighted, counts), weights, strict=True):
                if layer.name in sums:
                    sums[layer.name] += weight * emitted
            if network.remembers:
                numbers[layer.name] = numbers.get(layer.name, 0) + weights[0] * emitted
            if layer.name in trains:
                trains[layer.name].append(emitted)
        fired = [active[layer.name].sum(axis=(1, 2, 3)) for layer in network.layers]
        events = [
            (active[each.source] * each.fan_out(network[each.source].shape)).sum(axis=(1, 2, 3))
            for _, each in network.connections
        ]
        trace = Trace(
            fired=np.stack(fired, axis=1).astype(np.int64),
            events=np.stack(events, axis=1).astype(np.int64),
            weighted={name: each.copy() for name, each in weighted.items()},
            counts={name: each.copy() for name, each in counts.items()},
            spikes={name: np.stack(train, axis=1) for name, train in trains.items()},
        )
        if network.remembers:
            self.numbers.appendleft(numbers)
            trace.woken = np.stack(list(map(self._woken, network.layers)), axis=1)
        return trace

    def _woken(self, layer: Layer) -> np.ndarray:
        changes = np.zeros((layer.neuron.ports, len(self.sums[0][layer.name]), *layer.shape), int)
        for each in layer.connections:
            if each.delay < len(self.numbers) and not layer.neuron.pool:
                changes[each.port] += each.apply(self.numbers[each.delay][each.source])
        return changes.any(axis=0).sum(axis=(1, 2, 3))
