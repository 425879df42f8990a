"""The kernel for changes that come as graded spikes: it lists them, and adds a row for each.

It takes the arguments and the taps of `windows`, and skips the taps at which nothing arrives.
"""

from typing import Any, NamedTuple

import numpy as np

from .native import Address, Tile, count_bits, entry, kernel, peek, read
from .vectors import cast, counting, load, registers, size, store, zeros

WORDS = 8
"""So many taps lie side by side, and are looked at together."""


class Messages(NamedTuple):
    """`taps` lists the offset of each run of `WORDS`, and `weights` is (slice, tap, vector).

    `members` is that of `events.Events`. `vectors` counts those of a pixel's outputs.
    """

    source: int
    source_row: int
    source_step: int
    source_pixel: int
    taps: Address
    tap_count: int
    members: Address
    weights: Address
    vectors: int
    lists: int
    target: int
    target_step: int
    target_pixel: int
    gain: int
    adds: int


@kernel
def message_kernel(tap: Any, word: Any, current: Any, lanes: int, batch: int) -> Any:
    """A `word` is what a tap reads, and what its sums are. `batch` vectors are summed at once."""

    def messages(arguments: int, place: int) -> None:
        op, tile = read(Messages, arguments), read(Tile, place)
        zero, run, numbers = zeros(word, lanes), zeros(word, WORDS), zeros(np.uint16, WORDS)
        words, row = tile.scratch + op.lists, batch * size(zero)
        first = words + op.tap_count * size(run)
        corner = tile.arena + op.source + tile.row * op.source_row
        for step in range(tile.steps):
            for pixel in range(tile.start, tile.stop):
                source = corner + (tile.offset + step) * op.source_step + pixel * op.source_pixel
                end, numbers = first, counting(numbers)
                for number in range(op.tap_count):
                    seen = load(run, source + entry(op.taps, number))
                    store(words + number * size(run), seen)
                    store(end, seen != 0)
                    members = np.int64(peek(np.uint8, end)) * size(numbers)
                    store(end, numbers + load(numbers, op.members + members))
                    end, numbers = end + 2 * count_bits(members), numbers + WORDS
                target = tile.scratch + op.target + step * op.target_step
                target += (pixel - tile.start) * op.target_pixel
                weights = op.weights
                for vector in range(0, op.vectors, batch):
                    sums = registers(zero)
                    for listed in range(first, end, 2):
                        index = np.int64(peek(np.uint16, listed))
                        at = words + index * size(zeros(word, 1))
                        for each in range(batch):
                            own = weights + index * row + each * size(zero)
                            sums[each] = tap(sums[each], at, own, word)
                    for each in range(batch):
                        if vector + each < op.vectors:
                            value = cast(sums[each], current) * op.gain
                            store(target, value + load(value, target) if op.adds else value)
                            target += size(value)
                    weights += op.tap_count * WORDS * row

    return messages
