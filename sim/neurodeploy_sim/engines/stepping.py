"""Stepping, for an engine that can only run from the start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Engine, Request, Trace
from neurodeploy_sim.core.errors import NeuroDeployError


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
        raise NeuroDeployError("This back end cannot go on from one frame to the next.")

    def keep(self, samples: np.ndarray) -> None:
        self.drives = [drive[samples] for drive in self.drives]
