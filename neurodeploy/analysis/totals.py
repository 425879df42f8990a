"""Per-chunk sums that add up, so that memory stays flat and a cluster gives the same result."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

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
