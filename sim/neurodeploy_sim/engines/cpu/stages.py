"""A stage: the calls that gather a tile's currents in scratch memory, and then step its neurons."""

from collections.abc import Sequence
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from neurodeploy_sim.core.window import Shape, Window

from .buffers import CHUNK, GROUP, Buffer, Currents, row_neurons
from .frames import FrameRule, frame_calls
from .native import CACHE_LINE, WIDE, Call, round_up
from .population import UpdateKernel, live_lanes, pack_fields, population_kernel
from .program import Program
from .quiet import SPAN, skips, where_reached
from .rules import Rule, follow, integrate, plain_leak
from .weights import Feed, synapse_calls
from .windows import BATCH
from .wiring import pool_call, pool_state_row

_OVERHANG = 1024
"""Bytes past a tile's last pixel that kernels may read or write."""
_FRAME_NEURONS = 2048
"""A frame has one step, so its tiles can be wider."""


class Stage(NamedTuple):
    """Neurons and what feeds them. With a `pool` window, the one feed's weights are not used.

    `tallies` maps counters to what each neuron's spike adds to them. `weighted` and `counts` are
    places in the arena for sums of the type `kept`.
    """

    shape: Shape
    dtype: Any
    rule: Rule | FrameRule
    feeds: Sequence[Feed]
    target: Buffer | None
    bias: Sequence[Any] = (0,)
    pool: Window | None = None
    tallies: dict[int, Any] | None = None
    alarm: int = 0
    kept: Any = None
    weighted: int = -1
    counts: int = -1
    woken: int = -1


