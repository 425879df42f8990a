"""From each neuron's number of spikes to `Trace.fired` and `Trace.events`."""

from itertools import accumulate

import numpy as np
import torch

from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Shape

from .kernels.counting import count_events
from .layout import LANES, channels_last, device_shape, device_size, upload

BLOCK = 8192


def _fan_out(connection: Connection, source: Shape, device: torch.device) -> torch.Tensor:
    """`Connection.fan_out`, which on the host would take most of an engine's time to start."""
    if connection.wiring:
        return channels_last(upload(connection.fan_out(source), device)).int()
    conv, window = connection.weights, connection.weights.window
    live = upload(conv.weight, device).unflatten(0, (conv.groups, -1)) != 0
    counts = live.sum(1, dtype=torch.float64).flatten(0, 1)
    # For each axis, which inputs each tap meets from some output.
    covers = []
    for axis, outputs in enumerate(window.output_size(*source[1:])):
        taps = np.arange(window.kernel[axis])[:, None] * window.dilation[axis]
        distance = np.arange(source[1 + axis]) + window.padding[2 * axis] - taps
        output, rest = np.divmod(distance, window.stride[axis])
        covers.append(upload((rest == 0) & (output >= 0) & (output < outputs), device).double())
    return channels_last((covers[0].T @ counts @ covers[1]).int())


class EventCounter:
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
            fan_outs.append(_fan_out(each, self.shapes[each.source], device).flatten())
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
