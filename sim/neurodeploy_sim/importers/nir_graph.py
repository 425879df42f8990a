"""Another tool's NIR graph as a floating-point network."""

from dataclasses import asdict, replace
from math import prod

import networkx as nx
import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network

from .batch_axes import sample_axes
from .cautions import cautions
from .conventions import Conventions, Stated, settle
from .dynamics import RELAY, layer_for
from .netx import GRADED_LIMIT
from .nodes import NEURON_NODES
from .parts import Axes, assemble, blaming, numbers, shape_of, text
from .signals import LINEAR_NODES, CannotFold, Fields, Signal

MAX_TERMS = 1024
"""Connections into one layer. Paths that split and join again can double them each time."""


def network_from_nir(root: Fields, stated: Stated) -> tuple[Network, list[str]]:
    """The network, and the reasons why it may not be what its author ran."""
    with blaming("its graph"):
        if text(root["type"]) != "NIRGraph":
            raise NeuroDeployError(f"is a lone {text(root['type'])} node, with no Input or Output.")
        graph = nx.DiGraph()
        inputs, outputs = _unnest(graph, root, "")
        if stated.dt is None and "dt" in root.get("metadata", {}):
            stated = replace(stated, dt=numbers(root["metadata"], "dt").item())
    if not inputs or not outputs:
        raise NeuroDeployError("its graph needs an Input node and an Output node.")
    nodes = dict(graph.nodes(data="fields"))
    with np.errstate(all="ignore"):  # The network's validation finds what overflows.
        conventions = settle(nodes, stated)
        folder = _Folder(graph, inputs, conventions)
        network = folder.network(outputs, GRADED_LIMIT if stated.graded_input else 1)
        return network, cautions(nodes, stated, conventions)


def _unnest(graph: nx.DiGraph, group: Fields, prefix: str) -> tuple[list[str], list[str]]:
    """Add a graph's nodes and edges, and return its Input and Output nodes."""
    ends: dict[str, tuple[list[str], list[str]]] = {}
    kinds = {}
    for key, fields in group["nodes"].items():
        name = prefix + key
        with blaming(f"has a node '{name}' that"):
            kinds[key] = kind = text(fields["type"])
            if kind not in {*NEURON_NODES, *LINEAR_NODES, "NIRGraph"}:
                raise NeuroDeployError(f"is of the unknown type '{kind}'.")
        if kind == "NIRGraph":
            ends[key] = _unnest(graph, fields, f"{name}/")
            for direction, inner in zip((0, 1), ends[key], strict=True):
                # An edge may name one of several ports as "subgraph.port".
                for port in inner:
                    alias = f"{key}.{port.removeprefix(f'{name}/')}"
                    ends.setdefault(alias, ([], []))[direction].append(port)
        else:
            graph.add_node(name, kind=kind, fields=fields)
            ends[key] = [name], [name]
    for edge in np.reshape(group["edges"], (-1, 2)):
        source, target = map(text, edge)
        where = f"has an edge from '{prefix}{source}' to '{prefix}{target}', but"
        for key, direction in ((source, 1), (target, 0)):
            if key not in ends:
                raise NeuroDeployError(f"{where} no node '{prefix}{key}'.")
            if len(ends[key][direction]) != 1:
                raise NeuroDeployError(f"{where} '{prefix}{key}' has no single port for it.")
        graph.add_edge(ends[source][1][0], ends[target][0][0])
    inputs, outputs = (
        [prefix + key for key, kind in kinds.items() if kind == end] for end in ("Input", "Output")
    )
    return inputs, outputs


