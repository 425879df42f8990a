"""Reads a live torch module through torch.export, and leaves it as it was."""

import copy
import inspect
import re
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from dataclasses import fields, is_dataclass, replace
from functools import partial
from io import StringIO
from itertools import combinations, islice
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from neurodeploy_sim.core.errors import NeuroDeployError

from ..builder import Shape
from ..inputs import Inputs
from ..limits import check_inputs, check_weights
from ..model import Arrays, SourceModel, first_line
from .quantised import freeze_quantisers
from .reader import Program, read_program
from .sizes import try_out
from .states import with_state

_SWITCHING_MODES = threading.RLock()


def read_module(original: nn.Module, example: Arrays | None) -> SourceModel:
    if isinstance(original, torch.jit.ScriptModule):
        raise NeuroDeployError(
            "A TorchScript module cannot be read. Pass the module that it was made from, or "
            "export it to ONNX."
        )
    if example is None:
        raise NeuroDeployError("A torch module does not state its input's shape. Pass sample data.")
    sized = (x for x in original.parameters() if not nn.parameter.is_lazy(x))
    check_weights("The model", sum(x.numel() for x in sized))
    module = _inference_copy(original)
    with _evaluating(original):
        stateful = with_state(module, example)
    if stateful:
        return trace(module, stateful[0], original, stateful[1])
    given = _inputs_among(module, example)
    masks = tuple(n for n, x in enumerate(given) if n and x.dtype == bool)
    return trace(module, [x.shape[1:] for x in given], original, masks=masks)


def trace(
    module: nn.Module,
    shapes: list[Shape],
    original: nn.Module | None = None,
    states: int = 0,
    masks: tuple[int, ...] = (),
) -> SourceModel:
    """Read a float32 module in eval mode, which may be a copy of the user's `original`."""
    evaluating = partial(_evaluating, module if original is None else original)

    def run(inputs: Inputs, arrays: Arrays) -> Arrays:
        with evaluating():
            outputs = tree_leaves(module(*map(torch.from_numpy, inputs.for_file(arrays))))
        return [x.detach().numpy() for x in outputs if isinstance(x, torch.Tensor)]

    check_inputs(shapes)
    inputs = Inputs(shapes, 1, states=states, dtypes=dict.fromkeys(masks, "bool"))
    if any(isinstance(part, nn.Embedding) for part in module.modules()):
        inputs = next((x for x in _with_ids(inputs) if _runs(partial(run, x), shapes)), inputs)
    forward = partial(run, inputs)
    try:
        batch_size = try_out(forward, shapes, 1 if states else None)
    except NeuroDeployError:
        raise
    except Exception as error:
        raise NeuroDeployError(
            f"The model fails on samples of shape {' and '.join(map(str, shapes))}"
            f"{_failing_layer(module, error)}: {first_line(error)}. Check that it takes float32 of "
            "that size, and that the data's axes are in the model's order, with the sample first."
        ) from error
    with evaluating():
        zeros = [np.zeros((batch_size or 1, *shape), np.float32) for shape in shapes]
        program = _export(module, inputs.for_file(zeros))
    graph = read_program(program, replace(inputs, batch_size=batch_size or 1))
    return SourceModel(
        graph, forward, module, batch_size, evaluating=evaluating, states=states, masks=masks
    )


def _with_ids(inputs: Inputs) -> Iterator[Inputs]:
    """A module does not say which of its inputs are token ids. The fewest are tried first."""
    places = [n for n in range(len(inputs.shapes) - inputs.states) if n not in inputs.dtypes]
    choices = (each for count in range(len(places) + 1) for each in combinations(places, count))
    for each in islice(choices, 16):
        yield replace(inputs, dtypes={**inputs.dtypes, **dict.fromkeys(each, "int64")})


def _runs(forward: Callable[[Arrays], Arrays], shapes: list[Shape]) -> bool:
    try:
        try_out(forward, shapes)
    except Exception:
        return False
    return True


def _failing_layer(module: nn.Module, error: Exception) -> str:
    names = {id(part): name for name, part in module.named_modules() if name}
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    layer = next((each for each in reversed(owners) if id(each) in names), None)
    return "" if layer is None else f", in '{names[id(layer)]}' ({type(layer).__name__})"


