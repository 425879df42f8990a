"""How closely a spiking network follows its source model: layer by layer, and overall."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Layer, Network
from neurodeploy_sim.simulation import Run, request_for

from ..ann.source import SourceModel
from ..backends import Backend, Simulator
from ..cluster import map_batches
from ..conversion import LayerActivations
from ..data.chunks import Chunk, chunks
from ..tables import Column, Report, Table
from .ann_counts import MacCounter
from .costs import BUILT_IN, load_cost_model
from .decisions import Classifier, classifier_for
from .keeping import Keeping, Outputs, Sample
from .reference import open_reference, require_still
from .snn_counts import count_parts, spike_totals
from .totals import FirstFew, Largest, Totals, add_up, correlation, moments, relative_error

Reader = Callable[[list[Outputs]], list[Any]]
"""From a batch's outputs, the ANN's and then the sweep's, to one reading for each sample."""


@dataclass
class LayerParity:
    """A layer's firing rate, times its scale, against the ANN's activation.

    `firing_rate` is spikes for a neuron and a step. `error` is the root mean square of the
    difference, over that of the activation. `silent` is the share of neurons that never fired.
    """

    name: str
    neurons: int
    firing_rate: float
    silent: float
    ann_mean: float | None
    snn_mean: float | None
    correlation: float | None
    error: float | None


@dataclass
class Outcome:
    """The network's answers after `steps` steps. `output_error` is relative, as a layer's is.

    `joules` is a sample's energy under the first of the built-in cost models.
    """

    steps: int
    latency_steps: int
    agreement: float | None
    snn_accuracy: float | None
    output_error: float | None
    max_output_error: float
    accumulates: float
    macs: float
    joules: float


@dataclass(repr=False)
class Parity(Report, Outcome):
    """The outcome at the network's own steps, or else at the most that were asked for.

    Agreement needs a classifier, and accuracy needs labels too; else they are None.
    `disagreements` has the numbers of the first samples on which the two networks differ.
    """

    samples: int
    ann_accuracy: float | None
    disagreements: list[int]
    layers: list[LayerParity]
    sweep: list[Outcome]

    def tables(self) -> list[Table]:
        columns = [Column("Layer"), Column("Neurons", ","), Column("Firing rate", ".3f")]
        columns += [Column("Silent", ".1%"), Column("ANN mean", ".4g"), Column("SNN mean", ".4g")]
        columns += [Column("Correlation", ".4f"), Column("Error", ".1%")]
        rows = [list(vars(layer).values()) for layer in self.layers]
        title = f"Firing rate against ANN activation, at {self.steps} steps"
        return [Table(title, columns, rows), self.summary()]

    def figures(self) -> list[Any]:
        from ..report.plots import against_steps, error_by_layer

        by_layer = [error_by_layer(self)] if self.layers else []
        return by_layer + ([against_steps(self)] if len(self.sweep) > 1 else [])

    def summary(self) -> Table:
        columns = [Column("Steps", ","), Column("Latency steps", ","), Column("Agreement", ".2%")]
        columns += [Column("ANN accuracy", ".2%"), Column("SNN accuracy", ".2%")]
        columns += [Column("Output error", ".2%"), Column("Largest error", ".4g")]
        columns += [Column("Accumulates", ",.0f"), Column("MACs", ",.0f")]
        columns += [Column(f"Energy, {BUILT_IN[0]}", "J")]
        figures = [list(vars(outcome).values()) for outcome in self.sweep]
        rows = [[*row[:3], self.ann_accuracy, *row[3:]] for row in figures]
        return Table(f"Parity on {self.samples:,} samples", columns, rows).without_empty_columns()


def _layer_parity(layer: Layer, rate: float, totals: Totals) -> LayerParity:
    spikes = layer.name, prod(layer.shape), rate, 1 - float(totals["active", layer.name].mean())
    sums = totals.get(("layer", layer.name))
    if sums is None:  # The source model has no values that this layer stands for.
        return LayerParity(*spikes, None, None, None, None)
    ann, snn = (sums[1:3] / sums[0]).tolist()
    return LayerParity(*spikes, ann, snn, correlation(sums), relative_error(sums))


