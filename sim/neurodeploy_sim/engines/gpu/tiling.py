"""How a fused layer is cut into programs. The sizes are the fastest of those tried on an H100."""

from typing import NamedTuple

from ...network import Layer
from .layout import TILE


class Tiling(NamedTuple):
    """A program's output channels and places, the inputs in each product, and Triton's options."""

    channels: int
    places: int
    depth: int
    stages: int
    warps: int


NARROW = Tiling(64, 4, 64, 4, 4)
NARROW_FEW = Tiling(64, 4, 64, 4, 4)
WIDE = Tiling(128, 8, 128, 3, 8)
WIDE_FEW = Tiling(64, 4, 128, 3, 4)

FEW = 1 << 18
"""With fewer neurons in a batch, large tiles would leave much of the GPU idle."""


def greatest_tile(layer: Layer) -> int:
    """What the layer's weights are padded to. Wide tiles would waste work on grouped ones."""
    dense = layer.connections[0].weights.groups == 1
    return 2 * TILE if dense and layer.shape[0] % (2 * TILE) == 0 else TILE


def tiling_for(layer: Layer, neurons: int) -> Tiling:
    if greatest_tile(layer) == TILE:
        return NARROW_FEW if neurons < FEW else NARROW
    return WIDE_FEW if neurons < FEW else WIDE
