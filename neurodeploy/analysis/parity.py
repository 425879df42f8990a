"""How closely a spiking network follows its source model: layer by layer, and overall."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from math import prod, sqrt
from typing import Any, NamedTuple

from neurodeploy.ann.source import SourceModel
from neurodeploy.conversion.activations import LayerActivations
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.prices import BUILT_IN, load_cost_model
from neurodeploy.cost.snn_counts import count_parts
from neurodeploy.data.chunks import chunks
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.results.totals import (
    ByFrame,
    FirstFew,
    Totals,
    add_up,
    correlation,
    relative_error,
)
from neurodeploy.runtime.backends import Backend, Simulator
from neurodeploy.runtime.cluster import map_batches
from neurodeploy.tasks.classification import (
    NEAR_CHANCE,
    classifier_for,
    is_near_chance,
    task_of,
)
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import own_steps, request_for

from .comparison import Comparison, Reader
from .over_time import OverTime
from .reference import open_source
from .selection import Sample, SampleSelector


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

    `error` is the same difference over the outputs' spread between samples, so a constant answer
    scores 1. `joules` is a sample's energy under the first of the built-in cost models. The
    `unanswered` samples left the chip's range: they count as wrong, and other figures omit them.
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
    error: float
    unanswered: int


@dataclass(repr=False)
class Parity(Report, Outcome):
    """The outcome at the network's own steps, or else at the most that were asked for.

    Agreement needs a classifier, and accuracy needs labels too; else they are None.
    `disagreements` has the numbers of the first samples on which the two networks differ.
    `source` is "ANN", or "source" where the fields of that name describe a spiking network.
    Each frame of a clip is a sample, and clips give `over_time`. A sequence that gets one
    answer is one sample, though its events and its energy are still a frame's.
    """

    source: str
    samples: int
    ann_accuracy: float | None
    near_chance: bool
    disagreements: list[int]
    layers: list[LayerParity]
    sweep: list[Outcome]
    over_time: OverTime | None = None

    @property
    def heading(self) -> str:
        return self.source[0].upper() + self.source[1:]

    def tables(self) -> list[Table]:
        columns = [Column("Layer"), Column("Neurons", ","), Column("Firing rate", ".3f")]
        columns += [Column("Silent", ".1%"), Column(f"{self.heading} mean", ".4g")]
        columns += [Column("SNN mean", ".4g")]
        columns += [Column("Correlation", ".4f"), Column("Error", ".1%")]
        rows = [list(vars(layer).values()) for layer in self.layers]
        title = f"Firing rate against {self.source} activation, at {self.steps} steps"
        frames = self.over_time.tables() if self.over_time else []
        return [Table(title, columns, rows), *frames, self.summary()]

    def summary(self) -> Table:
        shown = {
            Column("Steps", ","): "steps",
            Column("Latency steps", ","): "latency_steps",
            Column("Agreement", ".2%"): "agreement",
            Column(f"{self.heading} accuracy", ".2%"): "ann_accuracy",
            Column("SNN accuracy", ".2%"): "snn_accuracy",
            Column("Output error", ".2%"): "output_error",
            Column("Largest error", ".4g"): "max_output_error",
            Column("Accumulates", ",.0f"): "accumulates",
            Column("MACs", ",.0f"): "macs",
            Column(f"Energy, {BUILT_IN[0]}", "J"): "joules",
            Column("Error over spread", ".3f"): "error",
        }
        if any(each.unanswered for each in self.sweep):
            shown[Column("Unanswered", ",")] = "unanswered"
        rows = [[(vars(self) | vars(x))[name] for name in shown.values()] for x in self.sweep]
        title, notes = f"Parity on {self.samples:,} samples", [NEAR_CHANCE] * self.near_chance
        return Table(title, list(shown), rows, notes).without_empty_columns()


def _layer_parity(layer: Layer, rate: float, totals: Totals) -> LayerParity:
    spikes = layer.name, prod(layer.shape), rate, 1 - float(totals["active", layer.name].mean())
    sums = totals.get(("layer", layer.name))
    if sums is None:  # The source model has no values that this layer stands for.
        return LayerParity(*spikes, None, None, None, None)
    ann, snn = (sums[1:3] / sums[0]).tolist()
    return LayerParity(*spikes, ann, snn, correlation(sums), relative_error(sums))


def _spreads(totals: Totals, steps: int) -> list[float]:
    """Each output's variance between samples, summed over its values."""
    spreads = []
    for number in range(len(totals[steps, "squares"])):
        means, powers = totals["wanted", number] / totals["samples"]
        spread = (powers - means**2).sum()
        spreads.append((spread if spread > 1e-13 * powers.sum() else powers.sum()) or 1)
    return spreads


