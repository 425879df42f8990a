"""Timing one runtime on one device, the same way for all of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from time import perf_counter

import numpy as np

from neurodeploy_sim.core.samples import Batch

WARM_UP_RUNS = 4
"""Compiling, tuning and recording a CUDA graph each take a run."""

LEAST_RUNS, MOST_RUNS = 5, 200


@dataclass
class Timing:
    """Seconds for one batch, from an array in the host's memory to the answer there.

    `status` is "measured", "estimate", or "not measured" with the reason.
    """

    network: str
    runtime: str
    device: str
    hardware: str | None = None
    median: float | None = None
    p95: float | None = None
    samples_per_second: float | None = None
    runs: int | None = None
    status: str = "measured"

    def skipped(self, reason: str) -> "Timing":
        self.status = f"not measured: {reason}"
        return self

    def measure(
        self, call: Callable[[Batch], object], batches: Sequence[Batch], seconds: float
    ) -> "Timing":
        """Run the batches in turn for about `seconds`. `call` must wait for its device."""
        supply = cycle(batches)

        def once() -> float:
            batch, start = next(supply), perf_counter()
            call(batch)
            return perf_counter() - start

        once()
        for _ in range(WARM_UP_RUNS - 1):
            if once() > seconds and self.device == "CPU":
                break
        times: list[float] = []
        while len(times) < LEAST_RUNS or (len(times) < MOST_RUNS and sum(times) < seconds):
            times.append(once())
        self.median, self.p95 = np.percentile(times, [50, 95]).tolist()
        self.samples_per_second = len(batches[0][0]) * len(times) / sum(times)
        self.runs = len(times)
        return self
