"""A framed layer on the device, which takes one pass for all of a frame's steps."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import torch

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.stock_neurons import StockNeuron

from .kernels.frames import respond
from .layout import device_shape, geometry, narrowest, padded_channels, parameter_table, upload
from .rules import FRAME_RULES
from .synapses import Currents, Intake, Synapses
from .tiling import ONE_STEP, tiling_for

FUSED_CONNECTIONS = 2
"""Further ones are summed beforehand, so that a few compilations serve every network."""


class FramedLayer(Intake):
    def __init__(self, network: Network, number: int, device: torch.device) -> None:
        super().__init__(network, number, device)
        neuron = self.layer.neuron
        self.rows = FRAME_RULES[type(neuron)](neuron)
        self.biases = self._table(list(self.layer.bias))
        self.table = self._table(self.rows) if self.rows else None
        self.window = neuron.pool and upload(geometry(neuron.pool, self.current_shape), device)

    def _table(self, rows: Sequence[Any]) -> tuple[Any, ...]:
        channels = self.current_shape[0]
        table = parameter_table(rows, channels, np.int32)
        area = table.shape[1] // padded_channels(channels)
        values = upload(table, self.device)
        return (values, area) if area > 1 else (values,)

    def respond(
        self, arriving: Mapping[Synapses, torch.Tensor], active: torch.Tensor, faults: torch.Tensor
    ) -> torch.Tensor:
        """From the sources' numbers to its own. `active` gets each neuron's count of spikes."""
        neuron = self.layer.neuron
        if neuron.pool and self.passes_on and self.synapses[0].peak < self.network.state_limit:
            return self._launch((), self.currents(arriving), active, faults, pools=True)
        fused = [each for each in arriving if not each.connection.port][:FUSED_CONNECTIONS]
        others = self.currents({each: x for each, x in arriving.items() if each not in fused})
        pairs = [(each, arriving[each]) for each in fused]
        found = self._launch(pairs, others, active, faults)
        return self._launch((), (found, None), active, faults, pools=True) if neuron.pool else found

    def _launch(
        self,
        fused: Sequence[tuple[Synapses, torch.Tensor]],
        currents: Currents,
        active: torch.Tensor,
        faults: torch.Tensor,
        pools: bool = False,
    ) -> torch.Tensor:
        """A pooling layer's first launch gives its potentials, and the second `pools` them."""
        neuron: Any = self.layer.neuron
        sends = self.table is not None and (pools or not neuron.pool)
        shape = (1, len(active), *device_shape(self.layer.shape if pools else self.current_shape))
        dtype = narrowest(neuron.greatest) if sends else torch.int32
        numbers = active.new_empty(shape, dtype=dtype)
        places, channels = prod(shape[:-1]), shape[-1]
        tiling = tiling_for(ONE_STEP[self.tile], channels, places)
        code = (neuron.low, neuron.high, neuron.band, neuron.weighted) if sends else (0,) * 4
        respond[(tiling.programs(channels, places),)](
            tuple(synapses.operands(each) for synapses, each in fused),
            currents,
            self.window if pools else None,
            self.biases,
            self.table if sends else None,
            numbers,
            active,
            faults,
            len(self.rows),
            *map(int, code),
            int(not isinstance(neuron, StockNeuron)),
            self.number,
            self.network.state_limit,
            channels,
            places,
            tuple(synapses.limbs for synapses, _ in fused),
            neuron.ports,
            prod(neuron.pool.kernel) if pools else 0,
            **tiling.arguments,
        )
        return numbers
