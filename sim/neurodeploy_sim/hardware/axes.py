"""One axis of a connection (channels, rows or columns), and what cutting it into blocks implies.

Whether a source neuron reaches a target is decided axis by axis. So every count for a core is a
product of three small ones, and no synapse is ever listed.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

KEPT_PAIRS = 1 << 18
"""An axis forgets its tables beyond this many entries. A wide dense layer's would fill memory."""


class Pooling(NamedTuple):
    """How a pooling neuron's window lies on an axis of `length` inputs."""

    span: int
    stride: int
    padding: int
    length: int


class Cut(NamedTuple):
    """The neurons from `first` to `stop` along an axis, in blocks of `size`."""

    first: int
    stop: int
    size: int
    pooling: Pooling | None = None

    @property
    def blocks(self) -> int:
        return -((self.first - self.stop) // self.size)

    def neurons(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each block starts and stops."""
        starts = np.arange(self.first, self.stop, self.size)
        return starts, np.minimum(starts + self.size, self.stop)

    def inputs(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the currents that a block takes in, which overlap under a pool."""
        starts, stops = self.neurons()
        if self.pooling is None:
            return starts, stops
        span, stride, padding, length = self.pooling
        ends = (stops - 1) * stride - padding + span
        return (starts * stride - padding).clip(0, length), ends.clip(0, length)


class Pieces(NamedTuple):
    """`counts[block, i]` is how many pieces of `sizes[i]` weights a block stores."""

    sizes: np.ndarray
    counts: np.ndarray


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All these ranges joined: which one each value is from, and the value."""
    lengths = stops - starts
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (stops - lengths.cumsum())[owner]


def fingerprints(count: int, seed: int) -> np.ndarray:
    """Random numbers. Sums of them are equal only if their terms are, but for a tiny chance."""
    return np.random.default_rng(seed).integers(1, 1 << 40, count)


class Pairs(NamedTuple):
    """Each `block` and `source` that connect, and how many `targets` the source has there.

    For each of those targets: its `pair`, its `tap`, and its `offset` from the pair's first.
    """

    block: np.ndarray
    source: np.ndarray
    targets: np.ndarray
    pair: np.ndarray
    tap: np.ndarray
    offset: np.ndarray


class Axis:
    """`links[target, source]` is not zero where they connect, and equal for equal kernel taps.

    Each row stands for `repeat` targets, as a group of channels does.
    """

    def __init__(self, links: sparse.csr_array, repeat: int) -> None:
        self.links, self.repeat = links, repeat
        self._reaches: dict[Cut, Reach] = {}
        self._pairs: dict[Cut, Pairs] = {}

    def reach(self, cut: Cut) -> "Reach":
        if cut not in self._reaches:
            self._reaches[cut] = Reach(self, cut)
        return self._reaches[cut]

    def pairs(self, cut: Cut) -> Pairs:
        if cut not in self._pairs:
            if sum(len(each.pair) for each in self._pairs.values()) > KEPT_PAIRS:
                self._pairs.clear()
            self._pairs[cut] = self._find_pairs(cut)
        return self._pairs[cut]

    def _find_pairs(self, cut: Cut) -> Pairs:
        links, repeat = self.links, self.repeat
        starts, stops = cut.inputs()
        block, row = ranges(starts // repeat, -(-stops // repeat))
        held = np.minimum(stops[block], (row + 1) * repeat)
        held -= np.maximum(starts[block], row * repeat)
        member, entry = ranges(links.indptr[row], links.indptr[row + 1])
        keys = block[member] * links.shape[1] + links.indices[entry]
        found, first, pair = np.unique(keys, return_index=True, return_inverse=True)
        targets = np.bincount(pair, held[member]).astype(np.int64)
        offset = row[member] - row[member[first]][pair]
        return Pairs(*np.divmod(found, links.shape[1]), targets, pair, links.data[entry], offset)


class Reach:
    """How an axis's sources reach the blocks of its target."""

    def __init__(self, axis: Axis, cut: Cut) -> None:
        self.axis, self.cut, self.blocks = axis, cut, cut.blocks
        self._axons: dict[tuple[Cut, bool], np.ndarray] = {}

    @property
    def pairs(self) -> Pairs:
        return self.axis.pairs(self.cut)

    @cached_property
    def sources(self) -> np.ndarray:
        """How many each block hears."""
        return np.bincount(self.pairs.block, minlength=self.blocks)

    @cached_property
    def widest(self) -> int:
        """The most blocks that one source reaches."""
        return int(np.bincount(self.pairs.source).max(initial=0))

    def _pieces(self, block: np.ndarray, size: np.ndarray) -> Pieces:
        sizes, kind = np.unique(size.astype(np.int64), return_inverse=True)
        counts = np.bincount(block * len(sizes) + kind, minlength=self.blocks * len(sizes))
        return Pieces(sizes, counts.reshape(self.blocks, -1).astype(np.float64))

    def _distinct(self, block: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """The position of one of each block's equal marks."""
        kind = np.unique(marks, return_inverse=True)[1]
        return np.unique(kind * self.blocks + block, return_index=True)[1]

    @cached_property
    def by_source(self) -> Pieces:
        """Each source has weights of its own."""
        return self._pieces(self.pairs.block, self.pairs.targets)

    @cached_property
    def by_block(self) -> Pieces:
        """The weights of all sources form one piece."""
        sizes = np.bincount(self.pairs.block, self.pairs.targets, self.blocks)
        return self._pieces(np.arange(self.blocks), sizes)

    @cached_property
    def by_pattern(self) -> Pieces:
        """Sources share a piece if they meet the same taps, at the same distances."""
        block, _, targets, pair, tap, offset = self.pairs
        marks = np.zeros(len(block), np.int64)
        np.add.at(marks, pair, tap * fingerprints(offset.max(initial=0) + 1, seed=1)[offset])
        kept = self._distinct(block, marks)
        return self._pieces(block[kept], targets[kept])

    @cached_property
    def by_tap(self) -> Pieces:
        """One piece, which holds each tap once."""
        block = self.pairs.block[self.pairs.pair]
        taps = np.bincount(block[self._distinct(block, self.pairs.tap)], minlength=self.blocks)
        return self._pieces(np.arange(self.blocks), taps)

    def routes(self, cut: Cut) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Connected blocks, given the source's cut: senders, receivers, and each pair's route."""
        keys = self.pairs.source // cut.size * self.blocks + self.pairs.block
        found, route = np.unique(keys, return_inverse=True)
        return found // self.blocks, found % self.blocks, route

    def axons(self, cut: Cut, shared: bool) -> np.ndarray:
        """For each block of the source's cut. Its neurons may share an axon to each target."""
        if (cut, shared) not in self._axons:
            senders = self.routes(cut)[0] if shared else self.pairs.source // cut.size
            self._axons[cut, shared] = np.bincount(senders, minlength=cut.blocks)
        return self._axons[cut, shared]
