"""Copies our own source into an export, so that it runs without NeuroDeploy."""

import re
from pathlib import Path

import neurodeploy_sim

CORE_MODULES = (
    "encoding errors files graph imported_neurons network neurons samples simulation synapses "
    "validation window engines/__init__ nir_io/geometry nir_io/records"
)
"""What programs need of `neurodeploy_sim`. These run on Python 3.10 with NumPy 1 alone."""


def copy_program(package: Path, folder: Path, *borrowed: Path) -> None:
    """Copy a package, with the core inside it, and the files in the folder `top` beside it.

    `borrowed` modules join the package.
    """
    target = folder / package.name
    places = {path: path.relative_to(package) for path in package.rglob("*.py")}
    for path, place in (places | {path: Path(path.name) for path in borrowed}).items():
        core = f"from {'.' * len(place.parts)}core."
        _write(target / place, re.sub(r"(?m)^from neurodeploy_sim\.", core, _read(path)))
    for module in CORE_MODULES.split():
        path = Path(neurodeploy_sim.__file__).parent / f"{module}.py"
        _write(target / "core" / f"{module}.py", _read(path))
    for inner in ("core", "core/nir_io"):
        _write(target / inner / "__init__.py", "")
    for path in filter(Path.is_file, (package.parent / "top").iterdir()):
        _write(folder / path.name, _read(path))


def _read(path: Path) -> str:
    return path.read_text("utf-8")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
