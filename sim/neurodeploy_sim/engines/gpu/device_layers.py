"""A layer on the device: what lasts (`DeviceLayer`), and its part in one batch (`Activity`)."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np
import torch
from triton import cdiv

from neurodeploy_sim.core.formats import INPUT_GAIN
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import State

from .kernels.dynamics import scan
from .kernels.fused import convolve_and_fire
from .kernels.shared import NEVER
from .layout import (
    channels_first,
    channels_last,
    device_shape,
    geometry,
    narrowest,
    padded_channels,
    parameter_table,
    upload,
)
from .rules import rule_for
from .synapses import Currents, Intake, Synapses
from .tiling import ALL_STEPS, tiling_for

FUSED_STEPS = (8, 16, 32)

Sums = tuple[torch.Tensor | None, torch.Tensor | None, torch.Tensor | None]
"""Sums over steps, where wanted: of non-zero spikes, of spikes, and of weighted spikes."""


@dataclass(frozen=True)
class Block:
    """A run of steps. In a phased layer charging and firing are separate passes."""

    start: int
    steps: int
    charge: bool = True
    fire: bool = True


@dataclass
class Activity:
    """`faults` has an entry for each layer, and `readout` a weight for each step.

    `held` is the current from still inputs: the layer's own, or that of the layer it `follows`.
    Spikes that are not `heard` need only be summed.
    """

    samples: int
    readout: torch.Tensor
    faults: torch.Tensor
    sums: Sums
    held: Currents
    follows: DeviceLayer | None
    heard: bool = True
    states: dict[str, torch.Tensor] = field(default_factory=dict)
    host_state: State = field(default_factory=dict)


class DeviceLayer(Intake):
    def __init__(self, network: Network, number: int, device: torch.device) -> None:
        super().__init__(network, number, device)
        self.rule, rows = rule_for(self.layer.neuron)
        self.on_host = self.rule is None
        channels = self.current_shape[0]
        dtype = np.int64 if network.is_integer else np.float64
        table = parameter_table([*self.layer.bias, *rows], channels, dtype)
        # Checked in every step, a 32-bit potential cannot wrap back into the range unseen.
        checked = network.is_integer and network.schedule == "streaming"
        if checked and self.rule in ("plain", "total") and np.abs(table).max() < 1 << 30:
            table = table.astype(np.int32)
        self.table = upload(table, device)
        self.limit = network.state_limit // (INPUT_GAIN if self.rule == "plain" else 1)
        uniform = table.shape[1] == padded_channels(channels)
        self.fuses = self.rule == "plain" and table.dtype == np.int32 and uniform
        if (neuron := self.layer.neuron).pool:
            self.window = upload(geometry(neuron.pool, self.current_shape), device)
            limits = parameter_table(neuron.spike_range, channels, table.dtype.type)
            self.limits = upload(limits, device)

    def strongest_of(self, earlier: Mapping[str, DeviceLayer]) -> DeviceLayer | None:
        """Which of these layers with constant input it pools by running one neuron a window.

        In one channel, more input never leaves a plain neuron with fewer spikes. So the count
        of the neuron with the most is the maximum in every step, and its spikes are the pool's.
        """
        neuron, first = self.layer.neuron, self.layer.connections[0]
        source = earlier.get(first.source)
        window = neuron.pool if self.rule == "total" else None
        if not (window and self.passes_on and source and source.fuses):
            return None
        meets_input = window.dilation == (1, 1) and all(
            padding < window.kernel[side // 2] for side, padding in enumerate(window.padding)
        )
        direct = not first.wiring and not first.delay
        return source if meets_input and direct else None

    def advance(
        self, activity: Activity, block: Block, arriving: Mapping[Synapses, torch.Tensor]
    ) -> torch.Tensor:
        """Take in a block of spikes, and return what the layer emits in it."""
        if activity.follows:
            return self._scan("plain", activity, block, (None, None), torch.int8)
        if self._can_fuse(block, arriving):
            return self._fused(activity, block, arriving)
        moving = self.currents(arriving)
        if self.rule is None:
            return self._on_host(activity, block, moving)
        if self.rule != "total":
            dtype = torch.int8 if self.layer.spiking else self.table.dtype
            return self._scan(self.rule, activity, block, moving, dtype)
        totals = self._scan("total", activity, block, moving, self._total_type(activity))
        if not block.fire:
            return totals
        return self._scan("maximum", activity, block, (totals, None), torch.int8)

    def _can_fuse(self, block: Block, arriving: Mapping[Synapses, torch.Tensor]) -> bool:
        narrow = all(each.limbs == 1 and each.conv.exponent >= 0 for each in arriving)
        complete = len(arriving) == len(self.synapses) <= 3
        return self.fuses and block.steps in FUSED_STEPS and narrow and complete

    def _total_type(self, activity: Activity) -> torch.dtype:
        """A pool's totals are read many times. Plain spike counts mostly fit in a byte."""
        if not self.network.is_integer:
            return torch.float64
        arrivals = self.synapses[0].peak * len(activity.readout)
        return narrowest(min(arrivals, self.limit) if self.passes_on else self.limit)

    def _state(self, activity: Activity, rule: str, size: int, more: bool) -> torch.Tensor:
        """A run of one block never touches its state, so it needs no room."""
        if rule not in activity.states:
            activity.states[rule] = self.table.new_empty(3 * size if more else 1)
        return activity.states[rule]

    def _fused(
        self, activity: Activity, block: Block, arriving: Mapping[Synapses, torch.Tensor]
    ) -> torch.Tensor:
        shape = (block.steps, activity.samples, *device_shape(self.layer.shape))
        spikes = torch.empty(shape, dtype=torch.int8, device=self.device)
        places, channels = prod(shape[1:-1]), shape[-1]
        several = block.steps < len(activity.readout)
        tiling = tiling_for(ALL_STEPS[self.tile], channels, places)
        convolve_and_fire[(tiling.programs(channels, places),)](
            tuple(synapses.operands(each) for synapses, each in arriving.items()),
            self.table,
            self._state(activity, "plain", places * channels, True) if several else None,
            spikes,
            activity.sums,
            activity.readout,
            activity.faults,
            self.number,
            self.limit,
            channels,
            activity.samples,
            places,
            block.start,
            block.steps,
            **tiling.arguments,
        )
        return spikes

    def _scan(
        self, rule: str, activity: Activity, block: Block, moving: Currents, dtype: torch.dtype
    ) -> torch.Tensor:
        neuron, tracks = self.layer.neuron, rule == "maximum"
        pools = tracks or activity.follows is not None
        shape = (activity.samples, *device_shape(self.layer.shape if pools else self.current_shape))
        kept = block.fire and (activity.heard or rule == "total")
        emitted = torch.empty((block.steps * kept, *shape), dtype=dtype, device=self.device)
        table, size = self.limits if tracks else (activity.follows or self).table, prod(shape)
        more = not block.fire or block.start + block.steps < len(activity.readout)
        neurons = 4096 // table.element_size()
        scan[(cdiv(size, neurons),)](
            (None, None) if tracks else activity.held,
            moving,
            self.window if pools else None,
            table,
            table.shape[1],
            self._state(activity, rule, size, more),
            emitted if kept else None,
            (None, None, None) if rule == "total" else activity.sums,
            activity.readout,
            activity.faults if self.network.is_integer and not pools else None,
            self.number,
            self.limit,
            size,
            block.start,
            block.steps,
            int(block.start > 0 or not (block.charge or tracks)),
            int(more),
            0 if block.charge else len(activity.readout),
            rule,
            len(table),
            prod(neuron.pool.kernel) if pools and neuron.pool else 0,
            block.charge and not tracks,
            block.fire,
            neurons,
            # A fused multiply-add would round a floating-point network unlike the other engines.
            enable_fp_fusion=False,
        )
        return emitted

    def _on_host(self, activity: Activity, block: Block, moving: Currents) -> torch.Tensor:
        """A neuron that has no kernel runs its own NumPy rule between the device's connections."""
        neuron, state = self.layer.neuron, activity.host_state
        dtype = np.int64 if self.network.is_integer else np.float64
        if not state:
            state.update(neuron.rest(activity.samples, self.current_shape, dtype))
        currents = np.zeros(
            (block.steps, neuron.ports, activity.samples, *self.current_shape), dtype
        )
        if block.charge:
            currents += self.layer.bias[:, None]
            for port, part in (*enumerate(activity.held), *enumerate(moving)):
                if part is not None:
                    currents[:, port] += channels_first(part.cpu().numpy(), self.current_shape[0])
        train = []
        for step, current in enumerate(currents, block.start):
            neuron.charge(state, list(current), block.charge and step == 0)
            if block.fire:
                peak = max(np.abs(state[name]).max() for name in neuron.variables)
                if self.network.is_integer and peak >= self.limit:
                    activity.faults[self.number].clamp_(min=NEVER.value - block.start)
                train.append(
                    neuron.fire(state, step + 1 if block.charge else len(activity.readout))
                )
        return self._sum_up(activity, block, train) if train else torch.empty(0)

    def _sum_up(
        self, activity: Activity, block: Block, train: Sequence[np.ndarray]
    ) -> torch.Tensor:
        spikes = channels_last(upload(np.stack(train), self.device))
        if spikes.dtype == torch.bool:
            spikes = spikes.to(torch.int8)
        weights = activity.readout.narrow(0, block.start, block.steps).view(-1, 1, 1, 1, 1)
        for total, terms in zip(
            activity.sums, (spikes != 0, spikes, spikes * weights), strict=True
        ):
            if total is not None:
                total.copy_(terms.sum(0) + (total if block.start else 0))
        return spikes
