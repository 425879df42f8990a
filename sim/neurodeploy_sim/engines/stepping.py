"""Runs that stop on the way: to answer early, or on an engine that can only start afresh."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Engine, Request, Trace
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run, request_for, summarise


class Replay:
    """Runs the steps so far again each time, which gives the same spikes."""

    def __init__(self, engine: Engine, drives: Sequence[Drive], request: Request) -> None:
        self.engine, self.drives, self.request, self.elapsed = engine, drives, request, 0

    def advance(self, steps: int) -> Trace:
        start, self.elapsed = self.elapsed, self.elapsed + steps
        request = replace(self.request, readout=self.request.readout[: self.elapsed])
        trace = self.engine.run(self.drives, request)
        return replace(trace, spikes={name: x[:, start:] for name, x in trace.spikes.items()})

    def next_frame(self, drives: Sequence[Drive]) -> None:
        """For a network that keeps nothing from one frame to the next."""
        self.drives, self.elapsed = drives, 0

    def keep(self, samples: np.ndarray) -> None:
        self.drives = [drive[samples] for drive in self.drives]


class Checkpoints:
    """One run of a streaming network, which on its way gives each shorter run's answers too."""

    def __init__(
        self, network: Network, engine: Engine, drives: Sequence[Drive], request: Request
    ) -> None:
        self.network, self.elapsed = network, 0
        # Each checkpoint weighs the steps in its own way, so the read-out's trains are kept.
        trains = replace(request, weighted=frozenset(), spikes=request.weighted)
        self.running = engine.start(drives, trains)
        self.trains: dict[str, list[np.ndarray]] = {name: [] for name in request.weighted}

    def run_to(self, steps: int) -> Run:
        request, trace = (
            request_for(self.network, steps),
            self.running.advance(steps - self.elapsed),
        )
        self.elapsed = steps
        for name, parts in self.trains.items():
            parts.append(trace.spikes.pop(name))
            train = np.concatenate(parts, axis=1)
            trace.weighted[name] = np.einsum("t,st...->s...", request.readout, train)
        return summarise(self.network, request, trace)

    def keep(self, samples: np.ndarray) -> None:
        self.trains = {name: [x[samples] for x in parts] for name, parts in self.trains.items()}
        self.running.keep(samples)
