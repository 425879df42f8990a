"""Each channel's scale, and which channels must share one."""

from collections.abc import Container

import numpy as np
import torch

from neurodeploy.data.groups import linked_groups
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Route, Wiring

from ..lowering.model import LoweredModel


def source_channels(wiring: Wiring, shape: tuple[int, int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Follow a source's channels through wiring.

    Returns one source channel for each channel that the weights see, and the pairs of source
    channels that meet in one of them, and so must share their scale.
    """
    channels = np.arange(shape[0])
    pairs = [np.zeros((2, 0), int)]
    for stage in wiring:
        if isinstance(stage, Route):
            index = stage.index.reshape(len(stage.index), -1)
            origins = channels[index // (shape[1] * shape[2])]
            channels = np.where(index >= 0, origins, 0).max(axis=1)
            rows, places = np.nonzero((index >= 0) & (origins != channels[:, None]))
            pairs.append(np.stack([channels[rows], origins[rows, places]]))
        shape = stage.output_shape(shape)
    return channels, np.concatenate(pairs, axis=1)


class Scales:
    """The scales of the spiking layers, as logarithms that tuning can adjust.

    A max-pool shares its source's, and so do channels that one weight reads, or one neuron of
    a connection that keeps its `trained` integers.
    """

    def __init__(
        self, lowered: LoweredModel, device: torch.device, trained: Container[Connection] = ()
    ) -> None:
        shapes, like = lowered.shapes, torch.zeros(0, device=device)
        self.inputs = {
            x.name: like.new_full(x.shape[:1], x.scale * (1 if x.on_host else x.full_rate))
            for x in lowered.inputs
        }
        self.channels: dict[Connection, torch.Tensor] = {}
        """For each channel that a connection's weights see, a source channel with its scale."""
        self.owners: dict[str, str] = {}
        ties: dict[str, list[np.ndarray]] = {}
        for population in lowered.populations:
            if population.kind == "max-pool":
                self.owners[population.name] = self.owners[population.connections[0].source]
            elif population.kind != "read-out":
                self.owners[population.name] = population.name
                ties[population.name] = []
        for each in (x for population in lowered.populations for x in population.connections):
            channels, pairs = source_channels(each.wiring, shapes[each.source])
            self.channels[each] = torch.tensor(channels, device=like.device)
            if each in trained:
                firsts = channels.reshape(each.weights.groups, -1)[:, 0]
                pairs = np.hstack([pairs, [firsts.repeat(len(channels) // len(firsts)), channels]])
            if each.source in self.owners:
                ties[self.owners[each.source]].append(pairs)
        self.groups: dict[str, torch.Tensor] = {}
        """For each channel of a layer that has scales of its own, which of them it takes."""
        for name, pairs_of_readers in ties.items():
            groups = linked_groups(np.concatenate(pairs_of_readers, axis=1), shapes[name][0])
            self.groups[name] = torch.tensor(groups, device=device).long()
        self.logarithms: dict[str, torch.Tensor] = {}

    def set(self, name: str, scales: torch.Tensor) -> None:
        self.logarithms[name] = self._greatest(name, scales).log()

    def __getitem__(self, name: str) -> torch.Tensor:
        if name in self.inputs:
            return self.inputs[name]
        owner = self.owners[name]
        return self.logarithms[owner].exp()[self.groups[owner]]

    def _greatest(self, name: str, scales: torch.Tensor) -> torch.Tensor:
        groups = self.groups[name]
        return scales.new_zeros(int(groups.max()) + 1).scatter_reduce(0, groups, scales, "amax")

    def tied(self, name: str, scales: torch.Tensor) -> torch.Tensor:
        """Channels that share a scale take the greatest of these."""
        return self._greatest(name, scales)[self.groups[name]]

    @torch.no_grad()
    def adopt(self, network: Network) -> None:
        """Take the scales that the chip's limits left of these."""
        for layer in network.layers:
            if (logarithms := self.logarithms.get(layer.name)) is not None:
                scales = torch.tensor(layer.scale.ravel(), device=logarithms.device)
                logarithms.copy_(self._greatest(layer.name, scales).log())
