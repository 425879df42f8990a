"""A connection as projections, each of which connects channels, rows and columns independently.

Pools and routes have no neurons, so they fold into the weights that follow. Most connections are
one projection. A route that mixes the axes, as flattening does, gives several.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np
from scipy import sparse

from neurodeploy_sim.core.collective_neurons import MatrixProduct
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection, Conv, Route, wiring_shapes
from neurodeploy_sim.core.window import Shape, Window

from .axes import Axis, fingerprints
from .chip import WORD_BYTES, Chip

Matrices = tuple[sparse.csr_array, ...]
"""One matrix of (outputs, inputs) for each axis."""


@dataclass(frozen=True, eq=False)
class Projection:
    """`connection` is a position in `Network.connections`, or None for a layer's own reset.

    Where `shared`, a pixel's channels use one axon, and pixels share weights. The last three fields
    are for Lava's compiler: see `_as_lava_builds`.
    """

    source: str
    target: str
    connection: int | None
    axes: tuple[Axis, ...]
    shared: bool
    weight_bits: int = 8
    taps: int = 1
    overpooled: bool = False


def _matrix(
    rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], values: np.ndarray | int = 1
) -> sparse.csr_array:
    return sparse.csr_array((values * np.ones(len(rows), np.int64), (rows, columns)), shape)


def _window_matrices(window: Window, shape: Shape, mark_taps: bool) -> Iterator[sparse.csr_array]:
    for axis, outputs in enumerate(window.output_size(*shape[1:])):
        length, taps = shape[1 + axis], window.kernel[axis]
        target, tap = np.divmod(np.arange(outputs * taps), taps)
        source = target * window.stride[axis] + tap * window.dilation[axis]
        source -= window.padding[2 * axis]
        inside = (source >= 0) & (source < length)
        marks = fingerprints(taps, seed=0)[tap[inside]] if mark_taps else 1
        yield _matrix(target[inside], source[inside], (outputs, length), marks)


def _split_route(route: Route, shape: Shape) -> Iterator[Matrices]:
    """Rows that move their columns alike go together, and then channels that move those alike."""
    live = np.nonzero(route.index >= 0)
    origin = np.unravel_index(route.index[live], shape)
    moves = [new * length + old for new, old, length in zip(live, origin, shape, strict=True)]
    order = np.lexsort(moves[::-1])
    channel, row, column = (each[order] for each in moves)
    starts = np.flatnonzero(np.diff(channel, prepend=-1) | np.diff(row, prepend=-1))
    rows = defaultdict(list)
    for start, columns in zip(starts, np.split(column, starts[1:]), strict=False):
        rows[columns.tobytes(), channel[start]].append(row[start])
    channels = defaultdict(list)
    for (across, moved), down in rows.items():
        channels[tuple(down), across].append(moved)
    for (downs, across), together in channels.items():
        parts = np.array(together), np.array(downs), np.frombuffer(across, np.int64)
        yield tuple(
            _matrix(part // old, part % old, (new, old))
            for part, new, old in zip(parts, route.index.shape, shape, strict=True)
        )


def _product(later: Matrices, earlier: Matrices) -> Matrices:
    return tuple(a @ b for a, b in zip(later, earlier, strict=True))


def _identity(length: int) -> sparse.csr_array:
    return sparse.eye_array(length, dtype=np.int64, format="csr")


def _separate(connection: Connection, source: Shape) -> list[Matrices]:
    conv = connection.weights
    *shapes, seen = wiring_shapes(connection.wiring, source)
    channels = np.arange(seen[0])
    groups = _matrix(channels // conv.weight.shape[1], channels, (conv.groups, seen[0]))
    found: list[Matrices] = [(groups, *_window_matrices(conv.window, seen, mark_taps=True))]
    for stage, shape in zip(reversed(connection.wiring), reversed(shapes), strict=True):
        if isinstance(stage, Route):
            parts = list(_split_route(stage, shape))
        else:
            parts = [(_identity(shape[0]), *_window_matrices(stage.window, shape, False))]
        found = [_product(later, part) for later in found for part in parts]
    return [matrices for matrices in found if all(each.nnz for each in matrices)]


def _into_product(neuron: MatrixProduct, conv: Conv, shape: Shape) -> tuple[Matrices, int]:
    """From an operand's currents to the neurons that need them, and the neurons for each row."""
    left, first = neuron.is_left(conv.weight), neuron.operands.left_channels
    channels = np.arange(first) if left else np.arange(first, shape[0])
    depth = 1 if neuron.transposed and not left else neuron.inner
    down = _matrix((channels - channels[0]) // depth, channels, (len(channels) // depth, shape[0]))
    across = np.eye(neuron.rows, shape[2]) if left else np.ones((neuron.rows, shape[2]))
    matrices = down, _identity(shape[1]), sparse.csr_array(across.astype(np.int64))
    return matrices, neuron.groups * neuron.columns // down.shape[0]


def _reset(layer: Layer) -> list[Connection]:
    """Loihi resets to zero. To subtract, a neuron inhibits itself through a synapse."""
    if layer.neuron.reset_rule != "subtract":
        return []
    ones = np.ones((layer.shape[0], 1, 1, 1), np.int8)
    return [Connection(layer.name, Conv(ones, groups=len(ones)))]


def _weight_bits(conv: Conv, most: int) -> int:
    if not conv.is_integer:
        return most
    low, high = int(conv.weight.min()), int(conv.weight.max())
    used = int(np.bitwise_or.reduce(conv.weight, None)) or 1
    unit = used & -used  # Low bits that are zero throughout go into the exponent.
    return min((max(-low, high) // unit or 1).bit_length() + (low < 0 < high), most)


def _as_lava_builds(
    parts: list[Projection], connection: Connection, source: Shape, chip: Chip
) -> list[Projection]:
    """Only a sliding kernel is shared, and weights take the bits that their values need.

    An average pool widens the kernel after it. Where that leaves no room for even one neuron, the
    pool's inputs are counted as if they shared their weights, and marked as `overpooled`.
    """
    conv, pooled = connection.weights, connection.pooled > 1
    dense = conv.is_dense(wiring_shapes(connection.wiring, source)[-1])
    listed = dense or (conv.is_diagonal and not pooled)
    heard = [[int(np.diff(axis.links.indptr).max()) for axis in each.axes] for each in parts]
    rows = sum(map(prod, heard)) * WORD_BYTES
    full = rows > chip.synapse_bytes or rows * (1 + listed) >= (chip.memory_bytes or inf)
    over, bits = pooled and full, _weight_bits(conv, chip.formats.weight_bits)
    return [
        replace(
            each,
            shared=each.shared and (over or not listed),
            weight_bits=bits,
            taps=prod(map(max, conv.window.kernel, (1, 1) if over else window)),
            overpooled=over,
        )
        for each, (_, *window) in zip(parts, heard, strict=True)
    ]


def projections(network: Network, chip: Chip) -> list[Projection]:
    """Everything that takes room on the chip. What the host computes does not."""
    numbered: list[tuple[int | None, Layer, Connection]] = [
        (number, layer, each)
        for number, (layer, each) in enumerate(network.connections)
        if not network.on_host(each)
    ]
    numbered += [(None, layer, each) for layer in network.layers for each in _reset(layer)]
    known: dict[tuple, Axis] = {}

    def axis(links: sparse.csr_array, repeat: int) -> Axis:
        # Layers repeat their geometry, and equal axes can share what is worked out for them.
        parts = links.indptr, links.indices, links.data
        key = (links.shape, repeat, *(each.tobytes() for each in parts))
        return known.setdefault(key, Axis(links, repeat))

    found = []
    for number, layer, connection in numbered:
        shape, conv = network[connection.source].shape, connection.weights
        parts = []
        onward, repeat = None, len(conv.weight) // conv.groups
        if isinstance(layer.neuron, MatrixProduct):
            onward, repeat = _into_product(layer.neuron, conv, network.current_shape(layer))
        for matrices in _separate(connection, shape):
            matrices = _product(onward, matrices) if onward else matrices
            axes = tuple(map(axis, matrices, (repeat, 1, 1)))
            shared = shape[1:] != (1, 1)
            parts.append(Projection(connection.source, layer.name, number, axes, shared))
        if onward:  # Its synapses hold potentials, and are laid out as a 1 x 1 kernel's.
            parts = [replace(each, weight_bits=chip.formats.state_bits) for each in parts]
        elif chip.compiler == "lava":
            parts = _as_lava_builds(parts, connection, shape, chip)
        found += parts
    return found
