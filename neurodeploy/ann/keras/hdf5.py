"""A script: an HDF5 file comes in, and its datasets and texts go out as a .npz file.

An attribute is called `group@name`. Links, and data that lies in other files, are not followed.
"""

import io
import sys

import h5py
import numpy as np

MAX_EXPANSION = 1100
"""Deflate cannot shrink data by more than 1,032 times."""


def flattened(content: bytes, most_bytes: int) -> dict[str, np.ndarray]:
    found: dict[str, np.ndarray] = {}
    room = min(MAX_EXPANSION * len(content), most_bytes)

    def visit(name: str, item: h5py.HLObject) -> None:
        nonlocal room
        name = name.replace("\\", "/")  # As some versions write it on Windows.
        if name.startswith("optimizer"):
            return
        for key in item.attrs:
            if key.startswith(("model_config", "keras_version", "weight_names")):
                stored = np.ravel(item.attrs[key])
                texts = [each.decode() if isinstance(each, bytes) else each for each in stored]
                found[f"{name}@{key}"] = np.array(texts, str)
        if isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                raise ValueError(f"'{name}' is a link to other data, and links are not followed")
            if (room := room - item.nbytes) < 0:
                raise ValueError("it declares more data than it holds, or than the limit")
            if item.dtype.kind in "biuf":
                found[name] = item[()]

    with h5py.File(io.BytesIO(content), "r") as file:
        visit("", file)
        file.visititems(visit)
    return found


if __name__ == "__main__":
    arrays, packed = flattened(sys.stdin.buffer.read(), int(sys.argv[1])), io.BytesIO()
    np.savez(packed, **{f"/{name}": each for name, each in arrays.items()})  # type: ignore[arg-type]
    sys.stdout.buffer.write(packed.getvalue())
