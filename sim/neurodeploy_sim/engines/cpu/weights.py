"""Picks the kernel for a set of weights, and lays the weights out for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from math import gcd, prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.synapses import Conv
from neurodeploy_sim.core.window import Window

from . import events, messages, windows
from .buffers import GROUP, Buffer, Currents, Layout
from .native import CACHE_LINE, WARM_BYTES, WIDE, Call, NoKernel, aligned, round_up

TABLE_BYTES = 640_000
"""A table has 32 entries for each weight, and only pays while it fits the second-level cache."""

FLOAT_BYTES = 36_000
"""Many pixels read a slice of float weights. From the first-level cache, that is twice as quick."""

LISTED_OUTPUTS = 96
"""With fewer outputs, multiplying 16-bit zeros is quicker than leaving them out."""

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")


@dataclass(frozen=True)
class Feed:
    """Weights and what they read. Their current counts `repeats` times.

    A source that sends `changes` is mostly silent.
    """

    source: Buffer
    conv: Conv
    delay: int = 0
    port: int = 0
    repeats: int = 1
    changes: bool = False

    @property
    def is_depthwise(self) -> bool:
        return self.conv.weight.shape[:2] == (self.conv.groups, 1)

    @property
    def is_shortcut(self) -> bool:
        """Whether binary spikes each reach one neuron, in their own place, with a whole weight."""
        layout, conv = self.source.layout, self.conv
        in_place = self.is_depthwise and conv.window == Window() and self.port == 0
        return in_place and layout.bits == layout.planes == 1 and conv.exponent >= 0

    @property
    def gain(self) -> int:
        return self.repeats << max(self.conv.exponent, 0)

    @cached_property
    def bound(self) -> int:
        """No sum of integer weights exceeds this in magnitude, before the exponent is applied."""
        rows = self.conv.weight.reshape(len(self.conv.weight), -1)
        if rows.shape[1] > 2048:  # Such rows are slow to sum, and will not fit 16 bits anyway.
            return rows.shape[1] * 128 * self.source.peak
        sums = np.abs(rows, dtype=np.float32).sum(1)
        if self.source.layout.bits == self.source.layout.planes == 1:
            sums = (sums + np.abs(rows.sum(1))) / 2  # The greater of the two signs' shares.
        return int(sums.max()) * self.source.peak

    @property
    def has_many_weights(self) -> bool:
        return self.is_event_driven or self.conv.weight.nbytes > TABLE_BYTES // 64

    @property
    def lists_messages(self) -> bool:
        """Listing pays if a message meets many weights. A list's entries have 16 bits."""
        conv, whole = self.conv, self.source.layout.dtype is np.int16
        inputs = self.source.layout.channels * prod(conv.window.kernel)
        many = len(conv.weight) >= LISTED_OUTPUTS * whole and inputs < 1 << 16
        plain = conv.groups == 1 and conv.exponent >= 0 and self.source.layout.bits > 1
        return self.changes and many and plain and conv.is_integer

    @property
    def is_event_driven(self) -> bool:
        if self.source.layout.bits > 1 or self.is_depthwise:
            return False
        conv = self.conv
        # Small groups share a vector, and the tables of groups are used one after the other.
        sharing = min(-(-GROUP * conv.groups // len(conv.weight)), conv.groups)
        weights = round_up(len(conv.weight), GROUP) * conv.weight[0].size * sharing
        if 32 * weights * (2 if conv.is_integer else 4) > TABLE_BYTES * min(conv.groups, 16):
            return True
        return conv.is_integer and self.bound >= 1 << 15


def synapse_calls(feed: Feed, target: Currents, lists: int, adds: bool) -> Iterator[Call]:
    """Calls that store a feed's current in `target`, or add it. Scratch is free from `lists`."""
    if feed.is_event_driven:
        calls = _event_calls(feed, target, lists)
    elif feed.lists_messages:
        calls = _message_calls(feed, target, lists)
    else:
        calls = _window_calls(feed, target)
    gain, layout = feed.gain, feed.source.layout
    for kernel, op, scratch in calls:
        op = op._replace(gain=gain, adds=op.adds or adds)
        yield Call(kernel, op, scratch)
        if layout.planes > 1 and feed.is_event_driven:
            negative = op._replace(source=op.source + layout.plane, gain=-gain, adds=True)
            yield Call(kernel, negative, scratch)


def _blocks(conv: Conv, lanes: int, unit: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Cut grouped weights into ungrouped blocks: first output, first input, weights.

    A block starts on a multiple of `lanes` outputs and of `unit` inputs.
    """
    if conv.groups == 1:
        yield 0, 0, conv.weight
        return
    outputs, inputs = len(conv.weight) // conv.groups, conv.weight.shape[1]
    height = outputs if outputs % lanes == 0 else lanes
    for first in reversed(range(0, len(conv.weight), height)):
        weight = conv.weight[first : first + height]
        rows = np.arange(len(weight))[:, None]
        channels = (first + rows) // outputs * inputs + np.arange(inputs)
        start = int(channels[0, 0]) // unit * unit
        shape = len(weight), channels.max() + 1 - start, *conv.window.kernel
        block = np.zeros(shape, weight.dtype)
        block[rows, channels - start] = weight
        yield first, start, block


def _sliced(weight: np.ndarray, lanes: int, unit: int) -> np.ndarray:
    """Pad the weights and view them as (slice, row, column, input / unit, unit, lane)."""
    outputs, inputs, rows, columns = weight.shape
    if outputs % lanes or inputs % unit:
        weight = np.pad(weight, [(0, -outputs % lanes), (0, -inputs % unit), (0, 0), (0, 0)])
    split = weight.reshape(-1, lanes, -(-inputs // unit), unit, rows, columns)
    return split.transpose(0, 4, 5, 2, 3, 1)


def _taps(layout: Layout, window: Window, sliced: np.ndarray) -> np.ndarray:
    """Offsets from a window's corner, as (row, column, input / unit)."""
    rows, columns, units = np.ogrid[tuple(map(slice, sliced.shape[1:4]))]
    pixels = rows * window.dilation[0] * layout.row + columns * window.dilation[1] * layout.pixel
    return pixels + units * sliced.shape[4] * layout.bits // 8


def _words(taps: np.ndarray) -> tuple[Any, np.ndarray]:
    """The widest type that reads these bytes of spikes, and the offsets of its words."""
    for dtype, length in ((np.uint64, 8), (np.uint32, 4), (np.uint16, 2)):
        if taps.size % length == 0 and (np.diff(taps.reshape(-1, length)) == 1).all():
            return dtype, taps.ravel()[::length]
    return np.uint8, taps.ravel()


def _copy(values: np.ndarray, dtype: Any) -> np.ndarray:
    copy = aligned(values.shape, dtype)
    copy[...] = values
    return copy


def _table(sliced: np.ndarray, dtype: Any) -> np.ndarray:
    """For each byte of input, the sum of the weights of each of its 256 values."""
    table = aligned((*sliced.shape[:4], windows.TABLE_ROWS, sliced.shape[-1]), dtype)
    for bit in range(8):
        added = sliced[..., bit : bit + 1, :].astype(dtype)
        np.add(table[..., : 1 << bit, :], added, out=table[..., 1 << bit : 2 << bit, :])
    return table


def _side_by_side(feed: Feed, weight: np.ndarray, width: int) -> np.ndarray:
    """Weights that make one pixel of `width` neighbours, to fill the vectors of a narrow layer."""
    if width == 1:
        return weight
    shift = 0 if feed.is_depthwise else feed.conv.window.stride[1]
    spare = 0, -len(weight) % feed.source.layout.group
    margins = [(each * shift, (width - 1 - each) * shift) for each in range(width)]
    return np.concatenate([np.pad(weight, [spare, (0, 0), (0, 0), each]) for each in margins])


def _window_calls(feed: Feed, target: Currents) -> Iterator[Call]:
    conv, layout, window = feed.conv, feed.source.layout, feed.conv.window
    whole = conv.is_integer and layout.dtype is not np.float64
    summed: Any = np.int32 if whole else np.float64 if conv.is_integer else np.float32
    narrow = conv.groups > 1 and len(conv.weight) // conv.groups % 32 and not feed.is_depthwise
    lanes, width = 32 if WIDE and summed is not np.float64 and not narrow else GROUP, 1
    if feed.is_depthwise:
        tap, unit = windows.gate_each if layout.bits == 1 else windows.multiply_each, 1
        summed = np.int16 if whole and feed.bound < 1 << 15 else summed
        width = 2 if target.channels % lanes and window.stride[1] == 1 else 1
        width = max(width, lanes // target.channels) if layout.group < GROUP else width
    elif layout.bits == 1:
        tap, unit, summed = windows.look_up, 8, np.int16 if whole else summed
        simple = conv.groups == window.stride[1] == window.dilation[1] == 1
        width = 2 if target.channels < lanes and simple and window.kernel[1] > 1 else 1
    else:
        tap, unit = (windows.multiply_pair, 2) if whole else (windows.multiply_float, 1)
    lanes = GROUP if width * target.channels % lanes else lanes
    if tap is windows.multiply_each and (layout.dtype, summed, lanes) == (np.int16, np.int32, 32):
        tap = windows.multiply_halves
    batch = min((1024 if WIDE else 256) // (lanes * np.dtype(summed).itemsize), windows.BATCH)
    blocks = [(0, 0, conv.weight)] if feed.is_depthwise else _blocks(conv, lanes, unit)
    for output, channel, weight in blocks:
        sliced = _sliced(_side_by_side(feed, weight, width), lanes, unit)
        read_as, taps = layout.dtype, _taps(layout, window, sliced)
        if tap is windows.look_up:
            packed, (read_as, taps) = _table(sliced, summed), _words(taps)
        elif tap is windows.multiply_halves:
            even, odd = (sliced[..., each::2].astype(np.int32) for each in (0, 1))
            packed = _copy(np.concatenate([even & 0xFFFF, odd << 16], axis=-1), summed)
        else:
            packed = _copy(sliced.swapaxes(-1, -2), np.int16 if unit == 2 else summed)
        op = windows.Windows(
            source=feed.source.origin(window, feed.delay) + channel * layout.bits // 8,
            source_row=window.stride[0] * layout.row,
            source_step=0 if layout.still else layout.line,
            source_pixel=window.stride[1] * layout.pixel,
            source_plane=layout.plane,
            width=width,
            slide=lanes * layout.bits // 8 if feed.is_depthwise else 0,
            taps=taps,
            tap_count=taps.size,
            weights=packed,
            tap_bytes=packed[0].nbytes // taps.size,
            slices=len(packed),
            target=target.start + output * target.itemsize,
            target_step=target.step,
            target_pixel=target.pixel,
            shift=max(-conv.exponent, 0),
            gain=1,
            adds=False,
        )
        types = read_as, layout.planes, summed, target.dtype
        yield Call(windows.window_kernel(tap, *types, lanes, batch), op)


@cache
def _members() -> np.ndarray:
    return _copy(np.argsort(1 - _BITS, axis=1, kind="stable") - np.arange(8), np.int16)


def _message_calls(feed: Feed, target: Currents, lists: int) -> Iterator[Call]:
    layout, window, vectors = feed.source.layout, feed.conv.window, target.channels // GROUP
    whole = layout.dtype is np.int16
    tap, unit = (windows.multiply_pair, 2) if whole else (windows.multiply_float, 1)
    word: Any = np.int32 if whole else np.float64
    batch = min((6, 4, 2) if whole and WIDE else (2,), key=lambda each: round_up(vectors, each))
    weight = feed.conv.weight
    weight = np.pad(
        weight, [(0, 0), (0, -weight.shape[1] % (unit * messages.WORDS)), *[(0, 0)] * 2]
    )
    sliced = _sliced(weight, batch * GROUP, unit)
    taps = np.ascontiguousarray(_taps(layout, window, sliced)[..., :: messages.WORDS])
    op = messages.Messages(
        source=feed.source.origin(window, feed.delay),
        source_row=window.stride[0] * layout.row,
        source_step=0 if layout.still else layout.line,
        source_pixel=window.stride[1] * layout.pixel,
        taps=taps,
        tap_count=taps.size,
        members=_members(),
        weights=_copy(sliced.swapaxes(-1, -2), layout.dtype),
        vectors=vectors,
        lists=lists,
        target=target.start,
        target_step=target.step,
        target_pixel=target.pixel,
        gain=1,
        adds=False,
    )
    scratch = (taps.size + 1) * messages.WORDS * (np.dtype(word).itemsize + 2)
    yield Call(messages.message_kernel(tap, word, target.dtype, GROUP, batch), op, scratch)


def _rows(sliced: np.ndarray) -> np.ndarray:
    """Weights as (slice, input, output), with integers in the form that `sum_bytes` reads."""
    slices, lanes = len(sliced), sliced.shape[-1]
    packed = aligned((slices, sliced[0].size // lanes + 1, lanes), sliced.dtype)
    rows = packed[:, :-1].reshape(sliced.shape)
    if sliced.dtype == np.int8:
        rows[..., ::2], rows[..., 1::2] = np.split(sliced, 2, axis=-1)
        rows ^= -128
    else:
        rows[...] = sliced
    return packed


def _event_calls(feed: Feed, target: Currents, lists: int) -> Iterator[Call]:
    conv, layout, window = feed.conv, feed.source.layout, feed.conv.window
    outputs = len(conv.weight) // conv.groups
    if conv.is_integer:
        lanes = 128 if WIDE and round_up(outputs, 64) % 128 == 0 else 64
        variant: Any = events.sum_bytes, np.uint16, lanes // 2
    else:
        lanes = gcd(round_up(outputs, 32), 128 if WIDE else 64)
        variant = events.sum_floats, np.float32, lanes
    # Dilated columns do not lie side by side, so each is a kernel of its own.
    span = window.kernel[1] if window.dilation[1] == 1 else 1
    stride = window.stride[1] if span > 1 else 1
    columns = (target.pixels - 1) * stride + span
    most = events.LIST_INPUTS // (columns * window.kernel[0]) // 8 * 8
    if not conv.is_integer:
        room = FLOAT_BYTES if layout.shape[2] > 1 else WARM_BYTES // 2
        most = min(most, round_up(room // (4 * lanes * span * window.kernel[0]) + 1, 8))
    if not most:
        raise NoKernel
    parts = (
        (output, channel + start, start > 0, weight[:, start : start + most])
        for output, channel, weight in _blocks(conv, lanes, 8)
        for start in range(0, weight.shape[1], most)
    )
    for output, channel, is_later, weight in parts:
        sliced = _sliced(weight, lanes, 8)
        taps = _taps(layout, window, sliced).swapaxes(0, 1)
        for column in range(0, window.kernel[1], span):
            own = sliced.swapaxes(1, 2)[:, column : column + span]
            packed = _rows(own)
            word, words = _words(taps[column])
            op = events.Events(
                source=feed.source.origin(window, feed.delay) + channel // 8,
                source_row=window.stride[0] * layout.row,
                source_step=layout.line,
                source_column=window.stride[1] // stride * layout.pixel,
                taps=words,
                tap_count=len(words),
                members=_members(),
                span=span,
                stride=stride,
                weights=packed,
                slices=len(packed),
                totals=own.sum((1, 2, 3, 4), target.dtype),
                warm_bytes=packed[0].nbytes * (packed[0].nbytes <= WARM_BYTES < packed.nbytes),
                lists=lists,
                target=target.start + output * target.itemsize,
                target_step=target.step,
                target_pixel=target.pixel,
                gain=1,
                adds=is_later or column > 0,
            )
            scratch = layout.steps * columns * 8 * (1 + events.ENTRY * taps[0].size) + CACHE_LINE
            yield Call(events.event_kernel(*variant, word, target.dtype), op, scratch)
