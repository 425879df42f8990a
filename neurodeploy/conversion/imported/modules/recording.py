"""Notes every operator that a module runs on its data, without keeping the values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from neurodeploy.ann.pytorch.operators import SHAPE_ONLY


class Emission(NamedTuple):
    """What the input, or one call of a neuron, gave. It lies as (steps, samples, ...).

    `kind` is "spikes", "potential" or "state".
    """

    sender: str
    call: int
    kind: str


@dataclass(frozen=True, eq=False)
class Operation:
    """Arguments that depend on the data are `View`s. `result` says which result this is."""

    layer: str
    target: Any
    arguments: tuple[Any, Any]
    dtype: torch.dtype
    result: int

    @property
    def kind(self) -> str:
        return _kind(self.target)


def _kind(target: Any) -> str:
    return target.__name__.split(".")[0].removesuffix("_")


@dataclass(frozen=True, eq=False)
class View:
    """A tensor at one moment: its place in a storage, and the first `count` writes to that."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    writes: list[tuple["View", Emission | Operation | np.ndarray]]
    count: int

    @property
    def size(self) -> int:
        return prod(self.shape)

    def addresses(self, index: np.ndarray) -> np.ndarray:
        """Where in the storage these elements of the flattened tensor lie."""
        found = np.full(index.shape, self.offset, np.int64)
        for size, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            index, place = np.divmod(index, size)
            found += place * stride
        return found

    def elements(self, addresses: np.ndarray) -> np.ndarray:
        """Undo `addresses`; -1 for those outside a view that does not overlap itself."""
        left, index = addresses - self.offset, np.zeros(addresses.shape, np.int64)
        for axis in np.argsort(self.strides)[::-1]:
            if self.shape[axis] > 1 and self.strides[axis]:
                place = (left // self.strides[axis]).clip(0, self.shape[axis] - 1)
                left = left - place * self.strides[axis]
                index += place * prod(self.shape[axis + 1 :])
        return np.where(left == 0, index, -1)


class Recorder(TorchDispatchMode):
    """`layers` is the stack of modules that are running. `branches` lists those that decide.

    Unless it is `active`, its views have only a shape.
    """

    def __init__(self, active: bool) -> None:
        super().__init__()
        self.active = active
        self._writes: WeakKeyDictionary[Any, list[Any]] = WeakKeyDictionary()
        self.layers, self.branches, self.paused = ["forward"], list[str](), False

    @contextmanager
    def pausing(self) -> Iterator[None]:
        before, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = before

    def varies(self, x: Any) -> bool:
        return isinstance(x, torch.Tensor) and x.untyped_storage() in self._writes

    def view(self, x: torch.Tensor) -> View:
        if self.active and not self.varies(x):
            self._keep_constant(x)
        writes = self._writes.get(x.untyped_storage(), [])
        return View(tuple(x.shape), x.stride(), int(x.storage_offset()), writes, len(writes))

    def write(self, x: torch.Tensor, content: Emission | Operation | np.ndarray) -> None:
        writes = self._writes.setdefault(x.untyped_storage(), [])
        writes.append((View(tuple(x.shape), x.stride(), int(x.storage_offset()), [], 0), content))

    def _keep_constant(self, x: torch.Tensor) -> None:
        with self.pausing():
            whole = x.as_strided((x.untyped_storage().nbytes() // x.element_size(),), (1,), 0)
            self.write(whole, whole.detach().numpy().copy())

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused or not any(map(self.varies, tree_leaves((args, kwargs)))):
            return func(*args, **kwargs)
        if (kind := _kind(func)) in SHAPE_ONLY:
            return func(*args, **kwargs)
        changes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if changes and isinstance(args[0], torch.Tensor):
            self.view(args[0])  # A constant that is written into keeps its other values.
        arguments = tree_map(lambda x: self.view(x) if self.varies(x) else x, (args, kwargs))
        results = func(*args, **kwargs)
        if isinstance(results, bool) and kind in ("_local_scalar_dense", "is_nonzero"):
            self.branches.append(self.layers[-1])
        for number, x in enumerate(tree_leaves(results)):
            if isinstance(x, torch.Tensor) and (changes or not self.varies(x)):
                self.write(x, Operation(self.layers[-1], func, arguments, x.dtype, number))
        return results
