"""From the source model's graph to populations: which tensors spike, and what feeds them."""

from dataclasses import replace
from itertools import count, permutations
from math import prod
from typing import Literal, cast

import numpy as np

from neurodeploy.ann.builder import positions
from neurodeploy.ann.defaults import plain_torch
from neurodeploy.ann.ops import (
    Convolution,
    Keep,
    MatrixMultiply,
    MaxPooling,
    Normalisation,
    SumPooling,
    Unsupported,
    has_pole,
    keeps,
    must_spike,
)
from neurodeploy_sim.core.collective_neurons import Operands
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.graph import (
    Add,
    Affine,
    Function,
    Gather,
    Graph,
    Lookup,
    Multiply,
    Node,
    Reshape,
    Softmax,
)
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.synapses import Connection, Conv, Route
from neurodeploy_sim.core.window import Window

from .collectives import (
    Layout,
    MaskedSoftmax,
    OfMatrices,
    Stacks,
    in_groups,
    is_collective,
    is_operand,
    side_by_side,
)
from .front_end import split_front_ends
from .linear import Current, Signal, as_three_axes, gather, is_permutation
from .maxima import connections, maximum
from .model import Kind, LoweredModel, Population
from .passes import Pointwise, is_nonnegative, simplify
from .taps import channel_gains

Value = Signal | Current
Relays = Literal["fewest", "in-range", "cheapest"]
"""Where a relay stands before weights. With the "fewest", every average pool shares the next
weights. "in-range" gives large pools summing neurons. "cheapest" gives them to any pool, and to the
input too, wherever that saves events."""

Pools = Literal["none", "rectified", "all"]
"""Which max-pools are built of ReLUs. "rectified" is those that read what an IF neuron can send."""

RELAYED_FAN_OUT = {"pool": 4, "input": 24}
"""The weights that a value must meet to pay for a relay. An input's spikes replace MACs."""

FOLDED_POOL, SUMMED_POOL = 16, 1024
"""A pool multiplies the current that each weight delivers. With more places than these, the
potential's range would leave the weights too few bits, or not even one."""


def blockers(graph: Graph) -> dict[str, str]:
    """Every layer of a simplified graph that stops the conversion, with the reason."""
    spiking = must_spike(graph)
    found = {}
    for node in graph.nodes:
        op = node.op
        if isinstance(op, Unsupported):
            found[node.name] = op.reason
        elif node.name in spiking and isinstance(op, Softmax) and op.log:
            found[node.name] = "log-softmax cannot spike, and only the last weights may precede it"
        elif isinstance(op, Lookup):
            found[node.name] = "an embedding must be all that reads the token ids of an input"
        elif node.name in spiking and has_pole(op):
            found[node.name] = (
                f"a division, root or logarithm ({op.name}) cannot spike, and only the last "
                "weights may precede it"
            )
    return found


def _unbounded(graph: Graph) -> dict[str, str]:
    spiking = must_spike(graph)
    shifts = (x for x in graph.nodes if x.name in spiking and isinstance(x.op, Affine))
    reason = "it adds infinity, which can spike only as a constant mask just before a softmax"
    return {node.name: reason for node in shifts if np.isinf(node.op.shift).any()}


@plain_torch()
def lower(graph: Graph, relays: Relays = "in-range", pools: Pools = "none") -> LoweredModel:
    graph, fronts = split_front_ends(graph, set(blockers(graph)))
    graph = simplify(graph)
    if found := blockers(graph) | _unbounded(graph):
        raise UnsupportedError(found)
    if not must_spike(graph):
        raise NeuroDeployError("The model has no convolution, dense layer or pool to convert.")
    lowered = _Lowering(graph, relays, pools).lowered()
    inputs = (
        replace(x, front=front, source_shape=front.inputs[x.name])
        if (front := fronts.get(x.name))
        else x
        for x in lowered.inputs
    )
    return _absorb_input_layouts(replace(lowered, inputs=tuple(inputs)))


