"""What a spiking network is made of."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.tasks.choice import task_notes
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.sequences import RECURRENCE
from neurodeploy_sim.importers.conventions import RESETS, Reset, resets_in_force


@dataclass
class LayerSummary:
    name: str
    neuron: str
    spikes: str
    shape: str
    neurons: int
    weights: int
    sources: str


@dataclass(repr=False)
class Structure(Report):
    steps: int
    latency_steps: int
    max_steps: int
    schedule: str
    integer: bool
    inputs: dict[str, tuple[int, ...]]
    layers: list[LayerSummary]
    resets: dict[str, Reset]
    metadata: dict[str, Any]
    notes: list[str]

    def tables(self) -> list[Table]:
        columns = [Column("Layer"), Column("Neuron"), Column("Spikes"), Column("Shape")]
        columns += [Column("Neurons", ","), Column("Weights", ","), Column("Fed by")]
        rows = [list(vars(layer).values()) for layer in self.layers]
        title = (
            f"{sum(layer.neurons for layer in self.layers):,} neurons in "
            f"{'integers' if self.integer else 'floating point'}, {self.schedule}: {self.steps} "
            f"steps (at most {self.max_steps}), latency {self.latency_steps} steps"
        )
        notes = [f"Input '{name}' takes {shape}." for name, shape in self.inputs.items()]
        notes += [self.metadata[RECURRENCE]["note"]] if RECURRENCE in self.metadata else []
        origin = self.metadata.get(IMPORTED, {})
        if "dt" in origin:
            tool = origin.get("tool", "nir")
            notes.append(f'Imported with dt={origin["dt"]:g}, and the equations of tool="{tool}".')
        for rule in dict.fromkeys(self.resets.values()):
            names = [name for name, each in self.resets.items() if each == rule]
            where = "" if len(names) == len(self.resets) else f" in {', '.join(names)}"
            notes.append(f'Reset "{rule}"{where}: {RESETS[rule]}.')
        if stored := self.metadata.get("preprocessing"):
            notes.append(f"Preprocessing: {Preprocessing.from_dict(stored)}.")
        return [Table(title, columns, rows, [*notes, *self.notes])]


def _summary(layer: Layer) -> LayerSummary:
    kind = {(0, 1): "binary", (-1, 1): "signed"}.get(layer.spike_range, "graded")
    if getattr(layer.neuron, "weighted", False):
        kind = f"weighted, {layer.neuron.steps} steps"  # type: ignore[attr-defined]
    return LayerSummary(
        layer.name,
        type(layer.neuron).__name__,
        kind if layer.spiking else "none",
        " x ".join(map(str, layer.shape)),
        prod(layer.shape),
        sum(int(np.count_nonzero(each.weights.weight)) for each in layer.connections),
        ", ".join(dict.fromkeys(each.source for each in layer.connections)),
    )


def describe(network: Network) -> Structure:
    return Structure(
        network.steps,
        network.latency_steps,
        network.max_steps,
        network.schedule,
        network.is_integer,
        {source.name: source.source_shape for source in network.inputs},
        [_summary(layer) for layer in network.layers],
        resets_in_force(network),
        network.metadata,
        task_notes(network),
    )
