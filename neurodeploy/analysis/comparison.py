"""Runs one chunk through a network and its source, and gives the sums that parity is made of."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from neurodeploy.ann.source import SourceModel
from neurodeploy.conversion.activations import LayerActivations
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.cost.snn_counts import spike_totals
from neurodeploy.data.chunks import Chunk
from neurodeploy.results.totals import (
    FirstFew,
    Largest,
    Totals,
    moments,
)
from neurodeploy.runtime.backends import Simulator
from neurodeploy.tasks.classification import (
    Classifier,
)
from neurodeploy.tasks.task import Outputs
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.sequences import Sequences
from neurodeploy_sim.core.simulation import Run, map_run

from .over_time import errors_by_frame
from .reference import as_the_source_sees
from .selection import SampleSelector

Rows = np.ndarray | slice
Reader = Callable[[list[Outputs]], list[Any]]
"""A `Scorer`'s `read`."""

FIRST_SAMPLES, COMPARED_VALUES = 4, 1 << 18
"""After the first samples, layers' values are compared in one of every so many: about this many
values for each sample. A large network needs no more, and they cost as much as its simulation."""


@dataclass(frozen=True)
class Comparison:
    """`sweep` includes the `main` step count. Unless the simulator has steps, the main run takes
    as many as each input lasts. A spiking source has no `activations`.
    """

    simulator: Simulator
    main: int
    sweep: list[int]
    source: SourceModel | Network
    activations: LayerActivations | None
    classifier: Classifier | None
    selector: SampleSelector | None
    counter: MacCounter | None
    read: Reader | None

    def _of_source(self, chunk: Chunk, rows: Rows) -> tuple[Batch, Outputs, dict[str, np.ndarray]]:
        """Its inputs, its outputs, and its layers' values for these rows."""
        if isinstance(self.source, SourceModel):
            assert self.activations
            inputs, outputs = as_the_source_sees(self.source, self.simulator.network, chunk)
            chosen = [each[rows] for each in inputs]
            return inputs, outputs, self.activations(chosen) if len(chosen[0]) else {}
        run = Simulator(self.source, "cpu", self.simulator.threads, self.simulator.steps, True).run(
            chunk
        )
        shapes = {each.name: each.shape for each in self.simulator.network.layers}
        layers = [x for x in self.source.layers if x.spiking and shapes.get(x.name) == x.shape]
        return (
            chunk.inputs,
            run.outputs,
            {x.name: x.values(run.spike_counts[x.name][rows], run.steps[0]) for x in layers},
        )

    def _compared(self, chunk: Chunk, run: Run) -> Rows:
        """The rows whose layers' values are compared."""
        numbers = chunk.start + np.arange(len(run.steps))
        stride = max(int(sum(self.simulator.network.sizes)) // COMPARED_VALUES, 1)
        return _rows(run.answered & ((numbers < FIRST_SAMPLES) | (numbers % stride == 0)))

    def measure(self, whole: Chunk) -> Totals:
        others = [each for each in self.sweep if each != self.main]
        simulator = replace(self.simulator, keep_going=True, record=True)
        runs = dict(zip([self.main, *others], simulator.sweep(whole, others), strict=True))
        compared = self._compared(whole, runs[self.main])
        seen, wanted, activations = self._of_source(whole, compared)
        chunk, rows = _judged(self.simulator.network, whole)
        wanted = [each[rows] for each in wanted]
        totals: Totals = {"samples": len(wanted[0])}
        for number, each in enumerate(wanted):
            totals["wanted", number] = np.stack(
                [x.sum(0, float) for x in (each, each.astype(float) ** 2)]
            )
        labels = None
        if self.classifier:
            decided = self.classifier.decide(wanted[0])
            labels = self.classifier.classes_of(chunk.labels)
            if labels is not None:
                totals |= {"labelled": len(labels), "ann correct": (decided == labels).sum()}
                totals["classes"] = self.classifier.tally(decided, labels)
        outputs: list[Outputs] = [wanted]
        for steps in self.sweep:
            main, run = steps == self.main, runs[steps]
            totals |= self._counts(whole, seen, run, steps)
            totals |= self._layers(run, compared, activations) if main else {}
            run = map_run(run, itemgetter(rows))
            outputs.append(run.outputs)
            totals |= _errors(run, steps, wanted)
            if main:
                totals |= self.selector.choose(chunk, labels, wanted, run) if self.selector else {}
            if self.classifier:
                answers = self.classifier.decide(run.outputs[0])
                totals[steps, "agreed"] = (answers == decided).sum()
                if labels is not None:
                    totals[steps, "correct"] = (answers == labels).sum()
                if main:
                    totals["differ"] = FirstFew(chunk.start + np.flatnonzero(answers != decided))
            if chunk.clips:
                same = answers == decided if self.classifier else None
                totals |= errors_by_frame(self.simulator.network, run, wanted, same)
        return totals | {"readings": self.read(outputs) if self.read else []}

    def _counts(self, chunk: Chunk, seen: Batch, run: Run, steps: int) -> Totals:
        """The events, and the source's MACs on what it has `seen`."""
        by_neuron = run.spike_counts if self.selector else {}
        counted = spike_totals(self.simulator.network, chunk, replace(run, spike_counts=by_neuron))
        if steps == self.main and self.counter and counted["samples"]:
            counted["effective"] = self.counter.effective(
                [each[_rows(run.answered)] for each in seen]
            )
        return {(steps, "counted", key): value for key, value in counted.items()}

    def _layers(self, run: Run, rows: Rows, activations: dict[str, np.ndarray]) -> Totals:
        totals: Totals = {("active", name): n.any(axis=0) for name, n in run.spike_counts.items()}
        for layer in self.simulator.network.layers:
            if layer.spiking and layer.name in activations:
                values = layer.values(run.spike_counts[layer.name][rows], run.steps.max() or 1)
                totals["layer", layer.name] = moments(activations[layer.name], values)
        return totals


def _judged(network: Network, chunk: Chunk) -> tuple[Chunk, slice]:
    """The rows whose answers count: all, or the last frames of sequences that get one answer."""
    layout, clips = Sequences.stored_in(network), chunk.clips
    if not (layout and layout.answers_last and clips and clips.first is not None):
        return chunk, slice(None)
    length = len(chunk.frames) // clips.count
    rows = slice(length - 1, None, length)
    return chunk.rows(rows)._replace(start=clips.first), rows


def _errors(run: Run, steps: int, wanted: Outputs) -> Totals:
    rows = _rows(run.answered)
    pairs = [(ann[rows], snn[rows]) for ann, snn in zip(wanted, run.outputs, strict=True)]
    return {
        (steps, "answered"): int(run.answered.sum()),
        (steps, "outputs"): sum(moments(ann, snn) for ann, snn in pairs),
        (steps, "squares"): np.array([np.square(a - s, dtype=float).sum() for a, s in pairs]),
        (steps, "largest"): Largest(max(np.abs(a - s).max(initial=0) for a, s in pairs)),
    }


def _rows(chosen: np.ndarray) -> Rows:
    """A slice spares the copies."""
    return slice(None) if chosen.all() else chosen
