"""Arrays in .npy and .npz files, read a block at a time. Nothing is ever unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from neurodeploy_sim.core.errors import NeuroDeployError


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except NeuroDeployError:
        raise
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise NeuroDeployError(f"{path} is damaged, or not a NumPy file: {error}") from None


def array_names(path: Path) -> list[str]:
    """The arrays in a .npz file."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


class StoredArray:
    """A .npy file, or the array `name` in a .npz file."""

    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name
        with self._open() as file:
            old = npy.read_magic(file) == (1, 0)
            header = npy.read_array_header_1_0(file) if old else npy.read_array_header_2_0(file)
            self.shape, self._by_column, self.dtype = header
            self._offset = file.tell()
        if self.dtype.kind not in "biufU":
            raise NeuroDeployError(f"{path} holds {self.dtype}, not numbers.")
        if not self.shape or min(self.shape) < 1:
            raise NeuroDeployError(f"{path} holds no samples.")

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with _reading(self.path):
            if self.name is None:
                with open(self.path, "rb") as file:
                    yield file
            else:
                with (
                    zipfile.ZipFile(self.path) as archive,
                    archive.open(f"{self.name}.npy") as part,
                ):
                    yield part

    def _take(self, file: IO[bytes], values: int) -> np.ndarray:
        wanted, found = values * self.dtype.itemsize, bytearray()
        # Piece by piece, because a damaged header may promise more than memory holds.
        while len(found) < wanted:
            piece = file.read(min(wanted - len(found), 1 << 24))
            if not piece:
                raise EOFError("it ends early")
            found += piece
        return np.frombuffer(found, self.dtype)

    def read(self) -> np.ndarray:
        with self._open() as file:
            file.seek(self._offset)
            order = "F" if self._by_column else "C"
            return self._take(file, prod(self.shape)).reshape(self.shape, order=order)  # type: ignore[call-overload]

    def blocks(self, rows: np.ndarray | range, size: int) -> Iterator[np.ndarray]:
        """The given rows, which ascend, `size` at a time."""
        groups = (rows[start : start + size] for start in range(0, len(rows), size))
        if self._by_column:
            whole = self.read()
            yield from (whole[group] for group in groups)
            return
        values = prod(self.shape[1:])
        with self._open() as file:
            for group in groups:
                block = []
                for row in group:
                    file.seek(self._offset + int(row) * values * self.dtype.itemsize)
                    block.append(self._take(file, values))
                yield np.reshape(block, (len(block), *self.shape[1:]))
