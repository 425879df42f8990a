"""Pieces that more than one kernel uses."""

from typing import TypeAlias

import triton
import triton.language as tl

from neurodeploy_sim.core import neurons

from .. import layout

Value: TypeAlias = tl.tensor
"""A tensor or pointer in a kernel. Some arguments are tuples of these, or None."""

LANES = tl.constexpr(layout.LANES)
TILE = tl.constexpr(layout.TILE)
BELOW_RANGE = tl.constexpr(-neurons.STATE_LIMIT)
LOWEST = tl.constexpr(-(1 << 31))
NEVER = tl.constexpr(1 << 30)
"""A fault is stored as this minus its step, so that zero means none and the earliest wins."""


@triton.jit
def divide(value: Value, divisor: Value) -> Value:
    """Quotient and remainder. Neither is negative, and unsigned division is quicker."""
    quotient = (value.to(tl.uint32) // divisor.to(tl.uint32)).to(tl.int32)
    return quotient, value - quotient * divisor


@triton.jit
def window_corner(geometry: Value, place: Value) -> Value:
    """For outputs counted over (sample, row, column): the sample, and their window's corner."""
    line, column = divide(place, tl.load(geometry + 4))
    sample, row = divide(line, tl.load(geometry + 3))
    top = row * tl.load(geometry + 6) - tl.load(geometry + 8)
    return sample, top, column * tl.load(geometry + 7) - tl.load(geometry + 9)


@triton.jit
def source_size(geometry: Value) -> Value:
    return tl.load(geometry), tl.load(geometry + 1), tl.load(geometry + 2) * LANES


@triton.jit
def tap_grid(geometry: Value) -> Value:
    """The window's width, and its vertical and horizontal dilation."""
    return tl.load(geometry + 5), tl.load(geometry + 10), tl.load(geometry + 11)


@triton.jit
def window_at(geometry: Value, place: Value, channel: Value, live: Value) -> Value:
    """What `window_maximum` needs to know of each neuron's window."""
    height, width, channels = source_size(geometry)
    sample, top, left = window_corner(geometry, place)
    corner = ((sample * height + top) * width + left) * channels + channel
    kernel_width, down, across = tap_grid(geometry)
    top = tl.where(live, top, height)
    return corner, top, left, height, width, channels, kernel_width, down, across


@triton.jit
def window_maximum(values: Value, window: Value, padding: Value, TAPS: tl.constexpr) -> Value:
    corner, top, left, height, width, channels, kernel_width, down, across = window
    if values.dtype.element_ty.is_floating():
        best = tl.full(corner.shape, float("-inf"), tl.float64)
    else:
        best = tl.full(corner.shape, LOWEST, tl.int32)
    for tap in tl.range(TAPS, loop_unroll_factor=min(TAPS, 9)):
        dy, dx = tap // kernel_width * down, tap % kernel_width * across
        y, x = top + dy, left + dx
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        value = tl.load(values + (corner + (dy * width + dx) * channels), inside, 0)
        best = tl.maximum(best, tl.where(inside, value.to(best.dtype), padding))
    return best


@triton.jit
def count_bits(bits: Value) -> Value:
    bits -= (bits >> 1) & 0x55555555
    bits = (bits & 0x33333333) + ((bits >> 2) & 0x33333333)
    return ((((bits + (bits >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24).to(tl.int32)


@triton.jit
def add_to(sums: Value, index: Value, value: Value, live: Value, start: Value) -> None:
    """Add a block's share to a sum over steps. The first block overwrites, which saves a fill."""
    if sums is not None:
        tl.store(sums + index, value + tl.load(sums + index, live & (start > 0), 0), live)


@triton.jit
def report_fault(fault: Value, outside: Value, start: Value) -> None:
    found = tl.max(outside.to(tl.int32)) > 0
    tl.atomic_max(fault, -start.to(tl.int64) + NEVER, found, sem="relaxed")
