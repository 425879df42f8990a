"""What each of a layer's cores needs. Arrays have one entry a core: (channels, rows, columns)."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from math import prod

import numpy as np

from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.window import Shape

from .axes import Cut, Pieces, Pooling, Reach
from .chip import WORD_BYTES, Chip
from .projections import Projection

Grid = tuple[Cut, ...]
"""How a layer's channels, rows and columns are cut. Each box of neurons gets a core."""

Usage = dict[str, np.ndarray]
"""Each of `RESOURCES`, and how many senders a core has "heard", which settles ties between cuts."""

# Loihi 1's synapse memory, as nengo-loihi counts it.
WORD_BITS, HEADER_BITS, WEIGHTS_AN_ENTRY, LEAST_INDEX_BITS = 8 * WORD_BYTES, 10, 64, 6


def even_sizes(length: int) -> list[int]:
    """For each number of blocks the least size that covers the length, largest first."""
    return np.unique(-(-length // np.arange(1, length + 1)))[::-1].tolist()


def sizes(shape: Shape, fits: Callable[[Shape], bool]) -> list[list[int]]:
    """The channels, rows and columns to try for a box: any, whether or not it `fits`."""
    return [even_sizes(length) for length in shape]


def poolings(network: Network, layer: Layer) -> list[Pooling | None]:
    if not (window := layer.neuron.pool):
        return [None] * 3
    lengths = network.current_shape(layer)[1:]
    spans = [(k - 1) * d + 1 for k, d in zip(window.kernel, window.dilation, strict=True)]
    return [None, *map(Pooling, spans, window.stride, window.padding[::2], lengths)]


def outer(factors: Iterable[np.ndarray]) -> np.ndarray:
    channels, rows, columns = factors
    return channels[:, None, None] * rows[:, None] * columns


@lru_cache(4096)
def _lengths(cut: Cut) -> tuple[np.ndarray, np.ndarray]:
    """Each block's neurons and currents along the axis."""
    return np.subtract(*cut.neurons()[::-1]), np.subtract(*cut.inputs()[::-1])


def neurons(grid: Grid) -> np.ndarray:
    return outer(_lengths(cut)[0] for cut in grid)


def _currents(layer: Layer, grid: Grid) -> np.ndarray:
    return outer(_lengths(cut)[1] for cut in grid) * layer.neuron.ports


def compartments(layer: Layer, grid: Grid) -> np.ndarray:
    return _currents(layer, grid) + (neurons(grid) if grid[1].pooling else 0)


def reaches(projection: Projection, grid: Grid) -> list[Reach]:
    return [axis.reach(cut) for axis, cut in zip(projection.axes, grid, strict=True)]


def _stored_bytes(weights: np.ndarray, bits: int) -> np.ndarray:
    def words(count: np.ndarray | int) -> np.ndarray | int:
        return -(-(count * bits + HEADER_BITS) // WORD_BITS)

    full, rest = np.divmod(weights, WEIGHTS_AN_ENTRY)
    return (full * words(WEIGHTS_AN_ENTRY) + (rest > 0) * words(rest)) * WORD_BYTES


def total_bytes(pieces: Sequence[Pieces], stored: np.ndarray) -> np.ndarray:
    """`stored` has the bytes of a piece, for each choice of a size on the three axes."""
    channels, rows, columns = pieces
    by_place = rows.counts @ stored @ columns.counts.T
    total = channels.counts @ by_place.reshape(len(stored), -1)
    return total.reshape(-1, *by_place.shape[1:]).astype(np.int64)


def _synapse_bytes(chip: Chip, shared: bool, reach: Sequence[Reach], index_bits: int) -> np.ndarray:
    once = shared and chip.convolution == "kernel"
    channels = reach[0].by_block if shared else reach[0].by_source
    rows, columns = (each.by_tap if once else each.by_pattern for each in reach[1:])
    bits = chip.formats.weight_bits + index_bits * (shared and not once)
    stored = _stored_bytes(outer((channels.sizes, rows.sizes, columns.sizes)), bits)
    return total_bytes((channels, rows, columns), stored)


def receiving(chip: Chip, layer: Layer, grid: Grid, incoming: Sequence[Projection]) -> Usage:
    """All but the output axons, which depend on where other layers lie."""
    lengths = [_lengths(cut)[1] for cut in grid]
    currents = _currents(layer, grid)
    index_bits = max(int(currents.max() - 1).bit_length(), LEAST_INDEX_BITS)
    axons, memory = np.zeros_like(currents), np.zeros_like(currents)
    for projection in incoming:
        channels, rows, columns = reach = reaches(projection, grid)
        senders = channels.sources > 0 if projection.shared else channels.sources
        axons += outer((senders, rows.sources, columns.sources))
        if all(each.sources.any() for each in reach):
            memory += _synapse_bytes(chip, projection.shared, reach, index_bits)
    shares = any(each.shared for each in incoming)
    return {
        "compartments": compartments(layer, grid),
        "input_axons": axons,
        "synapse_bytes": memory,
        "places": outer((np.full(grid[0].blocks, int(shares)), *lengths[1:])),
        "heard": axons,
    }


def _slots(chip: Chip, projection: Projection) -> int:
    return chip.shared_axon_slots if projection.shared else 1


def output_axons(
    chip: Chip, grid: Grid, outgoing: Iterable[tuple[Projection, Grid]], to_host: bool
) -> np.ndarray:
    total = neurons(grid) * to_host
    for projection, target in outgoing:
        shared = projection.shared
        counts = map(Reach.axons, reaches(projection, target), grid, (shared, False, False))
        total += outer(counts) * _slots(chip, projection)
    return total


def fan_out_axons(chip: Chip, outgoing: Iterable[tuple[Projection, Grid]]) -> int:
    """No single neuron of the projections' source needs more output axons than this."""
    return sum(
        prod(each.widest for each in reaches(projection, target)) * _slots(chip, projection)
        for projection, target in outgoing
    )


def cores(grid: Grid) -> int:
    return prod(cut.blocks for cut in grid)
