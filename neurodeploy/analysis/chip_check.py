"""What a real Loihi 2 would make of each layer of a network's Lava bundle."""

from dataclasses import dataclass
from typing import Any

from neurodeploy.results.names import first_few
from neurodeploy.results.tables import Cell, Column, Report, Table
from neurodeploy.runtime.backends import require_network
from neurodeploy.runtime.targets import prepared
from neurodeploy_exporters.lava.checker import (
    MICROCODE,
    OUT_OF_RANGE,
    STATUSES,
    LayerCheck,
    check_layers,
)
from neurodeploy_exporters.outputs import first_samples
from neurodeploy_sim.core.network import Network

NOTE = (
    'No chip has run this circuit. "Shown working" means that Intel\'s saved runs on a Loihi 2 '
    "have such processes with such settings."
)
NAMED = 4


@dataclass(repr=False)
class ChipCheck(Report):
    """`measured` says whether samples showed how large the neurons' inputs get."""

    layers: list[LayerCheck]
    measured: bool

    def having(self, status: str) -> list[str]:
        """The layers with a finding of this status, even where they have a worse one too."""
        return [x.name for x in self.layers if status in x.findings or status == x.status]

    @property
    def ready(self) -> bool:
        """Whether nothing needs microcode or is out of range."""
        return not (self.having(MICROCODE) or self.having(OUT_OF_RANGE))

    def _notes(self) -> list[str]:
        return [NOTE, *["No samples were given to measure currents on."] * (not self.measured)]

    def summary(self) -> Table:
        rows: list[list[Cell]] = []
        for status in STATUSES:
            if names := self.having(status):
                reasons = dict.fromkeys(x for y in self.layers for x in y.findings.get(status, ()))
                why = first_few(list(reasons), NAMED, "; ")
                rows.append([status, len(names), first_few(names, NAMED), why])
        columns = [Column("Status"), Column("Layers", ","), Column("Which"), Column("Why")]
        return Table("On a real Loihi 2", columns, rows, self._notes())

    def by_layer(self) -> Table:
        rows = [[x.name, x.status, ", ".join(x.processes), x.reasons] for x in self.layers]
        columns = [Column("Layer"), Column("Status"), Column("Processes"), Column("Why")]
        return Table("Each layer on a real Loihi 2", columns, rows, self._notes())

    def tables(self) -> list[Table]:
        return [self.by_layer()]


def check_chip(snn: Network, inputs: Any = None) -> ChipCheck:
    """Say of each layer: shown working on a Loihi 2, unproven, needs microcode, or out of range.

    It goes through the circuit of the Lava bundle, and needs no Lava. With `inputs`, it also
    measures on the first few whether a step's current fits a stock neuron's input.
    """
    require_network(snn)
    samples = None if inputs is None else first_samples(snn, prepared(snn, inputs))
    return ChipCheck(check_layers(snn, samples), samples is not None)
