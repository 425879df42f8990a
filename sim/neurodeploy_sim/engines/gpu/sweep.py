"""One batch's passage through the network: a layer at a time, over a block of steps."""

from collections.abc import Mapping, Sequence

import torch

from ...encoding import Drive
from ...network import Network
from .. import Request
from .census import Census
from .layout import channels_last, device_shape, narrowest, upload
from .populations import Activity, Block, Population
from .synapses import Synapses

Trains = dict[str, torch.Tensor]


class Sweep:
    """`images` holds the still inputs, already on the device. `run` only queues work there."""

    def __init__(
        self,
        network: Network,
        populations: Sequence[Population],
        census: Census,
        drives: Sequence[Drive],
        request: Request,
        images: Mapping[str, torch.Tensor],
        readout: torch.Tensor,
    ) -> None:
        self.network, self.populations, self.census = network, populations, census
        self.request, self.readout, self.device = request, readout, readout.device
        self.samples = len(drives[0])
        self.drives = [drive for drive in drives if not drive.still]
        self.images = {name: channels_last(each.transpose(0, 1)) for name, each in images.items()}
        self.active = readout.new_empty(census.neurons * self.samples)
        self.totals = readout.new_zeros(
            len(populations) + self.samples * census.columns, dtype=torch.int64
        )
        """Each sample's counts, then each layer's fault."""
        self.counts = {name: self._sum(name) for name in request.counts}
        self.weighted = {name: self._sum(name) for name in request.weighted}
        self.spikes: dict[str, list[torch.Tensor]] = {name: [] for name in request.spikes}
        self.delays: dict[str, int] = {}
        for _, each in network.connections:
            if each.delay:
                longest = max(each.delay, self.delays.get(each.source, 0))
                self.delays[each.source] = min(longest, request.steps)
        self.last_reader = {each.source: layer for layer, each in network.connections}

    def run(self, block_steps: int) -> "Sweep":
        for name, image in self.images.items():
            self.census.part(self.active, name).copy_(image[0] != 0)
        steps = self.request.steps
        blocks = [Block(t, min(block_steps, steps - t)) for t in range(0, steps, block_steps)]
        (self._phased if self.network.schedule == "phased" else self._streaming)(blocks)
        self.census.count(self.active, self.totals)
        return self

    def _streaming(self, blocks: Sequence[Block]) -> None:
        activities = [self._activity(population) for population in self.populations]
        past = {name: self._silence(name, delay) for name, delay in self.delays.items()}
        for block in blocks:
            trains = self._inputs(block)
            for population, activity in zip(self.populations, activities, strict=True):
                self._advance(population, activity, block, trains, past)
            past = {name: torch.cat([old, trains[name]])[-len(old) :] for name, old in past.items()}

    def _phased(self, blocks: Sequence[Block]) -> None:
        timeline = [(block, self._inputs(block)) for block in blocks]
        for population in self.populations:
            activity, waits = self._activity(population), population.layer.spiking
            for block, trains in timeline if waits else ():
                arriving = self._arriving(population, block, trains, {})
                population.advance(activity, Block(block.start, block.steps, fire=False), arriving)
            for block, trains in timeline:
                firing = Block(block.start, block.steps, charge=not waits)
                self._advance(population, activity, firing, trains, {})

    def _advance(
        self, population: Population, activity: Activity, block: Block, trains: Trains, past: Trains
    ) -> None:
        layer = population.layer
        arriving = self._arriving(population, block, trains, past) if block.charge else {}
        trains[layer.name] = population.advance(activity, block, arriving)
        if layer.name in self.spikes:
            self.spikes[layer.name].append(trains[layer.name].cpu())
        for name in list(trains):
            if self.last_reader.get(name, layer) is layer and name not in past:
                del trains[name]

    def _arriving(
        self, population: Population, block: Block, trains: Trains, past: Trains
    ) -> dict[Synapses, torch.Tensor]:
        arriving = {}
        for synapses in population.synapses:
            source = synapses.connection.source
            if delay := min(synapses.connection.delay, self.request.steps):
                # A block is never longer than a feedback delay, so feedback lies in the past.
                spikes = past[source][-delay:][: block.steps]
                if delay < block.steps:
                    spikes = torch.cat([spikes, trains[source][: block.steps - delay]])
                arriving[synapses] = spikes
            elif source not in self.images:
                arriving[synapses] = trains[source]
        return arriving

    def _inputs(self, block: Block) -> Trains:
        trains = {name: x.expand(block.steps, *x.shape[1:]) for name, x in self.images.items()}
        for drive in self.drives:
            name = drive.source.name
            values = upload(drive.block(block.start, block.start + block.steps), self.device)
            trains[name] = channels_last(values.transpose(0, 1).to(self._type(name)))
            active = self.census.part(self.active, name)
            active.copy_((trains[name] != 0).sum(0) + (active if block.start else 0))
        return trains

    def _activity(self, population: Population) -> Activity:
        name = population.layer.name
        still = {
            synapses: self.images[synapses.connection.source]
            for synapses in population.synapses
            if synapses.connection.source in self.images and not synapses.connection.delay
        }
        sums = self.census.part(self.active, name), self.counts.get(name), self.weighted.get(name)
        faults = self.totals[-len(self.populations) :]
        return Activity(self.samples, self.readout, faults, sums, population.currents(still))

    def _type(self, name: str) -> torch.dtype:
        """The type of what an input or a layer emits."""
        if not self.network.is_integer and self.network[name] in self.network.inputs:
            return torch.float32
        return narrowest(max(map(abs, self.network[name].spike_range)))

    def _silence(self, name: str, steps: int) -> torch.Tensor:
        shape = (steps, self.samples, *device_shape(self.network[name].shape))
        return self.readout.new_zeros(shape, dtype=self._type(name))

    def _sum(self, name: str) -> torch.Tensor:
        """Room for a sum over steps. It is copied to the host, so 32 bits serve where they can."""
        layer = self.network[name]
        greatest = max(map(abs, layer.spike_range)) * 255 * self.request.steps
        dtype = narrowest(max(greatest, 1 << 16)) if self.network.is_integer else torch.float64
        return self.readout.new_empty((self.samples, *device_shape(layer.shape)), dtype=dtype)
