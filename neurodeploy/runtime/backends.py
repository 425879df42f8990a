"""Choosing an engine, and running data through it on one machine or on a cluster."""

import copy
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from math import prod
from typing import Any
from weakref import WeakKeyDictionary

from neurodeploy.data.chunks import Chunk, chunks
from neurodeploy_sim.core.encoding import Drive, encode
from neurodeploy_sim.core.engine import Engine, Request
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import (
    Record,
    Run,
    join_runs,
    own_steps,
    request_for,
    steps_for,
    summarise,
    unanswered,
)
from neurodeploy_sim.engines import gpu
from neurodeploy_sim.engines.early_exit import run_with_early_exit
from neurodeploy_sim.engines.stepping import Checkpoints

from .clips import ClipRunner, as_the_model_answers
from .cluster import map_batches
from .registry import BACKENDS, find

Backend = str
"""One of `BACKENDS`, or "auto"."""

GPU_WORTHWHILE = 5e12
"""Synapses x steps x samples. The CPU does this many in the seconds that starting a GPU takes."""
STEPS_A_PASS = 8
"""A framed network is computed in one pass, which takes the CPU as long as this many steps."""
MOST_CPU_ENGINES, KEPT_VALUES = 8, 1 << 27
"""A network keeps this many CPU engines, or as many as hold about this many weights and neurons."""
NAMED_SAMPLES = 10


