"""Runs a batch through a framed network: one pass for each frame."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Trace

from .batch import Batch
from .native import aligned


class FrameBatch(Batch):
    """A network that carries something from frame to frame gives each sample an arena."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        network, request = self.compiled.network, self.request
        self.frame, self.steps = 0, 1 << 62 if network.remembers else 1
        self.names = request.weighted | request.counts | request.spikes
        self.sent: dict[str, np.ndarray] = {}
        if network.keeps_state:
            shape = len(self.counters), self.workspaces[0].arenas.shape[1]
            self.arenas = aligned(shape, np.uint8)

    def advance(self, steps: int) -> Trace:
        network, request, samples = self.compiled.network, self.request, len(self.counters)
        # The engine records with the channels last, which is also quickest to copy into.
        shapes = {name: network[name].shape for name in self.names}
        self.numbers = {
            name: np.empty((samples, *places, channels), np.int32).transpose(0, 3, 1, 2)
            for name, (channels, *places) in shapes.items()
        }
        self.span = range(self.frame, self.frame + 1) if network.remembers else range(1)
        self._share_out(samples)
        trains = {}
        for name, number in self.numbers.items():
            neuron = network[name].neuron  # type: ignore[union-attr]
            running = network.remembers and neuron.spiking and self.frame
            self.sent[name] = self.sent[name] + number if running else number
            if name in request.spikes:
                emit = neuron.emit  # type: ignore[union-attr]
                trains[name] = np.stack([emit(number, x) for x in range(steps)[::-1]], 1)
        # The tail would otherwise put them in order once for each of its parts.
        weighted = {name: np.ascontiguousarray(self.sent[name]) for name in request.weighted}
        counts = {name: self.sent[name] for name in request.counts}
        fired, events = self._tallies()
        trace = Trace(fired, events, weighted, counts, trains)
        if network.remembers:
            trace.woken = self.counters[..., self.compiled.woken : self.compiled.alarms].sum(axis=1)
        return trace

    def next_frame(self, drives: Sequence[Drive]) -> None:
        self.drives, self.frame = drives, self.frame + 1
        self.counters[...] = 0

    def _run(self, samples: range, team: Any, helpers: Any) -> None:
        compiled, rows = self.compiled, slice(samples.start, samples.stop)
        arenas = team[0].arenas[: len(samples)] if self.arenas is None else self.arenas[rows]
        for drive in self.drives:
            self._send(drive, rows, arenas, 0, 1)
        self._run_block(samples, arenas, self.span, team, helpers)
        for name, numbers in self.numbers.items():
            numbers[rows] = compiled.trains[name].read(arenas, 1)[:, 0]
        if compiled.network.has_delays:
            self._pass_on_history(arenas, 1)
