"""Splits a batch to fit the device, replays repeated work as a CUDA graph, and fetches results."""

from collections.abc import Hashable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress
from threading import Lock
from typing import Any, NoReturn

import numpy as np
import torch

from neurodeploy_sim.core.encoding import Drive, arrange, encode
from neurodeploy_sim.core.engine import Request, Running, Trace
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import wiring_shapes

from .. import stepping
from .device_layers import FUSED_STEPS, DeviceLayer
from .event_counts import EventCounter
from .framed_layers import FramedLayer
from .layout import as_tensor, device_size, upload
from .results import Results
from .support import lack, require_gpu
from .sweep import FramedSweep, RateSweep, Sweep, Unquantised

INDEX_LIMIT = (1 << 31) - (1 << 16)
"""Kernels index a block of steps with 32 bits."""

PIECE_NEURONS = 1 << 26
"""Enough to fill a large GPU. While one such piece of a batch runs, the next one is uploaded."""

MEMORY_SHARE = 8
"""A piece is sized to need about this fraction of the device's memory."""

RUNS_BEFORE_CAPTURE = 2
MAX_GRAPH_LAUNCHES = 4096

_CAPTURING = Lock()
"""A process can capture only one graph at a time."""


@cache
def _upload_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all engines, because torch caches memory stream by stream."""
    return torch.cuda.Stream(device)


@dataclass
class Replay:
    """A captured sweep, and the tensors that it reads its still inputs from."""

    key: Hashable
    graph: torch.cuda.CUDAGraph
    images: dict[str, torch.Tensor]
    sweep: Sweep


class GpuEngine:
    """With `device="cpu"` the kernels run in Triton's interpreter, given TRITON_INTERPRET=1."""

    batch_size = 256

    def __init__(self, network: Network, device: str = "cuda") -> None:
        if reason := lack(network):
            raise NeuroDeployError(f'The GPU engine {reason}. Use backend="cpu".')
        self.network, self.device = network, torch.device(device)
        self.on_gpu = self.device.type == "cuda"
        self.memory = 1 << 30
        if self.on_gpu:
            require_gpu()
            self.uploads = _upload_stream(self.device)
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
        kind: Any = FramedLayer if network.is_framed else DeviceLayer
        self.populations = [kind(network, n, self.device) for n in range(len(network.layers))]
        self.sweep = FramedSweep if network.is_framed else RateSweep
        self.counter = EventCounter(network, self.device)
        order = {layer.name: number for number, layer in enumerate(network.layers)}
        feedback = [
            each.delay
            for layer, each in network.connections
            if order.get(each.source, -1) >= order[layer.name]
        ]
        longest = 1 if network.is_framed else max(FUSED_STEPS)
        self.block_steps = min(longest, INDEX_LIMIT // self.largest, *feedback)
        self._repeated: tuple[Hashable, int] = (None, 0)
        self._replay: Replay | None = None

    def _samples_at_once(self, steps: int) -> int:
        """A phased network holds whole spike trains, so longer runs take fewer samples."""
        trains = steps if self.network.schedule == "phased" else self.block_steps
        current_bytes = 4 if self.network.is_integer else 24
        block_bytes = self.largest * (self.block_steps * current_bytes + 3 * trains)
        fit = self.memory // (block_bytes + 32 * self.counter.neurons)
        indexed = INDEX_LIMIT // (self.largest * self.block_steps)
        filling = PIECE_NEURONS // self.counter.neurons
        return 1 << max(min(fit, indexed, filling), 1).bit_length() - 1

    def encode(self, source: Input, samples: np.ndarray, integer: bool = True) -> Drive:
        """Like `encoding.encode`, which on still images takes longer than the simulation."""
        if integer and source.on_host and samples.shape[1:] == source.source_shape:
            return Unquantised(source, arrange(source, samples[:, None]), timed=False)
        return encode(source, samples, integer)

    def start(self, drives: Sequence[Drive], request: Request) -> Running:
        return stepping.Replay(self, drives, request)

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        samples = len(drives[0])
        size = min(self._samples_at_once(request.steps), samples)
        pieces = [[drive[at : at + size] for drive in drives] for at in range(0, samples, size)]
        with torch.cuda.device(self.device) if self.on_gpu else nullcontext():
            replay = self._replay_for(pieces[0], request)
            results = Results(self.network, samples, self.on_gpu)
            for piece in pieces:
                if replay and len(piece[0]) == size:
                    self._stage(piece, replay.images, overlap=len(pieces) > 1)
                    replay.graph.replay()
                    results.add(replay.sweep)
                else:
                    results.add(self._sweep(piece, request, self.block_steps))
            trace, faults = results.finish()
            if faults.any():
                self._raise(pieces, request, faults)
        return trace

    def _raise(self, pieces: list[list[Drive]], request: Request, faults: np.ndarray) -> NoReturn:
        """`faults` has a row for each piece."""
        for drive in chain.from_iterable(compress(pieces, faults[:, -1])):
            if isinstance(drive, Unquantised):
                source = drive.source
                arranged = Input(
                    source.name, source.shape, source.shape, (), source.scale, source.limit
                )
                encode(arranged, drive.values[:, 0])
        earliest = faults[:, :-1].max(axis=0)
        if self.network.schedule != "streaming":
            earliest = earliest > 0
        elif np.count_nonzero(earliest == earliest.max()) > 1:
            # Several layers failed in one block. Step by step, the first of them shows.
            failed = compress(pieces, map(np.any, faults))
            again = [self._sweep(piece, request, 1).faults[:-1].cpu().numpy() for piece in failed]
            earliest = np.max(again, axis=0)
        raise RangeError(self.network.layers[earliest.argmax()].name)

    def _upload(self, drives: Sequence[Drive]) -> dict[str, torch.Tensor]:
        """Copy the still inputs without waiting for the work that is queued."""
        with torch.cuda.stream(self.uploads) if self.on_gpu else nullcontext():
            images = {d.source.name: upload(d.values, self.device) for d in drives if d.still}
        for image in images.values() if self.on_gpu else ():
            image.record_stream(torch.cuda.current_stream())
        return images

    def _stage(
        self, drives: Sequence[Drive], images: dict[str, torch.Tensor], overlap: bool
    ) -> None:
        uploaded = self._upload(drives) if overlap else {}
        for drive in drives:
            name = drive.source.name
            values = uploaded[name] if overlap else as_tensor(drive.values)
            images[name].copy_(values, non_blocking=True)

    def _readout(self, request: Request) -> torch.Tensor:
        return as_tensor(request.readout.astype(np.int32)).to(self.device, non_blocking=True)

    def _sweep(self, drives: Sequence[Drive], request: Request, block_steps: int) -> Sweep:
        parts = self.network, self.populations, self.counter, drives, request
        return self.sweep(*parts, self._upload(drives), self._readout(request)).run(block_steps)

    def _replay_for(self, drives: Sequence[Drive], request: Request) -> Replay | None:
        """Launching costs more than a small batch's work, so what keeps coming is captured."""
        if not (self.on_gpu and all(drive.still for drive in drives) and not request.spikes):
            return None
        wanted = request.readout.tobytes(), request.weighted, request.counts
        key = len(drives[0]), *map(type, drives), *wanted
        runs = self._repeated[1] + 1 if self._repeated[0] == key else 1
        self._repeated = key, runs
        if self._replay and self._replay.key == key:
            return self._replay
        launches = len(self.populations) * request.steps // self.block_steps
        on_host = any(population.on_host for population in self.populations)
        if runs <= RUNS_BEFORE_CAPTURE or launches > MAX_GRAPH_LAUNCHES or on_host:
            return None
        self._replay = None  # Frees the old graph's memory first.
        parts = self.network, self.populations, self.counter, drives, request
        images, readout, graph = (
            self._upload(drives),
            self._readout(request),
            torch.cuda.CUDAGraph(),
        )
        with _CAPTURING, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            sweep = self.sweep(*parts, images, readout).run(self.block_steps)
        self._replay = Replay(key, graph, images, sweep)
        return self._replay
