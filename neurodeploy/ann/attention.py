"""Embeddings, normalisation, attention and Einstein sums, in terms of the graph's operations."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.graph import Lookup

from . import activations, layers
from .builder import Inexpressible, Value, constant
from .channels_last import move
from .masks import choose
from .ops import Normalisation, SumPooling


def embed(ids: Any, table: Any) -> Value:
    if not isinstance(ids, Value) or isinstance(table, Value):
        raise Inexpressible("its table depends on the input")
    return ids.then(Lookup(np.array(table, np.float32)), (*ids.shape, *table.shape[1:]))


def normalise(x: Value, axes: Sequence[int], epsilon: float, centred: bool = True) -> Value:
    """Less the mean over `axes` if `centred`, and over the root of the mean square."""
    over = sorted(axis % x.ndim for axis in axes)
    if over[0] == 0 and x.shape[0] == 1:
        raise Inexpressible("it works across the samples of a batch")
    order = [axis for axis in range(x.ndim) if axis not in over] + over
    moved = x.transpose(order)
    rows = moved if len(over) == 1 else moved.reshape((1, -1, prod(moved.shape[-len(over) :])))
    result = rows.then(Normalisation(centred, float(epsilon)))
    return result.reshape(moved.shape).transpose(np.argsort(order).tolist())


def scaled(x: Value, scale: Any, shift: Any = None) -> Value:
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def group_norm(x: Value, groups: int, scale: Any, shift: Any, epsilon: float) -> Value:
    """The channels are the second axis. Each has a scale and a shift, or each group has."""
    y = normalise(x.reshape((x.shape[0], groups, -1)), [2], epsilon).reshape(x.shape)
    by_channel = (
        None if each is None else layers.per_channel(each, x).repeat(x.shape[1] // each.size, 0)
        for each in (scale, shift)
    )
    return scaled(y, *by_channel)


def variance(x: Value, axes: Sequence[int] | None, keep: bool, correction: float) -> Value:
    squares = layers.reduce(SumPooling, (x - layers.mean(x, axes, True)) ** 2, axes, keep)
    return squares / (x.size // squares.size - correction)


def additive(mask: Any) -> Any:
    """From a mask that is true for the pairs that take part."""
    return choose(mask, 0, -np.inf) if isinstance(mask, Value) else np.where(mask, 0, -np.inf)


def attend(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
) -> Value:
    """On (..., heads, tokens, features). The `mask` is added, unless it is a boolean constant."""
    if query.ndim > 3 and 1 < key.shape[-3] < query.shape[-3]:  # Heads share keys and values.
        repeats = query.shape[-3] // key.shape[-3]
        key, value = (move(lambda x: x.repeat(repeats, -3), each) for each in (key, value))
    scores = layers.matmul(query, layers.swap_last(key))
    scores = scores * (query.shape[-1] ** -0.5 if scale is None else scale)
    for each in (mask, np.tri(scores.shape[-2], scores.shape[-1]) > 0 if causal else None):
        if each is not None:
            scores = scores + (additive(each) if getattr(each, "dtype", None) == "bool" else each)
    return layers.matmul(activations.softmax(scores, -1), value)


def einsum(equation: str, operands: Sequence[Any]) -> Value:
    """Of two operands, as one product of stacks of matrices."""
    given, arrow, wanted = constant(equation).replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != 2 or not arrow:
        raise Inexpressible("an einsum needs two operands and a stated result; use matmul")
    spans = [x.ndim - len(term) + 3 for term, x in zip(terms, operands, strict=True) if "." in term]
    dots = "".join(map(chr, range(0x3B1, 0x3B1 + max(spans, default=0))))
    first, second = (
        term.replace("...", dots[len(dots) - (x.ndim - len(term) + 3) :])
        for term, x in zip(terms, operands, strict=True)
    )
    wanted = wanted.replace("...", dots)
    if any(len(set(x)) < len(x) for x in (first, second)) or ({*first} ^ {*second}) - {*wanted}:
        raise Inexpressible("this einsum takes a diagonal or sums one operand alone; use matmul")
    shared = [x for x in first if x in second]
    stack, inner = ([x for x in shared if (x in wanted) == kept] for kept in (True, False))
    rows, columns = ([x for x in term if x not in shared] for term in (first, second))

    def matrices(x: Any, term: str, *axes: list[str]) -> tuple[Any, dict[str, int]]:
        sizes = dict(zip(term, x.shape, strict=True))
        moved = x.transpose([term.index(each) for part in axes for each in part])
        return moved.reshape([prod(sizes[each] for each in part) for part in axes]), sizes

    a, left = matrices(operands[0], first, stack, rows, inner)
    b, right = matrices(operands[1], second, stack, inner, columns)
    order = stack + rows + columns
    product = layers.matmul(a, b).reshape([max(left.get(x, 1), right.get(x, 1)) for x in order])
    return product.transpose([order.index(each) for each in wanted])
