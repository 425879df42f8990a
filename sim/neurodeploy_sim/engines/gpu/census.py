"""From each neuron's number of spikes to `Trace.fired` and `Trace.events`."""

from itertools import accumulate

import numpy as np
import torch

from ...network import Input, Layer, Network
from .kernels.counting import count_events
from .layout import LANES, channels_last, device_shape, device_size, upload

BLOCK = 4096


class Census:
    """All neurons' counts lie in one tensor, so that a single launch can sum them.

    The result has a column for each layer, then one for each connection.
    """

    def __init__(self, network: Network, device: torch.device) -> None:
        parts: tuple[Input | Layer, ...] = (*network.inputs, *network.layers)
        self.shapes = {part.name: part.shape for part in parts}
        *starts, self.neurons = accumulate(map(device_size, self.shapes.values()), initial=0)
        self.starts = dict(zip(self.shapes, starts, strict=True))
        self.columns = len(network.layers) + len(network.connections)
        pieces = [
            self._pieces(column, layer.name, -LANES)
            for column, layer in enumerate(network.layers)
            if layer.spiking
        ]
        fan_outs, filled = [], 0
        for column, (_, each) in enumerate(network.connections, len(network.layers)):
            reach = upload(each.fan_out(self.shapes[each.source]), device)
            fan_outs.append(channels_last(reach).flatten())
            pieces.append(self._pieces(column, each.source, filled))
            filled += len(fan_outs[-1])
        self.fan_outs = torch.cat(fan_outs)
        self.pieces = upload(np.concatenate(pieces), device)

    def _pieces(self, column: int, source: str, fan_out: int) -> np.ndarray:
        """A row for each block of the source. A negative `fan_out` counts each spike once."""
        size = device_size(self.shapes[source])
        blocks = np.arange(-(-size // BLOCK))
        vectors = (each // LANES for each in (self.starts[source], size, fan_out))
        return np.stack(np.broadcast_arrays(column, *vectors, blocks), axis=1)

    def part(self, active: torch.Tensor, name: str) -> torch.Tensor:
        """One input's or layer's share of `active`, which holds `neurons` counts a sample."""
        samples, shape = len(active) // self.neurons, self.shapes[name]
        share = active.narrow(0, self.starts[name] * samples, device_size(shape) * samples)
        return share.view(samples, *device_shape(shape))

    def count(self, active: torch.Tensor, totals: torch.Tensor) -> None:
        samples = len(active) // self.neurons
        count_events[(len(self.pieces) * samples,)](
            active, self.fan_outs, self.pieces, totals, samples, self.columns, BLOCK
        )
