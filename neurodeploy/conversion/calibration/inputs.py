"""Gives each of an input's features its own offset and scale, and folds them into the weights.

A feature is a set of the input's elements that share weights: a channel before a convolution, and
one element before a dense layer.
"""

from dataclasses import replace
from math import prod

import numpy as np
import torch

from neurodeploy.ann.builder import positions
from neurodeploy.data.groups import linked_groups
from neurodeploy_sim.core.encoding import arrange
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.layers import Input
from neurodeploy_sim.core.synapses import Connection, Route
from neurodeploy_sim.core.validation import CURRENT_LIMIT
from neurodeploy_sim.core.window import Shape

from ..lowering.linear import per_channel
from ..lowering.model import LoweredModel
from ..settings import Settings
from .centres import with_constants
from .samples import Samples
from .statistics import Extent

INPUT_HEADROOM = 16
ALIKE = 2
"""Features whose ranges lie within this factor share one scale, which costs a bit at most."""


def _columns(connection: Connection, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """An element that each of the kernel's inputs meets, and pairs of elements that share one."""
    seen, pairs = positions(shape), [np.zeros((2, 0), int)]

    def one_a_channel() -> np.ndarray:
        first = seen.max(axis=(1, 2), keepdims=True)
        pairs.append(np.stack([np.broadcast_to(first, seen.shape)[seen >= 0], seen[seen >= 0]]))
        return first

    for stage in connection.wiring:
        if isinstance(stage, Route):
            seen = np.where(stage.index >= 0, seen.ravel()[stage.index], -1)
        else:
            seen = np.broadcast_to(one_a_channel(), stage.output_shape(seen.shape))
    seen = seen if connection.weights.is_dense(seen.shape) else one_a_channel()
    return seen.clip(0), np.concatenate(pairs, axis=1)


def _by_weight(connection: Connection, values: np.ndarray) -> np.ndarray:
    """Values for the kernel's inputs, repeated for each of its weights."""
    weight, groups = connection.weights.weight, connection.weights.groups
    grouped = values.reshape(groups, 1, -1, *values.shape[1:])
    shape = (groups, len(weight) // groups, *weight.shape[1:])
    return np.broadcast_to(grouped, shape).reshape(weight.shape)


def _feature_extent(values: np.ndarray, features: np.ndarray) -> Extent:
    """The extent of each feature. Its spread is that of its widest element, or of their means."""
    each, index = Extent.of(torch.from_numpy(values), (0,)), torch.from_numpy(features).long()

    def reduced(x: torch.Tensor, how: str) -> torch.Tensor:
        empty = x.new_zeros(int(index.max()) + 1)
        return empty.scatter_reduce(0, index, x, how, include_self=False)

    low, high = reduced(each.lowest, "amin"), reduced(each.highest, "amax")
    mean = reduced(each.mean, "mean").clamp(low, high)
    return Extent(each.count, low, high, mean, reduced(each.spread, "amax"))


def _bearable(ranges: np.ndarray, met: dict[Connection, np.ndarray]) -> np.ndarray:
    """The widest range for each feature at which none of its weights is a neuron's greatest.

    So no feature takes bits from another's weights, and one that hardly moved in the calibration
    data has room to move as far as it can matter.
    """
    pull = np.zeros(len(ranges))
    for connection, features in met.items():
        weight = np.abs(connection.weights.weight, dtype=np.float64)
        if weight[0].size > weight[0, 0].size or len(np.unique(features[0])) > 1:
            each = _by_weight(connection, features)
            greatest = (weight * ranges[each]).max(axis=(1, 2, 3), keepdims=True)
            np.maximum.at(pull, each, weight / np.where(greatest > 0, greatest, np.inf))
    alone = np.where(ranges > 0, ranges, ranges.max())
    return np.where(pull > 0, 1 / pull.clip(1e-30), alone)


def _worst_gain(readers: list[Connection]) -> float:
    """A generous bound on the sum of a first-layer neuron's integer weights."""
    total = 1.0
    for each in readers:
        rows = np.abs(each.weights.weight).reshape(len(each.weights.weight), -1)
        total += 256 * each.pooled * (rows.sum(axis=1) / (rows.max(axis=1) + 1e-30)).max()
    return total


def _standardise(
    lowered: LoweredModel, source: Input, samples: np.ndarray, settings: Settings
) -> LoweredModel:
    readers = [c for p in lowered.populations for c in p.connections if c.source == source.name]
    columns, pairs = zip(*(_columns(each, source.shape) for each in readers), strict=True)
    size = prod(source.shape)
    features = linked_groups(np.concatenate(pairs, axis=1), size)
    extent = _feature_extent(arrange(source, samples).reshape(-1, size), features)
    offsets = extent.clearance if extent.count > 1 else torch.zeros_like(extent.mean)
    low, high = ((end - offsets).numpy() for end in (extent.lowest, extent.highest))
    ranges = np.maximum(high, -low)
    if not ranges.any():
        raise NeuroDeployError(
            f"Every value of the calibration data is {samples.flat[0]:g}, or its samples are all "
            "the same. Give samples like those that the network will see."
        )
    met = {each: features[seen] for each, seen in zip(readers, columns, strict=True)}
    widths, widest = _bearable(ranges, met), float(ranges.max())
    if settings.encoding != "direct":  # Spikes have few levels to spare.
        widths = widths.clip(max=widest)
    alike = widths.min() * ALIKE >= widest
    gains = np.ones(len(widths), np.float32) if alike else (widest / widths).astype(np.float32)
    scaled = {}
    for each, seen in met.items():
        weight = each.weights.weight / _by_weight(each, gains[seen])
        scaled[each] = replace(each, weights=replace(each.weights, weight=weight))
    widest_input = (1 << settings.formats.input_bits - 1) - 1
    limit = min(widest_input, int(CURRENT_LIMIT / _worst_gain(list(scaled.values()))))
    full = max(limit // INPUT_HEADROOM, min(255, limit // 2))
    offset, gain = (each[features].reshape(source.shape) for each in (offsets.numpy(), gains))
    standard = replace(
        source,
        scale=float(np.float32(widest / full)),
        limit=limit,
        encoding=settings.encoding,
        full_rate=full,
        signed=bool(low.min() < 0),
        seed=settings.seed,
        offset=per_channel(offset, 0) if offset.any() else source.offset,
        gain=source.gain if alike else per_channel(gain, 0),
    )
    lowered = with_constants(lowered, {source.name: offset}) if offset.any() else lowered
    return lowered.with_input(standard, scaled.__getitem__)


def standardised(lowered: LoweredModel, samples: Samples, settings: Settings) -> LoweredModel:
    """The same function, with its inputs calibrated."""
    for source, values in zip(lowered.inputs, samples.arrays, strict=False):
        lowered = _standardise(lowered, source, values, settings)
    return lowered
