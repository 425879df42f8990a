"""Each layer's error, what it costs at the output, and the layer that costs most."""

from dataclasses import dataclass
from math import prod, sqrt

import numpy as np
import torch

from neurodeploy.ann.source import SourceModel
from neurodeploy.conversion.lowering.model import LoweredModel
from neurodeploy.conversion.settings import Settings
from neurodeploy.results.tables import Column, Report, Table, printable
from neurodeploy.results.totals import Totals, add_up, correlation, relative_error
from neurodeploy.runtime.backends import engine_for
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch, batches

from .advice import EXPLANATIONS, TITLES, advise
from .attribution import CAUSES, Attribution
from .parity import LayerParity, Parity

BATCH_VALUES = 1 << 21
"""A batch holds about this many neurons' values, a dozen times over."""
COARSE = 4
"""A layer that rounds this many times as much as the next is blamed for that one's timing."""


@dataclass
class LayerErrors:
    """Errors are root mean squares, over that of the ANN's activation.

    `error` is against the ANN. `own_error` leaves out what came in with the input, and `parts`
    splits it by cause. `costs` has each part's share of the output's squared error; a part that
    cancels others' errors has a negative one. A read-out has no figures about spikes.
    """

    name: str
    neurons: int
    firing_rate: float | None
    silent: float | None
    missed: float | None
    saturated: float | None
    correlation: float | None
    error: float | None
    own_error: float | None
    parts: dict[str, float | None]
    costs: dict[str, float]

    @property
    def cost(self) -> float:
        return sum(self.costs.values())


@dataclass
class Finding:
    """The layer that costs most, its main cause, and the keyword of `convert` to change.

    `overall` says so if another cause, spread over the layers, costs over twice as much.
    """

    layer: str
    cost: float
    cause: str
    setting: str
    advice: str
    overall: str | None

    @property
    def headline(self) -> str:
        share = f"{self.cost:.0%}" if self.cost <= 1 else "all"  # Others cancel the excess.
        return (
            f"Layer '{printable(self.layer)}' costs most: {share} of the output's "
            f"error, mainly through {TITLES[self.cause].lower()}."
        )

    @property
    def explanation(self) -> str:
        return EXPLANATIONS[self.cause]

    def __str__(self) -> str:
        return " ".join(filter(None, (self.headline, self.advice, self.overall)))


@dataclass(repr=False)
class Errors(Report):
    """`costs` sums the layers' by cause. There is no `finding` if the output has no error."""

    samples: int
    layers: list[LayerErrors]
    costs: dict[str, float]
    finding: Finding | None

    def tables(self) -> list[Table]:
        return [self.by_layer(), *self.advice()]

    def advice(self) -> list[Table]:
        if not (found := self.finding):
            return []
        columns = [Column("Layer"), Column("Cost", ".0%"), Column("Main cause"), Column("Setting")]
        row = found.layer, found.cost, TITLES[found.cause], found.setting
        notes = [f"{found.explanation} {found.advice}", *filter(None, [found.overall])]
        return [Table("The layer that costs most", columns, [row], notes)]

    def by_layer(self, costliest_first: bool = False) -> Table:
        columns = [Column("Layer"), Column("Cost", "z.1%"), Column("Neurons", ",")]
        columns += [Column("Firing rate", ".3f")]
        columns += [Column(title, ".1%") for title in ("Silent", "Missed", "Saturated")]
        columns += [Column("Correlation", ".4f"), Column("Error", ".1%")]
        columns += [Column(title, ".1%") for title in ("Own error", *TITLES.values())]
        rows = [
            [each.name, each.cost, *list(vars(each).values())[1:-2], *each.parts.values()]
            for each in sorted(self.layers, key=lambda each: -each.cost * costliest_first)
        ]
        notes = [
            "Cost is the layer's share of the output's squared error. It is negative where the "
            "layer cancels others' errors, by chance or by tuning.",
            "Silent neurons fired on no sample. Missed values got no spike though the ANN's is not "
            "zero. Saturated ones call for more spikes than the neuron can send.",
            "Errors are relative to the ANN's activation. Own error leaves out what came in with "
            "the input; the last four columns are its parts, which can cancel.",
        ]
        title = (
            f"Errors by layer{', costliest first' * costliest_first}, on {self.samples:,} samples"
        )
        return Table(title, columns, rows, notes)


