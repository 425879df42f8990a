"""Writes a bundle: our program as it is, the network as data, and spikes to check against."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.encoding import restore
from neurodeploy_sim.core.engine import Request
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import drives_for, request_for, steps_for
from neurodeploy_sim.core.storage import RECORDED

from ..outputs import RECORDED_SAMPLES, first_samples, new_output, recorder
from ..programs import write_program
from .checker import check_layers
from .spiking_network.host import as_frames
from .spiking_network.plan import Plan
from .spiking_network.storage import CHIP_CHECK

PROGRAM = Path(__file__).with_name("spiking_network")
RECORDED_VALUES = 1 << 27
"""A large network records fewer samples, since every neuron takes a byte in every step."""


def export(network: Network, folder: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write a Lava program. It checks itself on the first few `inputs`, or on seeded noise."""
    with new_output(folder, overwrite, folder=True) as fresh:
        Plan(network)  # Refuses what Lava cannot run.
        samples = None if inputs is None else first_samples(network, inputs)
        recording = _record_noise(network) if samples is None else _record(network, samples)
        write_program(PROGRAM, network, fresh)
        np.savez_compressed(fresh / RECORDED, **recording)
        findings = [asdict(layer) for layer in check_layers(network, samples)]
        (fresh / CHIP_CHECK).write_text(json.dumps(findings, indent=2) + "\n", "utf-8")


def _record(network: Network, batch: Sequence[np.ndarray]) -> dict[str, Any]:
    drives = drives_for(network, batch)
    steps = network.steps if network.is_framed else steps_for(network, drives, None)
    names = [layer.name for layer in network.layers]
    request = replace(request_for(network, steps), spikes=frozenset(names))
    values = steps * sum(prod(layer.shape) for layer in network.layers)
    kept = slice(min(max(RECORDED_VALUES // values, 1), RECORDED_SAMPLES))
    if network.is_framed:
        # One clip, so that the check covers what a frame leaves to the next. Stills make one up.
        clips = any(drive.timed for drive in drives)
        pairs = zip(batch, drives, strict=True)
        batch = [x[:1, kept] if y.timed else x[:1] if clips else x[None, kept] for x, y in pairs]
        spikes = _play(network, batch, request)
    else:
        batch = [samples[kept] for samples in batch]
        spikes = recorder(network).run([drive[kept] for drive in drives], request).spikes
    recording = {f"input{index}": samples for index, samples in enumerate(batch)}
    return recording | {f"layer{index}": spikes[name] for index, name in enumerate(names)}


def _play(network: Network, clip: Sequence[np.ndarray], request: Request) -> dict[str, np.ndarray]:
    frames = as_frames(network, drives_for(network, clip))
    running = recorder(network).start([each[:1] for each in frames], request)
    trains = [running.advance(request.steps).spikes]
    for number in range(1, len(frames[0])):
        running.next_frame([each[number : number + 1] for each in frames])
        trains.append(running.advance(request.steps).spikes)
    return {name: np.concatenate([each[name] for each in trains]) for name in request.spikes}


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
