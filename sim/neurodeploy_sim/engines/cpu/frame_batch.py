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
        self.numbers = {
            name: np.moveaxis(
                np.empty((samples, *np.roll(network[name].shape, -1)), np.int32), 3, 1
            )
            for name in self.names
        }
        self.span = range(self.frame, self.frame + 1) if network.remembers else range(1)
        self._share_out(samples)
        trains = {}
        for layer in network.layers:
            if (number := self.numbers.get(layer.name)) is not None:
                running = network.remembers and layer.spiking and self.frame
                self.sent[layer.name] = self.sent[layer.name] + number if running else number
            if layer.name in request.spikes:
                emit = layer.neuron.emit  # type: ignore[attr-defined]
                trains[layer.name] = np.stack([emit(number, x) for x in range(steps)[::-1]], 1)
        weighted, counts = (
            {x: self.sent[x] for x in names} for names in (request.weighted, request.counts)
        )
        fired, events = self._tallies()
        trace = Trace(fired, events, weighted, counts, trains)
        if network.remembers:
            trace.woken = self.counters[..., self.compiled.woken : self.compiled.alarms].sum(axis=1)
        return trace

    def next_frame(self, drives: Sequence[Drive]) -> None:
        self.drives, self.frame = drives, self.frame + 1
        self.counters[...] = 0

    def keep(self, samples: np.ndarray) -> None:
        super().keep(samples)
        self.sent = {name: each[samples] for name, each in self.sent.items()}

    def _run(self, samples: range, team: Any, helpers: Any) -> None:
        compiled, rows = self.compiled, slice(samples.start, samples.stop)
        arenas = team[0].arenas[: len(samples)] if self.arenas is None else self.arenas[rows]
        for drive in self.drives:
            self._send(drive, rows, arenas, 0, 1)
        self._run_block(samples, arenas, self.span, team, helpers)
        for name, numbers in self.numbers.items():
            numbers[rows] = compiled.trains[name].read(arenas, 1)[:, 0]
        self._pass_on_history(arenas, 1)
