"""Writes a bundle: our program as it is, the network as data, and spikes to check against."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.encoding import encode, restore
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import request_for, steps_for
from neurodeploy_sim.core.storage import RECORDED

from ..outputs import RECORDED_SAMPLES, first_samples, new_output, recorder
from ..programs import write_program
from .spiking_network.plan import Plan

PROGRAM = Path(__file__).with_name("spiking_network")
RECORDED_VALUES = 1 << 27
"""A large network records fewer samples, since every neuron takes a byte in every step."""


def export(network: Network, folder: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write a Lava program. It checks itself on the first few `inputs`, or on seeded noise."""
    with new_output(folder, overwrite, folder=True) as fresh:
        Plan(network)  # Refuses what Lava cannot run.
        if inputs is None:
            recording = _record_noise(network)
        else:
            recording = _record(network, first_samples(network, inputs))
        write_program(PROGRAM, network, fresh)
        np.savez_compressed(fresh / RECORDED, **recording)


def _record(network: Network, batch: Sequence[np.ndarray]) -> dict[str, Any]:
    drives = [encode(*pair) for pair in zip(network.inputs, batch, strict=True)]
    names = [layer.name for layer in network.layers]
    request = request_for(network, steps_for(network, drives, None))
    values = request.steps * sum(prod(layer.shape) for layer in network.layers)
    kept = slice(max(RECORDED_VALUES // values, 1))
    request = replace(request, spikes=frozenset(names))
    trace = recorder(network).run([drive[kept] for drive in drives], request)
    recording = {f"input{index}": samples[kept] for index, samples in enumerate(batch)}
    return recording | {f"layer{index}": trace.spikes[name] for index, name in enumerate(names)}


def _record_noise(network: Network) -> dict[str, Any]:
    """Noise is unlike the calibration data, so it may have to be faint to stay in range."""
    rng = np.random.default_rng(0)
    noise = []
    for source in network.inputs:
        # A direct input's limit leaves room above the values that it was calibrated on.
        usual = source.limit / 8 if source.on_host else min(source.full_rate, source.limit)
        shape = (RECORDED_SAMPLES, *source.shape)
        noise.append((source, rng.uniform(-source.signed, 1, shape) * usual * source.scale))
    for gain in (1, 1 / 4, 1 / 16):
        try:
            return _record(network, [restore(source, gain * each) for source, each in noise])
        except RangeError:
            continue
    raise NeuroDeployError("Noise takes this network out of the chip's range. Pass real inputs.")