def _error(totals: Totals, steps: int, answered: int) -> float:
    """As `output_error` of held-out samples gives it."""
    return sqrt(max(totals[steps, "squares"] / answered / _spreads(totals, steps)))


def _over_time(totals: Totals, steps: int) -> OverTime | None:
    if not (errors := totals.get("errors by frame")):
        return None
    sums = ByFrame(totals[steps, "counted", "by frame"].columns | errors.columns)
    return OverTime.of(sums, _spreads(totals, steps))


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
        float(counted["accumulates"] / counted["samples"]),
        float(counted["macs"] / counted["samples"]),
        sum(part.joules(cost) for part in parts),
        _error(totals, steps, max(totals[steps, "answered"], 1)),
        totals["samples"] - totals[steps, "answered"],
    )


def _step_counts(network: Network, steps: int | Iterable[int]) -> list[int]:
    asked = list(steps) if isinstance(steps, Iterable) else [steps]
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
    task: str | None = None,
) -> Parity:
    """Compare a spiking network with the model that it came from, in one pass over the inputs.

    The model may be a spiking network too, such as the one that was quantised. `labels` are class
    numbers or one-hot rows; a data loader's own are used without being named. A list of `steps`
    gives a sweep. `task` replaces the conversion's.
    """
    simulator = Simulator(snn, backend, threads)
    return compare(model, simulator, inputs, labels, steps, scheduler, task=task).parity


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
    selector: SampleSelector | None = None,
    counter: MacCounter | None = None,
    read: Reader | None = None,
    task: str | None = None,
    spare: int | None = None,
) -> Compared:
    """Parity. With `selector`, `counter` and `read`, the same pass gathers what the report needs.

    `spare` is a step count that nobody asked for: it is left out if a sample gets no answer there.
    """
    snn = simulator.network
    source = open_source(model, snn)
    classifier = classifier_for(snn.tail, labels is not None, task or task_of(snn))
    activations = LayerActivations(source.graph, snn) if isinstance(source, SourceModel) else None
    pieces = chunks(snn, inputs, labels, layers=True)
    first = next(pieces)
    own = own_steps(snn, first.inputs)
    sweep = _step_counts(snn, own if steps is None else steps)
    main = own if own in sweep else sweep[-1]
    simulator = replace(simulator, steps=None if steps is None else main)
    sweep = sorted({*sweep, spare or main})
    job = Comparison(
        simulator, main, sweep, source, activations, classifier, selector, counter, read
    )
    totals = add_up(map_batches(Comparison.measure, job, chain([first], pieces), scheduler))
    if spare != main and spare and totals[spare, "counted", "unanswered"].count:
        sweep.remove(spare)
    for each in sweep:
        totals[each, "counted", "unanswered"].tell()
    outcomes = [_outcome(snn, totals, each) for each in sweep]
    rates = (totals[main, "counted", "fired"] / totals[main, "counted", "steps"]).tolist()
    accuracy = _share(totals, "ann correct", "labelled")
    result = Parity(
        **vars(outcomes[sweep.index(main)]),
        source="ANN" if activations else "source",
        samples=totals["samples"],
        ann_accuracy=accuracy,
        near_chance=accuracy is not None and is_near_chance(accuracy, totals["classes"]),
        disagreements=[int(number) for number in totals.get("differ", FirstFew()).items],
        layers=[
            _layer_parity(layer, rate / prod(layer.shape), totals)
            for layer, rate in zip(snn.layers, rates, strict=True)
            if layer.spiking
        ],
        sweep=outcomes,
        over_time=_over_time(totals, main),
    )
    if result.near_chance:
        warnings.warn(NEAR_CHANCE, stacklevel=3)
    spread, worst = (totals["spread"].items, totals["worst"].items) if selector else ([], [])
    return Compared(result, _counted(totals, main), spread, worst, totals["readings"])
