"""The network in Lava. Importing this first repairs Lava for Python 3.11+ and NumPy 2."""

import dataclasses
import sys
from importlib import import_module
from unittest import mock

import numpy as np


def _import_with_hashable_defaults() -> None:
    """Lava uses a `ByteEncoder` as a dataclass default, which Python 3.11 wants hashable."""
    dataclass = dataclasses.dataclass

    def hashable(cls: type | None = None, **options: bool) -> object:
        if getattr(cls, "__name__", "") == "ByteEncoder":
            options["unsafe_hash"] = True
        return dataclass(cls, **options)  # type: ignore[arg-type]

    with mock.patch.object(dataclasses, "dataclass", hashable):
        import_module("lava.magma.compiler.var_model")


def _reshape_without_keyword() -> None:
    """NumPy 2 renamed the `newshape` that Lava passes."""
    port = import_module("lava.magma.core.process.ports.ports").ReshapePort
    port.get_transform_func_fwd = lambda self: lambda data: data.reshape(self.shape)
    port.get_transform_func_bwd = lambda self: lambda data: data.reshape(self.old_shape)


if sys.version_info[:2] != (3, 10):
    _import_with_hashable_defaults()
if not np.__version__.startswith("1."):
    _reshape_without_keyword()
