"""The names of a model's inputs, which a dict of arrays needs before the model can be read."""

import inspect
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import torch

from neurodeploy_sim.core.samples import LABEL_KEYS, Names

from .onnx.reader import all_nodes
from .onnx.recurrent import RECURRENT
from .pytorch.module import unwrapped
from .recurrent.states import is_state_name
from .source import is_keras, open_model


def _arguments(module: torch.nn.Module, keys: Sequence[Any]) -> list[str]:
    """Those that `forward` needs, and the optional ones that follow them and are among `keys`."""
    names: list[str] = []
    for name, each in inspect.signature(unwrapped(module).forward).parameters.items():
        wanted = each.default is each.empty or (name in keys and name not in LABEL_KEYS)
        if not wanted or each.kind not in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            break
        names.append(name)
    return names


def _in_file(model: Any) -> tuple[list[str], bool]:
    """Also whether the last of them may be the states of recurrent layers."""
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".onnx":
        try:  # Without data, a file that leaves sizes open cannot be read in full.
            graph = onnx.load(model, load_external_data=False).graph
        except Exception:
            return list(open_model(model).graph.inputs), False  # It names the fault.
        stored = {tensor.name for tensor in graph.initializer}
        cells = any(node.op_type in RECURRENT for node in all_nodes(graph))
        return [each.name for each in graph.input if each.name not in stored], cells
    return list(open_model(model).sample_shapes), False


def _without_states(names: list[str], cells: bool, keys: Sequence[Any]) -> list[str]:
    while len(names) > 1 and names[-1] not in keys and (cells or is_state_name(names[-1])):
        names = names[:-1]
    return names


def input_names(model: Any) -> Names:
    if isinstance(model, torch.nn.Module) and not is_keras(model):
        return lambda keys: _without_states(_arguments(model, keys), False, keys)
    names = cache(lambda: _in_file(model))
    return lambda keys: _without_states(*names(), keys)
