"""The mean of a distribution over bins, which detectors spell as a softmax and a fixed layer.

YOLOv8's distribution focal loss (DFL) gives each side of a box so. The layer's weights only number
the bins, so it is read as plain arithmetic, and stays with the softmax in the host's tail.
"""

from operator import itemgetter

import numpy as np

from neurodeploy_sim.core.graph import Gather, Reshape, Softmax

from .builder import Value

FEWEST_BINS = 4
"""Fewer learnt weights could be evenly spaced by chance."""


def is_expectation(x: Value, weight: np.ndarray) -> bool:
    """Whether a pointwise layer weighs a softmax's results by evenly rising numbers."""
    if weight.shape[1] != weight.size or weight.size < FEWEST_BINS or x.ndim != weight.ndim:
        return False
    node = x.builder.producer(x)
    while node and isinstance(node.op, Gather | Reshape):
        node = x.builder.producer(x.builder.value(node.inputs[0]))
    if not (node and isinstance(node.op, Softmax)):
        return False
    steps = np.diff(weight.ravel())
    return bool(steps.min() > 0.8 * steps.max())  # With room for weights that were quantised.


def expectation(x: Value, bins: np.ndarray) -> Value:
    """Over the channels, of which one is left."""
    x = x * bins.reshape(-1, *[1] * (x.ndim - 2))
    left_over: list[Value] = []
    while (count := x.shape[1]) > 1:
        half = count // 2
        parts = [np.s_[:, :half], np.s_[:, half : 2 * half], np.s_[:, 2 * half :]]
        first, second, *odd = (x.rearrange(itemgetter(each)) for each in parts[: 2 + count % 2])
        x, left_over = first + second, left_over + odd
    return sum(left_over, x)
