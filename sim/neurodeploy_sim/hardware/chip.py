"""What a chip's cores hold. Chips are TOML files, ours or the user's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.formats import Formats
from neurodeploy_sim.schema import read_toml

Count = Annotated[int, Meta(gt=0, lt=1 << 40)]
Scale = Annotated[float, Meta(gt=0, lt=1e9)]

FOLDER = Path(__file__).with_name("chips")

WORD_BYTES = 8

RESOURCES = {
    "compartments": "compartments",
    "input_axons": "input axons",
    "synapse_bytes": "synapse bytes",
    "output_axons": "output axons",
    "places": "places",
    "memory_bytes": "memory bytes",
}
"""What a core can run out of: the key in a chip's file, and the words for it."""


@dataclass(frozen=True)
class Costs:
    """The power that one idle chip draws, and its events' time and energy over Loihi 1's."""

    source: str
    static_watts: Annotated[float, Meta(ge=0, lt=1e9)]
    time_scale: Scale
    energy_scale: Scale


@dataclass(frozen=True)
class Chip:
    """A limit of None is not enforced. `places` limits the pixels of a core that shares weights.

    `memory_bytes` holds the synapses, and a word for each compartment and axon. Lava's `compiler`
    has rules of its own, in place of `places`, `convolution` and `shared_axon_slots`.
    """

    description: str
    source: str
    cores: Count
    compartments: Count
    synapse_bytes: Count
    input_axons: Count | None = None
    output_axons: Count | None = None
    places: Count | None = None
    convolution: Literal["kernel", "patterns"] = "kernel"
    shared_axon_slots: Count = 1
    cores_per_tile: Count = 4
    mesh_height: Count = 4
    programmable: bool = True
    unconfirmed: str = ""
    formats: Formats = field(default_factory=Formats)
    memory_bytes: Count | None = None
    compiler: Literal["generic", "lava"] = "generic"
    costs: Costs | None = None

    @property
    def limits(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in RESOURCES if getattr(self, key)}

    def locate(self, cores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each core's chip, and its tile's column and row there. Cores fill column by column."""
        chip, local = np.divmod(cores, self.cores)
        column, row = np.divmod(local // self.cores_per_tile, self.mesh_height)
        return chip, column, row


def load_chip(name: PathLike) -> Chip:
    """ "loihi1", "loihi2", or the path of a file like theirs."""
    return read_toml(name, FOLDER, Chip, "chip", named="description")
