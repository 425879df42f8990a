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


SMALL = Tiling(TILE, 4, TILE, 4, 4)
LARGE = Tiling(2 * TILE, 8, 2 * TILE, 3, 8)

FEW = 1 << 18
"""With fewer neurons in a batch, large tiles would leave much of the GPU idle."""


def greatest_tile(layer: Layer) -> int:
    """What the layer's weights are padded to. Large tiles would waste work on grouped ones."""
    dense = layer.connections[0].weights.groups == 1
    return LARGE.channels if dense and layer.shape[0] % LARGE.channels == 0 else SMALL.channels


def tiling_for(layer: Layer, neurons: int) -> Tiling:
    return LARGE if greatest_tile(layer) == LARGE.channels and neurons >= FEW else SMALL