class _Engines:
    """One network's engines."""

    def __init__(self, network: Network) -> None:
        # Engines hold on to their network. Giving them a twin lets the original be collected.
        twin = copy.copy(network)
        held = sum(each.weights.weight.size for _, each in network.connections)
        held += sum(prod(layer.shape) for layer in network.layers) * (os.cpu_count() or 1)
        # A CPU engine is laid out for one step count, and a sweep returns to each in every chunk.
        self.on_cpu = lru_cache(min(max(KEPT_VALUES // held, 1), MOST_CPU_ENGINES))(
            lambda threads, steps: find(BACKENDS, "cpu", "back end")(twin, threads)
        )
        self.elsewhere = cache(lambda backend: find(BACKENDS, backend, "back end")(twin))


class _Cache(threading.local):
    """Each thread has its own engines, because an engine reuses its buffers."""

    def __init__(self) -> None:
        self.by_network: WeakKeyDictionary[Network, _Engines] = WeakKeyDictionary()


_cache = _Cache()


def require_network(snn: object) -> None:
    if not isinstance(snn, Network):
        raise NeuroDeployError(
            f"Expected a spiking network from `convert` or `load`, not a {type(snn).__name__}."
        )


def _check_threads(threads: int | None) -> None:
    if threads is not None and (not isinstance(threads, int) or threads < 1):
        raise NeuroDeployError(f"threads must be a whole number of at least 1, not {threads!r}.")


def new_engine(network: Network, backend: str, threads: int | None) -> Engine:
    """One that nothing else uses, to hold a stream's state."""
    _check_threads(threads)
    make = find(BACKENDS, "cpu" if backend == "auto" else backend, "back end")
    return make(network, threads) if backend in ("auto", "cpu") else make(network)


def engine_for(
    network: Network,
    backend: str = "auto",
    threads: int | None = None,
    samples: int = 1,
    steps: int | None = None,
) -> Engine:
    """The engine for a job of `samples` samples. It is kept for the network's next job."""
    _check_threads(threads)
    if network not in _cache.by_network:
        _cache.by_network[network] = _Engines(network)
    engines = _cache.by_network[network]
    if backend == "auto":
        effort = STEPS_A_PASS if network.is_framed else network.steps
        large = network.synapses * effort * samples >= GPU_WORTHWHILE
        backend = "cuda" if large and gpu.suits(network) and gpu.available() else "cpu"
    if backend == "cpu":
        return engines.on_cpu(threads, steps or network.steps)
    return engines.elsewhere(backend)


@dataclass(frozen=True)
class Unanswered:
    """`count` of `samples` left the chip's range. It keeps the first few `errors`, and adds up."""

    samples: int = 0
    count: int = 0
    errors: tuple[RangeError, ...] = ()

    @classmethod
    def of(cls, run: Run) -> "Unanswered":
        errors = run.errors[~run.answered]
        return cls(len(run.errors), len(errors), tuple(errors[:NAMED_SAMPLES]))

    def __add__(self, other: "Unanswered") -> "Unanswered":
        errors = (self.errors + other.errors)[:NAMED_SAMPLES]
        return Unanswered(self.samples + other.samples, self.count + other.count, errors)

    def tell(self) -> None:
        """A warning or, if there is no answer at all, the first error."""
        if self.count == self.samples:
            raise self.errors[0]
        if self.count:
            numbers = ", ".join(str(error.args[1]) for error in self.errors)
            numbers += " and others" * (self.count > len(self.errors))
            warnings.warn(
                f"{self.count:,} of {self.samples:,} samples got no answer, and their output is "
                f"NaN: {numbers}. {self.errors[0]}",
                stacklevel=3,
            )


@dataclass(frozen=True)
class Simulator:
    """A network and where to run it. It can travel to a cluster's workers.

    A sample that leaves the chip's range is an error that names it. With `keep_going` it is only
    marked in the run, and whoever gathers the runs must tell of it: see `Unanswered`.
    """

    network: Network
    backend: str = "auto"
    threads: int | None = None
    steps: int | None = None
    record: Record = False
    early_exit: float | None = None
    keep_going: bool = False

    def __post_init__(self) -> None:
        require_network(self.network)
        if self.early_exit is not None and (self.steps is not None or self.record):
            raise NeuroDeployError(
                "early_exit gives each sample its own steps, so it excludes steps and record."
            )
        if self.steps is not None:
            request_for(self.network, self.steps)  # It refuses steps that the network cannot run.

    def run(self, chunk: Chunk) -> Run:
        if chunk.clips:
            return self._run_frames(chunk, chunk.clips.state)
        try:
            return self._run(chunk)
        except RangeError as error:
            kind, name = type(error), error.args[0]
        if (half := len(chunk.inputs[0]) // 2) > 0:
            return join_runs(
                self.run(chunk.rows(part)) for part in (slice(half), slice(half, None))
            )
        if not self.keep_going:
            raise kind(name, chunk.start)
        steps = self.steps or own_steps(self.network, chunk.inputs)
        request = request_for(self.network, steps, self.record)
        return unanswered(self.network, request, kind(name, chunk.start))

    def _run_frames(self, chunk: Chunk, state: dict[Any, Any]) -> Run:
        if self.early_exit is not None:
            raise NeuroDeployError("early_exit is for rate codes: a frame takes all its steps.")
        if not chunk.frames[0]:
            engine = engine_for(self.network, self.backend, self.threads)
            state[self] = ClipRunner(FramePlayer(self.network, engine, self.record))
        run = state[self].run(chunk)
        if not self.keep_going and not run.answered.all():
            raise run.errors[~run.answered][0]
        return run

    def _run(self, chunk: Chunk) -> Run:
        network = self.network
        engine = engine_for(network, self.backend, self.threads, chunk.expected, self.steps)
        if self.early_exit is not None:
            return join_runs(run_with_early_exit(network, engine, chunk.inputs, self.early_exit))
        request, batches = self._batches(engine, chunk)
        return _joined([summarise(network, request, engine.run(each, request)) for each in batches])

    def _batches(self, engine: Engine, chunk: Chunk) -> tuple[Request, Iterator[list[Drive]]]:
        network, size = self.network, engine.batch_size
        pairs = zip(network.inputs, chunk.inputs, strict=True)
        quantise = getattr(engine, "encode", encode)  # The GPU does it faster itself.
        drives = [quantise(source, samples, network.is_integer) for source, samples in pairs]
        request = request_for(network, steps_for(network, drives, self.steps), self.record)
        starts = range(0, len(drives[0]), size)
        return request, ([drive[at : at + size] for drive in drives] for at in starts)

    def sweep(self, chunk: Chunk, others: list[int]) -> list[Run]:
        """Its own run, and then an unrecorded one of each of these step counts."""
        if others and self.network.schedule == "streaming" and self.record != "spikes":
            with suppress(RangeError):  # Runs of their own then tell which samples fail, and when.
                if runs := self._sweep_at_once(chunk, others):
                    return runs
        plain = (replace(self, steps=each, record=False) for each in others)
        return [each.run(chunk) for each in (self, *plain)]

    def _sweep_at_once(self, chunk: Chunk, others: list[int]) -> list[Run] | None:
        """A shorter run is the start of a longer one, and the CPU's engine can stop on the way."""
        steps = [self.steps or own_steps(self.network, chunk.inputs), *others]
        longest = replace(self, steps=max(steps))
        engine = engine_for(self.network, self.backend, self.threads, chunk.expected, max(steps))
        if not isinstance(engine, find(BACKENDS, "cpu", "back end")):
            return None
        request, batches = longest._batches(engine, chunk)
        runs: dict[int, list[Run]] = {each: [] for each in sorted(steps)}
        for drives in batches:
            running = Checkpoints(self.network, engine, drives, request)
            for each, parts in runs.items():
                run = running.run_to(each)
                parts.append(run if each == steps[0] else replace(run, spike_counts={}))
        return [_joined(runs[each]) for each in steps]

    def stream(self, inputs: Any, scheduler: Any = None) -> Iterator[Run]:
        """One run for each chunk of the inputs, in order."""
        lenient, missing = replace(self, keep_going=True), Unanswered()
        for run in map_batches(Simulator.run, lenient, chunks(self.network, inputs), scheduler):
            missing += Unanswered.of(run)
            yield run
        missing.tell()


def _joined(runs: list[Run]) -> Run:
    return runs[0] if len(runs) == 1 else join_runs(runs)


def simulate(
    snn: Network,
    inputs: Any,
    backend: Backend = "auto",
    threads: int | None = None,
    steps: int | None = None,
    record: Record = False,
    early_exit: float | None = None,
    scheduler: Any = None,
) -> Run:
    """Run samples through a spiking network. Every back end gives the same spikes.

    `inputs` is what the source model takes: an array, a tensor or an iterable of batches, with or
    without a time axis after the sample's. `record=True` keeps each neuron's spike count, and
    "spikes" keeps the trains too. `early_exit` stops a sample once its answer reaches that
    confidence. `scheduler` is a Dask scheduler's address or a client.

    For a framed network the time axis counts frames: each clip starts from rest, and each of its
    frames gets an answer.
    """
    simulator = Simulator(snn, backend, threads, steps, record, early_exit)
    return as_the_model_answers(snn, _joined(list(simulator.stream(inputs, scheduler))))
