"""Counts every layer's spikes and every connection's events in one launch."""

import triton
import triton.language as tl

from .shared import LANES, Value


@triton.jit(do_not_specialize=["samples", "columns"])
def count_events(
    active: Value,
    fan_outs: Value,
    pieces: Value,
    totals: Value,
    samples: Value,
    columns: Value,
    BLOCK: tl.constexpr,
) -> None:
    """Add one piece of one sample to its column of `totals`. `EventCounter` has the pieces."""
    piece, sample = pieces + tl.program_id(0) // samples * 5, tl.program_id(0) % samples
    column, source, size = tl.load(piece), tl.load(piece + 1) * LANES, tl.load(piece + 2) * LANES
    fan_out = tl.load(piece + 3) * LANES
    index = tl.load(piece + 4) * BLOCK + tl.arange(0, BLOCK)
    spikes = tl.load(active + source * samples + sample * size + index, index < size, 0)
    reach = tl.load(fan_outs + fan_out + index, (index < size) & (fan_out >= 0), 1)
    events = tl.sum(spikes.to(tl.int64) * reach)
    tl.atomic_add(totals + sample * columns + column, events, sem="relaxed")
