"""Users' data, however it is held, as checked batches of arrays."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from .errors import NeuroDeployError

Shapes = Sequence[tuple[int, ...]]
Batch = tuple[np.ndarray, ...]
"""One float32 array for each of the model's inputs, with the sample as first axis."""


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def to_numpy(value: Any) -> np.ndarray:
    """An array or a tensor as an array, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def raw_batches(data: Any, what: str = "input") -> Iterator[Batch]:
    """The arrays of each batch, unchecked.

    `data` is an array or a tensor, a tuple of them for a model with several inputs, or an iterable
    of either. What follows the inputs in a batch, such as a data loader's labels, is kept.
    """
    if _is_array(data) or (isinstance(data, tuple) and data and all(map(_is_array, data))):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | PathLike | Mapping):
        found = "missing" if data is None else f"a {type(data).__name__}"
        raise NeuroDeployError(
            f"The {what} data is {found}. Pass an array, a tensor or an iterable of batches."
        )
    empty = True
    for item in data:
        parts = item if isinstance(item, tuple | list) else (item,)
        if not parts or not _is_array(parts[0]):
            raise NeuroDeployError(
                f"A batch of the {what} data is a {type(item).__name__}, not an array or a tensor."
            )
        arrays = tuple(to_numpy(part) for part in parts if _is_array(part))
        if arrays[0].size:
            empty = False
            yield arrays
    if empty:
        raise NeuroDeployError(f"The {what} data holds no samples.")


def _fit(array: np.ndarray, shape: tuple[int, ...], what: str, timed: bool) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise NeuroDeployError(f"The {what} data holds {array.dtype}, not numbers.")
    if array.shape == shape:
        return array[None]
    if array.shape[1:] == shape or (timed and array.shape[2:] == shape):
        return array
    wanted = ", ".join(map(str, ("samples", *shape)))
    swapped = sorted(array.shape[1:]) == sorted(shape)
    hint = " Its axes are in another order: transpose it." if swapped else ""
    raise NeuroDeployError(
        f"The {what} data has shape {array.shape}, but the model takes ({wanted}).{hint}"
    )


def _require_finite(array: np.ndarray, first: int, what: str) -> None:
    with np.errstate(all="ignore"):
        if np.isfinite(np.vdot(array, array)):  # One quick pass clears nearly every batch.
            return
    finite = np.isfinite(array).reshape(len(array), -1).all(axis=1)
    if not finite.all():
        raise NeuroDeployError(
            f"Sample {first + finite.argmin()} of the {what} data holds NaN or infinity. "
            "Remove or repair it."
        )


def batches(
    data: Any, shapes: Shapes, size: int, what: str = "input", timed: bool = False
) -> Iterator[Batch]:
    """Batches of at most `size` samples that fit `shapes`; `timed` allows a time axis."""
    seen = 0
    for raw in raw_batches(data, what):
        if len(raw) < len(shapes):
            raise NeuroDeployError(
                f"The model has {len(shapes)} inputs. Pass the {what} data as a tuple of arrays."
            )
        arrays = [_fit(a, shape, what, timed) for a, shape in zip(raw, shapes, strict=False)]
        if len({len(array) for array in arrays}) > 1:
            raise NeuroDeployError(f"The arrays of the {what} data differ in length.")
        for start in range(0, len(arrays[0]), size):
            batch = tuple(np.asarray(a[start : start + size], np.float32) for a in arrays)
            for array in batch:
                _require_finite(array, seen, what)
            seen += len(batch[0])
            yield batch
