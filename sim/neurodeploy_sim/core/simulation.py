"""Runs users' data through an engine, and returns the answer in the source model's terms."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from math import prod
from typing import Any, Literal

import numpy as np

from .encoding import Drive, encode
from .engine import Engine, Request, Trace
from .errors import NeuroDeployError, RangeError
from .network import Network
from .samples import Batch, batches, raw_batches
from .sequences import Sequences

Record = bool | Literal["spikes"]


@dataclass
class Run:
    """The results of a simulation. The first axis of every array is the sample.

    `output` has the source model's shape and units, and is a tuple if the model has several.
    `accumulates` counts synaptic events of binary and signed spikes; `macs` counts those of graded
    spikes and of the host's first layer. `events` has them for each of `Network.connections`, and
    `fired` has each layer's number of spikes. `steps` says how long each sample ran.

    A sample that left the chip's range has its `RangeError` in `errors`, NaN for its output, and 0
    for its steps and counts. The others have None there.

    Clips give every array a second axis, for the frame. `frames` has each frame's number in its
    clip, and is empty for stills. In a sigma-delta network, `woken` has each layer's number of
    neurons that had something to compute.
    """

    output: Any
    accumulates: np.ndarray
    macs: np.ndarray
    steps: np.ndarray
    events: np.ndarray
    fired: np.ndarray
    errors: np.ndarray
    spike_counts: dict[str, np.ndarray] = field(default_factory=dict)
    spikes: dict[str, np.ndarray] = field(default_factory=dict)
    woken: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    frames: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))

    @property
    def outputs(self) -> tuple[np.ndarray, ...]:
        """`output`, always as a tuple."""
        return self.output if isinstance(self.output, tuple) else (self.output,)

    @property
    def answered(self) -> np.ndarray:
        """Whether each sample stayed within the chip's range."""
        return self.steps > 0


