"""Opens a model, whatever its format."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from neurodeploy.data.extras import require
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.samples import raw_batches

from . import darknet
from .defaults import plain_torch
from .inputs import resolve_shapes
from .masks import with_masks
from .model import Arrays, SourceModel
from .onnx.file import read_onnx
from .pytorch.module import read_module
from .quantised import Quantiser
from .recurrent.model import in_time
from .spelt_norms import with_norms
from .spiking import is_spiking_module
from .unrounding import without_quantisers

__all__ = ["SourceModel", "open_model"]

_FILES = "a .pt2, .onnx, .tflite, .keras, .h5 or Darknet .cfg file"
_NEEDS_ARCHITECTURE = (
    "Build the torch.nn.Module, load the weights into it and pass the module, or save it with "
    "torch.export.save as .pt2 or with torch.onnx.export as .onnx."
)


@plain_torch()
def open_model(
    model: Any, example: Any = None, needs_weights: bool = True, time_axis: int | None = None
) -> SourceModel:
    """Read a torch module, a Keras model, or a .pt2, .onnx, .tflite, .keras, .h5 or .cfg file.

    `example` is a batch of inputs, which labels may follow. A file that fixes its input's shape
    needs none. Unless the caller `needs_weights`, a .cfg file without any gets random ones.
    A model without recurrent layers runs frame by frame if it is given a `time_axis`.
    """
    if isinstance(model, SourceModel):
        return in_time(model, None, time_axis) if time_axis and not model.recurrence else model
    if is_spiking_module(model):
        raise NeuroDeployError(
            "The model is a spiking module, and this needs an ANN. Use convert, parity or deploy."
        )
    arrays = None if example is None else next(raw_batches(example, "example"))
    source = _open(model, arrays, needs_weights)
    source = replace(source, graph=with_masks(source.graph))
    if any(isinstance(node.op, Quantiser) for node in source.graph.nodes):
        source = replace(source, graph=without_quantisers(source.graph), quantised=source.graph)
    if not source.blockers:
        source = replace(source, graph=with_norms(source.graph))
    return in_time(source, arrays, time_axis)


def is_keras(model: Any) -> bool:
    """With torch as its back end, a Keras model is a torch module too."""
    return any(each.__module__.startswith(("keras.", "tf_keras.")) for each in type(model).__mro__)


def _open(model: Any, arrays: Arrays | None, needs_weights: bool) -> SourceModel:
    if is_keras(model):
        require("keras", "Reading a Keras model")
        from .keras.file import read_live

        return read_live(model, arrays)
    if isinstance(model, torch.nn.Module):
        return read_module(model, arrays)
    if isinstance(model, str | os.PathLike):
        return _open_file(Path(model), arrays, needs_weights)
    if isinstance(model, Mapping):
        raise NeuroDeployError(f"A state dict holds weights but no layers. {_NEEDS_ARCHITECTURE}")
    raise NeuroDeployError(
        f"The model must be a torch.nn.Module, a Keras model or the path of {_FILES}, "
        f"not a {type(model).__name__}."
    )


def _open_file(path: Path, example: Arrays | None, needs_weights: bool) -> SourceModel:
    if (path / "saved_model.pb").is_file():
        raise NeuroDeployError(
            f"{path} is a SavedModel. Save it as .keras, or convert it to .tflite."
        )
    if not path.is_file():
        raise NeuroDeployError(f"There is no model file {path}.")
    match suffix := path.suffix.lower():
        case ".onnx":
            return read_onnx(path, example)
        case ".tflite" | ".lite":
            require("ai_edge_litert", "Reading a TFLite file")
            from .tflite.file import read_tflite

            return read_tflite(path, example)
        case ".keras" | ".h5" | ".hdf5":
            require("keras", "Reading a Keras file")
            from .keras.file import read_keras

            return read_keras(path, example)
        case ".cfg":
            return _open_darknet(path, example, needs_weights)
        case ".weights":
            raise NeuroDeployError(f"{path} holds only weights. Pass the .cfg file beside it.")
        case ".pt2":
            from .pytorch.archive import read_archive

            return read_archive(path, example)
        case ".pt" | ".pth" | ".ckpt" | ".pkl" | ".bin" | ".safetensors":
            raise NeuroDeployError(
                f"{path} holds bare weights or pickled code, which is never run. "
                + _NEEDS_ARCHITECTURE
                + " For scikit-learn's MLP, write an .onnx file with skl2onnx." * (suffix == ".pkl")
            )
    raise NeuroDeployError(f"{path} is not {_FILES}.")


def _open_darknet(path: Path, example: Arrays | None, needs_weights: bool) -> SourceModel:
    """A convolutional network takes any size, so the example's replaces the file's."""
    if example is None:
        return darknet.load(path, needs_weights=needs_weights)
    images = example[0].shape
    other_size = len(images) == 4 and images[1] <= 4 < images[3]
    model = darknet.load(path, None, (images[2], images[3]) if other_size else None, needs_weights)
    resolve_shapes(dict(model.graph.inputs), example)
    return model