def _state_layout(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """It is fixed beforehand, since a state is read before its neurons are made."""
    return (prod(shape), 1, 1) if prod(shape) in shape else as_three_axes(shape)


class _Lowering:
    def __init__(self, graph: Graph, relays: Relays, pools: Pools) -> None:
        self.graph, self.relays, self.pools = graph, relays, pools
        self.spiking = must_spike(graph)
        self.feeding = {name for n in graph.nodes if n.name in self.spiking for name in n.inputs}
        """The tensors that a spiking node reads."""
        self.has_tokens = any(map(is_collective, graph.nodes))
        self.populations: dict[str, Population] = {}
        self.pasts = dict.fromkeys(keeps(graph), ("", 0))
        """For each input that comes from an earlier frame, its population and its delay."""
        given = {name: shape for name, shape in graph.inputs.items() if name not in self.pasts}
        self.inputs = [Input(name, as_three_axes(s), s) for name, s in given.items()]
        self.values: dict[str, Value] = {
            each.name: Signal.of(each.name, each.shape, positions(each.source_shape))
            for each in self.inputs
        }
        for name in self.pasts:
            shape = graph.inputs[name]
            self.values[name] = Signal.of(name, _state_layout(shape), positions(shape))
        self.uses = graph.count_uses()

    def lowered(self) -> LoweredModel:
        tail = []
        for node in self.graph.nodes:
            if node.name in self.spiking or self._folds(node):
                self._place(node)
            else:
                tail.append(node)
        needed = [name for node in tail for name in node.inputs] + list(self.graph.outputs)
        views = [self._read_out(name) for name in dict.fromkeys(needed) if name in self.values]
        read = {view.inputs[0]: self.populations[view.inputs[0]].shape for view in views}
        host = Graph(dict(read), (*views, *tail), self.graph.outputs)
        populations = tuple(
            replace(each, connections=tuple(map(self._looped, each.connections)))
            for each in self.populations.values()
        )
        return LoweredModel(tuple(self.inputs), populations, host, tuple(self.pasts.values()))

    def _looped(self, connection: Connection) -> Connection:
        source, delay = self.pasts.get(connection.source, (connection.source, 0))
        return replace(connection, source=source, delay=delay)

    def _keep(self, name: str, op: Keep) -> Signal:
        """A state is one whole layer's value as it is, so that silence means a state of zero."""
        home, in_order = _state_layout(op.shape), positions(op.shape)
        while not self._is_state(signal := self._signal(name), home):
            self._relay(name, signal.as_current(home, in_order))
        self.pasts[op.past] = signal.taps[0].source, op.delay
        return signal

    def _is_state(self, signal: Signal, home: tuple[int, int, int]) -> bool:
        if signal.offset.any() or not self._is_plain(whole := signal.reshape(home)):
            return False
        return (
            bool((whole.taps[0].gain == 1).all())
            and not self.populations[whole.taps[0].source].window
        )

    def _folds(self, node: Node) -> bool:
        """Whether a node after the last weights can join them: their bias or BatchNorm."""
        value = self.values.get(node.inputs[0])
        if value is None or self.uses[node.inputs[0]] > 1:
            return False
        if isinstance(node.op, Affine) and isinstance(value, Current):
            return value.transform(node.op) is not None
        return isinstance(node.op, Reshape)

    def _place(self, node: Node) -> None:
        value = self.values[node.name] = self._evaluate(node)
        if isinstance(value, Current) and self.uses[node.name] > 1 and node.name in self.feeding:
            self._relay(node.name)  # Or each user would repeat the weights.
        self.uses.subtract(node.inputs)
        for name in set(node.inputs):
            if not self.uses[name]:
                del self.values[name]

    def _evaluate(self, node: Node) -> Value:
        op, name = node.op, node.inputs[0]
        value = self.values[name]
        match op:
            case Keep():
                return self._keep(name, op)
            case Reshape():
                return value.reshape(op.shape)
            case Affine():
                return value.transform(op) or self._relay(name).transform(op)
            case Gather():
                if (
                    isinstance(value, Current)
                    and len(node.inputs) == 1
                    and is_permutation(op.index, value.view.size)
                ):
                    return replace(value, view=value.view.ravel()[op.index])
                return gather(op, [self._signal(each) for each in node.inputs])
            case Add():
                other = self.values[node.inputs[1]]
                if isinstance(value, Signal) and isinstance(other, Signal):
                    return value + other
                first, second = self._together(*node.inputs)
                return first + second
            case Multiply():
                return self._product(node)
            case Convolution():
                return self._convolve(node)
            case SumPooling():
                return self._sum_pool(node)
            case MaxPooling():
                return self._max_pool(node)
            case Normalisation() | MaskedSoftmax():
                return self._in_groups(node)
            case MatrixMultiply():
                return self._matrix_product(node)
        return self._activate(node)

    def _add(self, population: Population, view: np.ndarray) -> Signal:
        self.populations[population.name] = population
        return Signal.of(population.name, population.shape, view)

    def _population(self, name: str, kind: Kind, current: Current, nonnegative: bool) -> Population:
        return Population(
            name, kind, current.home, current.connections, current.bias[None], nonnegative
        )

    def _current(self, name: str) -> Current:
        value = self.values[name]
        return value if isinstance(value, Current) else value.natural_current()

    def _is_nonnegative(self, current: Current) -> bool:
        return bool(current.bias.min() >= 0) and all(
            each.source in self.populations
            and self.populations[each.source].nonnegative
            and each.weights.weight.min() >= 0
            for each in current.connections
        )

    def _relay(self, name: str, current: Current | None = None) -> Signal:
        """Make a tensor spike as it is. Its later users read the relay too."""
        current = current or self._current(name)
        label = f"{name}#relay"
        while label in self.populations:
            label += "+"
        relay = self._population(label, "relay", current, self._is_nonnegative(current))
        signal = self.values[name] = self._add(relay, current.view)
        return signal

    def _signal(self, name: str, weighted: bool = False) -> Signal:
        value = self.values[name]
        if isinstance(value, Current) or (
            weighted and (value.is_sum or not value.has_channel_gains)
        ):
            return self._relay(name)
        return value

    def _together(self, first: str, second: str) -> tuple[Current, Current]:
        """Two tensors as inputs of the same neurons."""
        if isinstance(self.values[first], Signal) and isinstance(self.values[second], Current):
            first, second = second, first
        current = self._current(first)
        other = current.aligned(self.values[second]) or current.aligned(self._relay(second))
        assert other, "a fresh relay has no gains, so it fits any layout"
        return current, other

    def _convolve(self, node: Node) -> Current:
        signal = self._signal(node.inputs[0], weighted=True)
        name, fan_out = node.inputs[0], node.op.macs / prod(signal.shape)
        cheapest = self.relays == "cheapest"
        if cheapest and fan_out > RELAYED_FAN_OUT["input"] and self._is_input(signal):
            in_order = positions(signal.shape)
            signal = self._relay(name, signal.as_current(as_three_axes(signal.shape), in_order))
        # A read-out holds one step's current only, so it has the range for a folded pool.
        wide = self.relays != "fewest" and node.name in self.feeding and signal.pooled > FOLDED_POOL
        if wide or (cheapest and signal.pooled > 1 and fan_out > RELAYED_FAN_OUT["pool"]):
            signal = self._relay(name)
        if not (self.has_tokens and node.op.window == Window()):
            return signal.convolve(node.op, as_three_axes(node.shape))
        # Tokens stay where their source has them, which spares a route. A row is quickest to run.
        places, plane = prod(node.shape[1:]), signal.taps[0].shape[1:]
        if prod(plane) != places or self._is_input(signal):
            plane = (node.shape[1], node.shape[2]) if node.shape[2] > 1 else (1, places)
        tokens = signal.reshape((signal.shape[0], *plane))
        return tokens.convolve(node.op, (node.shape[0], *plane)).reshape(node.shape)

    def _is_input(self, signal: Signal) -> bool:
        return any(tap.source == each.name for tap in signal.taps for each in self.inputs)

    def _sum_pool(self, node: Node) -> Signal:
        signal, shape = self._signal(node.inputs[0], weighted=True), as_three_axes(node.shape)
        window: Window = node.op.window
        if self.relays == "fewest" or prod(window.kernel) * signal.pooled <= SUMMED_POOL:
            return signal.pool(node.op, shape)
        if min(window.kernel) == 1:
            return (self._relay(node.inputs[0]) if signal.pooled > 1 else signal).pool(
                node.op, shape
            )
        across, down = window.separated()
        self.values[node.name] = signal.pool(
            SumPooling(across), (shape[0], signal.shape[1], shape[2])
        )
        return self._relay(node.name).pool(SumPooling(down), shape)

    def _product(self, node: Node) -> Signal:
        first, second = self._together(*node.inputs)
        factors = tuple(replace(each, port=1) for each in second.connections)
        product = Population(
            node.name,
            "product",
            first.home,
            first.connections + factors,
            np.stack(np.broadcast_arrays(first.bias, second.bias)),
            self._is_nonnegative(first) and self._is_nonnegative(second),
        )
        return self._add(product, first.view)

    def _in_groups(self, node: Node) -> Signal:
        name, softmax = node.inputs[0], isinstance(node.op, MaskedSoftmax)
        found = in_groups(node.op, self.values[name]) or in_groups(node.op, self._relay(name))
        assert found, "a fresh relay has no gains, so it fits any layout"
        population = self._population(
            node.name, "softmax" if softmax else "norm", found[0], softmax
        )
        return self._add(replace(population, collective=found[1]), found[0].view)

    def _fits(self, name: str, layout: Layout) -> bool:
        signal = self._signal(name)
        return not self._is_input(signal) and is_operand(signal.arranged(*layout))

    def _operand(self, name: str, layout: Layout) -> Signal:
        if not self._fits(name, layout):
            current = self._signal(name).as_current(*layout)
            self._relay(name, current or self._relay(name).as_current(*layout))
        return self._signal(name).arranged(*layout)

    def _matrix_product(self, node: Node) -> Signal:
        first, second = node.inputs
        left, right = self._signal(first), self._signal(second)
        stacks = Stacks.of(left, right)
        transposed = self._fits(second, stacks.layout(right.shape, True))
        _, rows, inner = left.shape
        operands = Operands(len(stacks.order), rows, inner, right.shape[2], transposed)
        right = self._operand(second, stacks.layout(right.shape, transposed))
        left = self._operand(first, stacks.layout(left.shape, True))
        feeds, bias = side_by_side(operands, left, right)
        home, view = stacks.layout(node.shape, True)
        product = Population(node.name, "matrix product", home, feeds, bias[None], False)
        return self._add(replace(product, collective=OfMatrices(operands)), view)

    def _activate(self, node: Node) -> Signal:
        current, activation = self._current(node.inputs[0]), node.op
        assert isinstance(activation, Function | Pointwise)
        if isinstance(activation, Function):
            parameters = [
                p.reshape(()) if p.size == 1 else current.at_home(p) for p in activation.parameters
            ]
            if any(p.shape[1:] not in ((), (1, 1)) for p in parameters):
                raise UnsupportedError({node.name: "its parameters vary within a channel"})
            activation = Function(activation.name, tuple(parameters))
        population = self._population(node.name, "activation", current, is_nonnegative(activation))
        return self._add(replace(population, activation=activation), current.view)

    def _max_pool(self, node: Node) -> Signal:
        """The pool compares spike counts, so it reads one whole layer, at that layer's scale."""
        name, shape = node.inputs[0], as_three_axes(node.shape)
        signal = self._signal(name, weighted=True)
        if not self._is_plain(signal):
            in_order = positions(signal.shape)
            signal = self._relay(name, signal.as_current(as_three_axes(signal.shape), in_order))
        tap = signal.taps[0]
        affine = Affine(tap.gain[:, :1, :1], signal.offset[:, :1, :1])
        source = self.populations[tap.source]
        if self.pools == "all" or (self.pools == "rectified" and source.ceiling):
            return self._compare(node, source).transform(affine)
        ones = Conv(np.ones((shape[0], 1, 1, 1), np.float32), groups=shape[0])
        pool = Population(
            node.name,
            "max-pool",
            shape,
            (Connection(tap.source, ones),),
            np.zeros((1, shape[0], 1, 1), np.float32),
            source.nonnegative,
            window=node.op.window,
        )
        return self._add(pool, positions(shape)).transform(affine)

    def _compare(self, node: Node, source: Population) -> Signal:
        """A max-pool as a ReLU for each round of comparisons, and a relay that sums them."""
        rounds = count(1)

        def spike(name: str, signal: Signal, activation: Function | None) -> Signal:
            shape, kind = as_three_axes(signal.shape), "activation" if activation else "relay"
            feeds, bias = tuple(connections(signal)), np.zeros((1, shape[0], 1, 1), np.float32)
            unsigned = source.nonnegative or bool(activation)
            layer = Population(name, cast(Kind, kind), shape, feeds, bias, unsigned, activation)
            return self._add(replace(layer, compares=source.name), positions(shape))

        def relu(signal: Signal) -> Signal:
            return spike(f"{node.name}#round{next(rounds)}", signal, Function("relu"))

        whole = Signal.of(source.name, source.shape, positions(source.shape))
        return spike(node.name, maximum(whole, node.op.window, not source.nonnegative, relu), None)

    def _is_plain(self, signal: Signal) -> bool:
        """Whether it is one layer under an increasing map of each channel."""
        tap, *others = signal.taps
        whole = not others and not tap.wiring and tap.is_whole and tap.source in self.populations
        level = (signal.offset == signal.offset[:, :1, :1]).all()
        return bool(whole and level and np.min(channel_gains(tap)) >= 0)

    def _read_out(self, name: str) -> Node:
        """Add a read-out layer, and return the tail's node that gives it the tensor's shape."""
        current, label = self._current(name), f"{name}#read-out"
        self._add(self._population(label, "read-out", current, False), current.view)
        view = current.view
        op = Reshape(view.shape) if np.array_equal(view, positions(view.shape)) else Gather(view)
        return Node(name, op, (label,), view.shape)


def _absorb_input_layouts(lowered: LoweredModel) -> LoweredModel:
    """Where every reader of an input starts by transposing it, let the host do that."""
    for source in lowered.inputs:
        readers = [c for p in lowered.populations for c in p.connections if c.source == source.name]
        routes = [c.wiring[0].index for c in readers if c.wiring and isinstance(c.wiring[0], Route)]
        if not routes or len(routes) < len(readers) or len(source.source_shape) > 4:
            continue
        if source.front:
            continue
        for axes in permutations(range(len(source.source_shape))):
            order = positions(source.source_shape).transpose(axes).ravel()
            if all(r.shape == routes[0].shape and np.array_equal(r.ravel(), order) for r in routes):
                moved = replace(source, shape=routes[0].shape, axes=axes)
                lowered = lowered.with_input(
                    moved, lambda each: replace(each, wiring=each.wiring[1:])
                )
                break
    return lowered
