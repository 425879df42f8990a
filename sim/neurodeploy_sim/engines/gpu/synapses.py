"""A connection on the device: its wiring as torch operations, its weights as the kernels' tiles."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window

from .kernels.convolution import convolve
from .layout import (
    LANES,
    TILE,
    channels_last,
    device_shape,
    geometry,
    narrowest,
    padded_channels,
    upload,
)
from .tiling import ONE_STEP, greatest_tile, tiling_for

Currents = tuple[torch.Tensor | None, ...]
"""One entry for each port, or None where nothing arrives."""


def _banded(conv: Conv, tile: int) -> tuple[np.ndarray, np.ndarray]:
    """Spread grouped weights over the input channels that each tile of outputs reads.

    Also return, for each output, the first of those channels.
    """
    outputs, inputs = conv.weight.shape[:2]
    output = np.arange(outputs)
    own = output // (outputs // conv.groups) * inputs
    first = own[output // tile * tile] // LANES * LANES
    if conv.groups == 1:
        return conv.weight, first
    band = np.zeros((outputs, (own - first).max() + inputs, *conv.window.kernel), np.int8)
    band[output[:, None], (own - first)[:, None] + np.arange(inputs)] = conv.weight
    return band, first


def _sum_pool(x: torch.Tensor, window: Window, dtype: torch.dtype) -> torch.Tensor:
    if any(window.padding):
        x = F.pad(x, (0, 0, *window.padding[2:], *window.padding[:2]))
    for axis, (size, stride, gap) in enumerate(
        zip(window.kernel, window.stride, window.dilation, strict=True), 2
    ):
        x = x.unfold(axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return x.sum((-2, -1), dtype=dtype).contiguous()


class Synapses:
    """The weights suit matrix products of up to `tile` output channels and `tile` inputs."""

    def __init__(
        self, network: Network, connection: Connection, tile: int, device: torch.device
    ) -> None:
        self.connection, self.conv, self.tile = connection, connection.weights, tile
        source = network[connection.source]
        shapes = wiring_shapes(connection.wiring, source.shape)
        self.seen = shapes[-1]
        self.shape = device_shape(self.conv.output_shape(self.seen))
        self.routes = {
            position: self._route(stage, shapes[position], device)
            for position, stage in enumerate(connection.wiring)
            if isinstance(stage, Route)
        }
        self.peak = source.greatest * connection.pooled
        self.limbs = next((n for n in (1, 2, 3) if self.peak <= 127 * (256**n - 1) // 255), 4)
        conv = self.conv
        self.identity = conv.is_diagonal and not conv.exponent and bool((conv.weight == 1).all())
        if conv.is_integer:
            self.weights, self.geometry = self._tiled(device)
        else:
            self.weights = upload(conv.weight, device).double()

    def _tiled(self, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
        conv, window = self.conv, self.conv.window
        band, first = _banded(conv, self.tile)
        weights = channels_last(upload(band, device))
        if conv.groups == 1 and window.dilation[1] == 1:
            # A row of the window is consecutive in memory, so it counts as one tap.
            weights = weights.flatten(2)[:, :, None]
        outputs, rows, taps, used = weights.shape
        weights = F.pad(weights, (0, -used % self.tile, 0, 0, 0, 0, 0, -outputs % self.tile))
        span = weights.shape[-1] // TILE
        power = 1 << max(conv.exponent, 0), max(-conv.exponent, 0)
        more = span, rows * taps * span, *power, *first[::TILE] // LANES
        return weights.contiguous(), upload(geometry(window, self.seen, *more, taps=taps), device)

    @staticmethod
    def _route(stage: Route, source: Shape, device: torch.device) -> tuple[torch.Tensor, ...]:
        """Positions in the device's layout, and where nothing arrives."""
        index = channels_last(upload(stage.index, device).long(), fill=-1)
        places, known = source[1] * source[2], index.clamp(min=0)
        return known % places * padded_channels(source[0]) + known // places, index < 0

    def wire(self, x: torch.Tensor) -> torch.Tensor:
        """What the weights see of a block of spikes."""
        for position, stage in enumerate(self.connection.wiring):
            if isinstance(stage, SumPool):
                dtype = narrowest(self.peak) if self.conv.is_integer else torch.float64
                x = _sum_pool(x, stage.window, dtype)
            else:
                index, silent = self.routes[position]
                x = x.flatten(2)[:, :, index].masked_fill_(silent, 0).contiguous()
        return x

    def operands(self, spikes: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.wire(spikes), self.weights, self.geometry

    def current(self, spikes: torch.Tensor, total: torch.Tensor | None) -> torch.Tensor:
        """The current that a block of spikes causes, added to `total` if there is one."""
        if not self.conv.is_integer:
            current = self._float_current(self.wire(spikes))
            return current if total is None else total.add_(current)
        add = total is not None
        if total is None:
            total = spikes.new_empty((*spikes.shape[:2], *self.shape), dtype=torch.int32)
        channels = self.shape[-1]
        places = total.numel() // channels
        tiling = tiling_for(ONE_STEP[self.tile], channels, places)
        convolve[(tiling.programs(channels, places),)](
            self.operands(spikes), total, channels, places, int(add), self.limbs, **tiling.arguments
        )
        return total

    def _float_current(self, x: torch.Tensor) -> torch.Tensor:
        window = self.conv.window
        images = x.flatten(0, 1)[..., : self.seen[0]].movedim(-1, 1).double()
        padded = F.pad(images, (*window.padding[2:], *window.padding[:2]))
        current = F.conv2d(
            padded, self.weights, None, window.stride, 0, window.dilation, self.conv.groups
        )
        return channels_last(current).unflatten(0, x.shape[:2])


class Intake:
    """A layer's connections, by falling exponent. Neurons without a kernel run `on_host`."""

    on_host = False

    def __init__(self, network: Network, number: int, device: torch.device) -> None:
        self.network, self.number, self.device = network, number, device
        self.layer: Layer = network.layers[number]
        self.current_shape = network.current_shape(self.layer)
        self.tile = greatest_tile(self.layer)
        ordered = sorted(self.layer.connections, key=lambda each: -each.weights.exponent)
        self.synapses = [Synapses(network, each, self.tile, device) for each in ordered]

    @property
    def passes_on(self) -> bool:
        """Whether the layer's input is simply what its one source sends."""
        return len(self.synapses) == 1 and self.synapses[0].identity and not self.layer.bias.any()

    def currents(self, arriving: Mapping[Synapses, torch.Tensor]) -> Currents:
        totals: list[torch.Tensor | None] = [None] * max(self.layer.neuron.ports, 2)
        for synapses, spikes in arriving.items():
            port = synapses.connection.port
            if synapses.identity and len(arriving) == 1:
                totals[port] = synapses.wire(spikes)
            else:
                totals[port] = synapses.current(spikes, totals[port])
        return tuple(totals)
