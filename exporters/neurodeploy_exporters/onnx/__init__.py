"""A spiking network as an ONNX model of standard operators. docs/targets.md describes it."""

from typing import Any

import numpy as np
import onnx

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network

from ..outputs import first_samples, new_output, record
from .model import build_model
from .synapses import exact_peak

__all__ = ["export"]


def export(network: Network, path: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write the model. With `inputs`, onnxruntime must first reproduce the first few outputs."""
    _refuse_unsupported(network)
    timed = network.is_imported
    with new_output(path, overwrite) as fresh:
        model = build_model(network, timed)
        if inputs is not None:
            _check(network, model, first_samples(network, inputs, timed))
        onnx.save(model, fresh, format="protobuf")


def _refuse_unsupported(network: Network) -> None:
    blockers = {
        source.name: 'ONNX cannot draw the same random spikes. Convert with encoding="rate".'
        for source in network.inputs
        if source.encoding == "poisson"
    }
    for layer, each in network.connections if network.is_integer else ():
        # Digits need a base of at least 3 to get shorter.
        if exact_peak(each) < min(network[each.source].greatest, 3):
            blockers[layer.name] = "its sums could exceed 24 bits. Convert with fewer weight_bits."
        if network.is_framed and (network.remembers or each.delay):
            blockers[layer.name] = 'it keeps state from frame to frame. Take the "lava" target.'
    if blockers:
        raise UnsupportedError(blockers, "exported to ONNX")


def _check(network: Network, model: onnx.ModelProto, batch: tuple[np.ndarray, ...]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    feed = {source.name: x for source, x in zip(network.inputs, batch, strict=True)}
    for each in session.get_inputs():
        if feed[each.name].ndim < len(each.shape):
            raise NeuroDeployError(
                "An imported network's ONNX model takes inputs with a time axis."
            )
    # In floating point, the order of a sum can move a spike.
    tolerance = 1e-5 if network.is_integer else 0.05
    for found, wanted in zip(session.run(None, feed), record(network, batch).outputs, strict=True):
        if not np.allclose(found, wanted, tolerance, tolerance * np.abs(wanted).max()):
            raise NeuroDeployError(
                f"onnxruntime's output differs from the simulation's by up to "
                f"{np.abs(found - wanted).max():.3g}, so nothing was written."
            )
