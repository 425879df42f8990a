"""A connection's wiring and weights, as one convolution or one sparse matrix."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
from scipy import sparse

from .core import EXPONENTS, Connection, Conv, Route, Shape, SumPool, Window, Wiring, wiring_shapes

MAX_SPARSE_SYNAPSES = 1 << 21
"""Beyond this a relay, which costs a step, is cheaper than spelling a convolution out."""


@dataclass(frozen=True, eq=False)
class Synapses:
    """`weights` times 2 ** exponent, on what `relay` makes of the source's spikes.

    A `Conv` reads a tensor of shape `seen`. Matrices are in Lava's order: see `positions`.
    """

    weights: Conv | sparse.csr_matrix
    exponent: int
    seen: Shape
    relay: sparse.csr_matrix | None = None

    def pieces(self) -> list[tuple[Conv | sparse.csr_matrix, int]]:
        """8-bit weights and their exponents. Folded wiring can add weights up to more bits."""
        weights = self.weights
        pieces = []
        for values, shift in mantissas(
            weights.weight if isinstance(weights, Conv) else weights.data
        ):
            while self.exponent + shift > EXPONENTS[-1] and (values >> 6 == values >> 7).all():
                values, shift = values << 1, shift - 1
            if isinstance(weights, Conv):
                piece = replace(weights, weight=values)
            else:
                piece = sparse.csr_matrix((values, weights.indices, weights.indptr), weights.shape)
            pieces.append((piece, self.exponent + shift))
        return pieces


def positions(shape: Shape) -> np.ndarray:
    """Each neuron's place in Lava's order, which is width, height, channel."""
    return np.arange(prod(shape)).reshape(shape[::-1]).T


def diagonal(gains: np.ndarray | int, shape: Shape) -> sparse.csr_matrix:
    return sparse.diags(np.broadcast_to(gains, shape).T.ravel(), format="csr", dtype=np.int32)


def compile_connection(connection: Connection, source: Shape) -> Synapses:
    folded, conv = _fold(connection, source), connection.weights
    if conv.exponent >= 0 or len(folded.pieces()) == 1:
        return folded
    # Each piece would round down by itself, so the wiring stays apart from the weights.
    seen = wiring_shapes(connection.wiring, source)[-1]
    return Synapses(conv, conv.exponent, seen, _wiring_matrix(connection.wiring, source))


def _fold(connection: Connection, source: Shape) -> Synapses:
    conv, wiring = connection.weights, list(connection.wiring)
    shapes = wiring_shapes(connection.wiring, source)
    while wiring and isinstance(pool := wiring[-1], SumPool):
        if not _can_absorb(conv.window, pool.window, shapes[len(wiring) - 1]):
            break
        conv = _absorb(conv, pool.window)
        wiring.pop()
    seen = shapes[len(wiring)]
    if not wiring and not conv.is_diagonal:
        return Synapses(conv, conv.exponent, seen)
    relay = _wiring_matrix(tuple(wiring), source)
    synapses = prod(conv.output_shape(seen)) * conv.weight[0].size
    if wiring and synapses > MAX_SPARSE_SYNAPSES and conv.weight[0].size > 1:
        return Synapses(conv, conv.exponent, seen, relay)
    return Synapses(_conv_matrix(conv, seen) @ relay, conv.exponent, source)


def mantissas(values: np.ndarray) -> list[tuple[np.ndarray, int]]:
    """Integers as a sum of 8-bit mantissas, each array with one exponent."""
    if values.dtype == np.int8:
        return [(values, 0)]
    pieces, rest, exponent = [], values.astype(np.int64), 0
    while rest.any():
        while not (rest & 1).any():
            rest, exponent = rest >> 1, exponent + 1
        pieces.append((rest.astype(np.int8), exponent))
        rest = rest - pieces[-1][0]
    return pieces or [(values.astype(np.int8), 0)]


def _can_absorb(window: Window, pool: Window, shape: Shape) -> bool:
    """The weights' padding must stay empty when it turns into pool windows."""
    pooled = pool.output_size(*shape[1:])
    for axis in (0, 1):
        span = (pool.kernel[axis] - 1) * pool.dilation[axis] + 1
        stride, margin = pool.stride[axis], pool.padding[2 * axis]
        if window.padding[2 * axis] and span > stride + margin:
            return False
        if window.padding[2 * axis + 1] and pooled[axis] * stride - margin < shape[1 + axis]:
            return False
    return True


def _absorb(conv: Conv, pool: Window) -> Conv:
    """The convolution that does the pool's work too: each weight covers a whole window."""
    window, strides = conv.window, np.array(pool.stride)
    spacing = strides * window.dilation
    span = (np.array(window.kernel) - 1) * spacing + 1
    rows, columns = (span + (np.array(pool.kernel) - 1) * pool.dilation).tolist()
    overlaps = max(window.kernel) > 1 or conv.weight.dtype != np.int8
    dtype: type = np.int32 if overlaps else np.int8
    weight: np.ndarray = np.zeros((*conv.weight.shape[:2], rows, columns), dtype)
    for y, x in np.ndindex(*pool.kernel):
        corner = weight[:, :, y * pool.dilation[0] :, x * pool.dilation[1] :]
        corner[:, :, : span[0] : spacing[0], : span[1] : spacing[1]] += conv.weight
    stride = tuple((strides * window.stride).tolist())
    padding = tuple((strides.repeat(2) * window.padding + pool.padding).tolist())
    return replace(conv, weight=weight, window=Window((rows, columns), stride, padding))


def _wiring_matrix(wiring: Wiring, source: Shape) -> sparse.csr_matrix:
    matrix = diagonal(1, source)
    for stage, shape in zip(wiring, wiring_shapes(wiring, source), strict=False):
        if isinstance(stage, Route):
            index = stage.index.T.ravel()
            rows = np.flatnonzero(index >= 0)
            entries = np.ones(len(rows), np.int32), (rows, positions(shape).ravel()[index[rows]])
            matrix = sparse.csr_matrix(entries, (index.size, prod(shape))) @ matrix
        else:
            ones = np.ones((shape[0], 1, *stage.window.kernel), np.int8)
            matrix = _conv_matrix(Conv(ones, stage.window, shape[0]), shape) @ matrix
    return matrix


def _conv_matrix(conv: Conv, shape: Shape) -> sparse.csr_matrix:
    targets = positions(conv.output_shape(shape))
    taps = np.stack(list(conv.window.taps(conv.window.pad(positions(shape), -1))))
    weight = conv.weight.reshape(*conv.weight.shape[:2], -1)
    output, channel, tap = np.nonzero(weight)
    group = output // (len(weight) // conv.groups)
    sources = taps[tap, group * weight.shape[1] + channel]
    values = np.broadcast_to(weight[output, channel, tap][:, None, None], sources.shape)
    inside = sources >= 0
    entries = values[inside].astype(np.int32), (targets[output][inside], sources[inside])
    return sparse.csr_matrix(entries, (targets.size, prod(shape)))
