"""Turns a network and a request into stages.

A phased layer's spikes follow from their count, and that from the counts of its sources. So one
still stage works out the count, and a second one plays it out step by step. A framed layer's follow
from its number, so a frame is one pass.
"""

from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.collective_neurons import Collective
from neurodeploy_sim.core.frame_neurons import Total
from neurodeploy_sim.core.imported_neurons import Delta, GeneralLIF
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool
from neurodeploy_sim.core.validation import MAX_STEPS
from neurodeploy_sim.core.window import Shape, Window

from .buffers import GROUP, Buffer, Layout, Margin, row_neurons
from .collectives import GREATEST_VALUE, add_values
from .frames import frame_rule, packing
from .native import NoKernel
from .program import Program
from .quiet import skips
from .rules import Rule, follower, plain_leak, relay, rule_for
from .stages import Stage, add_stage
from .weights import Feed
from .wiring import route_calls


class Purpose(NamedTuple):
    """All that a compiled network depends on, besides the network."""

    steps: int
    still: frozenset[str]
    weighted: frozenset[str]
    counts: frozenset[str]
    spikes: frozenset[str]


class Record(NamedTuple):
    """Where a layer's sums lie in the arena."""

    start: int
    dtype: Any


def _windows(connection: Connection) -> list[Window]:
    """The window of each stage of wiring, and then of the weights."""
    wiring = [each.window if isinstance(each, SumPool) else Window() for each in connection.wiring]
    return [*wiring, connection.weights.window]