@dataclass(frozen=True)
class _Comparison:
    """`simulator` records spike counts at the main step count; `sweep` includes that count."""

    simulator: Simulator
    sweep: list[int]
    source: SourceModel
    activations: LayerActivations
    classifier: Classifier | None
    keeping: Keeping | None
    counter: MacCounter | None
    read: Reader | None

    def measure(self, chunk: Chunk) -> Totals:
        wanted = self.source.run(require_still(self.simulator.network, chunk.inputs))
        totals: Totals = {"samples": len(wanted[0])}
        labels = None
        if self.classifier:
            decided = self.classifier.decide(wanted[0])
            labels = self.classifier.classes_of(chunk.labels)
            if labels is not None:
                totals |= {"labelled": len(labels), "ann correct": (decided == labels).sum()}
        outputs: list[Outputs] = [wanted]
        for steps in self.sweep:
            main = steps == self.simulator.steps
            run = replace(self.simulator, steps=steps, record=main).run(chunk)
            outputs.append(run.outputs)
            pairs = list(zip(wanted, run.outputs, strict=True))
            totals[steps, "outputs"] = sum(moments(ann, snn) for ann, snn in pairs)
            totals[steps, "largest"] = Largest(max(np.abs(ann - snn).max() for ann, snn in pairs))
            by_neuron = run.spike_counts if self.keeping else {}
            counted = spike_totals(
                self.simulator.network, chunk, replace(run, spike_counts=by_neuron)
            )
            if main and self.counter:
                counted["effective"] = self.counter.effective(chunk.inputs)
            totals |= {(steps, "counted", key): value for key, value in counted.items()}
            if main:
                totals |= self._layers(chunk, run, steps)
                totals |= self.keeping.choose(chunk, labels, wanted, run) if self.keeping else {}
            if self.classifier:
                answers = self.classifier.decide(run.outputs[0])
                totals[steps, "agreed"] = (answers == decided).sum()
                if labels is not None:
                    totals[steps, "correct"] = (answers == labels).sum()
                if main:
                    totals["differ"] = FirstFew(chunk.start + np.flatnonzero(answers != decided))
        return totals | {"readings": self.read(outputs) if self.read else []}

    def _layers(self, chunk: Chunk, run: Run, steps: int) -> Totals:
        totals: Totals = {("active", name): n.any(axis=0) for name, n in run.spike_counts.items()}
        activations = self.activations(chunk.inputs)
        for layer in self.simulator.network.layers:
            if layer.spiking and layer.name in activations:
                values = layer.values(run.spike_counts[layer.name], steps)
                totals["layer", layer.name] = moments(activations[layer.name], values)
        return totals


def _share(totals: Totals, key: Any, whole: str) -> float | None:
    return float(totals[key] / totals[whole]) if key in totals else None


def _counted(totals: Totals, steps: int) -> Totals:
    return {key[2]: value for key, value in totals.items() if key[:2] == (steps, "counted")}


def _outcome(network: Network, totals: Totals, steps: int) -> Outcome:
    counted = _counted(totals, steps)
    cost, parts = load_cost_model(BUILT_IN[0]), count_parts(network, counted)
    return Outcome(
        steps,
        network.latency_at(steps),
        _share(totals, (steps, "agreed"), "samples"),
        _share(totals, (steps, "correct"), "labelled"),
        relative_error(totals[steps, "outputs"]),
        float(totals[steps, "largest"]),
        float(counted["accumulates"] / totals["samples"]),
        float(counted["macs"] / totals["samples"]),
        sum(cost.joules(part.once) + cost.joules(part.running) for part in parts),
    )


def _step_counts(network: Network, steps: int | Iterable[int] | None) -> list[int]:
    asked = (
        list(steps) if isinstance(steps, Iterable) else [network.steps if steps is None else steps]
    )
    if not asked:
        raise NeuroDeployError("steps is empty. Pass a number of steps, or a list of them.")
    return sorted({request_for(network, each).steps for each in asked})


def parity(
    model: Any,
    snn: Network,
    inputs: Any,
    labels: Any = None,
    steps: int | Iterable[int] | None = None,
    backend: Backend = "auto",
    threads: int | None = None,
    scheduler: Any = None,
) -> Parity:
    """Compare a spiking network with the model that it came from, in one pass over the inputs.

    `labels` are class numbers or one-hot rows; a data loader's own are used without being named.
    A list of `steps` gives a sweep.
    """
    return compare(model, Simulator(snn, backend, threads), inputs, labels, steps, scheduler).parity


class Compared(NamedTuple):
    """`counted` has the events at the main step count, `spread` and `worst` the kept samples."""

    parity: Parity
    counted: Totals
    spread: list[Sample]
    worst: list[Sample]
    readings: list[Any]


def compare(
    model: Any,
    simulator: Simulator,
    inputs: Any,
    labels: Any,
    steps: int | Iterable[int] | None,
    scheduler: Any,
    keeping: Keeping | None = None,
    counter: MacCounter | None = None,
    read: Reader | None = None,
) -> Compared:
    """Parity. With the last three arguments, the same pass gathers what the report needs too."""
    snn = simulator.network
    sweep = _step_counts(snn, steps)
    main = snn.steps if snn.steps in sweep else sweep[-1]
    source = open_reference(model, snn)
    classifier = classifier_for(source.graph, labelled=labels is not None)
    activations = LayerActivations(source.graph, snn)
    simulator = replace(simulator, steps=main)
    job = _Comparison(simulator, sweep, source, activations, classifier, keeping, counter, read)
    pieces = chunks(snn, inputs, labels, layers=True)
    totals = add_up(map_batches(_Comparison.measure, job, pieces, scheduler))
    outcomes = [_outcome(snn, totals, each) for each in sweep]
    rates = (totals[main, "counted", "fired"] / totals["samples"] / main).tolist()
    result = Parity(
        **vars(outcomes[sweep.index(main)]),
        samples=totals["samples"],
        ann_accuracy=_share(totals, "ann correct", "labelled"),
        disagreements=[int(number) for number in totals.get("differ", FirstFew()).items],
        layers=[
            _layer_parity(layer, rate / prod(layer.shape), totals)
            for layer, rate in zip(snn.layers, rates, strict=True)
            if layer.spiking
        ],
        sweep=outcomes,
    )
    spread, worst = (totals["spread"].items, totals["worst"].items) if keeping else ([], [])
    return Compared(result, _counted(totals, main), spread, worst, totals["readings"])
