"""Compiling kernels, and the raw memory that they work on.

A kernel takes two addresses: of its arguments, a named tuple of integers, and of a `Tile`. Layer
shapes are arguments, so the number of kernels to compile is bounded.
"""

import hashlib
from collections.abc import Callable
from functools import cache, wraps
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding, ir
from numba import extending, types
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target

from ..compile_cache import cached

intrinsic: Any = extending.intrinsic  # Its own type leaves out that callers omit `typer`.

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]

WIDE = "+avx512bw" in _FEATURES
"""Whether there are 32 registers of 64 bytes. Only the sizes of tiles depend on it."""

COMPRESSES = "+avx512vbmi2" in _FEATURES and binding.llvm_version_info >= (20,)
"""Whether `vectors.compress` is one instruction."""

CACHE_LINE = 64

WARM_BYTES = 1 << 20
"""As much as fits the second-level cache, and so is worth fetching ahead."""

Address = Any
"""An array when a kernel's arguments are made, and its address when the kernel reads them."""

inline = extending.register_jitable(forceinline=True, error_model="numpy", _nrt=False)
"""Marks a function that kernels call."""


class NoKernel(Exception):
    """Part of a network lies outside what the kernels can do exactly."""


class Tile(NamedTuple):
    """The work of one call: pixels `start` to `stop` of a row, for `steps` steps.

    Those begin at step `offset` of the block, which is step `elapsed` of the run. `arena` holds the
    sample's spikes and states, `scratch` the thread's currents, and `totals` its counters.
    """

    row: int
    start: int
    stop: int
    offset: int
    steps: int
    elapsed: int
    is_first: int
    is_last: int
    arena: int
    scratch: int
    totals: int
    readout: int


class Call(NamedTuple):
    """A kernel's address, its arguments, and the scratch memory that it needs for itself."""

    kernel: int
    arguments: Any
    scratch: int = 0


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line. Pages that are never touched take no memory."""
    length = prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(length + CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % CACHE_LINE
    return raw[start : start + length].view(dtype).reshape(shape)


@cache
def _sources() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))


def compile_cached(function: Any, signature: Any, variant: str = "") -> Any:
    # Numba notices changes only to the function's own file, and keeps one index for each name.
    digest = hashlib.sha256(_sources() + variant.encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{digest}"
    options = {"error_model": "numpy", "_nrt": False}
    compiled = cached(CFunc(function, (signature.args, signature.return_type), {}, options))
    compiled.compile()
    return compiled


def kernel(factory: Callable[..., Any]) -> Callable[..., int]:
    """Turn a function that returns a kernel's source into one that returns its address."""

    @cache
    def compiled(*variant: Any) -> Any:
        names = " ".join(str(getattr(each, "__name__", each)) for each in variant)
        return compile_cached(factory(*variant), types.void(types.int64, types.int64), names)

    return wraps(factory)(lambda *variant: compiled(*variant).address)


def _pointer(builder: Any, address: Any, to: Any) -> Any:
    return builder.inttoptr(address, to.as_pointer())


_WORD = ir.IntType(64)


@intrinsic
def read(typer: Any, record: Any, address: Any) -> Any:
    """A named tuple of 64-bit integers."""
    fields = record.instance_class
    result = types.NamedUniTuple(types.int64, len(fields._fields), fields)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(builder, values[1], context.get_value_type(result)), align=8)

    return result(record, types.int64), emit


@intrinsic
def call(typer: Any, function: Any, arguments: Any, tile: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [_WORD, _WORD])
        held = builder.ptrtoint(cgutils.alloca_once_value(builder, values[2]), _WORD)
        builder.call(_pointer(builder, values[0], kind), [values[1], held])

    return types.void(types.int64, types.int64, tile), emit


@intrinsic
def peek(typer: Any, dtype: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(builder, values[1], context.get_value_type(dtype.dtype))
        return builder.load(pointer, align=1)

    return dtype.dtype(dtype, types.int64), emit


@intrinsic
def entry(typer: Any, table: Any, index: Any) -> Any:
    """One of a table of 64-bit integers that never changes."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(builder.gep(_pointer(builder, values[0], _WORD), values[1:]))
        loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
        return loaded

    return types.int64(types.int64, types.int64), emit


@intrinsic
def poke(typer: Any, address: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[1], _pointer(builder, values[0], values[1].type))

    return types.void(types.int64, value), emit


@intrinsic
def count_bits(typer: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, values: builder.ctpop(values[0])


@intrinsic
def increment(typer: Any, address: Any) -> Any:
    """Add one to a counter that threads share, and return what it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _pointer(builder, values[0], _WORD), _WORD(1), "acq_rel")

    return types.int64(types.int64), emit


@intrinsic
def observe(typer: Any, address: Any) -> Any:
    """Read such a counter. What a thread wrote before incrementing it is then visible too."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_pointer(builder, values[0], _WORD), "acquire", 8)

    return types.int64(types.int64), emit


@intrinsic
def prefetch(typer: Any, address: Any) -> Any:
    """Start to bring a line into the cache, and go on. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, number = _pointer(builder, values[0], ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[number] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, number(0), number(2), number(1)])

    return types.void(types.int64), emit


@inline
def warm(address: int, length: int) -> None:
    """Read in order, memory reaches the cache far sooner than when spikes ask for it."""
    for line in range(address, address + length, CACHE_LINE):
        observe(line)
