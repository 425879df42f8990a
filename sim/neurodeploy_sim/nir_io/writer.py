"""A network as a NIR graph: standard nodes wherever they say exactly what it does."""

import re
from math import prod

import nir
import numpy as np

from neurodeploy_sim.core.geometry import (
    exact_floats,
    flat_parts,
    is_one_dimensional,
    per_neuron,
    symmetric_form,
)
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window

from .continuous import continuous_nodes
from .extensions import Extension, Floor, Port
from .manifest import FORMAT_VERSION, LayerEntry, Layout, Manifest, pack

Axes = tuple[int, ...]
"""A shape as the graph has it: a vector has one axis, and a signal two."""

DT = 1.0
"""One step is one unit of time."""

FLOOR = "_floor"
LOWEST = float(np.finfo(np.float32).min)
MOST_POOL_WEIGHTS = 1 << 22


def graph_of(network: Network, version: int = FORMAT_VERSION) -> nir.NIRGraph:
    """The reader asks for an earlier format's nodes, to confirm that they were not changed."""
    return _Writer(network, version).graph()


class _Writer:
    def __init__(self, network: Network, version: int) -> None:
        self.network = network
        self.one_dimensional = version > 1 and is_one_dimensional(network)
        self.flat = flat_parts(network)
        self.nodes: dict[str, nir.NIRNode] = {}
        self.edges: list[tuple[str, str]] = []
        self.exponents: dict[str, int] = {}
        self.windows: dict[str, Window] = {}
        names = [part.name for part in network.inputs] + [part.name for part in network.layers]
        # HDF5 reads a slash as a path, and importers make attributes of node names.
        self.keys = {
            name: f"n{index}_{re.sub('[^0-9A-Za-z]+', '_', name).strip('_')[-40:]}"
            for index, name in enumerate(names)
        }
        self.spikes = dict(self.keys)

    def graph(self) -> nir.NIRGraph:
        network = self.network
        for source in network.inputs:
            shape = np.array(self.axes(source.name, source.shape))
            self.add(self.keys[source.name], nir.Input(shape))
        entries = tuple(self.add_neurons(layer) for layer in network.layers)
        for layer in network.layers:
            self.add_currents(layer)
            if layer.name in network.tail.inputs and not isinstance(layer.neuron, Readout):
                output = nir.Output(np.array(self.axes(layer.name, layer.shape)))
                self.add(f"{self.keys[layer.name]}_output", output, self.spikes[layer.name])
        manifest = Manifest(
            {self.keys[source.name]: source for source in network.inputs},
            entries,
            self.exponents,
            self.windows,
            network.tail,
            network.steps,
            network.max_steps,
            network.schedule,
            network.readout,
            network.formats,
        )
        metadata = {"dt": DT, **pack(manifest, network.metadata)}
        # nir infers wrong shapes for grouped and non-square kernels.
        return nir.NIRGraph(self.nodes, self.edges, metadata, type_check=False)

    def add(self, key: str, node: nir.NIRNode, *sources: str) -> str:
        self.nodes[key] = node
        self.edges += [(source, key) for source in sources]
        return key

    def axes(self, name: str, shape: Shape) -> Axes:
        return shape[:1] if name in self.flat and shape[1:] == (1, 1) else self.spread(shape)

    def spread(self, shape: Shape) -> Axes:
        """The axes of what a sliding window reads or gives."""
        return shape[::2] if self.one_dimensional else shape

    def add_neurons(self, layer: Layer) -> LayerEntry:
        key, neuron = self.keys[layer.name], layer.neuron
        axes = self.axes(layer.name, layer.shape)
        phased = self.network.schedule == "phased"
        initial = None
        if isinstance(neuron, Readout):
            self.add(key, nir.Output(np.array(axes)))
        elif not phased and isinstance(neuron, IntegrateAndFire) and _is_standard(neuron):
            self.spikes[layer.name] = self.add_if(key, neuron, axes)
            initial = Layout.of(neuron.initial)
        elif not phased and isinstance(neuron, ImbalancedIF):
            self.spikes[layer.name] = self.add_imbalanced(key, neuron, axes)
        else:
            came_as_nir = self.network.is_imported and not self.network.is_integer
            standard = continuous_nodes(neuron, axes) if came_as_nir else {}
            self.spikes[layer.name] = self.add_chain(
                key, standard or {"": Extension(neuron, phased)}
            )
        spikes, bias = self.spikes[layer.name], Layout.of(layer.bias)
        kept = layer.scale, layer.centre, bias, initial, layer.tensor, layer.channels
        return LayerEntry(layer.name, layer.shape, key, spikes, *kept)

    def add_chain(self, key: str, nodes: dict[str, nir.NIRNode]) -> str:
        """Return the node that sends the spikes."""
        chain: list[str] = []
        for suffix, node in nodes.items():
            chain.append(self.add(key + suffix, node, *chain[-1:]))
        if "_reset" not in nodes:
            return key
        *_, potential, spikes, reset = chain
        self.edges.append((reset, potential))
        return spikes

    def add_if(self, key: str, neuron: IntegrateAndFire, axes: Axes) -> str:
        """NIR's potentials start at zero, so they are counted from the initial potential."""
        initial = neuron.initial.astype(np.float64)
        ones, threshold = per_neuron(1, axes), per_neuron(neuron.threshold - initial, axes)
        if neuron.reset == "zero":
            return self.add(key, nir.IF(ones, threshold, per_neuron(0 - initial, axes)))
        self.add(key, nir.I(ones))
        spikes = self.add(f"{key}_spikes", nir.Threshold(threshold), key)
        self.feed_back(f"{key}_reset", spikes, per_neuron(-neuron.threshold, axes), key)
        return spikes

    def add_imbalanced(self, key: str, neuron: ImbalancedIF, axes: Axes) -> str:
        def reaches(level: float) -> nir.Threshold:
            below = level - 0.5 if self.network.is_integer else np.nextafter(level, -np.inf)
            return nir.Threshold(per_neuron(below, axes))

        self.add(key, nir.I(per_neuron(1, axes)))
        up = self.add(f"{key}_up", reaches(neuron.threshold), key)
        mirror = self.add(f"{key}_mirror", nir.Scale(per_neuron(-1, axes)), key)
        down = self.add(f"{key}_down", reaches(neuron.negative_threshold), mirror)
        self.feed_back(f"{key}_reset", up, per_neuron(-neuron.threshold, axes), key)
        self.feed_back(f"{key}_refill", down, per_neuron(neuron.negative_threshold, axes), key)
        negative = self.add(f"{key}_negative", nir.Scale(per_neuron(-1, axes)), down)
        return self.add(f"{key}_spikes", nir.Scale(per_neuron(1, axes)), up, negative)

    def feed_back(self, key: str, spikes: str, amount: np.ndarray, integrator: str) -> None:
        self.edges.append((self.add(key, nir.Scale(amount), spikes), integrator))

    def add_currents(self, layer: Layer) -> None:
        key = self.keys[layer.name]
        axes = self.axes(layer.name, self.network.current_shape(layer))
        unplaced = dict(enumerate(layer.bias))
        ends = []
        for index, each in enumerate(layer.connections):
            ends.append(self.add_connection(f"{key}_in{index}", each, axes, unplaced))
            if each.weights.exponent < 0:
                ends[-1] = self.add_floor(ends[-1], layer, each, axes)
            self.join(ends[-1], key, each.port)
        for port, bias in unplaced.items():
            if bias.any():
                # NIR has no constant, but this threshold is always passed.
                always = nir.Threshold(per_neuron(LOWEST, axes))
                ones = self.add(f"{key}_always{port}", always, ends[0])
                constant = self.add(f"{key}_bias{port}", nir.Scale(per_neuron(bias, axes)), ones)
                self.join(constant, key, port)

    def add_floor(self, current: str, layer: Layer, connection: Connection, axes: Axes) -> str:
        """The host rounds its current down. Standard nodes can do that only bit by bit."""
        key = current + FLOOR
        routed = any(isinstance(s, Route) for _, c in self.network.connections for s in c.wiring)
        if routed or any(isinstance(node, Extension) for node in self.nodes.values()):
            return self.add(key, Extension(Floor()), current)
        if layer.neuron.reset_rule == "zero":
            return current  # Other tools import this network, but none of them knows Threshold.
        conv = connection.weights
        greatest = (
            int(np.abs(conv.weight.astype(int)).sum(axis=(1, 2, 3)).max()) * connection.pooled
        )
        greatest *= self.network[connection.source].spike_range[1]
        bits = ((greatest >> -conv.exponent) + int(np.abs(layer.bias).max()) + 1).bit_length()

        def take(name: str, level: float, amount: int, *sources: str) -> str:
            passed = self.add(f"{key}_{name}", nir.Threshold(per_neuron(level, axes)), *sources)
            return self.add(f"{passed}_value", nir.Scale(per_neuron(-amount, axes)), passed)

        # In two's complement, from the top: each bit sees the current less the bits above it.
        mirror = self.add(f"{key}_mirror", nir.Scale(per_neuron(-1, axes)), current)
        taken = [take("sign", 0, -(1 << bits), mirror)]
        for bit in reversed(range(bits)):
            level = (1 << bit) - 2.0 ** (conv.exponent - 1)
            taken.append(take(f"bit{bit}", level, 1 << bit, current, *taken))
        return self.add(key, nir.Scale(per_neuron(-1, axes)), *taken)

    def join(self, current: str, key: str, port: int) -> None:
        if port:
            current = self.add(f"{current}_port", Extension(Port(port)), current)
        self.edges.append((current, key))

    def add_connection(
        self, key: str, connection: Connection, target: Axes, unplaced: dict[int, np.ndarray]
    ) -> str:
        """Return the last node. A bias that the weights' node can carry leaves `unplaced`."""
        source, conv = self.network[connection.source], connection.weights
        last, axes = self.spikes[source.name], self.axes(source.name, source.shape)
        if connection.delay:
            last = self.add(f"{key}_delay", nir.Delay(per_neuron(connection.delay, axes)), last)
        shapes = wiring_shapes(connection.wiring, source.shape)
        for index, stage in enumerate(connection.wiring):
            last = self.add_stage(f"{key}_wiring{index}", stage, shapes[index], last)
            axes = self.spread(shapes[index + 1])

        def take_bias() -> np.ndarray:
            bias = unplaced.get(connection.port)
            if bias is None or bias.shape[1:] != (1, 1):
                return np.zeros(target[0], np.float32)
            return exact_floats(unplaced.pop(connection.port).ravel())

        def flatten(node: str, axes: Axes) -> str:
            if len(axes) == 1 or len(target) > 1:
                return node
            return self.add(f"{key}_flatten", nir.Flatten(np.array(axes), start_dim=0), node)

        if conv.is_integer:
            self.exponents[key] = conv.exponent
        weight = conv.weight * np.float32(2.0**conv.exponent)
        if len(target) == 1 and conv.is_dense(shapes[-1]):
            if conv.window != Window(conv.window.kernel):
                self.windows[key] = conv.window
            affine = nir.Affine(weight.reshape(target[0], prod(axes)), take_bias())
            return self.add(key, affine, flatten(last, axes))
        if conv.is_diagonal and conv.groups > 1:
            return self.add(key, nir.Scale(per_neuron(weight[:, 0], target)), flatten(last, axes))
        self.add_conv(key, Conv(weight, conv.window, conv.groups), take_bias(), shapes[-1], last)
        return flatten(key, self.spread(conv.output_shape(shapes[-1])))

    def add_stage(self, key: str, stage: Route | SumPool, shape: Shape, source: str) -> str:
        if isinstance(stage, Route):
            return self.add(key, Extension(stage), source)
        window, _ = symmetric_form(stage.window, shape)
        if (
            self.one_dimensional
            or window.kernel != stage.window.kernel
            or window.dilation != (1, 1)
        ):
            channels = shape[0]
            conv = Conv(np.ones((channels, 1, *stage.window.kernel), "f4"), stage.window, channels)
            # NIR has no pool for signals, and nir's type check fails on groups.
            if self.one_dimensional and conv.weight.size * channels <= MOST_POOL_WEIGHTS:
                conv = Conv(
                    conv.weight * np.eye(channels, dtype="f4")[..., None, None], conv.window
                )
            self.windows[key] = stage.window
            return self.add_conv(key, conv, np.zeros(channels, np.float32), shape, source)
        if window != stage.window:
            self.windows[key] = stage.window
        sizes = map(np.array, (window.kernel, window.stride, window.padding[::2]))
        return self.add(key, nir.SumPool2d(*sizes), source)

    def add_conv(self, key: str, conv: Conv, bias: np.ndarray, shape: Shape, source: str) -> str:
        window, taps = symmetric_form(conv.window, shape)
        weight = conv.weight
        if window != conv.window:
            self.windows[key] = conv.window
            weight = np.zeros((*weight.shape[:2], *window.kernel), np.float32)
            weight[:, :, *taps] = conv.weight
        geometry = (window.stride, window.padding[::2], window.dilation)
        if self.one_dimensional:
            along = (pair[1] for pair in geometry)
            node = nir.Conv1d(shape[2], weight[:, :, 0], *along, conv.groups, bias)
            return self.add(key, node, source)
        return self.add(key, nir.Conv2d(shape[1:], weight, *geometry, conv.groups, bias), source)


def _is_standard(neuron: IntegrateAndFire) -> bool:
    """NIR's leak is continuous, not a rounded fraction a step, and it has no refractory period."""
    initial = neuron.initial.astype(np.float64)
    lowered = neuron.threshold - initial
    # In floating point the difference can lose digits of either.
    kept = (neuron.threshold - lowered).astype(neuron.initial.dtype) == neuron.initial
    if neuron.reset == "zero":
        kept = lowered + initial == neuron.threshold
    return not neuron.decay and not neuron.refractory and bool(kept.all())
