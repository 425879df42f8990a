"""Opens a model, whatever its format."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.samples import raw_batches

from . import darknet
from .defaults import plain_torch
from .inputs import resolve_shapes
from .model import Arrays, SourceModel
from .onnx.file import read_onnx
from .pytorch.module import read_module
from .spiking import is_spiking_module

__all__ = ["SourceModel", "open_model"]

_NEEDS_ARCHITECTURE = (
    "Build the torch.nn.Module, load the weights into it and pass the module, or save it with "
    "torch.export.save as .pt2 or with torch.onnx.export as .onnx."
)


@plain_torch()
def open_model(model: Any, example: Any = None, needs_weights: bool = True) -> SourceModel:
    """Read a torch module, or a .pt2, .onnx or Darknet .cfg file.

    `example` is a batch of inputs, which labels may follow. A file that fixes its input's shape
    needs none. Unless the caller `needs_weights`, a .cfg file without any gets random ones.
    """
    if isinstance(model, SourceModel):
        return model
    if is_spiking_module(model):
        raise NeuroDeployError(
            "The model is a spiking module, and this needs an ANN. Use convert, parity or deploy."
        )
    arrays = None if example is None else next(raw_batches(example, "example"))
    if isinstance(model, torch.nn.Module):
        return read_module(model, arrays)
    if isinstance(model, str | os.PathLike):
        return _open_file(Path(model), arrays, needs_weights)
    if isinstance(model, Mapping):
        raise NeuroDeployError(f"A state dict holds weights but no layers. {_NEEDS_ARCHITECTURE}")
    raise NeuroDeployError(
        "The model must be a torch.nn.Module or the path of a .pt2, .onnx or Darknet .cfg file, "
        f"not a {type(model).__name__}."
    )


def _open_file(path: Path, example: Arrays | None, needs_weights: bool) -> SourceModel:
    if not path.is_file():
        raise NeuroDeployError(f"There is no model file {path}.")
    match path.suffix.lower():
        case ".onnx":
            return read_onnx(path, example)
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
            )
    raise NeuroDeployError(f"{path} is not a .pt2, .onnx or Darknet .cfg file.")


def _open_darknet(path: Path, example: Arrays | None, needs_weights: bool) -> SourceModel:
    """A convolutional network takes any size, so the example's replaces the file's."""
    if example is None:
        return darknet.load(path, needs_weights=needs_weights)
    images = example[0].shape
    other_size = len(images) == 4 and images[1] <= 4 < images[3]
    model = darknet.load(path, None, (images[2], images[3]) if other_size else None, needs_weights)
    resolve_shapes(dict(model.graph.inputs), example)
    return model
