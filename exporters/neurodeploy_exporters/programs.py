"""Copies our own source into an export, so that it runs without NeuroDeploy."""

import inspect
from pathlib import Path
from shutil import copyfile

from neurodeploy_sim import core
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.storage import write_network

CORE = Path(core.__file__).parent

_ALIASES = """
import sys

# The modules below define a user's neurons, and know this package by its installed name.
for name in [name for name in sys.modules if name.startswith(__name__)]:
    sys.modules.setdefault(name.replace(__name__, "neurodeploy_sim.core"), sys.modules[name])
"""


def write_program(package: Path, network: Network, folder: Path) -> None:
    """The package with the core inside it, the files of `top` beside it, and the data."""
    inside = folder / package.name / "core"
    places = {package.parent / "top": folder, package: inside.parent, CORE: inside}
    for source, target in places.items():
        for file in source.rglob("*.*"):
            if file.suffix != ".pyc" and file.name != "core.py":
                (copy := target / file.relative_to(source)).parent.mkdir(
                    exist_ok=True, parents=True
                )
                copyfile(file, copy)
    files = {Path(inspect.getfile(type(layer.neuron))) for layer in network.layers}
    own = sorted(path for path in files if path.parent != CORE)
    lines = ["from .exports import *\n", _ALIASES * bool(own)]
    for number, path in enumerate(own):
        copyfile(path, inside / f"own{number}.py")
        lines.append(f"from . import own{number}\n")
    (inside / "__init__.py").write_text("".join(lines))
    write_network(network, folder)