class _Folder:
    """Makes a layer of every neuron node, with the linear nodes before it as its connections."""

    def __init__(self, graph: nx.DiGraph, inputs: list[str], conventions: Conventions) -> None:
        self.graph, self.inputs = graph, inputs
        self.conventions, self.dt = conventions, conventions.dt
        self.kinds = dict(graph.nodes(data="kind"))
        start = object()
        rooted = nx.DiGraph([*((start, name) for name in inputs), *graph.edges])
        # In this order only the edges that close a loop point backwards.
        self.order = list(nx.dfs_postorder_nodes(rooted, start))[-2::-1]
        if unreached := sorted(set(graph) - set(self.order)):
            raise NeuroDeployError(f"no path leads from an Input to node '{unreached[0]}'.")
        if fed := [name for name in inputs if graph.in_degree(name)]:
            raise NeuroDeployError(f"an edge leads into its Input '{fed[0]}'.")
        self.places = {name: float(index) for index, name in enumerate(self.order)}
        self.layers: dict[str, Layer] = {}
        self.signals: dict[str, Signal] = {}
        self.axes: dict[str, Axes] = {}
        for name in self.order:
            with blaming(f"node '{name}'"):
                self.axes[name] = self.output_axes(name)

    def fields(self, name: str) -> Fields:
        return self.graph.nodes[name]["fields"]

    def input_axes(self, name: str) -> Axes:
        return self.axes[min(self.graph.predecessors(name), key=self.places.__getitem__)]

    def output_axes(self, name: str) -> Axes:
        if name in self.inputs:
            return Signal.of(None, sample_axes(self.graph, name)).axes
        if self.kinds[name] in NEURON_NODES:
            return self.input_axes(name)
        empty = Signal.of(None, self.input_axes(name))
        return LINEAR_NODES[self.kinds[name]](empty, self.fields(name), self.dt).axes

    def network(self, outputs: list[str], limit: int) -> Network:
        senders = [n for n in self.order if n in self.inputs or self.kinds[n] in NEURON_NODES]
        self.signals = {name: Signal.of(name, self.axes[name]) for name in senders}
        linear = self.graph.subgraph(set(self.order) - set(senders))
        if not nx.is_directed_acyclic_graph(linear):
            raise NeuroDeployError(
                f"node '{nx.find_cycle(linear)[0][0]}' is in a loop without neurons."
            )
        for name in nx.lexicographical_topological_sort(linear):
            with blaming(f"node '{name}'"):
                self.signals[name] = self.fold(name)
        for name in senders:
            if name not in self.inputs:
                with blaming(f"node '{name}'"):
                    x = self.in_own_shape(self.arriving(name), name)
                    self.add_layer(name, self.kinds[name], self.fields(name), x)
        read = [(self.read_out(name), self.axes[name]) for name in outputs]
        sources = [
            Input(name, shape_of(self.axes[name]), self.axes[name], limit=limit)
            for name in self.inputs
        ]
        layers = [self.layers[name] for name in sorted(self.layers, key=self.places.__getitem__)]
        return assemble(sources, layers, read, {"format": "NIR", **asdict(self.conventions)})

    def arriving(self, name: str) -> Signal:
        """The sum of a node's incoming edges."""
        parts = [self.signals[each] for each in self.graph.predecessors(name)]
        axes = self.input_axes(name)
        if any(prod(each.axes) != prod(axes) for each in parts):
            raise NeuroDeployError(f"sums inputs of the shapes {[each.axes for each in parts]}.")
        parts = [replace(each, axes=axes) for each in parts]
        if len({each.shape for each in parts}) > 1:
            parts = [self.in_own_shape(each, name) for each in parts]
        terms = tuple(term for each in parts for term in each.terms)
        if len(terms) > MAX_TERMS:
            raise NeuroDeployError(f"is reached by more than {MAX_TERMS} paths and delays.")
        return Signal(axes, terms, np.sum([each.bias for each in parts], axis=0))

    def fold(self, name: str) -> Signal:
        x, operation = self.arriving(name), LINEAR_NODES[self.kinds[name]]
        try:
            return operation(x, self.fields(name), self.dt)
        except CannotFold:
            return operation(self.relayed(x, name), self.fields(name), self.dt)

    def in_own_shape(self, x: Signal, name: str) -> Signal:
        try:
            return x.reshaped(shape_of(x.axes))
        except CannotFold:
            return self.relayed(x, name).reshaped(shape_of(x.axes))

    def relayed(self, x: Signal, before: str) -> Signal:
        name = f"{before}/{RELAY}{len(self.layers)}"
        self.places[name] = self.places[before] - 1 / (len(self.layers) + 2)
        self.add_layer(name, RELAY, {}, replace(x, axes=x.shape))
        return replace(Signal.of(name, x.shape), axes=x.axes)

    def add_layer(self, name: str, kind: str, fields: Fields, x: Signal) -> None:
        place = self.places[name]
        # A loop takes at least a step.
        terms = tuple(
            replace(each, delay=max(each.delay, int(self.places[each.source] >= place)))
            for each in x.terms
        )
        self.layers[name] = layer_for(name, kind, fields, replace(x, terms=terms), self.conventions)

    def read_out(self, name: str) -> Layer:
        """The layer that feeds an Output, if it arrives as it is. Else the Output is a layer."""
        x = self.signals[name]
        first, conv = x.terms[0], x.terms[0].weights
        plain = conv.is_diagonal and (conv.weight == 1).all() and not (first.wiring or first.delay)
        if plain and len(x.terms) == 1 and not x.bias.any() and first.source in self.layers:
            return self.layers[first.source]
        self.places[name] = np.inf
        self.add_layer(name, "Output", {}, replace(x, axes=x.shape))
        return self.layers[name]
