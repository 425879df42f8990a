"""A network from the nodes and edges of a graph that `writer` made."""

from collections import defaultdict
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.geometry import symmetric_form, three_axes
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import ImbalancedIF, IntegrateAndFire, Neuron, Readout
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window

from .container import Tree
from .extensions import Port, integers, part_from
from .manifest import NAMESPACE, LayerEntry, unpack
from .writer import DT, FLOOR, graph_of


def network_from(graph: Tree) -> Network:
    reader = _Reader(graph)
    manifest = reader.manifest
    with np.errstate(all="ignore"):  # What a cast changes, `_confirm` finds.
        layers = tuple(reader.layer(entry) for entry in manifest.layers)
    network = Network(
        tuple(manifest.inputs.values()),
        layers,
        manifest.tail,
        manifest.steps,
        manifest.max_steps,
        manifest.schedule,
        manifest.readout,
        reader.metadata,
        manifest.formats,
    )
    _confirm(network, reader)
    return network


def _confirm(network: Network, reader: "_Reader") -> None:
    """Make sure that the graph says nothing that the network leaves out."""
    expected = graph_of(network, reader.version)
    for key in sorted({*expected.nodes, *reader.nodes}):
        node = expected.nodes.get(key)
        if node is None or not _same(node.to_dict(), reader.nodes.get(key)):
            raise NeuroDeployError(
                f"node '{key}' was changed to something that NeuroDeploy cannot run exactly."
            )
    if sorted(expected.edges) != sorted(reader.edges):
        raise NeuroDeployError("its edges were changed in a way that NeuroDeploy cannot run.")


def _same(expected: Any, found: Any) -> bool:
    if not isinstance(expected, dict):
        return bool(np.array_equal(expected, found))
    keys = set(expected) - {"metadata"}
    return isinstance(found, dict) and all(_same(expected[key], found.get(key)) for key in keys)


class _Reader:
    def __init__(self, graph: Tree) -> None:
        self.manifest, self.metadata = unpack(graph["metadata"])
        self.version = int(graph["metadata"][NAMESPACE]["format"])
        if graph["metadata"].get("dt", DT) != DT:
            raise NeuroDeployError(f"its dt was changed, but its numbers are for a step of {DT:g}.")
        self.nodes: Tree = graph["nodes"]
        self.edges = [(source.decode(), target.decode()) for source, target in graph["edges"]]
        self.sources = defaultdict(list)
        for source, target in self.edges:
            self.sources[target].append(source)
        inputs = self.manifest.inputs
        self.senders = {key: source.name for key, source in inputs.items()}
        self.senders |= {entry.spikes: entry.name for entry in self.manifest.layers}
        self.shapes = {source.name: source.shape for source in inputs.values()}
        self.shapes |= {entry.name: entry.shape for entry in self.manifest.layers}

    def layer(self, entry: LayerEntry) -> Layer:
        neuron = self.neuron(entry)
        paths = [
            self.path_to(source)
            for source in self.sources[entry.node]
            if source not in (f"{entry.node}_reset", f"{entry.node}_refill")
        ]
        bias = np.zeros(entry.bias.shape)
        connections = []
        for path in paths:
            port = 0
            if self.nodes[path[-1]]["type"] == f"{NAMESPACE}.{Port.__name__}":
                port = part_from(self.nodes[path.pop()]).index
            node = self.nodes[path[-1]]
            if self.nodes[path[-2]]["type"] == "Threshold" and len(path) > 2:
                bias[port] += three_axes(node["scale"])[:, : bias.shape[2], : bias.shape[3]]
                continue
            if "bias" in node:
                bias[port] += three_axes(node["bias"])
            connections.append(self.connection(path, port))
        bias = entry.bias.restore(bias)
        kept = entry.scale, entry.centre, entry.tensor, entry.channels
        return Layer(entry.name, entry.shape, neuron, tuple(connections), bias, *kept)

    def path_to(self, key: str) -> list[str]:
        """The nodes from a sender of spikes up to `key`, but for those that flatten or round."""
        path = [key]
        while path[-1] not in self.senders:
            path[-1] = path[-1].removesuffix(FLOOR)
            if len(self.sources[path[-1]]) != 1 or len(path) > len(self.nodes):
                raise NeuroDeployError(f"it is damaged (no single path leads to '{key}').")
            path += self.sources[path[-1]]
        return [each for each in reversed(path) if self.nodes[each]["type"] != "Flatten"]

    def neuron(self, entry: LayerEntry) -> Neuron:
        node = self.nodes[entry.node]
        number = int if np.dtype(entry.bias.dtype).kind == "i" else float

        def feedback(suffix: str) -> float:
            return number(self.nodes[f"{entry.node}_{suffix}"]["scale"].flat[0])

        if NAMESPACE in node.get("metadata", {}):
            return part_from(node["metadata"][NAMESPACE])
        if node["type"] == "Output":
            return Readout()
        if node["type"] == "I" and entry.initial is None:
            return ImbalancedIF(-feedback("reset"), feedback("refill"))
        if node["type"] == "I" and entry.initial:
            threshold = -feedback("reset")
            initial = threshold - three_axes(self.nodes[entry.spikes]["threshold"])
            return IntegrateAndFire(threshold, "subtract", entry.initial.restore(initial))
        if node["type"] == "IF" and entry.initial:
            initial = 0 - three_axes(node["v_reset"])
            threshold = number(float(node["v_threshold"].flat[0]) + initial.flat[0])
            return IntegrateAndFire(threshold, "zero", entry.initial.restore(initial))
        return part_from(node)

    def connection(self, path: list[str], port: int) -> Connection:
        sender, *stages, weights = path
        source, delay = self.senders[sender], 0
        if stages and self.nodes[stages[0]]["type"] == "Delay":
            delay = int(self.nodes[stages.pop(0)]["delay"].flat[0])
        wiring = tuple(self.stage(key) for key in stages)
        seen = wiring_shapes(wiring, self.shapes[source])[-1]
        return Connection(source, self.weights(weights, seen), wiring, delay, port)

    def stage(self, key: str) -> Route | SumPool:
        node = self.nodes[key]
        if key in self.manifest.windows:
            return SumPool(self.manifest.windows[key])
        if node["type"] == "SumPool2d":
            return SumPool(_window(node, node["kernel_size"]))
        return part_from(node)

    def weights(self, key: str, seen: Shape) -> Conv:
        node = self.nodes[key]
        if node["type"] == "Scale":
            weight = three_axes(node["scale"])[:, None, :1, :1]
            window, groups = Window(), len(weight)
        elif node["type"] == "Affine":
            weight = node["weight"].reshape(-1, *seen)
            window, groups = self.manifest.windows.get(key, Window(seen[1:])), 1
        else:
            weight, groups = node["weight"], int(node["groups"])
            weight = weight[:, :, None] if node["type"] == "Conv1d" else weight
            window = self.manifest.windows.get(key, _window(node, weight.shape[2:]))
            weight = weight[:, :, *symmetric_form(window, seen)[1]]
        if key not in self.manifest.exponents:
            return Conv(np.ascontiguousarray(weight, np.float32), window, groups)
        exponent = self.manifest.exponents[key]
        return Conv((weight * 2.0**-exponent).astype(np.int8), window, groups, exponent)


def _window(node: Tree, kernel: Any) -> Window:
    def pair(key: str, neutral: int) -> np.ndarray:
        return np.append([neutral, neutral], node.get(key, neutral))[-2:]

    sizes = kernel, pair("stride", 1), pair("padding", 0).repeat(2), pair("dilation", 1)
    return Window(*map(integers, sizes))