def _tile_pixels(stage: Stage, channels: int) -> int:
    """Few pixels keep the currents in the first-level cache; more share lists and weights."""
    wanted = max(512 // channels, 1)
    if isinstance(stage.rule, FrameRule):
        wanted = round_up(-(-_FRAME_NEURONS // channels), BATCH)
    elif any(feed.source.layout.still for feed in stage.feeds):
        wanted = max(wanted, 2 * BATCH)
    elif not stage.pool and any(feed.has_many_weights for feed in stage.feeds):
        wanted = min(max(4096 // channels, BATCH), 16)
    return round_up(min(wanted, stage.shape[2]), CHUNK // gcd(channels, CHUNK))


def _arriving(stage: Stage, steps: int) -> Any:
    """The type of each step's currents: 16 bits where no input could make them overflow."""
    feeds = [feed for feed in stage.feeds if not feed.source.layout.still]
    if any(feed.source.layout.bits > 1 and not feed.is_depthwise for feed in feeds):
        return stage.dtype  # Narrower sums would keep LLVM from its dot-product instructions.
    if stage.pool:
        peak = max(stage.feeds[0].source.peak, 127) * steps
    else:
        peak = sum(feed.bound << max(feed.conv.exponent, 0) for feed in feeds)
    return np.int16 if stage.dtype is np.int32 and peak < 1 << 15 else stage.dtype


def add_stage(program: Program, stage: Stage) -> None:
    shape, ports = stage.shape, len(stage.bias)
    channels = stage.target.layout.channels if stage.target else round_up(shape[0], GROUP)
    pixels, arriving = _tile_pixels(stage, channels), _arriving(stage, program.steps)

    def line(pixels: int, dtype: Any) -> int:
        """An odd number of cache lines, so that the steps spread over the cache's sets."""
        length = pixels * channels * np.dtype(dtype).itemsize + _OVERHANG
        return round_up(length, 2 * CACHE_LINE) + CACHE_LINE

    steady, step = line(round_up(pixels, 2 * BATCH), stage.dtype), line(pixels, arriving)
    port_bytes = steady + (program.block + BATCH) * step
    calls: list[Call] = []
    filled: dict[tuple[int, bool], Currents] = {}
    # The neurons wait for their own last step, so they have time to add one shortcut.
    shortcut = next((feed for feed in stage.feeds if feed.is_shortcut and not stage.pool), None)
    for feed in (feed for feed in stage.feeds if feed is not shortcut):
        given = feed.source.layout
        start, dtype = (0, stage.dtype) if given.still else (steady, arriving)
        target = Currents(feed.port * port_bytes + start, step, pixels, channels, dtype)
        if stage.pool and feed.source.held:
            calls.append(pool_call(stage.pool, feed.source.held, target, 0, False))
        elif stage.pool:
            state = program.reserve(shape[1] * pool_state_row(stage.pool, shape[2], target))
            totals = isinstance(stage.rule, FrameRule) or stage.rule.function is follow
            calls.append(pool_call(stage.pool, feed.source, target, state, totals))
        else:
            adds = (feed.port, given.still) in filled
            calls.extend(synapse_calls(feed, target, ports * port_bytes, adds))
        filled[feed.port, given.still] = target
        overrun = BATCH * max(given.line, 2 * feed.conv.window.stride[1] * given.pixel)
        program.slack = max(program.slack, overrun)
    program.zeros = max(program.zeros, steady)
    program.scratch = max(
        program.scratch, ports * port_bytes + max((c.scratch for c in calls), default=0)
    )

    nothing = Currents(-steady, 0, pixels, channels, stage.dtype)
    inputs = [filled.get((port, still), nothing) for port in (0, 1) for still in (True, False)]
    if isinstance(stage.rule, FrameRule):
        assert stage.target
        counting = stage.tallies or {}, stage.alarm, stage.woken
        calls += frame_calls(program, stage.rule, stage.bias, inputs[::2], stage.target, *counting)
        if skips(stage.rule.neuron):
            sources = [(x.source, stage.pool or x.conv.window, x.delay) for x in stage.feeds]
            calls = [where_reached(program, calls, pixels, sources, stage.target)]
            pixels = SPAN
    else:
        calls.append(_population_call(program, stage, inputs, arriving, shortcut))
    reads = [(feed.source, stage.pool or feed.conv.window) for feed in stage.feeds]
    program.add_tasks(calls, shape, pixels, reads, stage.target)


def _population_call(
    program: Program, stage: Stage, inputs: list[Currents], arriving: Any, shortcut: Feed | None
) -> Call:
    shape, rule, tallies = stage.shape, stage.rule, stage.tallies or {}
    assert isinstance(rule, Rule)
    weights = [shortcut.conv.weight[..., 0] * np.float64(shortcut.gain)] if shortcut else []
    values = *stage.bias, *weights, *rule.parameters
    fields, arrays = pack_fields(shape, stage.dtype, values, list(tallies.values()))
    program.held.append(arrays)
    layout = stage.target.layout if stage.target else None
    state = shape[1] * row_neurons(shape) * rule.variables * np.dtype(stage.dtype).itemsize
    steady, currents, steady_factor, factors = inputs
    op = UpdateKernel(
        steady=steady.start,
        currents=currents.start,
        current_step=currents.step,
        steady_factor=steady_factor.start,
        factors=factors.start,
        factor_step=factors.step,
        shortcut=shortcut.source.origin(delay=shortcut.delay) if shortcut else 0,
        shortcut_row=shortcut.source.layout.row if shortcut else 0,
        shortcut_step=shortcut.source.layout.line if shortcut else 0,
        channels=currents.channels,
        row_neurons=row_neurons(shape),
        live=live_lanes(shape),
        fields=fields,
        tallies=len(tallies),
        counters=np.array(list(tallies), np.int64),
        limit=rule.limit,
        alarm=stage.alarm,
        state=program.reserve(state),
        target=stage.target.origin() if stage.target else 0,
        target_row=layout.row if layout else 0,
        target_step=layout.line if layout else 0,
        target_plane=layout.plane if layout else 0,
        weighted=stage.weighted,
        counts=stage.counts,
    )
    # A short rule needs several vectors in flight, as each step waits for the one before.
    short = rule.function in (integrate, follow, plain_leak)
    lanes = CHUNK * 4 // np.dtype(stage.dtype).itemsize if WIDE and short else GROUP
    types = stage.dtype, arriving, layout.dtype if layout else None, stage.kept
    signed = layout is not None and layout.planes > 1
    lengths = len(rule.parameters), rule.variables, len(stage.bias), lanes
    return Call(population_kernel(rule.function, *lengths, signed, bool(shortcut), *types), op)
