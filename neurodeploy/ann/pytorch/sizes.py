"""Holds a running torch model to the limits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..builder import Shape
from ..limits import Tally
from ..model import Arrays


def try_out(
    forward: Callable[[Arrays], Arrays], shapes: list[Shape], batch_size: int | None = None
) -> int | None:
    """Run a model within the limits. Returns the batch size to hold it to, if it needs one.

    Many models fail on a single sample, because a bare `squeeze()` drops its batch axis too.
    """
    failures = []
    for size in (batch_size,) if batch_size else (None, 2):
        try:
            with WithinLimits(size or 1):
                forward([np.zeros((size or 1, *shape), np.float32) for shape in shapes])
        except Exception as error:
            failures.append(error)
        else:
            return size
    raise failures[0]


class WithinLimits(TorchDispatchMode):
    """Tries each operator on tensors without values first, which tells its results' sizes."""

    def __init__(self, samples: int = 1) -> None:
        super().__init__()
        self.tally = Tally(samples)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_new = not (func.is_view or func._schema.is_mutable)
        for result in _without_values(func, args, kwargs):
            self.tally.add(f"'{func.overloadpacket.__name__}'", result.shape, is_new)
        return func(*args, **kwargs)


def _without_values(func: Any, args: Any, kwargs: dict[str, Any]) -> list[torch.Tensor]:
    try:
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.to("meta"), (args, kwargs))
        results = func(*args, **kwargs | ({"device": "meta"} if "device" in kwargs else {}))
    except Exception:  # It needs the values, or the real call will give the better message.
        return []
    return [x for x in tree_leaves(results) if isinstance(x, torch.Tensor)]