def _unpack_dataclasses(module: nn.Module, inputs: Any, outputs: Any) -> Any:
    """torch.export refuses a dataclass that has not been registered with it."""
    return [getattr(outputs, x.name) for x in fields(outputs)] if is_dataclass(outputs) else outputs


def unwrapped(module: nn.Module) -> nn.Module:
    """The user's own module, from within torch.compile and the wrappers for several devices."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = getattr(module, "_orig_mod", None)
    return module if inner is None else unwrapped(inner)


def _inference_copy(module: nn.Module) -> nn.Module:
    module = unwrapped(module)
    # Pruning and weight_norm leave computed tensors on a module, which deepcopy refuses.
    loose = {
        id(value): value.detach().to("cpu", torch.float32 if value.is_floating_point() else None)
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor)
    }
    try:
        private = copy.deepcopy(module, {key: value.clone() for key, value in loose.items()})
        private.cpu().float()
    except Exception as error:
        raise NeuroDeployError(f"The model cannot be copied: {first_line(error)}") from error
    if not isinstance(private, torch.fx.GraphModule):  # An exported module refuses `eval`.
        private.eval()
    for part in private.modules():
        part.training = False
    freeze_quantisers(private)
    private.register_forward_hook(_unpack_dataclasses)
    return private


@contextmanager
def _evaluating(original: nn.Module) -> Iterator[None]:
    """A lambda in the copy may still call the original's layers, so those must not train."""
    with _SWITCHING_MODES, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        training = [part for part in original.modules() if part.training]
        for part in training:
            part.training = False
        try:
            yield
        finally:
            for part in training:
                part.training = True


def _inputs_among(module: nn.Module, example: Arrays) -> Arrays:
    """The arrays that `forward` takes. Optional arguments get those that cannot be labels."""
    parameters = inspect.signature(module.forward).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    count = max(1, sum(p.default is p.empty for p in positional))
    if len(example) < count:
        raise NeuroDeployError(
            f"The model has {count} inputs. Pass the data as a tuple of arrays. If one is a state "
            "that it returns, export the model to ONNX or .pt2, which give its shape."
        )
    most = sum(p.default in (p.empty, None) for p in positional)
    if any(p.kind is p.VAR_POSITIONAL for p in parameters):
        most = len(example)
    for place, extra in enumerate(example[count:most], count):
        name = positional[place].name if place < len(positional) else ""
        if (extra.dtype.kind != "f" and not re.search("mask|_ids$", name)) or extra.ndim < 2:
            break
        count += 1
    return example[:count]


class _TraceableData(TorchFunctionMode):
    """Spells `x.data` and `x.data = y`, which torch.export loses track of, as operators."""

    assigned = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__self__", None) is not torch.Tensor.data:
            return func(*args, **kwargs or {})
        if func.__name__ == "__get__":
            return args[0].detach()
        self.assigned = True
        args[0].detach().copy_(args[1].detach())
        return None


def _export(module: nn.Module, example: Arrays) -> Program:
    try:
        # On failure torch prints the partial graph, which would bury our message.
        with redirect_stderr(StringIO()), _TraceableData() as data:
            inputs = tuple(map(torch.from_numpy, example))
            exported = torch.export.export(module, inputs, strict=False)
    except Exception as error:
        advice = (
            "Its forward method must not branch on the values of tensors, or take them out of torch"
            if re.search(r"data.dependent|numpy", str(error), re.IGNORECASE)
            else "Change that step, or export the model with torch.onnx.export and pass the file"
        )
        raise NeuroDeployError(
            f"torch.export cannot trace the model{_failing_layer(module, error)}: "
            f"{first_line(error)}. {advice}."
        ) from error
    tensors = exported.state_dict | exported.constants
    signature = exported.graph_signature
    constants = {
        spec.arg.name: tensors[spec.target] for spec in signature.input_specs if spec.target
    }
    if data.assigned:  # Reading overwrites the old values, which a model may mean to put back.
        constants = {name: x.detach().clone() for name, x in constants.items()}
    return Program(exported.graph, constants)
