"""Follows a recorded tensor back to the spikes that it came from, for one sample and one step.

The result is a graph of one sample, however the module laid out its samples and steps.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from neurodeploy.ann.builder import MISFITS, Builder, Inexpressible, Value, number, positions
from neurodeploy.ann.pytorch.operators import OPERATORS, REARRANGING, Call
from neurodeploy_sim.core.errors import UnsupportedError

from .populations import Populations
from .recording import Emission, Operation, View
from .running import INPUT, Misfit

LONGEST_DELAY = 32
OWN_STATE = (
    "it reads steps long past or still to come. A state must lie in the library's neurons, and "
    "every step must do the same"
)

Content = Value | np.ndarray


class Sender(NamedTuple):
    """One input of the graph: what `name` gave `delay` steps before."""

    name: str
    kind: str
    delay: int


class Slicer:
    """Reads the last step. With `steady`, all steps count as that one, which turns a mean over the
    steps into its one term. `steps` gathers those that were met.
    """

    def __init__(self, populations: Populations, steady: bool = False) -> None:
        self.populations, self.steady = populations, steady
        self.builder = Builder()
        self.senders: dict[str, Sender] = {}
        self.steps: set[int] = set()
        self.multiples: dict[str, tuple[Value, int]] = {}
        self._made: dict[Any, Any] = {}
        self._layer = "forward"

    def read(self, view: View, index: np.ndarray) -> Content:
        """These elements of the flattened tensor."""
        left, parts = view.addresses(index), []
        for place, content in reversed(view.writes[: view.count]):
            found = np.where(left >= 0, place.elements(left), -1)
            if (found >= 0).any():
                parts.append((found, partial(self._written, place, content)))
                if ((left := np.where(found >= 0, -1, left)) < 0).all():
                    break
        return self._joined(parts, index.shape)

    def is_steady(self, view: View, index: np.ndarray) -> bool:
        """Whether the last axis of `index` runs over the steps."""
        if not self.steady or index.shape[-1] != self.populations.steps:
            return False
        first, last = (self.read(view, index[..., at].reshape(1, -1)) for at in (0, -1))
        return isinstance(first, Value) and first.name == getattr(last, "name", None)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Like operations on like values are one, so that every step leads to the same nodes."""

        def name(x: Any) -> Any:
            if isinstance(x, np.ndarray):
                return x.shape, x.tobytes()
            return (x.name, x.shape) if isinstance(x, Value) else x

        if (key := tuple(map(name, tree_leaves(key)))) not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _joined(self, parts: Sequence[tuple[np.ndarray, Any]], shape: tuple[int, ...]) -> Content:
        """A part has an element or -1 for each place, and a function that reads its elements."""
        operands, picks = list[Content](), np.full(shape, -1)
        for found, read in parts:
            wanted, order = np.unique(found[found >= 0], return_inverse=True)
            picks[found >= 0] = order + sum(each.size for each in operands)
            operands.append(read(wanted[None]))
        if not any(isinstance(each, Value) for each in operands):
            return np.concatenate([*(np.ravel(x) for x in operands), [0]])[picks]  # type: ignore[arg-type]
        return self._once((operands, picks), lambda: self.builder.gather(operands, picks))

    def _written(self, place: View, content: Any, index: np.ndarray) -> Content:
        if isinstance(content, np.ndarray):
            return content.ravel()[index]
        if isinstance(content, Emission):
            return self._emitted(place.shape, content, index)
        outer, self._layer = self._layer, content.layer
        try:
            return self._computed(place.shape, content, index)
        except Inexpressible as error:
            raise UnsupportedError({content.layer: str(error)}) from None
        finally:
            self._layer = outer

    def _emitted(self, shape: tuple[int, ...], emission: Emission, index: np.ndarray) -> Content:
        total = self.populations.steps
        name, last = INPUT, total - 1
        if emission.call >= 0:
            population, last = self.populations.locate(emission)
            name = population.name
        step, sample, element = np.unravel_index(index, (*shape[:2], prod(shape[2:])))
        if sample.any():
            raise Misfit(f"'{self._layer}' mixes the samples of a batch")
        parts = []
        for each in np.unique(step).tolist():
            delay = total - 1 - last + shape[0] - 1 - each
            self.steps.add(total - 1 - delay)
            if not self.steady and delay > max(min(total - 2, LONGEST_DELAY), 1):
                raise UnsupportedError({self._layer: OWN_STATE})
            sender = Sender(name, emission.kind, 0 if self.steady else delay)
            x = self._once(("input", *sender), partial(self._input, sender, shape[2:]))
            parts.append((np.where(step == each, element, -1), partial(self._pick, x)))
        return self._joined(parts, index.shape)

    def _input(self, sender: Sender, shape: tuple[int, ...]) -> Value:
        x = self.builder.input(f"{sender.name}#sent", shape)
        self.senders[x.name] = sender
        return x

    def _pick(self, x: Value, index: np.ndarray) -> Value:
        return self._once((x, index), lambda: self.builder.gather([x], index))

    def _computed(self, shape: tuple[int, ...], op: Operation, index: np.ndarray) -> Content:
        kind, (args, kwargs) = op.kind, op.arguments
        if op.result:
            raise Inexpressible("only its values are supported, not its indices or statistics")
        if kind == "clone":
            return self.read(args[0], index)
        if kind in REARRANGING:
            return self._moved(op, index)
        if kind not in OPERATORS or not op.dtype.is_floating_point:
            raise Inexpressible(f"its operator {kind} has no equivalent between layers of neurons")
        if kind in ("sum", "mean", "amax", "max") and not isinstance(args[-1], View | torch.Tensor):
            return self._reduced(op, index)
        if torch.Tag.pointwise in op.target.tags or kind in ("_to_copy", "copy", "fill", "zero"):
            places = np.unravel_index(index, shape)

            def element(x: Any) -> Any:
                if not isinstance(x, View | torch.Tensor):
                    return x
                own = [at * (n > 1) for at, n in zip(places[::-1], x.shape[::-1], strict=False)]
                flat = np.ravel_multi_index(own[::-1], x.shape) if own else 0 * index
                return self.read(x, flat) if isinstance(x, View) else _array(x).ravel()[flat]

            args = (0, *args[1:]) if kind == "copy" else args
            args, kwargs = tree_map(element, (args, kwargs))
            return self._apply(op, args, kwargs, index.shape)
        # What is left works on each row of its first axis apart.
        row, within = np.divmod(index, prod(shape[1:]))
        rows, order = np.unique(row, return_inverse=True)

        def in_rows(x: Any) -> Any:
            if isinstance(x, View):
                places = rows[:, None] * prod(x.shape[1:]) + np.arange(prod(x.shape[1:]))
                return self.read(x, places.reshape(len(rows), *x.shape[1:]))
            if isinstance(x, torch.Tensor):
                return _array(x)[rows] if kind == "bmm" else _array(x)
            return x

        args, kwargs = tree_map(in_rows, (args, kwargs))
        y = self._apply(op, args, kwargs, (len(rows), *shape[1:]))
        return self._pick(y, order.reshape(index.shape) * prod(shape[1:]) + within)

    def _apply(self, op: Operation, args: Any, kwargs: Any, shape: tuple[int, ...]) -> Any:
        def make() -> Any:
            self.builder.begin(op.layer)
            try:
                result = torch.empty(shape, dtype=op.dtype)
                return OPERATORS[op.kind](Call(op.target, args, kwargs, result))
            except MISFITS as error:
                raise Inexpressible(f"this form of {op.kind} is not supported") from error

        if (
            self.steady
            and op.kind == "add"
            and not kwargs
            and Value is type(args[0]) is type(args[1])
        ):
            (first, m), (second, n) = (self.multiples.get(x.name, (x, 1)) for x in args)
            if first.name == second.name:
                return self._multiple(first, m + n)
        return self._once((op.target, args, kwargs), make)

    def _multiple(self, x: Value, count: int) -> Value:
        total = self._once(("times", x, count), lambda: x * count)
        self.multiples[total.name] = x, count
        return total

    def _reduced(self, op: Operation, index: np.ndarray) -> Content:
        x, *rest = op.arguments[0]
        axes: Any = rest[0] if rest else None
        axes = np.ravel(range(len(x.shape)) if axes in (None, []) else axes).tolist()
        terms = np.moveaxis(positions(x.shape), axes, range(-len(axes), 0))
        terms = terms.reshape(-1, *terms.shape[-len(axes) :])[index]
        times = 1
        for at in range(-len(axes), 0):
            if self.is_steady(x, moved := np.moveaxis(terms, at, -1)):
                if "max" in op.kind:
                    raise Inexpressible("a maximum over the steps has no equivalent; take the mean")
                terms, times = moved[..., -1], moved.shape[-1] if op.kind == "sum" else 1
                break
        y: Any = self.read(x, terms.reshape(1, index.size, -1) if terms.ndim > 2 else terms)
        if terms.ndim > 2:
            y = self._apply(op, (y, -1 if op.kind == "max" else [-1]), {}, index.shape)
        return self._multiple(y, times) if times > 1 else y

    def _moved(self, op: Operation, index: np.ndarray) -> Content:
        """Run the operator on positions in place of values, and see where they go."""
        (args, kwargs), fill_at = op.arguments, REARRANGING[op.kind]
        if (fill_at is not None and any(args[fill_at : fill_at + 1])) or op.kind == "index_put":
            raise Inexpressible(f"this form of {op.kind} is not supported")

        def holds_values(x: Any) -> bool:
            return isinstance(x, View) or (isinstance(x, torch.Tensor) and x.is_floating_point())

        given = list(filter(holds_values, tree_leaves((args, kwargs))))
        operands = [x if isinstance(x, View) else _array(x) for x in given]
        stand_ins = dict(zip(map(id, given), number(operands), strict=True))  # type: ignore[arg-type]
        args, kwargs = tree_map(
            lambda x: torch.from_numpy(stand_ins[id(x)]) if holds_values(x) else x, (args, kwargs)
        )
        try:
            moved = op.target(*args, **kwargs).numpy().ravel()[index].astype(np.int64) - 1
        except (RuntimeError, IndexError) as error:
            raise Inexpressible("the places that it picks depend on the input") from error
        parts, start = [], 0
        for x in operands:
            if (inside := (moved >= start) & (moved < start + x.size)).any():
                read = x.ravel().take if isinstance(x, np.ndarray) else partial(self.read, x)
                parts.append((np.where(inside, moved - start, -1), read))
            start += x.size
        return self._joined(parts, index.shape)


def _array(x: torch.Tensor) -> np.ndarray:
    return x.detach().numpy()
