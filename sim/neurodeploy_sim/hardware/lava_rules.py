"""What a layer takes of a Loihi 2 core under Lava's compiler, as its utilisation tables show.

The tables are saved in lava-dl's notebooks. docs/mapping.md gives the evidence for each rule.
"""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.window import Shape

from .axes import Reach
from .chip import WORD_BYTES, Chip
from .projections import Projection
from .resources import Grid, Usage, compartments, even_sizes, neurons, outer, reaches, total_bytes

HEADER_BITS, INDEX_BITS = 8, 12


def _halves(length: int) -> list[int]:
    return [-(-length >> times) for times in range((length - 1).bit_length() + 1)]


def sizes(shape: Shape, fits: Callable[[Shape], bool]) -> list[list[int]]:
    """Channels are halved only until a pixel fits. Rows are halved, and widths are powers of 2."""
    channels, rows, columns = shape
    if rows == columns == 1:
        return [even_sizes(length) for length in shape]
    depth = next((each for each in _halves(channels) if fits((each, 1, 1))), 1)
    return [[depth], _halves(rows), _halves(1 << (columns - 1).bit_length())]


def _row_bytes(bits: np.ndarray) -> np.ndarray:
    return -(-(HEADER_BITS + bits) // (8 * WORD_BYTES)) * WORD_BYTES


def _kernel_bytes(projection: Projection, channels: Reach) -> np.ndarray:
    """A row for each input channel and tap. Its targets are consecutive, so it has one index."""
    targets, rows = channels.by_source
    stored = rows @ _row_bytes(INDEX_BITS + targets * projection.weight_bits)
    return stored.astype(np.int64)[:, None, None] * projection.taps


def _listed_bytes(projection: Projection, reach: Sequence[Reach]) -> np.ndarray:
    """A row for each source neuron, with an index for each weight."""
    pieces = [each.by_source for each in reach]
    targets = outer(each.sizes for each in pieces)
    return total_bytes(pieces, _row_bytes(targets * (INDEX_BITS + projection.weight_bits)))


def receiving(chip: Chip, layer: Layer, grid: Grid, incoming: Sequence[Projection]) -> Usage:
    """A convolution takes one axon. A box that overhangs its layer still takes its full width."""
    held = compartments(layer, grid)
    axons, memory, heard = np.zeros((3, *held.shape), np.int64)
    for projection in incoming:
        reach = reaches(projection, grid)
        sources = outer(each.sources for each in reach)
        heard += sources
        if projection.shared:
            axons += sources > 0
            memory += (sources > 0) * _kernel_bytes(projection, reach[0])
        elif sources.any():
            axons += sources
            memory += _listed_bytes(projection, reach)
    widths = np.subtract(*grid[2].neurons()[::-1])
    overhang = neurons(grid) // widths * (grid[2].size - widths)
    return {
        "compartments": held + overhang * layer.neuron.ports,
        "input_axons": axons,
        "synapse_bytes": memory,
        "places": np.zeros_like(held),
        "heard": heard,
    }


def output_axons(
    chip: Chip, grid: Grid, outgoing: Iterable[tuple[Projection, Grid]], to_host: bool
) -> np.ndarray:
    """One for each neuron, or pixel that feeds a convolution, however many cores listen."""
    shared = {projection.connection: projection.shared for projection, _ in outgoing}
    kernels, held = sum(shared.values()), neurons(grid)
    pixels = held // np.subtract(*grid[0].neurons()[::-1])[:, None, None]
    return pixels * kernels + held * (len(shared) - kernels + to_host)


def fan_out_axons(chip: Chip, outgoing: Iterable[tuple[Projection, Grid]]) -> int:
    return len({projection.connection for projection, _ in outgoing})
