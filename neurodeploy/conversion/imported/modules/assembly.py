"""From a trial's record to a floating-point network: the layers that the output depends on."""

import pickle
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from neurodeploy.ann.builder import Value, positions
from neurodeploy.ann.ops import Convolution, MaxPooling, SumPooling
from neurodeploy.ann.spiking import Dynamics
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import HOST_OPERATIONS, Add, Affine, Gather, Graph, Node, Reshape
from neurodeploy_sim.core.imported_neurons import MOST_SPIKES
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import Readout
from neurodeploy_sim.core.validation import MAX_STEPS
from neurodeploy_sim.core.window import Shape
from neurodeploy_sim.importers.netx import GRADED_LIMIT
from neurodeploy_sim.importers.signals import CannotFold

from ...lowering.linear import Current, Signal, as_three_axes, gather, is_permutation
from .currents import Pooled, mixed, of_channels, sum_pooled
from .neurons import layer_of, plain_layer
from .outputs import Output
from .populations import Population, Populations
from .running import INPUT, Trial
from .slicing import Sender, Slicer

Values = Literal["spikes", "signed spikes", "counts", "real numbers"]
"""What the input holds."""

Linear = Signal | Current
LINEAR_OPERATIONS = (Add, Affine, Convolution, Gather, MaxPooling, Reshape, SumPooling)
RELAY = Dynamics(0, None, "subtract")


class Expression(NamedTuple):
    """A graph of one output, and the senders behind the inputs that it uses."""

    graph: Graph
    senders: dict[str, Sender]

    @classmethod
    def of(cls, slicer: Slicer, value: Value) -> "Expression":
        graph = slicer.builder.finish([value], ["0"])
        used = {*graph.outputs, *(name for node in graph.nodes for name in node.inputs)}
        return cls(graph, {name: x for name, x in slicer.senders.items() if name in used})