def _merged(parts: Sequence[Any], merge: Callable[[Sequence[np.ndarray]], np.ndarray]) -> Any:
    if isinstance(parts[0], Run):
        return Run(*(_merged([getattr(x, f.name) for x in parts], merge) for f in fields(Run)))
    if isinstance(parts[0], dict):
        return {name: _merged([part[name] for part in parts], merge) for name in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(_merged(column, merge) for column in zip(*parts, strict=True))
    return merge(parts)


def map_run(run: Run, change: Callable[[np.ndarray], np.ndarray]) -> Run:
    """The run with each of its arrays changed alike."""
    return _merged([run], lambda parts: change(parts[0]) if len(parts[0]) else parts[0])


def join_runs(runs: Iterable[Run]) -> Run:
    """One run that holds the samples of several, in order."""
    parts = list(runs)
    if len(lengths := {train.shape[1] for run in parts for train in run.spikes.values()}) > 1:
        raise NeuroDeployError(
            f"The samples have {min(lengths)} to {max(lengths)} steps, so their spike trains fit "
            "no one array. Give steps, or simulate them one by one."
        )
    return _merged(parts, np.concatenate)


def decode(network: Network, weighted: dict[str, np.ndarray], readout: np.ndarray) -> Any:
    """The model's outputs, from the read-out layers' weighted sums."""
    scales = {layer.name: layer.scale for layer in network.layers}
    means = [
        (weighted[name] * (scales[name].astype(np.float64) / readout.sum())).astype(np.float32)
        for name in network.tail.inputs
    ]
    outputs = network.tail.run(np, means)
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def request_for(network: Network, steps: int, record: Record = False) -> Request:
    if record not in (False, True, "spikes"):
        raise NeuroDeployError(f'record must be True, False or "spikes", not {record!r}.')
    if network.is_framed and steps != network.steps:
        raise NeuroDeployError(
            f"This network's layers have their own steps, {network.steps} at most, so it cannot "
            f"run for {steps!r}. For another precision, convert it with another tolerance."
        )
    if not isinstance(steps, int | np.integer) or not 1 <= steps <= network.max_steps:
        raise NeuroDeployError(
            f"This network runs for 1 to {network.max_steps} steps, not {steps!r}: longer runs "
            "could leave the chip's range. Convert it again with more steps."
        )
    spiking = frozenset(layer.name for layer in network.layers if layer.spiking)
    return Request(
        readout=network.readout_weights(steps),
        weighted=frozenset(network.tail.inputs),
        counts=spiking if record else frozenset(),
        spikes=spiking if record == "spikes" else frozenset(),
    )


def _woken(network: Network, trace: Trace, first: bool) -> np.ndarray:
    """A first frame wakes all. A spike is taken to wake each of a pool's windows that it meets."""
    if first:
        return np.tile(network.sizes, (len(trace.events), 1))
    woken = trace.woken.copy()
    for number, (layer, _) in enumerate(network.connections):
        if window := layer.neuron.pool:
            windows = prod(-(-k // s) for k, s in zip(window.kernel, window.stride, strict=True))
            woken[:, network.layers.index(layer)] += trace.events[:, number] * windows
    return np.minimum(woken, network.sizes)


def summarise(network: Network, request: Request, trace: Trace, first: bool = True) -> Run:
    """`first` is whether the samples started from rest."""

    def recorded(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # In the layers' order; a dense layer's neurons get one axis.
        ordered = {each.name: arrays[each.name] for each in network.layers if each.name in arrays}
        return {name: a[..., 0, 0] if a.shape[-2:] == (1, 1) else a for name, a in ordered.items()}

    multiplies, events = network.multiplying, trace.events * network.repeats
    return Run(
        output=decode(network, trace.weighted, request.readout),
        accumulates=events[:, ~multiplies].sum(axis=1),
        macs=events[:, multiplies].sum(axis=1),
        steps=np.full(len(trace.events), request.steps),
        events=events,
        fired=trace.fired,
        errors=np.full(len(trace.events), None),
        spike_counts=recorded(trace.counts),
        spikes=recorded(trace.spikes),
        woken=_woken(network, trace, first) if network.remembers else trace.woken,
    )


def unanswered(network: Network, request: Request, error: RangeError) -> Run:
    """The run of one sample that left the chip's range."""

    def zeros(names: Iterable[str], dtype: type, *steps: int) -> dict[str, np.ndarray]:
        return {name: np.zeros((1, *steps, *network[name].shape), dtype) for name in names}

    trace = Trace(
        fired=np.zeros((1, len(network.layers)), np.int64),
        events=np.zeros((1, len(network.connections)), np.int64),
        weighted=zeros(request.weighted, np.int32),
        counts=zeros(request.counts, np.int32),
        spikes=zeros(request.spikes, np.int8, request.steps),
    )
    run = summarise(network, request, trace)
    for output in run.outputs:
        output[...] = np.nan
    run.steps[0], run.errors[0], run.woken[...] = 0, error, 0
    return run


def input_batches(network: Network, inputs: Any, size: int) -> Iterator[Batch]:
    """Batches that fit the network's inputs, with or without a time axis."""
    shapes, names = zip(*((x.source_shape, x.name) for x in network.inputs), strict=True)
    # A model's samples are stills, so one more axis of length 1 is a channel and not a step.
    converted = "conversion" in network.metadata and not network.is_imported
    least = 1 if network.keeps_state else 1 + converted
    if layout := Sequences.stored_in(network):
        raws = raw_batches(inputs, names=lambda keys: list(names))
        inputs = (tuple(map(layout.as_clips, raw, shapes)) for raw in raws)
    return batches(inputs, shapes, size, "input", True, lambda keys: list(names), least)


def drives_for(network: Network, batch: Sequence[np.ndarray]) -> list[Drive]:
    return [encode(*pair, network.is_integer) for pair in zip(network.inputs, batch, strict=True)]


def drive_batches(network: Network, inputs: Any, size: int) -> Iterator[list[Drive]]:
    return (drives_for(network, batch) for batch in input_batches(network, inputs, size))


def steps_for(network: Network, drives: Sequence[Drive], steps: int | None) -> int:
    """`steps` if given, else the length of the inputs' time axis, else the network's own."""
    if steps is not None:
        return steps
    return max((drive.values.shape[1] for drive in drives if drive.timed), default=network.steps)


def has_time_axis(network: Network, batch: Batch) -> bool:
    pairs = zip(network.inputs, batch, strict=True)
    return any(x.ndim > len(source.source_shape) + 1 for source, x in pairs)


def own_steps(network: Network, batch: Batch) -> int:
    """The length of the samples' time axis, or else the network's own steps."""
    pairs = zip(network.inputs, batch, strict=True)
    lengths = [x.shape[1] for source, x in pairs if x.ndim > len(source.source_shape) + 1]
    return max(lengths, default=network.steps)


def run_batches(
    network: Network, engine: Engine, inputs: Any, steps: int | None = None, record: Record = False
) -> Iterator[Run]:
    """Simulate batch by batch, holding only one in memory."""
    for drives in drive_batches(network, inputs, engine.batch_size):
        request = request_for(network, steps_for(network, drives, steps), record)
        yield summarise(network, request, engine.run(drives, request))
