"""Dataclasses as plain JSON, with their large arrays kept beside it."""

from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def to_record(value: Any, arrays: dict[str, np.ndarray], inline: int = 0) -> Any:
    """Arrays of more than `inline` values are flattened and added to `arrays`."""
    if is_dataclass(value):
        parts = {f.name: to_record(getattr(value, f.name), arrays, inline) for f in fields(value)}
        return {"type": type(value).__name__, **parts}
    if isinstance(value, np.ndarray):
        layout = {"type": "array", "dtype": value.dtype.name, "shape": list(value.shape)}
        if value.size <= inline:
            return {**layout, "values": value.ravel().tolist()}
        key = f"array{len(arrays)}"
        arrays[key] = value.ravel()
        return {**layout, "stored": key}
    if isinstance(value, dict):
        entries = {key: to_record(each, arrays, inline) for key, each in value.items()}
        return {"type": "dict", "entries": entries}
    if isinstance(value, tuple | list):
        return [to_record(each, arrays, inline) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def from_record(record: Any, arrays: Mapping[str, np.ndarray], types: Iterable[type]) -> Any:
    """Undo `to_record`. No class is built unless `types` lists it."""
    known = {each.__name__: each for each in types}

    def build(part: Any) -> Any:
        if isinstance(part, list):
            return tuple(map(build, part))
        if not isinstance(part, dict):
            return part
        if part["type"] == "dict":
            return {key: build(each) for key, each in part["entries"].items()}
        if part["type"] == "array":
            values = np.asarray(arrays[part["stored"]] if "stored" in part else part["values"])
            if np.dtype(part["dtype"]).kind not in "biuf":
                raise ValueError(f"an array holds {part['dtype']}")
            return values.astype(part["dtype"], copy=False).reshape(part["shape"])
        if part["type"] not in known:
            raise ValueError(f"'{part['type']}' is of no known type")
        return known[part["type"]](**{k: build(each) for k, each in part.items() if k != "type"})

    return build(record)
