"""A connection on the device: its wiring as torch operations, its weights as the kernels' tiles."""

from math import prod

import numpy as np
import torch
import torch.nn.functional as F
from triton import cdiv

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv, Route, SumPool, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window

from .kernels.convolution import convolve
from .layout import LANES, channels_last, device_shape, geometry, narrowest, padded_channels, upload

TILE_CHANNELS, TILE_PLACES, TILE_DEPTH = 64, 128, 64


def _banded(conv: Conv, tile: int) -> np.ndarray:
    """Spread grouped weights over the span of input channels that each tile of outputs reads."""
    if conv.groups == 1:
        return conv.weight
    outputs, inputs = conv.weight.shape[:2]
    output = np.arange(outputs)
    first = output // (outputs // conv.groups) * inputs
    offset = first - first[output // tile * tile] // LANES * LANES
    band = np.zeros((outputs, offset.max() + inputs, *conv.window.kernel), np.int8)
    band[output[:, None], offset[:, None] + np.arange(inputs)] = conv.weight
    return band


def _sum_pool(x: torch.Tensor, window: Window, dtype: torch.dtype) -> torch.Tensor:
    if any(window.padding):
        x = F.pad(x, (0, 0, *window.padding[2:], *window.padding[:2]))
    for axis, (size, stride, gap) in enumerate(
        zip(window.kernel, window.stride, window.dilation, strict=True), 2
    ):
        x = x.unfold(axis, (size - 1) * gap + 1, stride)[..., ::gap]
    return x.sum((-2, -1), dtype=dtype).contiguous()


class Synapses:
    """`tile` is how many output channels one program of the kernels computes."""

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
        pools = [stage for stage in connection.wiring if isinstance(stage, SumPool)]
        pooled = prod(prod(stage.window.kernel) for stage in pools)
        self.peak = max(map(abs, source.spike_range)) * pooled
        self.limbs = next((n for n in (1, 2, 3) if self.peak <= 127 * (256**n - 1) // 255), 4)
        conv = self.conv
        self.identity = conv.is_diagonal and not conv.exponent and bool((conv.weight == 1).all())
        if conv.is_integer:
            self.weights = channels_last(upload(_banded(conv, tile), device))
            outputs, inputs = conv.weight.shape[:2]
            if outputs % LANES:
                self.weights = F.pad(self.weights, (0, 0) * 3 + (0, -outputs % LANES))
            span = self.weights.shape[-1] // LANES
            gain = 1 << max(conv.exponent, 0)
            layout = (span, span * prod(conv.window.kernel), outputs // conv.groups, inputs)
            self.geometry = upload(geometry(conv.window, self.seen, *layout, gain), device)
        else:
            self.weights = upload(conv.weight, device).double()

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
        convolve[(cdiv(channels, self.tile) * cdiv(places, TILE_PLACES),)](
            self.operands(spikes),
            total,
            channels,
            places,
            self.conv.exponent,
            int(add),
            self.tile,
            TILE_PLACES,
            TILE_DEPTH,
            self.limbs,
            num_warps=self.tile // 16,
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
