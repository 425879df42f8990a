"""A spiking network as a trainable module of snnTorch's neurons. docs/targets.md describes it."""

from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core import imported_neurons as imported
from neurodeploy_sim.core import storage
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool, Readout

from ..outputs import first_samples, new_output, record
from ..programs import write_program

__all__ = ["export"]

SUPPORTED = {IntegrateAndFire, MaxPool, Readout, imported.CubaLIF, imported.DelayedResetLIF}
SUPPORTED |= {imported.MultiSpikeLIF, imported.LeakyIntegrator}


def export(network: Network, path: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write a folder. With `inputs`, its model.py can check itself on the first few."""
    reasons = {layer.name: _obstacle(network, layer) for layer in network.layers}
    if blockers := {name: reason for name, reason in reasons.items() if reason}:
        raise UnsupportedError(blockers, "exported to snnTorch")
    with new_output(path, overwrite, folder=True) as fresh:
        write_program(Path(__file__).with_name("spiking_module"), network, fresh)
        # Always written, so that an older export's recording cannot outlive it.
        recording: dict[str, Any] = {}
        if inputs is not None:
            batch = first_samples(network, inputs)
            for kind, arrays in (("input", batch), ("output", record(network, batch).outputs)):
                recording |= {f"{kind}{index}": each for index, each in enumerate(arrays)}
        np.savez_compressed(fresh / storage.RECORDED, **recording)


def _obstacle(network: Network, layer: Layer) -> str | None:
    if network.schedule == "phased" and layer.spiking:
        return 'it is phased. Convert with schedule="streaming".'
    if type(layer.neuron) in SUPPORTED:
        return None
    reason = f"snnTorch has no neuron like {type(layer.neuron).__name__}."
    reason += ' A ReLU works with spikes="binary".' * (not network.is_imported)
    return f'{reason} The "onnx" and "lava" targets hold every neuron.'
