"""Splits a batch to fit the device, replays repeated work as a CUDA graph, and fetches results."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch

from ...encoding import Drive
from ...errors import NeuroDeployError, RangeError
from ...network import Network
from ...synapses import wiring_shapes
from .. import Request, Trace
from . import require_gpu
from .census import Census
from .layout import channels_first, device_size, upload
from .populations import FUSED_STEPS, Population
from .sweep import Sweep

INDEX_LIMIT = (1 << 31) - (1 << 16)
"""Kernels index a block of steps with 32 bits."""

MAX_BATCH = 256
MEMORY_SHARE = 8
"""A batch is sized to need about this fraction of the device's memory."""

RUNS_BEFORE_CAPTURE = 2
MAX_GRAPH_LAUNCHES = 4096


@dataclass
class Replay:
    """A captured sweep, and the tensors that it reads its still inputs from."""

    graph: torch.cuda.CUDAGraph
    images: dict[str, torch.Tensor]
    sweep: Sweep


class GpuEngine:
    """With `device="cpu"` the kernels run in Triton's interpreter, given TRITON_INTERPRET=1."""

    def __init__(self, network: Network, device: str = "cuda") -> None:
        self.network, self.device = network, torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.memory = 1 << 30
        if self.on_gpu:
            require_gpu()
            self.memory = torch.cuda.get_device_properties(self.device).total_memory // MEMORY_SHARE
        self.largest = max(
            device_size(shape)
            for layer, each in network.connections
            for shape in (
                *wiring_shapes(each.wiring, network[each.source].shape),
                network.current_shape(layer),
                layer.shape,
            )
        )
        if self.largest > INDEX_LIMIT:
            raise NeuroDeployError('A layer is too large for the GPU engine. Use backend="cpu".')
        self.populations = [Population(network, n, self.device) for n in range(len(network.layers))]
        self.census = Census(network, self.device)
        order = {layer.name: number for number, layer in enumerate(network.layers)}
        feedback = [
            each.delay
            for layer, each in network.connections
            if order.get(each.source, -1) >= order[layer.name]
        ]
        self.block_steps = min(max(FUSED_STEPS), INDEX_LIMIT // self.largest, *feedback)
        self.batch_size = self._samples_at_once(network.steps)
        self._repeated: tuple[Hashable, int] = (None, 0)
        self._replay: tuple[Hashable, Replay] | None = None

    def _samples_at_once(self, steps: int) -> int:
        """A phased network holds whole spike trains, so longer runs take fewer samples."""
        trains = steps if self.network.schedule == "phased" else self.block_steps
        current_bytes = 4 if self.network.is_integer else 24
        block_bytes = self.largest * (self.block_steps * current_bytes + 3 * trains)
        fit = self.memory // (block_bytes + 32 * self.census.neurons)
        indexed = INDEX_LIMIT // (self.largest * self.block_steps)
        return 1 << max(min(fit, indexed, MAX_BATCH), 1).bit_length() - 1

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        size = self._samples_at_once(request.steps)
        with torch.cuda.device(self.device) if self.on_gpu else nullcontext():
            traces = [
                self._trace([drive[start : start + size] for drive in drives], request)
                for start in range(0, len(drives[0]), size)
            ]
        if len(traces) == 1:
            return traces[0]
        recorded = (
            {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            for parts in zip(*((t.weighted, t.counts, t.spikes) for t in traces), strict=True)
        )
        fired, events = zip(*((trace.fired, trace.events) for trace in traces), strict=True)
        return Trace(np.concatenate(fired), np.concatenate(events), *recorded)

    def _trace(self, drives: Sequence[Drive], request: Request) -> Trace:
        sweep = self._replayed(drives, request) or self._sweep(drives, request, self.block_steps)
        # Page-locked memory copies many times faster, but is too scarce for long recordings.
        weighted = {name: x.to("cpu", non_blocking=True) for name, x in sweep.weighted.items()}
        totals = sweep.totals.cpu().numpy()
        layers = len(self.populations)
        if totals[-layers:].any():
            raise RangeError(self._first_fault(drives, request, totals[-layers:]))
        columns = totals[:-layers].reshape(sweep.samples, -1)
        spikes = {name: torch.cat(blocks).transpose(0, 1) for name, blocks in sweep.spikes.items()}
        recorded = (
            {name: channels_first(x.cpu().numpy(), self.network[name].shape[0]) for name, x in part}
            for part in (weighted.items(), sweep.counts.items(), spikes.items())
        )
        return Trace(columns[:, :layers], columns[:, layers:], *recorded)

    def _first_fault(self, drives: Sequence[Drive], request: Request, faults: np.ndarray) -> str:
        if self.network.schedule == "phased":
            faults = faults > 0
        elif np.count_nonzero(faults == faults.max()) > 1:
            # Several layers failed in one block. Step by step, the first of them shows.
            faults = self._sweep(drives, request, 1).totals[-len(faults) :].cpu().numpy()
        return self.network.layers[faults.argmax()].name

    def _arguments(
        self, drives: Sequence[Drive], request: Request
    ) -> tuple[dict[str, torch.Tensor], torch.Tensor]:
        images = {d.source.name: upload(d.values, self.device) for d in drives if d.still}
        return images, upload(request.readout.astype(np.int32), self.device)

    def _sweep(self, drives: Sequence[Drive], request: Request, block_steps: int) -> Sweep:
        parts = self.network, self.populations, self.census
        return Sweep(*parts, drives, request, *self._arguments(drives, request)).run(block_steps)

    def _replayed(self, drives: Sequence[Drive], request: Request) -> Sweep | None:
        """Launching costs more than a small batch's work, so what keeps coming is captured."""
        if not (self.on_gpu and all(drive.still for drive in drives) and not request.spikes):
            return None
        key = (len(drives[0]), request.readout.tobytes(), request.weighted, request.counts)
        if self._replay is None or self._replay[0] != key:
            runs = self._repeated[1] + 1 if self._repeated[0] == key else 1
            self._repeated = key, runs
            launches = len(self.populations) * request.steps // self.block_steps
            on_host = any(population.rule is None for population in self.populations)
            if runs <= RUNS_BEFORE_CAPTURE or launches > MAX_GRAPH_LAUNCHES or on_host:
                return None
            self._replay = None  # Frees the old graph's memory first.
            self._replay = key, self._capture(drives, request)
        self._repeated = None, 0
        replay = self._replay[1]
        for drive in drives:
            replay.images[drive.source.name].copy_(upload(drive.values, torch.device("cpu")))
        replay.graph.replay()
        return replay.sweep

    def _capture(self, drives: Sequence[Drive], request: Request) -> Replay:
        images, readout = self._arguments(drives, request)
        parts = self.network, self.populations, self.census
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            sweep = Sweep(*parts, drives, request, images, readout).run(self.block_steps)
        return Replay(graph, images, sweep)
