"""What a conversion would make of a model, found without converting it."""

from dataclasses import dataclass
from math import prod
from typing import Any

from neurodeploy.ann.input_names import input_names
from neurodeploy.ann.ops import Convolution
from neurodeploy.ann.source import open_model
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.tasks.choice import task_notes
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import Reshape

from .calibration.samples import peek
from .lowering.lower import lower
from .lowering.model import Population

WITHOUT_WEIGHTS = "There are no trained weights, so this is about the architecture alone."


@dataclass(frozen=True)
class PlannedLayer:
    name: str
    kind: str
    shape: tuple[int, ...]
    spikes: str
    sources: tuple[str, ...]


@dataclass(repr=False)
class Inspection(Report):
    """`blockers` maps each layer that stops the conversion to the reason; then `layers` is empty.

    The host computes the input current of `host_head`, and runs the operations of `host_tail`.
    """

    input_shapes: tuple[tuple[int, ...], ...]
    macs: int
    blockers: dict[str, str]
    layers: tuple[PlannedLayer, ...] = ()
    host_head: tuple[str, ...] = ()
    host_tail: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def convertible(self) -> bool:
        return not self.blockers

    @property
    def neurons(self) -> int:
        return sum(prod(layer.shape) for layer in self.layers)

    def to_dict(self) -> dict[str, Any]:
        return {"convertible": self.convertible, "neurons": self.neurons, **super().to_dict()}

    def tables(self) -> list[Table]:
        if self.blockers:
            columns = [Column("Layer"), Column("Reason")]
            return [Table("These layers cannot be converted", columns, list(self.blockers.items()))]
        rows = [
            (each.name, each.kind, " x ".join(map(str, each.shape)), each.spikes)
            for each in self.layers
        ]
        operations = dict.fromkeys(name.partition("#")[0] for name in self.host_tail)
        notes = [
            f"The host computes the input current of: {', '.join(self.host_head)}.",
            f"After the read-out the host runs: {', '.join(operations) or 'nothing'}.",
            *self.notes,
        ]
        title = f"The model converts: {self.neurons:,} neurons for {self.macs:,} MACs"
        columns = [Column(name) for name in ("Layer", "Kind", "Shape", "Spikes")]
        return [Table(title, columns, rows, notes)]


def _describe(population: Population) -> PlannedLayer:
    kind = getattr(population.activation, "name", population.kind)
    spikes = "binary" if population.nonnegative else "signed"
    sources = tuple(each.source for each in population.connections)
    silent = population.kind == "read-out"
    return PlannedLayer(
        population.name, kind, population.shape, "none" if silent else spikes, sources
    )


def inspect(model: Any, example: Any = None) -> Inspection:
    """Say what would spike, what would stay on the host, and what blocks the conversion.

    A torch module needs `example`, a batch of inputs.
    """
    example = None if example is None else peek(example, input_names(model))[0]
    source = open_model(model, example, needs_weights=False)
    graph = source.graph
    shapes = tuple(graph.inputs.values())
    macs = sum(node.op.macs for node in graph.nodes if isinstance(node.op, Convolution))
    try:
        lowered = lower(graph)
    except UnsupportedError as error:
        return Inspection(shapes, macs, error.blockers)
    layers = tuple(map(_describe, lowered.populations))
    head = (layer.name for layer in layers if set(layer.sources) & set(graph.inputs))
    tail = (node.name for node in lowered.tail.nodes if not isinstance(node.op, Reshape))
    notes = task_notes(source) + [WITHOUT_WEIGHTS] * source.random_weights
    return Inspection(shapes, macs, {}, layers, tuple(head), tuple(tail), tuple(notes))
