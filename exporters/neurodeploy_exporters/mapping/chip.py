"""What a chip's cores hold. Chips are TOML files, ours or the user's."""

import tomllib
from dataclasses import MISSING, dataclass, fields
from pathlib import Path

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike

FOLDER = Path(__file__).with_name("chips")
BUILT_IN = ("loihi1", "loihi2")

RESOURCES = {
    "compartments": "compartments",
    "input_axons": "input axons",
    "synapse_bytes": "synapse bytes",
    "output_axons": "output axons",
    "places": "places",
}
"""What a core can run out of: the key in a chip's file, and the words for it."""


@dataclass(frozen=True)
class Chip:
    """A limit of None is not enforced. `places` limits the pixels of a core that shares weights."""

    description: str
    source: str
    cores: int
    compartments: int
    synapse_bytes: int
    input_axons: int | None = None
    output_axons: int | None = None
    places: int | None = None
    convolution: str = "kernel"
    shared_axon_slots: int = 1
    cores_per_tile: int = 4
    mesh_height: int = 4
    programmable: bool = True
    unconfirmed: str = ""

    @property
    def limits(self) -> dict[str, int]:
        return {key: getattr(self, key) for key in RESOURCES if getattr(self, key)}

    def locate(self, cores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each core's chip, and its tile's column and row there. Cores fill column by column."""
        chip, local = np.divmod(cores, self.cores)
        column, row = np.divmod(local // self.cores_per_tile, self.mesh_height)
        return chip, column, row


def _problem(content: dict) -> str | None:
    known = {each.name: each for each in fields(Chip)}
    if unknown := content.keys() - known.keys():
        return f"has the unknown key '{min(unknown)}'; the keys are {', '.join(known)}"
    if lacking := [k for k, each in known.items() if each.default is MISSING and k not in content]:
        return f"needs {', '.join(lacking)}"
    for key, value in content.items():
        kind = known[key].type
        if kind is str or kind is bool:
            if not isinstance(value, kind):
                return f"needs {'text' if kind is str else 'true or false'} for {key}, not {value}"
        elif type(value) is not int or not 0 < value < 1 << 40:
            return f"needs a whole number from 1 to 2^40 for {key}, not {value!r}"
    if content.get("convolution", "kernel") not in ("kernel", "patterns"):
        return f'needs "kernel" or "patterns" for convolution, not {content["convolution"]!r}'
    return None


def load_chip(name: PathLike) -> Chip:
    """One of `BUILT_IN`, or the path of a file like theirs."""
    path = FOLDER / f"{name}.toml" if name in BUILT_IN else Path(str(name))
    if not path.is_file():
        raise NeuroDeployError(
            f"There is no chip '{name}'. Name a .toml file, or one of {', '.join(BUILT_IN)}."
        )
    try:
        content = {"description": path.stem, **tomllib.loads(path.read_text("utf-8-sig"))}
    except ValueError as error:
        raise NeuroDeployError(f"The chip file {path} is not TOML in UTF-8: {error}") from None
    if problem := _problem(content):
        raise NeuroDeployError(f"The chip file {path} {problem}.")
    return Chip(**content)