def _current_of(populations: Populations, population: Population) -> Expression:
    slicer, (*earlier, last) = Slicer(populations), population.calls
    view, index = last.current, positions(population.shape).reshape(1, -1)
    x = slicer.read(view, index + view.size - view.size // view.shape[0])
    if last.feedback:
        if populations.steps == 1:
            raise UnsupportedError({population.name: "a recurrent layer needs two steps or more"})
        x = x + slicer.read((earlier or [last])[-1].feedback or last.feedback, index)
    if not isinstance(x, Value):
        raise UnsupportedError({population.name: "its input does not depend on the data"})
    return Expression.of(slicer, x.reshape((1, *population.shape)))


class Assembly:
    """`currents` has each neuron layer's population and input, for the check.

    Until its layer is made, a connection's source is `name@delay`.
    """

    def __init__(self, trial: Trial, populations: Populations, values: Values) -> None:
        self.populations, self.dynamics = populations, trial.dynamics
        shape = trial.samples.shape[1 + trial.calling.timed :]
        limit = 1 if values.endswith("spikes") else GRADED_LIMIT
        self.input = Input(INPUT, as_three_axes(shape), shape, limit=limit)
        self.layers: dict[str, Layer] = {}
        self.currents: dict[str, tuple[Population, Current]] = {}
        self._layouts = {INPUT: (self.input.shape, positions(shape))}
        self._peaks = {INPUT: {"spikes": 1, "counts": MOST_SPIKES}.get(values, 0)}
        """The greatest spike of each sender, or 0 unless it sends whole numbers from 0 on."""
        self._helpers: dict[bytes, str] = {}

    def network(self, output: Output) -> Network:
        result = Expression.of(output.slicer, output.value)
        currents, kinds = self._upstream(result)
        for name, population in self.populations.by_name.items():
            if name in currents:
                x = self._lowered(currents[name], name)[currents[name].graph.outputs[0]]
                for kind in sorted(kinds[name]):
                    self._add_neurons(population, kind, x)
        tail, steps = self._tail(result), self.populations.steps
        readout = (0,) * (steps - 1) + (255,) if output.is_last else ()
        parts = (self.input,), tuple(self.layers.values()), tail
        return Network(*parts, steps, MAX_STEPS, readout=readout)

    def _upstream(self, result: Expression) -> tuple[dict[str, Expression], dict[str, set[str]]]:
        """The currents that the result depends on, and what is read of each population."""
        currents, kinds, blockers = dict[str, Expression](), dict[str, set[str]](), {}
        waiting = list(result.senders.values())
        while waiting:
            name, kind, _ = waiting.pop()
            if name == INPUT:
                continue
            population = self.populations.by_name[name]
            if kind == "state" or (kind == "potential" and self.dynamics[population.module].resets):
                blockers[name] = (
                    "its state is read, and only a neuron that never resets can send its "
                    "potential. If the module returns its spikes too, name those with output="
                )
            if name not in kinds:
                try:
                    currents[name] = _current_of(self.populations, population)
                except UnsupportedError as error:
                    blockers |= error.blockers
                    continue
                waiting += currents[name].senders.values()
                for node in currents[name].graph.nodes:
                    if not isinstance(node.op, LINEAR_OPERATIONS):
                        blockers.setdefault(_layer_of(node), _not_linear(node))
            kinds.setdefault(name, set()).add(kind)
        if blockers:
            raise UnsupportedError(blockers)
        return currents, kinds

    def _layer_name(self, name: str, kind: str) -> str:
        fires = kind == "potential" and self.dynamics[self.populations.by_name[name].module].fires
        return f"{name}#potential" if fires else name

    def _add_neurons(self, population: Population, kind: str, x: Linear) -> None:
        name, rule = self._layer_name(population.name, kind), self.dynamics[population.module]
        if kind == "spikes" and not rule.fires:
            raise UnsupportedError({name: "its spikes are read, but its threshold is out of reach"})
        current = x if isinstance(x, Current) else x.natural_current()
        home, view = self._layouts.setdefault(name, (current.home, current.view))
        if home != current.home or not np.array_equal(view.ravel(), current.view.ravel()):
            raise UnsupportedError({name: "it is in a loop, and its input is rearranged"})
        self._add(layer_of(name, current, rule, kind == "spikes"))
        self.currents[name] = population, current

    def _add(self, layer: Layer) -> None:
        parts = (each.source.rpartition("@") for each in layer.connections)
        connections = tuple(
            replace(each, source=source, delay=int(delay))
            for each, (source, _, delay) in zip(layer.connections, parts, strict=True)
        )
        if layer.neuron.pool and all(each.delay for each in connections):
            raise UnsupportedError({layer.name: "it takes the maximum of delayed currents alone"})
        self.layers[layer.name] = replace(layer, connections=connections)
        self._peaks[layer.name] = layer.spike_range[1] * (layer.spike_range[0] == 0)

    def _sent(self, sender: Sender, shape: tuple[int, ...]) -> Signal:
        name = self._layer_name(sender.name, sender.kind)
        home, view = self._layouts.setdefault(name, (as_three_axes(shape), positions(shape)))
        signal = Signal.of(f"{name}@{sender.delay}", home, view.reshape(shape))
        if name == INPUT:
            return signal
        rule = self.dynamics[self.populations.by_name[sender.name].module]
        size, rest = (rule.size, 0) if sender.kind == "spikes" else (1, rule.rest)
        size = np.broadcast_to(np.float32(size), (1, *shape))[0]
        return signal.transform(Affine(size, np.asarray(rest, np.float32)))

    def _helper(self, wanted: str, x: Current, rule: Dynamics) -> Signal:
        """A layer that the module does not have. Those who need the same one share it."""
        key = pickle.dumps(layer := layer_of(wanted, x, rule, rule.fires))
        if key not in self._helpers:
            while wanted in self.layers or wanted in self.populations.by_name:
                wanted += "+"
            self._helpers[key] = wanted
            self._add(replace(layer, name=wanted))
        return Signal.of(f"{self._helpers[key]}@0", x.home, x.view)

    def _lowered(self, expression: Expression, user: str) -> dict[str, Linear]:
        """The tensors that are linear in what their senders give."""
        graph = expression.graph
        values: dict[str, Linear] = {
            name: self._sent(each, graph.inputs[name]) for name, each in expression.senders.items()
        }
        for node in graph.nodes:
            if isinstance(node.op, LINEAR_OPERATIONS) and values.keys() >= set(node.inputs):
                given, name = [values[each] for each in node.inputs], _layer_of(node)
                name = f"{user}#pool" if name == "forward" else name
                try:
                    values[node.name] = self._folded(node, name, *given)
                except CannotFold:
                    relayed = (self._relayed(_layer_of(node), x) for x in given)
                    values[node.name] = self._folded(node, name, *relayed)
        return values

    def _relayed(self, before: str, x: Linear) -> Signal:
        if isinstance(x, Pooled):
            reason = "it follows a max pool of currents, which must lead to neurons"
            raise UnsupportedError({before: reason})
        return self._helper(f"{before}#relay", _current(x), RELAY)

    def _folded(self, node: Node, name: str, x: Linear, *others: Linear) -> Linear:
        op, shape, given = node.op, as_three_axes(node.shape), (x, *others)
        signals = [each for each in given if isinstance(each, Signal)]
        result: Linear | None = None
        match op, x:
            case Reshape(), _:
                result = x.reshape(op.shape)
            case Affine(), _:
                result = x.transform(op)
            case Gather(), _ if len(signals) == len(given):
                result = gather(op, signals)
            case Gather(), Current() if not others and is_permutation(op.index, x.view.size):
                result = replace(x, view=x.view.ravel()[op.index])
            case Gather(), _:
                result = of_channels(op.index, [_current(each) for each in given])
            case Add(), _:
                result = signals[0] + signals[1] if len(signals) == 2 else self._sum(*given)
            case Convolution(), Current():
                result = mixed(x, op, shape)
            case SumPooling(), Current():
                result = sum_pooled(x, op.window, shape)
            case MaxPooling(), Current():
                result = Pooled.of(x, op.window, shape)
            case Convolution(), Signal(has_channel_gains=True):
                result = x.convolve(op, shape)
            case SumPooling(), Signal(has_channel_gains=True):
                result = x.pool(op, shape)
            case MaxPooling(), Signal(has_channel_gains=True):
                result = self._max_pool(name, x, op, shape)
        if result is None:
            raise CannotFold
        return result

    def _sum(self, *parts: Linear) -> Current | None:
        first, second = sorted(parts, key=lambda x: (isinstance(x, Signal), type(x) is not Pooled))
        assert isinstance(first, Current)
        if (other := first.aligned(second)) is None or not isinstance(first, Pooled):
            return other and first + other
        homes = {name: home for name, (home, _) in self._layouts.items()}
        homes |= {name: layer.shape for name, layer in self.layers.items()}
        return first.plus(other, lambda source: homes[source.rpartition("@")[0]])

    def _max_pool(self, name: str, x: Signal, op: MaxPooling, shape: Shape) -> Linear | None:
        """Of binary spikes it is a neuron that any of them fires. Counts are compared."""
        gains = np.concatenate([tap.gain[tap.index >= 0] for tap in x.taps])
        peaks = [self._peaks.get(tap.source.rpartition("@")[0], 0) for tap in x.taps]
        size = np.asarray(gains.max(), np.float32)
        whole = size > 0 and (gains == size).all() and all(peaks) and not x.offset.any()
        if whole:
            x = x.transform(Affine(1 / size, 0 * size))
        if whole and max(peaks) == 1 and not x.is_sum and not x.pooled > 1:
            ones = np.ones((shape[0], 1, *op.window.kernel), np.float32)
            anywhere = x.convolve(Convolution(ones, op.window, shape[0], 0), shape)
            sent = self._helper(name, anywhere, Dynamics(0, 0.5, "zero"))
            return sent.transform(Affine(size, 0 * size))
        if not (current := x.as_current(as_three_axes(x.shape), positions(x.shape))):
            return None
        if not whole:
            return Pooled.of(current, op.window, shape)
        # Half a spike keeps whole numbers clear of the threshold's multiples.
        pooled = Pooled.of(replace(current, bias=current.bias + 0.5), op.window, shape)
        most = min(sum(peaks) * x.pooled, MOST_SPIKES)
        sent = self._helper(name, pooled, Dynamics(0, 1, "zero", most=max(most, 2)))
        return sent.transform(Affine(size, 0 * size))

    def _tail(self, result: Expression) -> Graph:
        """The host averages the last linear tensors over the steps, and does what follows."""
        values, graph = self._lowered(result, "output"), result.graph
        rest = [node for node in graph.nodes if node.name not in values]
        if not all(isinstance(node.op, HOST_OPERATIONS) for node in rest):
            raise UnsupportedError({_layer_of(rest[0]): _not_linear(rest[0])})
        read = dict.fromkeys([*(name for node in rest for name in node.inputs), *graph.outputs])
        nodes = [x for name in read if name in values for x in self._read_out(name, values[name])]
        inputs = {
            x.inputs[0]: self.layers[x.inputs[0]].shape for x in nodes if x.inputs[0] in self.layers
        }
        return Graph(dict(inputs), (*nodes, *rest), graph.outputs)

    def _read_out(self, name: str, x: Linear) -> list[Node]:
        """The layer that gives the tensor, if one does but for a scale. Else it gets a layer."""
        if isinstance(x, Pooled):
            raise UnsupportedError({name: "a max pool of currents must lead to neurons"})
        tap = x.taps[0] if isinstance(x, Signal) and len(x.taps) == 1 else None
        if tap and isinstance(x, Signal) and not tap.wiring and tap.source != f"{INPUT}@0":
            source, view = tap.source.rpartition("@")[0], tap.index
            scaled = not np.allclose(tap.gain, 1, rtol=1e-6, atol=0) or x.offset.any()
            affine = Affine(np.array(tap.gain), np.array(x.offset)) if scaled else None
        else:
            source, current, affine = "output", _current(x), None
            while source in self.layers:
                source += "+"
            self._add(plain_layer(source, current, Readout()))
            view = current.view
        in_order = np.array_equal(view.ravel(), range(np.prod(self.layers[source].shape)))
        op = Reshape(view.shape) if in_order else Gather(view)
        if not affine:
            return [Node(name, op, (source,), view.shape)]
        mean = Node(f"{name}#mean", op, (source,), view.shape)
        return [mean, Node(name, affine, (mean.name,), view.shape)]


def _current(x: Linear) -> Current:
    return x if isinstance(x, Current) else x.natural_current()


def _layer_of(node: Node) -> str:
    return node.name.partition("#")[0]


def _not_linear(node: Node) -> str:
    return (
        f"its {getattr(node.op, 'name', type(node.op).__name__.lower())} lies between layers of "
        "neurons, where only weights, BatchNorm, pools, sums and rearrangements can"
    )
