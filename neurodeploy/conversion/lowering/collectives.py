"""Lays out the populations whose neurons read a whole group: norms, softmax and matrix products."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, prod

import numpy as np
import torch

from neurodeploy.ann.builder import compact, positions
from neurodeploy.ann.ops import MatrixMultiply, Normalisation, Unsupported
from neurodeploy_sim.core.collective_neurons import Grouping, Operands
from neurodeploy_sim.core.graph import Affine, Gather, Graph, Node, Reshape, Softmax
from neurodeploy_sim.core.synapses import Connection, Conv, Route
from neurodeploy_sim.core.window import Shape

from .linear import Current, Signal, is_permutation, per_channel
from .taps import channel_gains

MASKED, NEGLIGIBLE = -1000, -30
"""A constant below the first, added before a softmax, is a mask. Scaled, it must stay below the
second, where nothing is left of an exponential."""

Layout = tuple[Shape, np.ndarray]
"""A population's shape, and which of its neurons holds each of a tensor's elements."""


@dataclass(frozen=True, eq=False)
class MaskedSoftmax:
    """Only the elements that the `mask` marks take part. It has the tensor's shape."""

    axis: int
    mask: np.ndarray

    def apply(self, xp: object, x: torch.Tensor) -> torch.Tensor:
        return x.masked_fill(torch.tensor(~self.mask, device=x.device), -inf).softmax(self.axis)


@dataclass(frozen=True, eq=False)
class InGroups:
    """A norm or a softmax on a population's currents. Its `op` sees them as they are grouped."""

    op: Normalisation | MaskedSoftmax
    grouping: Grouping

    def apply(self, current: torch.Tensor) -> torch.Tensor:
        rows = self.grouping.grouped(current).mT
        return self.op.apply(torch, rows).mT.reshape(current.shape)


@dataclass(frozen=True)
class OfMatrices:
    operands: Operands

    def apply(self, current: torch.Tensor) -> torch.Tensor:
        left, right = self.operands.split(current)
        return self.operands.joined(right @ left)


def lift_masks(graph: Graph, spiking: set[str]) -> Graph:
    """No potential can hold minus infinity, so a softmax takes over the constants that mask it."""
    uses = graph.count_uses()
    nodes = {node.name: node for node in graph.nodes}
    shapes = graph.shapes
    for node in graph.nodes:
        if node.name not in spiking or not isinstance(node.op, Softmax) or node.op.log:
            continue
        chain = [node]
        while (last := nodes.get(chain[-1].inputs[0])) and uses[last.name] == 1:
            if len(last.inputs) > 1 or not isinstance(last.op, Affine | Gather | Reshape):
                break
            chain.append(last)
        added = np.zeros((1, *shapes[chain[-1].inputs[0]]))
        for each in chain[:0:-1]:
            if isinstance(each.op, Affine):
                far = np.where(each.op.shift < MASKED, each.op.shift.clip(-1e30), 0)
                kept = Affine(each.op.scale, compact(np.where(far, 0, each.op.shift)))
                nodes[each.name], added = replace(each, op=kept), added * each.op.scale + far
            else:
                added = each.op.apply(np, added)
        hidden = added[0] < NEGLIGIBLE
        op: object = MaskedSoftmax(node.op.axis, ~hidden)
        if hidden.all(axis=node.op.axis).any() or added[0][~hidden].any():
            op = Unsupported("its mask hides a whole row, or is scaled until it hides nothing")
        nodes[node.name] = replace(node, op=op)
    return replace(graph, nodes=tuple(nodes.values()))


def is_collective(node: Node) -> bool:
    return isinstance(node.op, Normalisation | MaskedSoftmax | MatrixMultiply)


