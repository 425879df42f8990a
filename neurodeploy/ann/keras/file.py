"""Opens a .keras or .h5 file, of Keras 2 or 3."""

import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from neurodeploy_sim.core.errors import NeuroDeployError

from ..builder import MISFITS
from ..inputs import resolve_shapes
from ..limits import check_file, check_inputs
from ..model import Arrays, SourceModel, first_line
from .reader import Keras, Reader
from .storage import read_stored
from .wiring import Wiring

_DAMAGE = (*MISFITS, KeyError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_keras(path: Path, example: Arrays | None) -> SourceModel:
    check_file(path, path.stat().st_size)
    try:
        return _read(path, example)
    except NeuroDeployError:
        raise
    except _DAMAGE as error:
        raise NeuroDeployError(
            f"{path} is damaged, incomplete or not a Keras file: {first_line(error)}."
        ) from error


def _read(path: Path, example: Arrays | None) -> SourceModel:
    stored = read_stored(path)
    wiring, declared = Wiring(stored), {}
    for name, sizes in wiring.inputs.items():
        if not sizes:
            raise NeuroDeployError(f"{path} states no input shape. Build the model, and save it.")
        declared[name] = tuple(sizes[1:])
    shapes = resolve_shapes(declared, example)
    check_inputs(shapes)
    graph, native = Reader(wiring, stored.is_old).read(shapes), Keras(stored, shapes)
    return SourceModel(graph, native, native)


def read_live(model: Any, example: Arrays | None) -> SourceModel:
    """Through a file, so that there is one way to read, and the user's model stays as it is."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        try:
            model.save(path)
        except Exception as error:
            raise NeuroDeployError(f"Keras cannot save the model: {first_line(error)}.") from error
        return read_keras(path, example)
