"""Per-chunk sums that add up, so that memory stays flat and a cluster gives the same result."""

from collections.abc import Iterable
from itertools import islice
from math import sqrt
from typing import Any

import numpy as np

Totals = dict[Any, Any]


def add_up(parts: Iterable[Totals]) -> Totals:
    """Add the values key by key, in order. A part may lack a key."""
    totals: Totals = {}
    for part in parts:
        for key, value in part.items():
            totals[key] = totals[key] + value if key in totals else value
    return totals


class Largest(float):
    """Adds up to the maximum."""

    def __add__(self, other: float) -> "Largest":
        return Largest(max(self, other))


class FirstFew:
    """Adds up to the first hundred items."""

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self.items = list(islice(items, 100))

    def __add__(self, other: "FirstFew") -> "FirstFew":
        return FirstFew(self.items + other.items)


class Lowest:
    """Adds up to the `count` items of lowest rank. It is made from pairs of a rank and an item."""

    def __init__(self, count: int, ranked: Iterable[tuple[float, Any]]) -> None:
        self.count, self.ranked = count, sorted(ranked, key=lambda pair: pair[0])[:count]

    @property
    def items(self) -> list[Any]:
        return [item for _, item in self.ranked]

    def __add__(self, other: "Lowest") -> "Lowest":
        return Lowest(self.count, self.ranked + other.ranked)


class ByFrame:
    """Named sums for each frame's number, over all clips. "count" says how many went into each."""

    def __init__(self, columns: dict[str, np.ndarray]) -> None:
        self.columns = columns

    @classmethod
    def of(cls, frames: np.ndarray, values: dict[str, np.ndarray]) -> "ByFrame":
        sums = {name: np.bincount(frames, each, 1) for name, each in values.items()}
        return cls(sums | {"count": np.bincount(frames, minlength=1)})

    def __add__(self, other: "ByFrame") -> "ByFrame":
        length = max(len(each.columns["count"]) for each in (self, other))
        longer = (
            {name: np.pad(x, (0, length - len(x))) for name, x in each.columns.items()}
            for each in (self, other)
        )
        return ByFrame(add_up(longer))


def moments(ann: np.ndarray, snn: np.ndarray) -> np.ndarray:
    """The count, both sums, both sums of squares, and the sum of products."""
    sums = np.zeros(6)
    # Pieces that stay in the cache, in whatever order the arrays lie in memory.
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    for a, s in np.nditer([ann, snn], flags, op_dtypes=[np.float64] * 2, buffersize=1 << 14):
        sums += a.size, a.sum(), s.sum(), a @ a, s @ s, a @ s
    return sums


def relative_error(moments: np.ndarray) -> float | None:
    *_, aa, ss, both = moments
    return sqrt(max(aa + ss - 2 * both, 0) / aa) if aa else None


def correlation(moments: np.ndarray) -> float | None:
    a, s, aa, ss, both = (moments[1:] / moments[0]).tolist()
    spread = sqrt(max(aa - a * a, 0) * max(ss - s * s, 0))
    return min(max((both - a * s) / spread, -1), 1) if spread else None
