"""Brings a still input into the device's layout, and quantises it as `encode` does."""

import triton
import triton.language as tl

from .shared import LANES, Value, report_fault

ROUNDER = tl.constexpr(1.5 * 2**23)
"""Adding and subtracting this rounds a float32 to the nearest integer, halves to even."""


@triton.jit(
    do_not_specialize=["limit", "channels", "area", "vectors"],
    do_not_specialize_on_alignment=["fault"],
)
def admit(
    values: Value,
    image: Value,
    active: Value,
    fault: Value,
    scale: Value,
    limit: Value,
    channels: Value,
    area: Value,
    vectors: Value,
    BLOCK: tl.constexpr,
) -> None:
    """`values` is (samples, channels, area). `image` and `active` hold `vectors` x `LANES`."""
    vector = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    lane, live, depth = tl.arange(0, LANES)[None, :], vector < vectors, tl.cdiv(channels, LANES)
    place, channel = vector // depth, vector % depth * LANES + lane
    source = values + ((place // area * channels + channel) * area + place % area)
    value = tl.load(source, live & (channel < channels), 0).to(tl.float32)
    if not image.dtype.element_ty.is_floating():
        value = (tl.div_rn(value, tl.full((), scale, tl.float32)) + ROUNDER) - ROUNDER
        report_fault(fault, tl.abs(value) > limit, tl.zeros((), tl.int32))
    tl.store(image + vector * LANES + lane, value, live)
    tl.store(active + vector * LANES + lane, value != 0, live)
