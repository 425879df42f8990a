"""The HDF5 file around a graph.

The HDF5 library can crash or hang on a damaged file. Ours therefore end in a checksum, which
HDF5 ignores, and any other file is first read by a process that may die: this one, as a script.
"""

import io
import subprocess
import sys
import zlib
from pathlib import Path
from typing import Any

import h5py
import nir
from nir.serialization import hdf2dict

from neurodeploy_sim.core.errors import NeuroDeployError

Tree = dict[str, Any]
"""A file's groups as dicts, and its datasets as arrays, numbers and strings."""

SEAL = b"NeuroDeploy CRC-32 "
CHECKSUM_BYTES = 4
GZIP_LEVEL = 4
MAX_EXPANSION = 1100
"""Deflate cannot shrink data by more than 1,032 times."""

TRIAL_SECONDS = 20
TRIAL_BYTES_A_SECOND = 1 << 21


def _checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES, "big")


def write_graph(path: Path, graph: nir.NIRGraph) -> None:
    buffer = io.BytesIO()
    nir.write(buffer, graph, compression_opts=GZIP_LEVEL)
    content = buffer.getvalue() + SEAL
    path.write_bytes(content + _checksum(content))


def read_tree(path: Path) -> Tree:
    try:
        if path.exists() and not (path.is_file() and h5py.is_hdf5(path)):
            raise NeuroDeployError("it is not a NIR file.")
        content = path.read_bytes()
    except OSError as error:
        raise NeuroDeployError(f"{error.strerror or error}.") from None
    if not content.endswith(SEAL, 0, -CHECKSUM_BYTES):
        _try_elsewhere(content)
    elif _checksum(memoryview(content)[:-CHECKSUM_BYTES]) != content[-CHECKSUM_BYTES:]:
        raise NeuroDeployError("it is damaged (its checksum is wrong).")
    return _parse(content)


def _try_elsewhere(content: bytes) -> None:
    seconds = TRIAL_SECONDS + len(content) / TRIAL_BYTES_A_SECOND
    command = [sys.executable, "-P", __file__]
    try:
        trial = subprocess.run(command, input=content, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        raise NeuroDeployError("it is damaged (reading it does not end).") from None
    if trial.returncode not in (0, 1):  # 1 is an exception, which `_parse` will raise here too.
        raise NeuroDeployError("it is damaged (it crashes the HDF5 library).")


def _parse(content: bytes) -> Tree:
    try:
        with h5py.File(io.BytesIO(content), "r") as file:
            if _stored_bytes(file, set()) > MAX_EXPANSION * len(content):
                raise NeuroDeployError("it is damaged (it declares more data than it holds).")
            return dict(hdf2dict(file))
    except (OSError, RuntimeError, KeyError, OverflowError):
        raise NeuroDeployError("it is damaged or cut short.") from None


def _stored_bytes(group: h5py.Group, seen: set[h5py.Group]) -> int:
    """The size of a group's data, all of which must lie in this file."""
    if group in seen:
        raise NeuroDeployError(f"it is damaged ('{group.name}' is linked twice).")
    seen.add(group)
    total = 0
    for name in group:
        inside = isinstance(group.get(name, getlink=True), h5py.HardLink)
        item = group[name] if inside else None
        if isinstance(item, h5py.Group):
            total += _stored_bytes(item, seen)
        elif isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):
            total += item.nbytes
        else:
            raise NeuroDeployError(f"'{name}' is a link to other data, and links are not followed.")
    return total


if __name__ == "__main__":
    _parse(sys.stdin.buffer.read())
