"""How long an answer takes: measured on this machine, and estimated for a chip."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from neurodeploy.cost.chip_estimate import ChipEstimate, estimate_on_loihi2
from neurodeploy.cost.loihi import TIME_METHOD, OnLoihi, record_totals
from neurodeploy.data.chunks import first_clip, take_samples
from neurodeploy.results.progress import track
from neurodeploy.results.tables import Column, Report, Table
from neurodeploy.runtime.backends import Simulator, simulate
from neurodeploy.runtime.streams import stream
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.sequences import frame_by_frame
from neurodeploy_sim.engines import gpu

from .reference import open_reference, require_still
from .timing import Timing

DISTINCT_SAMPLES = 16
"""A spiking network's time depends on its input, so the timed runs take turns among these."""
TIMED_FRAMES = 64


@dataclass(repr=False)
class Latency(Report):
    """`loihi2` is the estimate for one sample there, if the network fits."""

    steps: int
    latency_steps: int
    batch_size: int
    threads: int
    timings: list[Timing]
    chip_method: str
    loihi2: ChipEstimate | None

    def tables(self) -> list[Table]:
        columns = [Column("Network"), Column("Runtime"), Column("Device"), Column("Hardware")]
        columns += [Column("Median", "s"), Column("95th percentile", "s")]
        columns += [Column("Samples a second", ",.1f"), Column("Runs", "d"), Column("Status")]
        title = (
            f"Time for a batch of {self.batch_size}, at {self.steps} steps (latency "
            f"{self.latency_steps} steps), on {self.threads} CPU thread{'s' * (self.threads > 1)}"
        )
        rows = [list(vars(timing).values()) for timing in self.timings]
        notes = [f"The chip's time is an estimate. {self.chip_method}"]
        if not self.loihi2:
            notes.append("The network does not fit Loihi 2. `map` says why.")
        return [Table(title, columns, rows, notes), *([self.loihi2.table()] if self.loihi2 else [])]


def _on_loihi1(loihi: OnLoihi, batch_size: int) -> Timing:
    seconds, hardware = loihi.seconds(), f"{loihi.placement.cores:,} cores"
    whole = seconds * batch_size
    return Timing("SNN", "Loihi 1", "chip", hardware, whole, None, 1 / seconds, None, "estimate")


def _timed_batches(network: Network, inputs: Any, size: int) -> list[Batch]:
    """Whole batches; samples repeat if there are too few."""
    samples = take_samples(network, inputs, max(size, DISTINCT_SAMPLES))
    rows = np.arange(max(len(samples[0]) // size, 1) * size) % len(samples[0])
    return [tuple(each[batch] for each in samples) for batch in rows.reshape(-1, size)]


def _time_stream(timing: Timing, snn: Network, clip: Batch, threads: int, seconds: float) -> Timing:
    """The clip plays forwards and backwards, so that it never jumps."""
    frames = [tuple(each[t, None] for each in clip) for t in range(len(clip[0]))]
    with stream(snn, "cpu", threads) as running:
        return timing.measure(running.step, frames + frames[-2:0:-1], seconds)


def latency(
    snn: Network,
    inputs: Any,
    model: Any = None,
    batch_size: int = 1,
    steps: int | None = None,
    threads: int | None = None,
    seconds: float = 1.0,
) -> Latency:
    """Time the spiking network, and with `model` the ANN, on the CPU and the GPU.

    Every runtime gets the same batches and threads, and is timed for about `seconds`.
    """
    threads = torch.get_num_threads() if threads is None else threads
    simulator = Simulator(snn, "cpu", threads, steps)
    if not isinstance(batch_size, int) or batch_size < 1 or not seconds >= 0:
        raise NeuroDeployError("batch_size must be at least 1, and seconds at least 0.")
    if snn.keeps_state and isinstance(inputs, Iterator):  # It is read twice.
        inputs = list(islice(inputs, max(batch_size, DISTINCT_SAMPLES)))
    clip = first_clip(snn, inputs, TIMED_FRAMES) if snn.keeps_state else None
    if clip and batch_size > 1:
        raise NeuroDeployError("A clip's frames come one at a time, so batch_size must be 1.")
    source = None if model is None else open_reference(model, snn)
    snn = frame_by_frame(snn)
    simulator = replace(simulator, network=snn)
    batches = _timed_batches(snn, clip or inputs, batch_size)
    firsts = tuple(np.concatenate(parts)[:DISTINCT_SAMPLES] for parts in zip(*batches, strict=True))
    totals = record_totals(simulator, tuple(x[None] for x in clip) if clip else firsts)
    loihi, loihi2 = OnLoihi.of(snn, totals), estimate_on_loihi2(snn, totals)
    steps = round(loihi.activity.steps)
    hardware = {
        "CPU": torch.cpu.get_capabilities()["cpu_name"],
        "GPU": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
    }
    timings: list[Timing] = []
    if source:
        from .ann_runtimes import time_ann

        require_still(snn, batches[0])
        timings += track(time_ann(source, batches, hardware, threads, seconds), "Timing", 4)
    if clip:
        later = Timing("SNN, later frames", "NeuroDeploy", "CPU", hardware["CPU"])
        timings.append(_time_stream(later, snn, clip, threads, seconds))
    for device, backend in (("CPU", "cpu"), ("GPU", "cuda")):
        timing = Timing(
            "SNN" + ", first frame" * bool(clip), "NeuroDeploy", device, hardware[device]
        )
        if device == "GPU" and not gpu.available():
            timings.append(timing.skipped(str(gpu.obstacle()) if timing.hardware else "no GPU"))
        else:
            call = partial(simulate, snn, backend=backend, threads=threads, steps=steps)  # type: ignore[arg-type]
            timings.append(timing.measure(call, batches, seconds))
    timings.append(_on_loihi1(loihi, batch_size))
    method = f"{loihi.note} {TIME_METHOD}"
    return Latency(steps, snn.latency_at(steps), batch_size, threads, timings, method, loihi2)
