"""Gathers the pieces of a batch on the host, without making the device wait."""

import numpy as np
import torch

from neurodeploy_sim.core.engine import Trace
from neurodeploy_sim.core.network import Network

from .layout import channels_first
from .sweep import Sweep


class Results:
    def __init__(self, network: Network, samples: int, on_gpu: bool) -> None:
        self.network, self.samples, self.on_gpu = network, samples, on_gpu
        self.done = 0
        self.totals: list[torch.Tensor] = []
        self.weighted: dict[str, torch.Tensor] = {}
        self.counts: dict[str, torch.Tensor] = {}
        self.spikes: dict[str, torch.Tensor] = {}

    def add(self, sweep: Sweep) -> None:
        # Page-locked memory copies many times faster, but recordings would keep too much of it.
        self._copy(sweep.weighted, self.weighted, locked=self.on_gpu)
        self._copy(sweep.counts, self.counts)
        trains = {name: torch.cat(blocks).transpose(0, 1) for name, blocks in sweep.spikes.items()}
        self._copy(trains, self.spikes)
        self.totals.append(sweep.totals.to("cpu", non_blocking=True))
        self.done += sweep.samples

    def _copy(
        self, parts: dict[str, torch.Tensor], wholes: dict[str, torch.Tensor], locked: bool = False
    ) -> None:
        for name, part in parts.items():
            if name not in wholes:
                shape = self.samples, *part.shape[1:]
                wholes[name] = torch.empty(shape, dtype=part.dtype, pin_memory=locked)
            wholes[name].narrow(0, self.done, len(part)).copy_(part, non_blocking=locked)

    def finish(self) -> tuple[Trace, np.ndarray]:
        """Wait for the device. Besides the trace, return a row of `Sweep.faults` for each piece."""
        if self.on_gpu:
            torch.cuda.current_stream().synchronize()
        layers, totals = len(self.network.layers), [each.numpy() for each in self.totals]
        columns = np.concatenate([each[: -layers - 1] for each in totals]).reshape(self.samples, -1)
        recorded = (
            {
                name: channels_first(x.numpy(), self.network[name].shape[0])
                for name, x in part.items()
            }
            for part in (self.weighted, self.counts, self.spikes)
        )
        faults = np.array([each[-layers - 1 :] for each in totals])
        weighted, counts, spikes = recorded
        return Trace(columns[:, :layers], columns[:, layers:], weighted, counts, spikes), faults