def _grouping(home: Shape, members: np.ndarray) -> Grouping | None:
    """`members` has a row of neurons for each group."""
    area, size = prod(home[1:]), members.shape[1]
    channels, places = np.divmod(members, area)
    for pooled, depth in ((False, size), (True, size // area)):
        whole = not size % area if pooled else not np.ptp(places, axis=1).any()
        if whole and not home[0] % depth and not np.ptp(channels // depth, axis=1).any():
            return Grouping(home[0] // depth, pooled)
    return None


def _layouts(signal: Signal, axis: int) -> Iterator[Layout]:
    """The source's channels that it reads; the tensor's own; and a channel for each member."""
    first, size = signal.taps[0], signal.offset.size
    channels, places = np.divmod(first.index, area := prod(first.shape[1:]))
    read, ranks = np.unique(channels, return_inverse=True)
    view = (ranks * area + places).astype(np.int32)
    if read[0] >= 0 and is_permutation(view, len(read) * area):
        yield (len(read), *first.shape[1:]), view
    for plane in dict.fromkeys(tap.shape[1:] for tap in signal.taps):
        if prod(plane) > 1 and not size % prod(plane):
            yield (size // prod(plane), *plane), positions(signal.shape)
    moved = np.moveaxis(signal.offset, axis, 0).shape
    yield (moved[0], 1, size // moved[0]), np.moveaxis(positions(moved), 0, axis)


def _keeps_channels(signal: Signal) -> bool:
    """Whether each channel reads one channel of each source, so that those keep their own units."""
    for tap in signal.taps:
        sources = tap.index // prod(tap.shape[1:])
        if ((sources != sources.max(axis=(1, 2), keepdims=True)) & (tap.index >= 0)).any():
            return False
    return True


def in_groups(
    op: Normalisation | MaskedSoftmax, value: Signal | Current
) -> tuple[Current, InGroups] | None:
    """The value as the input of neurons whose groups are the operation's, if it can be."""

    def grouping(home: Shape, view: np.ndarray) -> Grouping | None:
        return _grouping(home, np.moveaxis(view, op.axis, -1).reshape(-1, view.shape[op.axis]))

    current = value if isinstance(value, Current) else None
    if isinstance(value, Signal):
        fitting = [each for each in _layouts(value, op.axis) if grouping(*each)]
        fitting.sort(key=lambda each: not _keeps_channels(value.arranged(*each)))
        current = next(filter(None, (value.as_current(*each) for each in fitting)), None)
    if not current or not (groups := grouping(current.home, current.view)):
        return None
    if isinstance(op, MaskedSoftmax):
        mask = np.empty(current.view.size, bool)
        mask[current.view] = op.mask
        op = MaskedSoftmax(-1, groups.grouped(mask.reshape(1, *current.home))[0].swapaxes(1, 2))
    return current, InGroups(op, groups)


@dataclass(frozen=True, eq=False)
class Stacks:
    """Which of a product's pairs of matrices each group of channels has in each row."""

    order: np.ndarray

    @classmethod
    def of(cls, left: Signal, right: Signal) -> "Stacks":
        """Pairs that read the same channels share a group, as the windows of one head do."""
        taps = left.taps[0], right.taps[0]
        channels = np.stack([x.index.max(axis=(1, 2)) // prod(x.shape[1:]) for x in taps], 1)
        _, kinds, counts = np.unique(channels, axis=0, return_inverse=True, return_counts=True)
        if np.ptp(counts):
            return cls(positions((len(channels), 1)))
        return cls(np.argsort(kinds, kind="stable").reshape(len(counts), -1))

    def layout(self, shape: tuple[int, ...], channels_last: bool) -> Layout:
        """For a stack of matrices, with their last axis or the one before along the channels."""
        groups, height = self.order.shape
        across, down = shape[1:][:: 1 if channels_last else -1]
        neurons = positions((groups, down, height, across)).transpose(0, 2, 3, 1)
        view = np.empty((groups * height, across, down), np.int32)
        view[self.order] = neurons
        return (groups * down, height, across), view if channels_last else view.swapaxes(1, 2)


def is_operand(signal: Signal) -> bool:
    """Whether each channel is one of a layer's, with one gain and one offset."""
    tap, *others = signal.taps
    level = per_channel(signal.offset).shape[1:] == (1, 1)
    whole = not others and not tap.wiring and tap.index.min() >= 0
    return bool(whole and level and signal.has_channel_gains and _keeps_channels(signal))


def side_by_side(
    operands: Operands, left: Signal, right: Signal
) -> tuple[tuple[Connection, ...], np.ndarray]:
    """The connections and the bias that bring two operands, each to its own channels."""
    shape, connections = operands.input_shape(left.shape[1]), []
    halves = slice(operands.left_channels), slice(operands.left_channels, None)
    for signal, channels in zip((left, right), halves, strict=True):
        (tap,), index = signal.taps, np.full(shape, -1, np.int32)
        weight = np.zeros((shape[0], 1, 1, 1), np.float32)
        index[channels, :, : signal.shape[2]] = tap.index
        weight[channels, 0, 0, 0] = channel_gains(tap)
        connections.append(Connection(tap.source, Conv(weight, groups=shape[0]), (Route(index),)))
    return tuple(connections), np.concatenate([x.offset[:, :1, :1] for x in (left, right)])
