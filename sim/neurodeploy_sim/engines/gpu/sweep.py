"""One batch's passage through the network: a layer at a time, over a block of steps."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from triton import cdiv

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Request
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network

from .device_layers import Activity, Block, DeviceLayer
from .event_counts import EventCounter
from .kernels.images import admit
from .layout import LANES, channels_last, device_shape, narrowest, upload
from .synapses import Currents, Synapses

Trains = dict[str, torch.Tensor]
IMAGE_BLOCK = 128


@dataclass(frozen=True, eq=False)
class Unquantised(Drive):
    """A still input whose values are not yet divided by its scale: the device does that."""

    def __getitem__(self, samples: slice | np.ndarray) -> "Unquantised":
        return Unquantised(self.source, self.values[samples], self.timed)


class Sweep:
    """`images` holds the still inputs, already on the device. `run` only queues work there."""

    def __init__(
        self,
        network: Network,
        populations: Sequence[Any],
        counter: EventCounter,
        drives: Sequence[Drive],
        request: Request,
        images: Mapping[str, torch.Tensor],
        readout: torch.Tensor,
    ) -> None:
        self.network, self.populations, self.counter = network, populations, counter
        self.request, self.readout, self.device = request, readout, readout.device
        self.samples = len(drives[0])
        self.drives = [drive for drive in drives if not drive.still]
        self.active = readout.new_empty(
            counter.neurons * self.samples, dtype=narrowest(request.steps)
        )
        self.totals = readout.new_zeros(
            self.samples * counter.columns + len(populations) + 1, dtype=torch.int64
        )
        """Each sample's counts, then a fault for each layer and one for the inputs."""
        self.faults = self.totals[self.samples * counter.columns :]
        self.images = {
            d.source.name: self._admit(d, images[d.source.name]) for d in drives if d.still
        }
        self.counts: Trains = {}
        self.weighted: Trains = {}
        self.spikes: dict[str, list[torch.Tensor]] = {name: [] for name in request.spikes}
        self.last_reader = {each.source: layer for layer, each in network.connections}

    def run(self, block_steps: int) -> "Sweep":
        self._play(block_steps)
        self.counter.count(self.active, self.totals)
        return self

    def _play(self, block_steps: int) -> None:
        raise NotImplementedError

    def _release(self, layer: Layer, trains: Trains, kept: Container[str] = ()) -> None:
        """Free what no later layer reads."""
        for name in list(trains):
            if self.last_reader.get(name, layer) is layer and name not in kept:
                del trains[name]

    def _type(self, name: str) -> torch.dtype:
        """The type of what an input or a layer emits."""
        if not self.network.is_integer and self.network[name] in self.network.inputs:
            return torch.float32
        return narrowest(self.network[name].greatest)

    def _admit(self, drive: Drive, values: torch.Tensor) -> torch.Tensor:
        source = drive.source
        shape = (1, self.samples, *device_shape(source.shape))
        image = values.new_empty(shape, dtype=self._type(source.name))
        vectors = image.numel() // LANES
        admit[(cdiv(vectors, IMAGE_BLOCK),)](
            values,
            image,
            self.counter.part(self.active, source.name),
            self.faults[-1:],
            float(source.scale) if isinstance(drive, Unquantised) else 1.0,
            int(source.limit),
            source.shape[0],
            source.shape[1] * source.shape[2],
            vectors,
            IMAGE_BLOCK,
        )
        return image


class FramedSweep(Sweep):
    """One pass, in which each layer sends the numbers that its spikes add up to."""

    def _play(self, block_steps: int) -> None:
        numbers, request = dict(self.images), self.request
        for population in self.populations:
            layer, name = population.layer, population.layer.name
            arriving = {each: numbers[each.connection.source] for each in population.synapses}
            active = self.counter.part(self.active, name)
            numbers[name] = sent = population.respond(arriving, active, self.faults)
            for sums, names in ((self.counts, request.counts), (self.weighted, request.weighted)):
                if name in names:
                    sums[name] = sent[0].int()
            if name in self.spikes:
                whole = sent.cpu().int().numpy()
                train = (layer.neuron.emit(whole, left) for left in reversed(range(request.steps)))
                self.spikes[name] = list(map(torch.from_numpy, train))
            self._release(layer, numbers)


class RateSweep(Sweep):
    def _play(self, block_steps: int) -> None:
        steps = self.request.steps
        self.counts = {name: self._sum(name) for name in self.request.counts}
        self.weighted = {name: self._sum(name) for name in self.request.weighted}
        self.delays: dict[str, int] = {}
        for _, each in self.network.connections:
            if each.delay:
                longest = max(each.delay, self.delays.get(each.source, 0))
                self.delays[each.source] = min(longest, steps)
        self.held: dict[str, Currents] = {}
        self.constant = {
            each.layer.name: each
            for each in self.populations
            if len(self._still(each)) == len(each.synapses)
        }
        listeners = (each for each in self.populations if not each.strongest_of(self.constant))
        self.heard = {x.source for each in listeners for x in each.layer.connections}
        blocks = [Block(t, min(block_steps, steps - t)) for t in range(0, steps, block_steps)]
        (self._phased if self.network.schedule == "phased" else self._streaming)(blocks)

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
        self,
        population: DeviceLayer,
        activity: Activity,
        block: Block,
        trains: Trains,
        past: Trains,
    ) -> None:
        layer = population.layer
        arriving = self._arriving(population, block, trains, past) if block.charge else {}
        trains[layer.name] = population.advance(activity, block, arriving)
        if layer.name in self.spikes:
            self.spikes[layer.name].append(trains[layer.name].cpu())
        self._release(layer, trains, past)

    def _arriving(
        self, population: DeviceLayer, block: Block, trains: Trains, past: Trains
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
            active = self.counter.part(self.active, name)
            active.copy_((trains[name] != 0).sum(0) + (active if block.start else 0))
        return trains

    def _still(self, population: DeviceLayer) -> dict[Synapses, torch.Tensor]:
        return {
            synapses: self.images[synapses.connection.source]
            for synapses in population.synapses
            if synapses.connection.source in self.images and not synapses.connection.delay
        }

    def _activity(self, population: DeviceLayer) -> Activity:
        name, follows = population.layer.name, population.strongest_of(self.constant)
        sums = self.counter.part(self.active, name), self.counts.get(name), self.weighted.get(name)
        held = self.held[name] = population.currents(self._still(population))
        held = self.held[follows.layer.name] if follows else held
        heard = name in self.heard or name in self.spikes
        return Activity(self.samples, self.readout, self.faults, sums, held, follows, heard)

    def _silence(self, name: str, steps: int) -> torch.Tensor:
        shape = (steps, self.samples, *device_shape(self.network[name].shape))
        return self.readout.new_zeros(shape, dtype=self._type(name))

    def _sum(self, name: str) -> torch.Tensor:
        """Room for a sum over steps. It is copied to the host, so 32 bits serve where they can."""
        layer = self.network[name]
        greatest = max(map(abs, layer.spike_range)) * 255 * self.request.steps
        dtype = narrowest(max(greatest, 1 << 16)) if self.network.is_integer else torch.float64
        return self.readout.new_empty((self.samples, *device_shape(layer.shape)), dtype=dtype)
