"""Follows views and in-place writes, by knowing what each element of each storage holds."""

from dataclasses import dataclass, field

import numpy as np
import torch

from ..builder import Value, follow, positions


@dataclass
class _Storage:
    """`slots` has, for each element, its position among `parts`, counted from 1."""

    tensor: torch.Tensor  # Held so that no other tensor gets its address.
    slots: torch.Tensor
    parts: list[Value | np.ndarray] = field(default_factory=list)

    def seen_as(self, view: torch.Tensor) -> torch.Tensor:
        return self.slots.as_strided(view.shape, view.stride(), view.storage_offset())

    def write(self, view: torch.Tensor, content: Value | np.ndarray) -> None:
        start = 1 + sum(part.size for part in self.parts)
        self.seen_as(view).copy_(torch.as_tensor(positions(content.shape) + start))
        self.parts.append(content)


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata  # Unlike a data pointer, an empty tensor has one too.


def _layout(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


class Memory:
    """The symbolic contents of the tensors that depend on the model's input."""

    def __init__(self) -> None:
        self._storages: dict[int, _Storage] = {}
        self._known: dict[int, dict[tuple[object, ...], Value]] = {}

    def holds(self, tensor: object) -> bool:
        return isinstance(tensor, torch.Tensor) and _address(tensor) in self._storages

    def write(self, tensor: torch.Tensor, content: Value | np.ndarray) -> None:
        address = _address(tensor)
        if address not in self._storages:
            size = tensor.untyped_storage().nbytes() // tensor.element_size()
            storage = _Storage(tensor, torch.zeros(size, dtype=torch.int32))
            if tensor.numel() < size:  # A write into part of a constant keeps the rest.
                whole = tensor.as_strided((size,), (1,), 0)
                storage.write(whole, whole.numpy().copy())
            self._storages[address] = storage
        self._storages[address].write(tensor, content)
        self._known[address] = {}
        if isinstance(content, Value) and content.shape == tuple(tensor.shape):
            self._known[address][_layout(tensor)] = content

    def read(self, tensor: torch.Tensor) -> Value:
        storage, known = self._storages[_address(tensor)], self._known[_address(tensor)]
        if _layout(tensor) not in known:
            known[_layout(tensor)] = follow(storage.parts, storage.seen_as(tensor).numpy())
        return known[_layout(tensor)]