def _layer_errors(
    layer: Layer, spikes: LayerParity | None, totals: Totals, cost: float
) -> LayerErrors:
    sums = totals["moments", layer.name]
    values, size = sums[0], sums[3]
    *parts, own = (sqrt(each / size) if size else None for each in totals["squares", layer.name])
    costs = (totals["costs", layer.name] / (cost or np.inf)).tolist()
    return LayerErrors(
        layer.name,
        prod(layer.shape),
        spikes.firing_rate if spikes else None,
        spikes.silent if spikes else None,
        float(totals["missed", layer.name] / values) if spikes else None,
        float(totals["saturated", layer.name] / values) if spikes else None,
        correlation(sums),
        relative_error(sums),
        own,
        dict(zip(CAUSES, parts, strict=True)),
        dict(zip(CAUSES, costs, strict=True)),
    )


def _finding(
    network: Network,
    layers: list[LayerErrors],
    costs: dict[str, float],
    settings: Settings,
    steps: int,
) -> Finding:
    by_name = {each.name: each for each in layers}
    sources = {x.name: {c.source for c in x.connections} & by_name.keys() for x in network.layers}
    worst = max(layers, key=lambda each: each.cost)
    cost, cause = worst.cost, max(CAUSES, key=worst.costs.__getitem__)

    def rounding(name: str) -> float:
        return by_name[name].parts["rounding"] or 0

    # Few, large spikes upset the timing of the layers that get them, which cannot mend that.
    coarsest = max(sorted(sources[worst.name]), key=rounding, default=worst.name)
    if cause == "timing" and rounding(coarsest) > COARSE * rounding(worst.name) > 0:
        upset = [each.costs["timing"] for each in layers if coarsest in sources[each.name]]
        worst, cause = by_name[coarsest], "rounding"
        cost = worst.cost + sum(upset)

    def advice(cause: str, at: LayerErrors) -> tuple[str, str]:
        layer = network.layers[layers.index(at)]
        return advise(cause, network, layer, settings, steps, at.saturated or 0)

    # In a deep network no one layer costs much, and what they have in common matters more.
    common, overall = max(CAUSES, key=costs.__getitem__), None
    if common != cause and costs[common] > 2 * cost:
        _, words = advice(common, max(layers, key=lambda each: each.costs[common]))
        overall = f"Over all layers, {TITLES[common].lower()} costs most. {words}"
    return Finding(worst.name, cost, cause, *advice(cause, worst), overall)


def split_errors(
    source: SourceModel, lowered: LoweredModel, network: Network, samples: Batch, parity: Parity
) -> tuple[Errors, dict[str, np.ndarray]]:
    """Also returns, for each layer, a histogram of its firing rate against the ANN's activation."""
    settings = Settings.stored_in(network)
    sizes = [float(np.square(each, dtype=float).mean()) or 1.0 for each in source.run(samples)]
    size = max(BATCH_VALUES // sum(prod(layer.shape) for layer in network.layers), 1)
    size = min(size, engine_for(network, "cpu").batch_size)
    with torch.inference_mode(False), torch.enable_grad():
        attribution = Attribution(lowered, network, settings, parity.steps, sizes)
        totals = add_up(map(attribution.measure, batches(samples, source.input_shapes, size)))
    cost = max(sum(totals["costs", layer.name].sum() for layer in network.layers), 0)
    spikes = {each.name: each for each in parity.layers}
    layers = [_layer_errors(each, spikes.get(each.name), totals, cost) for each in network.layers]
    costs = {cause: sum(layer.costs[cause] for layer in layers) for cause in CAUSES}
    finding = _finding(network, layers, costs, settings, parity.steps) if cost else None
    densities = {layer.name: totals["density", layer.name] for layer in network.layers}
    return Errors(len(samples[0]), layers, costs, finding), densities
