"""Tells which of a model's inputs are its state: those that the data leaves out."""

import re
from collections.abc import Mapping, Sequence
from math import prod

Sizes = tuple[int | None, ...]

_STATE = re.compile(r"state|hidden|cache|memory|buffer|(^|_)[hc]x?_?\d*(_?(in|prev))?$", re.I)


def is_state_name(name: str) -> bool:
    return bool(_STATE.search(name))


def _may_be(a: Sizes, b: Sizes) -> bool:
    """An output's shape may be unstated, or have free axes."""
    return not b or None in b or prod(size or 1 for size in a) == prod(size or 1 for size in b)


def count_states(
    declared: Mapping[str, Sizes], outputs: Sequence[Sizes], given: Sequence[Sizes], cells: bool
) -> int:
    """How many of a file's last inputs are states. `given` has the shapes of the data's arrays.

    A model that only lacks data must not pass for a recurrent one. So it needs recurrent `cells`,
    or else these inputs need a state's name.
    """
    count = 0
    for place, (name, sizes) in reversed(list(enumerate(declared.items()))[1:]):
        # Labels may follow the inputs.
        supplied = place < len(given) and len(given[place]) == len(sizes) > 1
        supplied = supplied and all(
            a in (None, b) for a, b in zip(sizes[1:], given[place][1:], strict=True)
        )
        returned = any(_may_be(sizes, each) for each in outputs)
        if supplied or not sizes or not returned or not (cells or is_state_name(name)):
            break
        count += 1
    return count
