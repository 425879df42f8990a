"""Writes a bundle: our program as it is, the network as data, and spikes to check against."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

import neurodeploy_sim
from neurodeploy_sim.encoding import encode
from neurodeploy_sim.engines import Engine
from neurodeploy_sim.engines.reference import ReferenceEngine
from neurodeploy_sim.errors import NeuroDeployError, RangeError
from neurodeploy_sim.files import PathLike, refuse_existing, staged
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import batches
from neurodeploy_sim.simulation import request_for, steps_for

from .spiking_network.plan import Plan
from .spiking_network.storage import RECORDED, write_network

HERE = Path(__file__).parent
PROGRAM = "spiking_network"
TOP_FILES = ("run.py", "README.md", "requirements.txt")
CORE_MODULES = (
    "encoding errors files graph network neurons samples simulation synapses validation window "
    "engines/__init__ nir_io/geometry nir_io/records"
)
"""What the program needs of `neurodeploy_sim`. These run on Python 3.10 with NumPy 1 alone."""

RECORDED_SAMPLES = 3
QUICK_FOR_REFERENCE = 1e9
"""Synapses x steps that the reference engine runs before the CPU engine has been compiled."""


def export(network: Network, folder: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write a Lava program. It checks itself on the first few `inputs`, or on seeded noise."""
    if Path(folder).is_file():
        raise NeuroDeployError(f"{folder} is a file, and a Lava bundle is a folder.")
    refuse_existing(folder, overwrite)
    Plan(network)  # Refuses what Lava cannot run.
    if inputs is None:
        recording = _record_noise(network)
    else:
        shapes = [source.source_shape for source in network.inputs]
        recording = _record(network, next(batches(inputs, shapes, RECORDED_SAMPLES, timed=True)))
    try:
        with staged(folder, overwrite) as fresh:
            write_program(network, fresh)
            np.savez_compressed(fresh / RECORDED, **recording)
    except OSError as error:
        raise NeuroDeployError(f"Cannot write {folder}: {error.strerror or error}.") from None


def write_program(network: Network, folder: Path) -> None:
    """Everything but the recording."""
    core = folder / PROGRAM / "core"
    for path in (HERE / PROGRAM).rglob("*.py"):
        place = path.relative_to(HERE)
        dots = "." * (len(place.parts) - 1)
        text = path.read_text("utf-8")
        _write(folder / place, re.sub(r"(?m)^from neurodeploy_sim\.", f"from {dots}core.", text))
    for module in CORE_MODULES.split():
        path = Path(neurodeploy_sim.__file__).parent / f"{module}.py"
        _write(core / f"{module}.py", path.read_text("utf-8"))
    for package in (core, core / "nir_io"):
        _write(package / "__init__.py", "")
    for name in TOP_FILES:
        shutil.copyfile(HERE / "top" / name, folder / name)
    write_network(network, folder)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def _recorder(network: Network) -> Engine:
    synapses = sum(
        each.weights.weight.size * prod(network.current_shape(layer)[1:])
        for layer, each in network.connections
    )
    if synapses * network.steps < QUICK_FOR_REFERENCE:
        return ReferenceEngine(network)
    from neurodeploy_sim.engines.cpu import CpuEngine

    return CpuEngine(network)


def _record(network: Network, batch: Sequence[np.ndarray]) -> dict[str, Any]:
    drives = [encode(*pair) for pair in zip(network.inputs, batch, strict=True)]
    names = [layer.name for layer in network.layers]
    request = request_for(network, steps_for(network, drives, None))
    trace = _recorder(network).run(drives, replace(request, spikes=frozenset(names)))
    recording = {f"input{index}": samples for index, samples in enumerate(batch)}
    return recording | {f"layer{index}": trace.spikes[name] for index, name in enumerate(names)}


def _record_noise(network: Network) -> dict[str, Any]:
    """Noise is unlike the calibration data, so it may have to be faint to stay in range."""
    rng = np.random.default_rng(0)
    noise = []
    for source in network.inputs:
        # A direct input's limit leaves room above the values that it was calibrated on.
        usual = source.limit / 8 if source.on_host else min(source.full_rate, source.limit)
        shape = (RECORDED_SAMPLES, *source.source_shape)
        noise.append(rng.uniform(-source.signed, 1, shape) * usual * source.scale)
    for gain in (1, 1 / 4, 1 / 16):
        try:
            return _record(network, [(gain * each).astype(np.float32) for each in noise])
        except RangeError:
            continue
    raise NeuroDeployError("Noise takes this network out of the chip's range. Pass real inputs.")
