"""Finds the state that a module's `forward` takes, where the data does not hold it."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from ..builder import Shape
from ..recurrent.states import is_state_name
from .sizes import WithinLimits


def _rest_of(layer: nn.Module) -> Any:
    """A recurrent layer's zero state, for one sample."""
    leading = (layer.num_layers, 1) if isinstance(layer, nn.RNNBase) else (1,)
    c = torch.zeros(*leading, layer.hidden_size)  # type: ignore[call-overload]
    h = torch.zeros(*leading, getattr(layer, "proj_size", 0) or c.shape[-1])
    return (h, c) if isinstance(layer, nn.LSTM | nn.LSTMCell) else h


def _candidates(module: nn.Module, inputs: list[torch.Tensor], count: int) -> Iterator[list[Any]]:
    """Ways to fill `count` arguments: with what the model returns, or what its layers take."""
    with suppress(Exception):
        returned = module(*inputs, *[None] * count)
        if isinstance(returned, tuple | list):
            yield from (list(returned[-count:]), [tuple(returned[1:])])
        yield [returned]
    rests = [_rest_of(x) for x in module.modules() if isinstance(x, nn.RNNBase | nn.RNNCellBase)]
    leaves = tree_leaves(rests)
    yield from (rests, leaves, [rests], [leaves])
    with suppress(RuntimeError):
        yield from ([torch.stack(leaves)], [torch.cat(leaves)])
    convolutions = [
        x for x in module.modules() if isinstance(x, nn.Conv1d) and x.kernel_size[0] > 1
    ]
    buffers = [
        torch.zeros(1, x.in_channels, (x.kernel_size[0] - 1) * x.dilation[0]) for x in convolutions
    ]
    yield from (buffers, [buffers])
    dense = [x.out_features for x in module.modules() if isinstance(x, nn.Linear)]
    yield from ([torch.zeros(1, size)] * count for size in dict.fromkeys(dense))


def _comes_back(module: nn.Module, inputs: list[torch.Tensor], state: list[Any]) -> bool:
    returned = [getattr(each, "shape", None) for each in tree_leaves(module(*inputs, *state))]
    for each in tree_leaves(state):
        returned.remove(each.shape)
    return True


def _spread_arguments(module: nn.Module, names: list[str], given: int, state: list[Any]) -> None:
    """Let `forward` take the state's tensors one by one, however it nests them."""
    forward, (_, nesting) = module.forward, tree_flatten(state)
    flat = names[:given]
    for name, each in zip(names[given:], state, strict=False):
        count = len(tree_leaves(each))
        flat += [name] if count == 1 else [f"{name}_{number}" for number in range(count)]

    def spread(*arguments: torch.Tensor) -> Any:
        return forward(*arguments[:given], *tree_unflatten(list(arguments[given:]), nesting))

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    vars(spread)["__signature__"] = inspect.Signature([inspect.Parameter(x, kind) for x in flat])
    module.forward = spread


def with_state(module: nn.Module, example: Sequence[Any]) -> tuple[list[Shape], int] | None:
    """Each input's shape and how many are states, if the module needs one to run on this data.

    The data may have a frame axis that `forward` does not take. The module is our own copy, and is
    then changed to take plain tensors.
    """
    parameters = inspect.signature(module.forward).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [p.name for p in named if p.default in (p.empty, None)]
    arrays = (n for n, x in enumerate(example) if n and (x.dtype.kind != "f" or x.ndim < 2))
    given = min(next(arrays, len(example)), len(names))
    required = sum(p.default is p.empty for p in named)
    count = max(required, given + 1) - given
    cells = any(isinstance(x, nn.RNNBase | nn.RNNCellBase) for x in module.modules())
    missing = names[given : given + count]
    if not missing or not (cells or all(map(is_state_name, missing))):
        return None
    for leading in (1, 2):
        shapes = [tuple(x.shape[leading:]) for x in example[:given]]
        inputs = [torch.zeros(1, *shape) for shape in shapes]
        if leading == 1 and required <= given:
            with suppress(Exception), WithinLimits():
                module(*inputs)
                return None
        for state in _candidates(module, inputs, count):
            with suppress(Exception), WithinLimits():
                if (
                    len(state) == count
                    and tree_leaves(state)
                    and _comes_back(module, inputs, state)
                ):
                    _spread_arguments(module, names, given, state)
                    states = [tuple(each.shape) for each in tree_leaves(state)]
                    return shapes + states, len(states)
    return None
