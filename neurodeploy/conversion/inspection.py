"""What a conversion would make of a model, found without converting it."""

from dataclasses import dataclass
from math import prod
from typing import Any

from neurodeploy.ann.input_names import input_names
from neurodeploy.ann.ops import Convolution, MatrixMultiply, needs_frames
from neurodeploy.ann.source import open_model
from neurodeploy.ann.spiking import is_spiking_module
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.tasks.choice import task_notes
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.graph import Gather, Reshape

from .calibration.samples import peek
from .codes import pools_for
from .converter import relays_for
from .imported import require_quantisable
from .imported.trained import import_module
from .lowering.lower import lower
from .lowering.model import Population
from .settings import Settings

WITHOUT_WEIGHTS = "There are no trained weights, so this is about the architecture alone."
COLLECTIVE = "Norms and attention take weighted spikes or single messages, and need microcode."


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
            f"The host computes the input current of: {', '.join(self.host_head) or 'no layer'}.",
            f"After the read-out the host runs: {', '.join(operations) or 'nothing'}.",
            *self.notes,
        ]
        title = f"The model converts: {self.neurons:,} neurons for {self.macs:,} MACs"
        columns = [Column(name) for name in ("Layer", "Kind", "Shape", "Spikes")]
        return [Table(title, columns, rows, notes)]


def _describe(population: Population, weighted: bool) -> PlannedLayer:
    kind = getattr(population.activation, "name", population.kind)
    spikes = "weighted" if weighted else "binary" if population.nonnegative else "signed"
    sources = tuple(each.source for each in population.connections)
    silent = population.kind == "read-out"
    return PlannedLayer(
        population.name, kind, population.shape, "none" if silent else spikes, sources
    )


def _inspect_spiking(module: Any, example: Any, steps: int | None) -> Inspection:
    try:
        network = import_module(module, example, steps)[0]
        require_quantisable(network)
    except UnsupportedError as error:
        return Inspection((), 0, error.blockers)
    layers = tuple(
        PlannedLayer(
            x.name,
            type(x.neuron).__name__,
            x.shape,
            "none" if not x.spiking else "binary" if x.spike_range == (0, 1) else "graded",
            tuple(dict.fromkeys(each.source for each in x.connections)),
        )
        for x in network.layers
    )
    macs = network.synapses * network.steps
    head = dict.fromkeys(x.name for x, each in network.connections if network.on_host(each))
    tail = (node.name for node in network.tail.nodes if not isinstance(node.op, Reshape))
    shapes = (network.inputs[0].source_shape,)
    return Inspection(shapes, macs, {}, layers, tuple(head), tuple(tail))


def inspect(model: Any, example: Any = None, steps: int | None = None) -> Inspection:
    """Say what would spike, what would stay on the host, and what blocks the conversion.

    A torch module needs `example`, a batch of inputs. `steps` is `convert`'s, for a spiking one.
    """
    if is_spiking_module(model):
        return _inspect_spiking(model, example, steps)
    example = None if example is None else peek(example, input_names(model))[0]
    source = open_model(model, example, needs_weights=False)
    graph = source.graph
    shapes = tuple(source.input_shapes)
    macs = sum(
        node.op.macs for node in graph.nodes if isinstance(node.op, Convolution | MatrixMultiply)
    )
    settings = Settings(spikes="weighted" if source.recurrence or needs_frames(graph) else "auto")
    try:
        lowered = lower(graph, relays_for(settings), pools_for(settings, macs))
    except UnsupportedError as error:
        return Inspection(shapes, macs, error.blockers)
    layers = tuple(_describe(each, settings.framed) for each in lowered.populations)
    head = (layer.name for layer in layers if set(layer.sources) & set(graph.inputs))
    tail = (node.name for node in lowered.tail.nodes if not isinstance(node.op, Reshape))
    notes = task_notes(source) + [WITHOUT_WEIGHTS] * source.random_weights
    notes += [source.recurrence] * bool(source.recurrence)
    notes += [COLLECTIVE] * bool(needs_frames(graph))
    for front in filter(None, (each.front for each in lowered.inputs)):
        names = (x.name for x in front.nodes if not isinstance(x.op, Reshape | Gather))
        notes.append(f"Before that the host runs a front end: {', '.join(names)}.")
    return Inspection(shapes, macs, {}, layers, tuple(head), tuple(tail), tuple(notes))
