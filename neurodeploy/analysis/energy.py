"""Energy: events counted on real inputs, times the prices of cost models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from neurodeploy.cost.loihi import OnLoihi
from neurodeploy.cost.prices import (
    BUILT_IN,
    HOST_EVENTS,
    NEURON_EVENTS,
    SYNAPSE_EVENTS,
    TRAFFIC_EVENTS,
    CostModel,
    load_cost_models,
)
from neurodeploy.cost.snn_counts import Part, count_parts, spike_totals
from neurodeploy.data.chunks import Chunk, chunks
from neurodeploy.results.tables import Cell, Column, Report, Table, plain
from neurodeploy.results.totals import Totals, add_up
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.runtime.cluster import map_batches
from neurodeploy_sim.core.network import Network

from .over_time import OverTime
from .reference import as_the_source_sees, open_reference

if TYPE_CHECKING:
    from neurodeploy.cost.ann_counts import AnnLayer, MacCounter

_ACCUMULATES, _MACS = ("accumulate", "dense_accumulate"), ("graded_mac", "host_mac")


@dataclass
class Estimate:
    """Joules a sample under one cost model.

    `snn` is the sum of `synapses`, `neurons` and `host`, and also `once` plus `per_step` for each
    step. At a break-even step count the spiking network costs what the ANN does. `synaptic` is
    the accumulates and MACs alone, as papers give them. `pipelined` is `snn` when samples follow
    each other closely, so that neurons wait less.
    """

    cost_model: CostModel
    snn: float
    synapses: float
    neurons: float
    host: float
    once: float
    per_step: float
    ann_dense: float | None
    ann_effective: float | None
    break_even_dense: float | None
    break_even_effective: float | None
    synaptic: float
    pipelined: float

    @property
    def comparison(self) -> str | None:
        if not self.ann_dense or not self.ann_effective:
            return None

        def against(ann: float) -> str:
            return f"{'MORE' if self.snn > ann else 'less'} (x{self.snn / ann:.3g})"

        return (
            f"{against(self.ann_dense)} than the dense ANN, "
            f"{against(self.ann_effective)} than with zeros skipped"
        )


def ann_joules(cost: CostModel, layers: Sequence["AnnLayer"], dense: bool) -> float | None:
    if "mac" not in cost.picojoules or not layers:
        return None
    macs = sum(layer.dense_macs if dense else layer.effective_macs or 0 for layer in layers)
    others = {"activation": "activations", "neuron_add": "adds", "neuron_multiply": "multiplies"}
    counts = {event: sum(getattr(x, name) for x in layers) for event, name in others.items()}
    return cost.joules({"mac": macs, **counts})


def _estimate(
    cost: CostModel, parts: list[Part], ann: Sequence["AnnLayer"], steps: float, spared: float
) -> Estimate:
    """Pipelining spares so many waits."""

    def joules(events: Sequence[str]) -> float:
        return cost.joules({each: sum(part.count(each) for part in parts) for each in events})

    once = sum(cost.joules(part.once) for part in parts)
    per_step = sum(cost.joules(part.running) for part in parts) / steps

    def break_even(budget: float | None) -> float | None:
        return None if budget is None or not per_step else max(budget - once, 0) / per_step

    shares = joules(SYNAPSE_EVENTS), joules(NEURON_EVENTS), joules(HOST_EVENTS)
    dense, effective = ann_joules(cost, ann, dense=True), ann_joules(cost, ann, dense=False)
    limits = break_even(dense), break_even(effective)
    first = sum(part.count("host_mac") for part in parts if part.name.startswith("first layer"))
    synaptic = shares[0] + cost.joules({"host_mac": first})
    pipelined = sum(shares) - cost.joules({"neuron_wait": spared})
    figures = once, per_step, dense, effective, *limits, synaptic, pipelined
    return Estimate(cost, sum(shares), shares[0], shares[1], shares[2], *figures)


@dataclass(repr=False)
class Energy(Report):
    """Means for one sample. `accumulates` and `macs` are synaptic events, as in a `Run`.

    A pipelined network takes a new sample every `period_steps`. Clips give `over_time`.
    """

    samples: int
    steps: float
    latency_steps: int
    period_steps: int
    accumulates: float
    macs: float
    spikes: float
    neuron_updates: float
    ann_dense_macs: int | None
    ann_effective_macs: float | None
    estimates: dict[str, Estimate]
    parts: list[Part]
    ann_layers: list["AnnLayer"]
    placement: str | None
    over_time: OverTime | None = None

    def to_dict(self) -> dict[str, Any]:
        result = plain(self)
        costs = {name: each.cost_model for name, each in self.estimates.items()}
        for name, estimate in self.estimates.items():
            result["estimates"][name]["comparison"] = estimate.comparison
        for entry, part in zip(result["parts"], self.parts, strict=True):
            entry["joules"] = {name: part.joules(cost) for name, cost in costs.items()}
        for entry, layer in zip(result["ann_layers"], self.ann_layers, strict=True):
            for key, dense in (("dense_joules", True), ("effective_joules", False)):
                entry[key] = {name: ann_joules(c, [layer], dense) for name, c in costs.items()}
        return result

    def tables(self) -> list[Table]:
        cost = next(iter(self.estimates.values())).cost_model
        ann = [self._ann_table(cost)] if self.ann_layers else []
        frames = self.over_time.tables() if self.over_time else []
        return [self._snn_table(cost), *ann, *frames, self.summary()]

    def _snn_table(self, cost: CostModel) -> Table:
        counted = {
            "Accumulates": _ACCUMULATES,
            "MACs": _MACS,
            "Host additions": ("host_add",),
            "Spikes": ("spike",),
            "Neuron updates": ("neuron_update",),
        }
        figures = [
            [
                *(part.count(*events) for events in counted.values()),
                cost.joules(part.running) / self.steps,
                part.joules(cost),
            ]
            for part in self.parts
        ]
        names = [f"host: {part.name}" if part.on_host else part.name for part in self.parts]
        figures.append([sum(column) for column in zip(*figures, strict=True)])
        columns = [Column("Layer"), *(Column(title, ",.0f") for title in counted)]
        columns += [Column(f"{cost.name} a step", "J"), Column(f"{cost.name} a sample", "J")]
        rows: list[list[Cell]] = [
            [name, *row] for name, row in zip([*names, "total"], figures, strict=True)
        ]
        title = f"Spiking network: counts for a sample, the mean of {self.samples:,}"
        if not figures[-1][-2]:  # Nothing in a framed network grows with its steps.
            columns, rows = columns[:-2] + columns[-1:], [row[:-2] + row[-1:] for row in rows]
        return Table(title, columns, rows)

    def _ann_table(self, cost: CostModel) -> Table:
        groups = [(each.name, [each]) for each in self.ann_layers] + [("total", self.ann_layers)]
        rows = [
            (
                name,
                sum(layer.dense_macs for layer in layers),
                sum(layer.effective_macs or 0 for layer in layers),
                ann_joules(cost, layers, dense=True),
                ann_joules(cost, layers, dense=False),
            )
            for name, layers in groups
        ]
        columns = [Column("Layer"), Column("Dense MACs", ",.0f"), Column("Effective MACs", ",.0f")]
        columns += [Column(f"{cost.name} dense", "J"), Column(f"{cost.name} effective", "J")]
        note = "Dense counts every tap, padding included. Effective skips zero inputs and weights."
        return Table("ANN: counts for a sample", columns, rows, [note]).without_empty_columns()

    def summary(self) -> Table:
        estimates = self.estimates.values()
        shown = {
            Column("SNN", "J"): "snn",
            Column("Pipelined", "J"): "pipelined",
            Column("Synapses alone", "J"): "synaptic",
            Column("SNN a step", "J"): "per_step",
            Column("Host's part", "J"): "host",
            Column("ANN dense", "J"): "ann_dense",
            Column("ANN effective", "J"): "ann_effective",
            Column("Break-even, dense", ",.1f"): "break_even_dense",
            Column("Break-even, effective", ",.1f"): "break_even_effective",
        }
        if not any(each.per_step for each in estimates):
            del shown[Column("SNN a step", "J")]
        rows = [
            [each.cost_model.name, *(getattr(each, field) for field in shown.values())]
            for each in estimates
        ]
        notes = [
            f"{each.cost_model.name}: the SNN costs {each.comparison}."
            for each in estimates
            if each.comparison
        ]
        if any(each.break_even_dense is not None for each in estimates):
            notes.append("Break-even is the number of steps at which both cost the same.")
        notes.append(f"Pipelined, a new sample enters every {self.period_steps:,} steps.")
        notes.append("These are estimates: counted events times the following published prices.")
        for cost in (each.cost_model for each in estimates):
            about = f"{cost.description}. " if cost.description else ""
            notes.append(f"{cost.name}: {about}Source: {cost.source}.")
        notes += [self.placement] if self.placement else []
        title = (
            f"Estimated energy for a sample, at {self.steps:.4g} steps "
            f"(latency {self.latency_steps} steps)"
        )
        return Table(title, [Column("Cost model"), *shown], rows, notes).without_empty_columns()


def prices_messages(costs: Sequence[CostModel]) -> bool:
    return any(event in cost.picojoules for cost in costs for event in TRAFFIC_EVENTS)


def _count(shared: tuple[Simulator, Any, "MacCounter | None"], chunk: Chunk) -> Totals:
    simulator, source, counter = shared
    run = simulator.run(chunk)
    totals = spike_totals(simulator.network, chunk, run)
    if counter and run.answered.any():
        inputs = as_the_source_sees(source, simulator.network, chunk, answer=False)[0]
        totals["effective"] = counter.effective([each[run.answered] for each in inputs])
    return totals


def energy(
    snn: Network,
    inputs: Any,
    model: Any = None,
    cost_models: Sequence[str | PathLike[str]] = BUILT_IN,
    steps: int | None = None,
    early_exit: float | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
) -> Energy:
    """Count what the network does on these inputs, and price it. With `model`, the ANN too.

    `cost_models` holds built-in names or paths of TOML files; the tables by layer use the first.
    """
    simulator = Simulator(snn, backend, threads, steps, early_exit=early_exit)
    names = [cost_models] if isinstance(cost_models, str | PathLike) else cost_models
    costs = load_cost_models(names or BUILT_IN)
    source = counter = None
    if model is not None:
        from neurodeploy.cost.ann_counts import MacCounter

        counter = MacCounter((source := open_reference(model, snn)).graph)
    recording = prices_messages(costs) and early_exit is None  # They depend on which neurons fire.
    simulator = replace(simulator, record=recording, keep_going=True)
    pieces = chunks(snn, inputs, layers=recording or counter is not None)
    totals = add_up(map_batches(_count, (simulator, source, counter), pieces, scheduler))
    totals["unanswered"].tell()
    return priced(snn, totals, counter, costs)


def priced(
    snn: Network, totals: Totals, counter: "MacCounter | None", costs: Sequence[CostModel]
) -> Energy:
    """`totals` has the sums of `spike_totals` and, with a `counter`, its "effective" MACs."""
    samples = totals["samples"]
    mean_steps = float(totals["steps"] / samples)
    parts = count_parts(snn, totals)
    loihi = OnLoihi.of(snn, totals) if prices_messages(costs) else None
    for part in parts:
        if loihi and not part.on_host:
            (part.once if snn.is_framed else part.running).update(loihi.messages(part.name))
    waits = [
        sum(x.count("neuron_wait") for x in xs) for xs in (parts, count_parts(snn, totals, True))
    ]
    ann = counter.layers(totals["effective"] / samples) if counter else []
    return Energy(
        samples=samples,
        steps=mean_steps,
        latency_steps=snn.latency_at(round(mean_steps)),
        period_steps=snn.period_at(round(mean_steps)),
        accumulates=float(totals["accumulates"] / samples),
        macs=float(totals["macs"] / samples),
        spikes=sum(part.count("spike") for part in parts),
        neuron_updates=sum(part.count("neuron_update") for part in parts),
        ann_dense_macs=sum(layer.dense_macs for layer in ann) if ann else None,
        ann_effective_macs=sum(layer.effective_macs or 0 for layer in ann) if ann else None,
        estimates={
            cost.name: _estimate(cost, parts, ann, mean_steps, waits[0] - waits[1])
            for cost in costs
        },
        parts=parts,
        ann_layers=ann,
        placement=loihi.note if loihi else None,
        over_time=OverTime.of(totals["by frame"]) if "by frame" in totals else None,
    )
