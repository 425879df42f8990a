"""The spiking network's structure, still in the source model's units and in floating point."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf, prod
from typing import Literal

import numpy as np

from neurodeploy_sim.core.graph import Function, Graph
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Shape, Window

from .collectives import InGroups, OfMatrices
from .passes import Pointwise

Kind = Literal[
    "activation", "relay", "product", "max-pool", "norm", "softmax", "matrix product", "read-out"
]

STAGE = "#stage"
"""Follows a population's name in those of the layers that prepare its value."""


def population_of(layer: str) -> str:
    return layer.partition(STAGE)[0]


def past_of(name: str, delay: int) -> str:
    """What a population's value of so many frames ago is called."""
    return f"{name}@{delay}" if delay else name


@dataclass(frozen=True, eq=False)
class Population:
    """A layer to be. Its value is `activation` of the sum of its connections and its bias.

    A relay has no activation of its own: it turns a sum into spikes for the next weights.
    `bias` has a first axis for the ports, of which a product has two. The current counts from an
    `origin`, and the value from a `centre`; a max-pool's input has had that taken off already.
    Where a max-pool is built of ReLUs, each of its layers `compares` the population that it pools.
    A `collective` gives the values from all the currents at once, in place of an activation.
    """

    name: str
    kind: Kind
    shape: Shape
    connections: tuple[Connection, ...]
    bias: np.ndarray
    nonnegative: bool
    activation: Function | Pointwise | None = None
    window: Window | None = None
    origin: np.ndarray | None = None
    centre: np.ndarray | None = None
    compares: str | None = None
    collective: InGroups | OfMatrices | None = None

    def repeats(self, connection: Connection) -> int:
        """As `Network.repeats`."""
        left = isinstance(self.collective, OfMatrices) and connection is self.connections[0]
        return self.collective.operands.columns if left else 1  # type: ignore[union-attr]

    def synapses(self, connection: Connection) -> int:
        """Those of a connection at one place."""
        if isinstance(self.collective, OfMatrices) and connection is self.connections[0]:
            return self.collective.operands.left_channels * self.repeats(connection)
        return connection.weights.weight.size

    @property
    def is_masked(self) -> bool:
        """Whether it is a softmax with a mask. What that hides must stay at exactly zero."""
        return not np.all(getattr(getattr(self.collective, "op", None), "mask", True))

    @property
    def tensor(self) -> str:
        """The source model's tensor that it stands for."""
        return re.sub(r"#(relay\+*|read-out)$", "", self.name)

    @property
    def ceiling(self) -> float | None:
        """The bound, if the value is its input held between 0 and a bound, as an IF's rate is."""
        match self.activation:
            case None if self.kind == "relay" and self.nonnegative:
                return inf
            case Function(name="relu"):
                return inf
            case Function("clip", (low, high)) if high.size == 1 and not low.any():
                return high.item()
            case Function("staircase", (_, top)) if top.size == 1:
                return top.item()
        return None


@dataclass(frozen=True, eq=False)
class LoweredModel:
    """A connection's delay counts frames. `pasts` has each population that one reads and its
    delay, in the order in which their values follow the inputs' in a batch.
    """

    inputs: tuple[Input, ...]
    populations: tuple[Population, ...]
    tail: Graph
    pasts: tuple[tuple[str, int], ...] = ()

    @property
    def shapes(self) -> dict[str, Shape]:
        parts: tuple[Input | Population, ...] = (*self.inputs, *self.populations)
        return {part.name: part.shape for part in parts}

    @property
    def macs(self) -> int:
        pairs = ((p, each) for p in self.populations for each in p.connections)
        return sum(p.synapses(each) * prod(p.shape[1:]) for p, each in pairs)

    @property
    def readers(self) -> dict[str, list[tuple[Population, Connection]]]:
        found: dict[str, list[tuple[Population, Connection]]] = {name: [] for name in self.shapes}
        for population in self.populations:
            for each in population.connections:
                found[each.source].append((population, each))
        return found

    @property
    def only_pooled(self) -> dict[str, list[str]]:
        """The populations that max-pools alone read, with those pools."""
        readers = {name: [x for x, _ in each] for name, each in self.readers.items() if each}
        return {n: [x.name for x in xs] for n, xs in readers.items() if all(x.window for x in xs)}

    @property
    def unbounded(self) -> set[str]:
        """The sums and products that others see through tanh alone, as with an LSTM's cell."""
        readers, found = self.readers, {x.name for x in self.populations if self.pasts}

        def keeps_it(reader: Population, connection: Connection) -> bool:
            weights = connection.weights
            within = reader.name in found and not reader.activation
            passed = within or getattr(reader.activation, "name", "") == "tanh"
            return passed and weights.is_diagonal and np.abs(weights.weight).min() >= 1

        found -= set(self.tail.inputs)
        while others := {x for x in found if not all(keeps_it(*each) for each in readers[x])}:
            found -= others
        return {x.name for x in self.populations if x.name in found and not x.activation}

    def with_input(
        self, source: Input, change: Callable[[Connection], Connection]
    ) -> "LoweredModel":
        """With `source` for the input of its name, and a change to each connection from it."""

        def changed(population: Population) -> Population:
            each = (change(c) if c.source == source.name else c for c in population.connections)
            return replace(population, connections=tuple(each))

        inputs = (source if each.name == source.name else each for each in self.inputs)
        return replace(
            self, inputs=tuple(inputs), populations=tuple(map(changed, self.populations))
        )
