"""The source that a spiking network is compared with: a model, or another spiking network."""

import os
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from neurodeploy.ann.spiking import is_spiking_module
from neurodeploy.data.chunks import Chunk
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.sequences import RECURRENCE
from neurodeploy_sim.importers.loading import load

if TYPE_CHECKING:
    from neurodeploy.ann.source import SourceModel


def is_spiking(model: Any) -> bool:
    """Whether it is a spiking network or module, or the path of a NIR or NetX file."""
    if isinstance(model, str | os.PathLike):
        return Path(model).suffix.lower() in (".nir", ".net")
    return isinstance(model, Network) or is_spiking_module(model)


def _require_same_ends(ins: list[Any], outs: list[Any], network: Network) -> None:
    shapes, outputs = [x.source_shape for x in network.inputs], network.tail.output_shapes
    if (ins, outs) != (shapes, outputs):
        raise NeuroDeployError(
            f"The model maps {ins} to {outs}, but the spiking network maps {shapes} to {outputs}. "
            "Pass the model that it was made from."
        )


def open_reference(model: Any, network: Network) -> "SourceModel":
    """Open the model, and check that the network could have come from it."""
    from neurodeploy.ann.source import open_model

    if is_spiking(model):
        raise NeuroDeployError("This needs the ANN, and the model is a spiking network.")
    frames = {"example": [each.source_shape for each in network.inputs]}
    shapes = network.metadata.get(RECURRENCE, frames)["example"]
    zeros = (
        np.bool_(0) if n in network.metadata.get("masks", ()) else np.float32(0) for n in count()
    )
    example = tuple(map(np.broadcast_to, zeros, [(1, *shape) for shape in shapes]))
    source = open_model(
        model, example, time_axis=network.metadata.get("conversion", {}).get("time_axis")
    )
    if hasattr(source, "follow") != network.is_recurrent:
        raise NeuroDeployError(
            "Only one of the model and the spiking network keeps a state. Pass the model that it "
            "was made from."
        )
    _require_same_ends(source.input_shapes, source.output_shapes, network)
    return source


def open_source(model: Any, network: Network) -> "SourceModel | Network":
    """Another tool's file or module is read as it was when `network` was imported from it."""
    if not is_spiking(model):
        return open_reference(model, network)
    if is_spiking_module(model):
        from neurodeploy.conversion.imported.trained import import_like

        model = import_like(model, network)
    elif not isinstance(model, Network):
        origin = network.metadata.get(IMPORTED, {})
        graded = bool(origin) and any(each.on_host for each in network.inputs)
        model = load(model, origin.get("dt"), graded, origin.get("reset"), origin.get("tool"))
    _require_same_ends([x.source_shape for x in model.inputs], model.tail.output_shapes, network)
    return model


def as_the_source_sees(
    source: "SourceModel", network: Network, chunk: Chunk, answer: bool = True
) -> tuple[Batch, Sequence[np.ndarray]]:
    """The inputs of the model's graph, with the states that it has by then, and its answers."""
    if follow := getattr(source, "follow", None):
        return follow(chunk, answer)
    inputs = require_still(network, chunk.inputs)
    return inputs, source.run(inputs) if answer else ()


def require_still(network: Network, inputs: Batch) -> Batch:
    for source, samples in zip(network.inputs, inputs, strict=True):
        if samples.shape[1:] != source.source_shape:
            raise NeuroDeployError(
                f"The inputs have shape {samples.shape}, with a time axis that the source model "
                "does not take. Pass samples without one to compare the two."
            )
    return inputs
