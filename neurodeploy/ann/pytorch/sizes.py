"""Holds a running torch model to the limits."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ..limits import Tally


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
