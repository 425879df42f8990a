"""How a layer is cut into programs. The sizes are the fastest of those tried on an H100."""

from typing import NamedTuple

from triton import cdiv

from neurodeploy_sim.core.layers import Layer

from .layout import TILE


class Tiling(NamedTuple):
    """A program's output channels and places, the inputs in each product, and Triton's options."""

    channels: int
    places: int
    depth: int
    stages: int
    warps: int

    def programs(self, channels: int, places: int) -> int:
        return cdiv(channels, self.channels) * cdiv(places, self.places)

    @property
    def arguments(self) -> dict[str, int]:
        sizes = {"CHANNELS": self.channels, "PLACES": self.places, "DEPTH": self.depth}
        return {**sizes, "num_stages": self.stages, "num_warps": self.warps}


WIDE = 2 * TILE
ALL_STEPS = {
    TILE: (Tiling(TILE, 4, TILE, 4, 4),),
    WIDE: (Tiling(WIDE, 8, WIDE, 3, 8), Tiling(TILE, 4, WIDE, 4, 4)),
}
"""For programs that hold every step of their places: by `greatest_tile`, the largest first."""
ONE_STEP = {
    TILE: (Tiling(TILE, 128, TILE, 3, 4), Tiling(TILE, 32, TILE, 4, 4)),
    WIDE: (Tiling(TILE, 128, TILE, 3, 4), Tiling(TILE, 16, WIDE, 4, 4)),
}

FEW_PROGRAMS = 256
"""Fewer would leave much of the GPU idle."""


def greatest_tile(layer: Layer) -> int:
    """What the layer's weights are padded to. Large tiles would waste work on grouped ones."""
    dense = layer.connections[0].weights.groups == 1
    return WIDE if dense and layer.shape[0] % WIDE == 0 else TILE


def tiling_for(choices: tuple[Tiling, ...], channels: int, places: int) -> Tiling:
    filling = (each for each in choices if each.programs(channels, places) >= FEW_PROGRAMS)
    return next(filling, choices[-1])
