"""Pieces that more than one kernel uses."""

from typing import TypeAlias

import triton
import triton.language as tl

from .. import layout

Value: TypeAlias = tl.tensor
"""A tensor or pointer in a kernel. Some arguments are tuples of these, or None."""

LANES = tl.constexpr(layout.LANES)
NEVER = tl.constexpr(1 << 30)
"""A fault is stored as this minus its step, so that zero means none and the earliest wins."""


@triton.jit
def window_corner(geometry: Value, place: Value) -> Value:
    """For outputs counted over (sample, row, column): the sample, and their window's corner."""
    rows, columns = tl.load(geometry + 3), tl.load(geometry + 4)
    line = place // columns
    y = line % rows * tl.load(geometry + 6) - tl.load(geometry + 8)
    x = place % columns * tl.load(geometry + 7) - tl.load(geometry + 9)
    return line // rows, y, x


@triton.jit
def source_size(geometry: Value) -> Value:
    return tl.load(geometry), tl.load(geometry + 1), tl.load(geometry + 2) * LANES


@triton.jit
def tap_grid(geometry: Value) -> Value:
    """The window's width, and its vertical and horizontal dilation."""
    return tl.load(geometry + 5), tl.load(geometry + 10), tl.load(geometry + 11)


@triton.jit
def add_to(sums: Value, index: Value, value: Value, live: Value, start: Value) -> None:
    """Add a block's share to a sum over steps. The first block overwrites, which saves a fill."""
    if sums is not None:
        tl.store(sums + index, value + tl.load(sums + index, live & (start > 0), 0), live)


@triton.jit
def report_fault(fault: Value, outside: Value, start: Value) -> None:
    found = tl.max(outside.to(tl.int32)) > 0
    tl.atomic_max(fault, -start.to(tl.int64) + NEVER, found, sem="relaxed")
