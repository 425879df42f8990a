"""Takes an imported network through its time steps as they come, where `FramePlayer` has frames."""

from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Engine, Running, Trace
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import Record, Run, drives_for, request_for, summarise


class _Live(Drive):
    """Whatever step an engine asks for, it gets the `values` of the moment."""

    def __getitem__(self, samples: slice | np.ndarray) -> Drive:
        return _Live(self.source, self.values[samples], self.timed)

    def block(self, start: int, stop: int) -> np.ndarray:
        return super().block(0, 1)


class StepPlayer:
    """`frame` is the number of the next step. After a failure in a layer, that is a first one."""

    def __init__(self, network: Network, engine: Engine, record: Record = False) -> None:
        self.network, self.engine = network, engine
        self.request = request_for(network, 1, record)
        self.reset()

    def reset(self) -> None:
        self.frame = 0
        self._running: Running | None = None

    def _start(self, drives: list[Drive]) -> Running:
        self._drives = [_Live(each.source, each.values, True) for each in drives]
        self._before: tuple[np.ndarray | int, ...] = 0, 0
        none, names = frozenset[str](), self.request.weighted | self.request.counts
        whole = request_for(self.network, self.network.max_steps)
        return self.engine.start(self._drives, replace(whole, weighted=none, spikes=names))

    def step(self, frames: Batch) -> Run:
        """The answer is what the last layers send in this step."""
        network, request, frame = self.network, self.request, self.frame
        if frame == network.max_steps:
            raise NeuroDeployError(f"This network runs for {frame:,} steps. Reset the stream.")
        drives = drives_for(network, frames)
        running = self._running or self._start(drives)
        for live, drive in zip(self._drives, drives, strict=True):
            live.values[...] = drive.values
        self.reset()
        trace = running.advance(1)
        fired, events = trace.fired - self._before[0], trace.events - self._before[1]
        self.frame, self._running, self._before = frame + 1, running, (trace.fired, trace.events)
        sent = {name: train[:, 0] for name, train in trace.spikes.items()}
        counts = {name: sent[name] for name in request.counts}
        trains = {name: trace.spikes[name] for name in request.spikes}
        return summarise(network, request, Trace(fired, events, sent, counts, trains))
