"""Users' data, however it is held, as checked batches of arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from typing import Any

import numpy as np

from .errors import NeuroDeployError

Shapes = Sequence[tuple[int, ...]]
Batch = tuple[np.ndarray, ...]
"""One float32 array for each of the model's inputs, with the sample as first axis."""
Names = Callable[[Sequence[Any]], Sequence[str]]
"""Gives the names of the model's inputs, for a dict of arrays with these keys."""

SAMPLE_KEYS = ("images", "image", "inputs", "input", "x", "data", "samples", "x_test", "arr_0")
LABEL_KEYS = ("labels", "label", "y", "targets", "target", "y_test", "arr_1")


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def to_numpy(value: Any) -> np.ndarray:
    """An array or a tensor as an array, without importing torch."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
    return np.asarray(value)


def keys_among(keys: Iterable[Any], names: Sequence[str]) -> list[Any]:
    """The keys that are among `names`, which are in lower case."""
    return [key for key in keys if str(key).casefold() in names]


def input_keys(keys: Sequence[Any], inputs: Sequence[str], holder: str) -> list[Any]:
    """Which of the named arrays in `holder` feeds each of the model's `inputs`."""
    named = [[name] if name in keys else keys_among(keys, [name.casefold()]) for name in inputs]
    if named and all(len(found) == 1 for found in named):
        return [found[0] for found in named]
    if len(inputs) > 1:
        raise NeuroDeployError(
            f"{holder} holds the arrays {list(keys)}, but the model's inputs are {list(inputs)}. "
            "Name the arrays after them."
        )
    others = [key for key in keys if str(key).casefold() not in LABEL_KEYS]
    found = others if len(others) == 1 else keys_among(others, SAMPLE_KEYS)
    if len(found) != 1:
        raise NeuroDeployError(
            f"{holder} holds the arrays {list(keys)}. Which are the samples? Call them "
            f"{next(iter(inputs), 'inputs')!r}."
        )
    return found


def _in_order(batch: Mapping, rest: Sequence[Any], names: Names | None, what: str) -> list[Any]:
    """The inputs, and then the labels: the `rest` of the batch, or the one array called so."""
    keys = [key for key, value in batch.items() if _is_array(value)]
    inputs = input_keys(keys, names(keys) if names else (), f"A batch of the {what} data")
    labels = [batch[key] for key in keys_among(keys, LABEL_KEYS) if key not in inputs]
    return [*(batch[key] for key in inputs), *(rest or (labels if len(labels) == 1 else ()))]


def raw_batches(data: Any, what: str = "input", names: Names | None = None) -> Iterator[Batch]:
    """The arrays of each batch, unchecked.

    `data` is an array or a tensor, a tuple of them for a model with several inputs, a dict of them
    by the inputs' names, or an iterable of any of these. What follows the inputs in a batch, such
    as a data loader's labels, is kept.
    """
    several = isinstance(data, tuple) and data and all(map(_is_array, data))
    if several or _is_array(data) or isinstance(data, Mapping):
        data = [data]
    if not isinstance(data, Iterable) or isinstance(data, str | bytes | PathLike):
        found = "missing" if data is None else f"a {type(data).__name__}"
        raise NeuroDeployError(
            f"The {what} data is {found}. Pass an array, a tensor or an iterable of batches."
            + " `open_data` reads a file or a folder." * isinstance(data, str | PathLike)
        )
    empty = True
    for item in data:
        parts = item if isinstance(item, tuple | list) else (item,)
        if parts and isinstance(parts[0], Mapping):
            parts = _in_order(parts[0], parts[1:], names, what)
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


def _fit(array: np.ndarray, shape: tuple[int, ...], what: str, least_steps: int) -> np.ndarray:
    if array.dtype.kind not in "biuf":
        raise NeuroDeployError(f"The {what} data holds {array.dtype}, not numbers.")
    if array.shape == shape:
        return array[None]
    if array.shape[1:] == shape or (array.shape[2:] == shape and 0 < least_steps <= array.shape[1]):
        return array
    if array.shape[1:] == (1, *shape):
        return array[:, 0]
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
    data: Any,
    shapes: Shapes,
    size: int,
    what: str = "input",
    timed: bool = False,
    names: Names | None = None,
    least_steps: int = 1,
) -> Iterator[Batch]:
    """Batches of at most `size` samples that fit `shapes`; `timed` allows a time axis.

    An axis of length 1 is dropped instead, if that is fewer than `least_steps`.
    """
    seen, least = 0, least_steps if timed else 0
    for raw in raw_batches(data, what, names):
        if len(raw) < len(shapes):
            raise NeuroDeployError(
                f"The model has {len(shapes)} inputs. Pass the {what} data as a tuple of arrays."
            )
        arrays = [_fit(a, shape, what, least) for a, shape in zip(raw, shapes, strict=False)]
        if len({len(array) for array in arrays}) > 1:
            raise NeuroDeployError(f"The arrays of the {what} data differ in length.")
        for start in range(0, len(arrays[0]), size):
            batch = tuple(np.asarray(a[start : start + size], np.float32) for a in arrays)
            for array in batch:
                _require_finite(array, seen, what)
            seen += len(batch[0])
            yield batch