class CompiledNetwork:
    """The counters are each layer's spikes, each connection's events, the neurons that woke in each
    layer of a sigma-delta network, and each layer's alarm.

    `trains` holds what inputs and layers send in a block, and `totals` what they send in a whole
    phase. Layers run in rounds of `stride` steps, which is less than a block only in a cycle.
    """

    def __init__(self, network: Network, purpose: Purpose) -> None:
        self.network, self.purpose = network, purpose
        self.program = Program(1 if network.is_framed else purpose.steps, network.is_framed)
        self.trains: dict[str, Buffer] = {}
        self.totals: dict[str, Buffer] = {}
        self.weighted: dict[str, Record] = {}
        self.counts: dict[str, Record] = {}
        self.input_reach: dict[str, dict[int, np.ndarray]] = {}
        self._phased = network.schedule == "phased"
        self._longest_delay = MAX_STEPS if network.is_framed else purpose.steps
        self._order = {layer.name: number for number, layer in enumerate(network.layers)}
        self._readers: dict[str, dict[int, Connection]] = {
            name: {} for name in (*(each.name for each in network.inputs), *self._order)
        }
        self.stride, last_use = self.program.block, dict(self._order)
        for counter, (layer, each) in enumerate(network.connections, len(network.layers)):
            self._readers[each.source][counter] = each
            if each.source in self._order:
                last_use[each.source] = max(last_use[each.source], self._order[layer.name])
                if self._order[each.source] >= self._order[layer.name]:
                    self.stride = min(self.stride, each.delay)
        self.woken = len(network.layers) + len(network.connections)
        self.alarms = self.woken + len(network.layers) * network.remembers

        for source in network.inputs:
            self._add_input(source)
        for layer in network.layers:
            if any(each.delay for each in self._readers[layer.name].values()):
                self.trains[layer.name] = self._output(layer, still=False)
        recorded = purpose.spikes | (
            purpose.weighted | purpose.counts if network.is_framed else set()
        )
        for number, layer in enumerate(network.layers):
            (self._add_frame_layer if network.is_framed else self._add_layer)(layer)
            for name in {layer.name, *(each.source for each in layer.connections)}:
                if last_use.get(name) == number and name in self.trains.keys() - recorded:
                    self.program.release(self.trains[name])
        self.tasks = np.concatenate(self.program.stages)

    def _dtype(self, peak: int) -> Any:
        if not self.network.is_integer:
            return np.float32
        return np.int16 if peak < 1 << 15 else np.float64

    def _layout(
        self, shape: Shape, dtype: Any, planes: int, margin: Margin, still: bool, history: int = 0
    ) -> Layout:
        steps = 1 if still else self.program.block
        return Layout(shape, dtype, planes, margin, steps, history, still or self.program.framed)

    def _output(self, part: Input | Layer, still: bool, repeats: int = 1) -> Buffer:
        readers = self._readers[part.name].values()
        paddings = [(0, 0, 0, 0), *(_windows(each)[0].padding for each in readers)]
        top, bottom, left, right = map(max, zip(*paddings, strict=True))
        history = min(max((each.delay for each in readers), default=0), self._longest_delay)
        low, peak = part.spike_range[0], part.greatest * repeats
        analog = isinstance(part, Input) and part.encoding == "direct"
        dtype: Any
        if self.program.framed:
            dtype, planes = np.int16 if peak < 1 << 15 else np.int32, 1
        elif peak == 1 and not still and (self.network.is_integer or not analog):
            dtype, planes = np.bool_, 1 + (low < 0)
        else:
            dtype, planes = self._dtype(peak), 1
        layout = self._layout(part.shape, dtype, planes, (top, bottom, left, right), still, history)
        group = packing(self.network, part.name)
        marked = isinstance(part, Layer) and skips(part.neuron) and not history and group == GROUP
        return self.program.buffer(replace(layout, marked=marked, group=group), peak)

    def _add_input(self, source: Input) -> None:
        readers = self._readers[source.name].values()
        still = source.name in self.purpose.still and not any(each.delay for each in readers)
        self.trains[source.name] = self._output(source, still)
        self.input_reach[source.name] = {  # One value stands for all, if they are alike.
            n: each.ravel()[: None if np.ptp(each) else 1]
            for n, each in self._reach(source).items()
        }
        if self._phased and not still:
            if any(each.weights.exponent < 0 for each in readers):
                raise NoKernel  # Each step is rounded on its own.
            self.totals[source.name] = self._output(source, True, self.purpose.steps)

    def _ones(self, channels: int, window: Window) -> Conv:
        dtype = np.int8 if self.network.is_integer else np.float32
        return Conv(np.ones((channels, 1, *window.kernel), dtype), window, channels)

    def _wire(
        self, stage: Route | SumPool, source: Buffer, delay: int, margin: Margin, wide: bool = False
    ) -> Buffer:
        given, program = source.layout, self.program
        shape = stage.output_shape(given.shape)
        if isinstance(stage, Route):
            layout = self._layout(shape, given.dtype, given.planes, margin, given.still)
            target = program.buffer(layout, source.peak)
            calls = list(route_calls(stage, source, target, delay))
            program.add_tasks(calls, shape, 16, [(source, None)], target)
            return target
        peak = source.peak * prod(stage.window.kernel)
        dtype = np.float64 if wide or given.dtype is np.float64 else self._dtype(peak)
        target = program.buffer(self._layout(shape, dtype, 1, margin, given.still), peak)
        feed = Feed(source, self._ones(shape[0], stage.window), delay)
        whole = self.network.is_integer and given.dtype is not np.float64
        summed = np.int32 if whole else np.float64
        add_stage(program, Stage(shape, summed, Rule(relay), [feed], target))
        return target

    def _feed(self, connection: Connection, counting: bool, passing: list[Buffer]) -> Feed:
        """Add the stages of a connection's wiring, and list their buffers in `passing`."""
        name, conv = connection.source, connection.weights
        summed = counting and name in self.totals
        source = self.totals[name] if summed else self.trains[name]
        delay = min(connection.delay, self._longest_delay)
        for stage, reader in zip(connection.wiring, _windows(connection)[1:], strict=True):
            source, delay = self._wire(stage, source, delay, reader.padding), 0
            passing.append(source)
        repeats = self.purpose.steps if counting and not summed else 1
        feed = Feed(source, conv, delay, connection.port, repeats, self._sends_changes(name))
        if summed and source.layout.dtype is np.int16 and feed.bound >= 1 << 31:
            wide = self._wire(SumPool(Window()), source, 0, conv.window.padding, wide=True)
            return replace(feed, source=wide)
        return feed

    def _sends_changes(self, name: str) -> bool:
        neuron = getattr(self.network[name], "neuron", None)
        return self.network.remembers or isinstance(neuron, Delta)

    def _pool(self, layer: Layer, feeds: list[Feed]) -> Window | None:
        """The window of a max-pool. Its kernel counts spikes, so they must arrive unweighted."""
        if not layer.neuron.pool:
            return None
        first, *others = feeds
        source, conv = first.source, first.conv
        plain = conv.is_diagonal and (conv.weight == 1).all() and not conv.exponent
        peak = source.peak * (1 if source.layout.still else self.purpose.steps)
        spiking = not self.network.on_host(layer.connections[0])
        in_range = peak < self.network.state_limit
        if others or first.delay or layer.bias.any() or not (plain and spiking and in_range):
            raise NoKernel
        return layer.neuron.pool

    def _currents(self, layer: Layer, feeds: list[Feed], passing: list[Buffer]) -> Feed:
        """Add a stage that only sums a layer's currents, for neurons that look at several."""
        shape = self.network.current_shape(layer)
        dtype = np.int32 if self.network.is_integer else np.float64
        target = self.program.buffer(self._layout(shape, dtype, 1, (0, 0, 0, 0), False), 1 << 31)
        add_stage(self.program, Stage(shape, dtype, Rule(relay), feeds, target, list(layer.bias)))
        passing.append(target)
        return Feed(target, self._ones(shape[0], Window()))

    def _add_layer(self, layer: Layer) -> None:
        network, name, steps = self.network, layer.name, self.purpose.steps
        counting = self._phased and layer.spiking
        passing: list[Buffer] = []
        feeds = [self._feed(each, counting, passing) for each in layer.connections]
        if isinstance(layer.neuron, GeneralLIF) and (pool := layer.neuron.pool):
            feeds = [self._currents(layer, feeds, passing)]
        else:
            pool = self._pool(layer, feeds)
        rule = rule_for(layer.neuron, network.is_integer, network.state_limit, steps, counting)
        # A leak forgets its rounding errors too, so single precision serves it.
        real = np.float32 if rule.function is plain_leak else np.float64
        stage = Stage(
            layer.shape,
            (np.int64 if counting else np.int32) if network.is_integer else real,
            rule,
            feeds,
            target=None,
            pool=pool,
            bias=[0] if pool else list(layer.bias * np.int64(steps if counting else 1)),
            alarm=self.alarms + self._order[name],
        )
        if counting:
            total = self.totals[name] = self._output(layer, True, steps)
            add_stage(self.program, stage._replace(target=total))
            feed = Feed(total, self._ones(layer.shape[0], Window()))
            dtype = np.int32 if network.is_integer else np.float64
            stage = Stage(layer.shape, dtype, follower(*layer.spike_range), [feed], None)
        if name not in self.trains and (layer.spiking or name in self.purpose.spikes):
            self.trains[name] = self._output(layer, still=False)
        tallies = {self._order[name]: int(layer.spiking), **self._reach(layer)}
        stage = stage._replace(target=self.trains.get(name), tallies=tallies)
        add_stage(self.program, self._recording(layer, stage))
        for buffer in passing:
            self.program.release(buffer)

    def _values(self, layer: Layer, feeds: list[Feed], passing: list[Buffer]) -> Feed:
        """Add the stages that work out the values of neurons that read their whole group."""
        shapes, alarm = (self.network.current_shape(layer), layer.shape), self._order[layer.name]
        layouts = (self._layout(each, np.int32, 1, (0, 0, 0, 0), True) for each in shapes)
        potentials, values = (self.program.buffer(each, GREATEST_VALUE) for each in layouts)
        total = frame_rule(Total(False), self.network.state_limit)
        stage = Stage(shapes[0], np.int32, total, feeds, potentials, list(layer.bias))
        add_stage(self.program, stage._replace(alarm=self.alarms + alarm))
        add_values(self.program, layer.neuron, potentials, values)
        passing += potentials, values
        return Feed(values, self._ones(layer.shape[0], Window()))

    def _add_frame_layer(self, layer: Layer) -> None:
        name, number, passing = layer.name, self._order[layer.name], list[Buffer]()
        feeds = [self._feed(each, False, passing) for each in layer.connections]
        if name not in self.trains:
            self.trains[name] = self._output(layer, still=True)
        tallies = {number: 1, **self._reach(layer)} if layer.spiking else {}
        rule, pool = frame_rule(layer.neuron, self.network.state_limit), self._pool(layer, feeds)
        bias = [0] if pool else list(layer.bias)
        if isinstance(layer.neuron, Collective):
            feeds, bias = [self._values(layer, feeds, passing)], [0]
        parts = rule, feeds, self.trains[name], bias, pool, tallies, self.alarms + number
        add_stage(self.program, Stage(layer.shape, np.int32, *parts, woken=self.woken + number))
        for buffer in passing:
            self.program.release(buffer)

    def _reach(self, part: Input | Layer) -> dict[int, Any]:
        """For each connection's counter, the events that a spike of each neuron causes."""
        return {n: each.fan_out(part.shape) for n, each in self._readers[part.name].items()}

    def _recording(self, layer: Layer, stage: Stage) -> Stage:
        largest = max(map(abs, layer.spike_range)) * 255 * self.purpose.steps
        whole = np.int32 if largest < 1 << 31 else np.int64
        dtype = whole if self.network.is_integer else np.float64
        length = layer.shape[1] * row_neurons(layer.shape) * np.dtype(dtype).itemsize
        if layer.name in self.purpose.weighted:
            self.weighted[layer.name] = record = Record(self.program.reserve(length), dtype)
            stage = stage._replace(kept=dtype, weighted=record.start)
        if layer.name in self.purpose.counts:
            self.counts[layer.name] = record = Record(self.program.reserve(length), dtype)
            stage = stage._replace(kept=dtype, counts=record.start)
        return stage
