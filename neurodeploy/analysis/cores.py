"""Whether a network fits a chip: what each core holds, what binds each layer, and the traffic."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from neurodeploy.cost.chip_estimate import ChipEstimate, estimate_on
from neurodeploy.cost.loihi import activity_of, record_totals
from neurodeploy.results import display
from neurodeploy.results.names import first_few
from neurodeploy.results.tables import Column, Report, Table, plain
from neurodeploy.results.totals import Totals
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import (
    RESOURCES,
    Chip,
    Placement,
    Traffic,
    count_traffic,
    load_chip,
    message_matrix,
    place,
)

SHOWN_LINKS = 10

_HELD = {
    "neurons": "Neurons",
    "compartments": "Compartments",
    "synapse_bytes": "Synapse bytes",
    "input_axons": "Input axons",
    "output_axons": "Output axons",
    "memory_bytes": "Memory bytes",
}


@dataclass
class LayerCores:
    """A core holds a `box` of channels, rows and columns. `most` is the most that one needs."""

    name: str
    cores: int
    first_core: int
    box: tuple[int, ...]
    most: dict[str, int]
    binding: str
    fullness: float


@dataclass(repr=False, eq=False)
class CoreMap(Report):
    """Traffic is the mean of `samples` samples; with none, it is for one spike of every neuron.

    `messages[sender, receiver]` is the traffic between two cores. The `estimate` of time and energy
    needs samples, and a chip whose file states its costs.
    """

    placement: Placement
    traffic: Traffic
    messages: sparse.csr_array
    samples: int
    estimate: ChipEstimate | None

    @classmethod
    def of(cls, placement: Placement, totals: Totals) -> "CoreMap":
        """`totals` has the sums of `spike_totals`, or nothing."""
        activity = activity_of(placement.network, totals) if totals else None
        traffic, messages = count_traffic(placement, activity), message_matrix(placement, activity)
        estimate = estimate_on(placement, totals) if totals else None
        return cls(placement, traffic, messages, totals.get("samples", 0), estimate)

    @property
    def cores(self) -> int:
        return self.placement.cores

    @property
    def chips(self) -> int:
        return self.placement.chips

    @property
    def layers(self) -> list[LayerCores]:
        chip = self.placement.chip
        return [
            LayerCores(
                name,
                placed.cores.size,
                int(placed.cores.min()),
                placed.box,
                {key: int(placed.usage[key].max()) for key in _HELD},
                placed.binding(chip),
                max(placed.fullness(chip).values()),
            )
            for name, placed in self.placement.layers.items()
        ]

    @property
    def warnings(self) -> list[str]:
        network, chip = self.placement.network, self.placement.chip
        found = [f"Unconfirmed: {chip.unconfirmed}."] if chip.unconfirmed else []
        if not network.is_integer:
            found.append("The weights are in floating point. They are counted as 8 bits each.")
        if pooled := self.placement.overpooled:
            found.append(
                f"Behind an average pool, a neuron has more inputs than a core holds in: "
                f"{first_few(pooled, 3)}. The cores are counted as if those inputs shared their "
                "weights, which they do not in Lava. Pool over fewer values, or stride before it."
            )
        others = [x.name for x in network.layers if x.spiking and not x.neuron.reset_rule]
        if others and not chip.programmable:
            found.append(
                f"{chip.description} has only integrate-and-fire neurons with binary spikes. It "
                f"has room for, but cannot run: {first_few(others, 3)}."
            )
        return found

    def _by_core(self) -> dict[str, list]:
        placement, traffic, numbers = self.placement, self.traffic, np.arange(self.cores)
        names = [name for name, each in placement.layers.items() for _ in range(each.cores.size)]
        arrays = {"core": numbers, "chip": placement.chip.locate(numbers)[0], "layer": names}
        arrays |= {key: placement.by_core(key) for key in _HELD}
        arrays |= {"spikes": traffic.spikes, "sent": traffic.sent, "received": traffic.received}
        return {key: np.asarray(values).tolist() for key, values in arrays.items()}

    def _sent_by_layer(self) -> dict[str, dict[str, float]]:
        traffic = self.traffic
        counted = {"spikes": traffic.spikes, "sent": traffic.sent, "received": traffic.received}
        counted |= {"off_chip": traffic.off_chip, "hops": traffic.hops_across + traffic.hops_down}
        return {
            name: {key: float(counts[placed.cores].sum()) for key, counts in counted.items()}
            for name, placed in self.placement.layers.items()
        }

    def _busiest_links(self) -> list[dict[str, float]]:
        links = self.messages.tocoo()
        return [
            {"sender": int(links.row[i]), "receiver": int(links.col[i]), "messages": links.data[i]}
            for i in np.argsort(-links.data, kind="stable")[:SHOWN_LINKS]
        ]

    def to_dict(self) -> dict[str, Any]:
        by_core, sent = self._by_core(), self._sent_by_layer()
        cores = [
            dict(zip(by_core, row, strict=True)) for row in zip(*by_core.values(), strict=True)
        ]
        totals = {"cores": self.cores, "chips": self.chips, "samples": self.samples}
        about = {"chip": self.placement.chip, **totals, "warnings": self.warnings}
        about["estimate"] = self.estimate
        layers = [vars(layer) | sent[layer.name] for layer in self.layers]
        links = self._busiest_links()
        return plain(about | {"layers": layers, "busiest_links": links}) | {"each_core": cores}

    def tables(self) -> list[Table]:
        estimate = [self.estimate.table()] if self.estimate else []
        return [self._traffic_table(), self._layer_table(), *estimate]

    def each_core(self) -> Table:
        """A row for every core."""
        columns = [Column("Core", "d"), Column("Chip", "d"), Column("Layer")]
        columns += [Column(title, ",") for title in _HELD.values()]
        columns += [Column(title, ",.0f") for title in ("Spikes", "Sent", "Received")]
        rows = list(zip(*self._by_core().values(), strict=True))
        return Table(f"Each core. {self.traffic_title()}", columns, rows)

    def traffic_title(self) -> str:
        if self.samples:
            return f"Messages for a sample, the mean of {self.samples:,}"
        return "Messages if every neuron fired once; give data to count real spikes"

    def _traffic_table(self) -> Table:
        titles = "Spikes", "Sent", "Received", "To other chips", "Hops"
        columns = [Column("Layer"), *(Column(title, ",.0f") for title in titles)]
        sent = {name: list(counts.values()) for name, counts in self._sent_by_layer().items()}
        rows: list[list] = [[name, *counts] for name, counts in sent.items()]
        rows.append(["total", *np.sum(list(sent.values()), axis=0).tolist()])
        notes = [
            "The busiest link, from core {sender} to core {receiver}, carries "
            "{messages:,.0f}.".format(**link)
            for link in self._busiest_links()[:1]
        ]
        return Table(self.traffic_title(), columns, rows, notes)

    def _layer_table(self) -> Table:
        chip = self.placement.chip
        columns = [Column("Layer"), Column("Cores", ","), Column("Box")]
        columns += [Column(title, ",") for title in _HELD.values()]
        columns += [Column("Bound by"), Column("Full", ".0%")]
        rows: list[list] = [
            [
                *(each.name, each.cores, " x ".join(map(str, each.box)), *each.most.values()),
                *(RESOURCES[each.binding], each.fullness),
            ]
            for each in self.layers
        ]
        rows.append(["a core's limit", None, None, *map(chip.limits.get, _HELD), None, None])
        notes = [
            "A core holds a box of channels x rows x columns. Each count is the most that one of "
            "the layer's cores needs.",
            *self.warnings,
            f"Source: {chip.source}.",
        ]
        return Table(self.placement.summary, columns, rows, notes)

    def save_picture(self, path: PathLike, overwrite: bool = False) -> None:
        """Draw the chips, each layer's load and the traffic, as .png, .svg or .pdf."""
        display.presenter().save(self, path, overwrite)

    def picture(self) -> Any:
        """The same as a matplotlib figure."""
        return self.figures()[0]


def map_cores(
    snn: Network,
    inputs: Any = None,
    chip: PathLike | Chip = "loihi2",
    chips: int | None = None,
    steps: int | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
) -> CoreMap:
    """Place a network on the cores of "loihi1", "loihi2" or the chip that a TOML file describes.

    It is an error if that takes more than `chips` chips. With `inputs`, the traffic between cores
    is counted from their spikes, and a sample's time and energy are estimated.
    """
    simulator = Simulator(snn, backend, threads, steps)
    placement = place(snn, chip if isinstance(chip, Chip) else load_chip(chip), chips)
    return CoreMap.of(placement, {} if inputs is None else record_totals(simulator, inputs))
