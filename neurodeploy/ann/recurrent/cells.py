"""RNN, GRU and LSTM cells, and the node that stands for one of them over a whole sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.window import Window

from ..builder import Inexpressible, Value, constant, follow, number
from ..layers import convolve

Activation = tuple[str, tuple[float, ...]]
"""One of `FUNCTIONS` and its parameters, or "hard_sigmoid" with its slope and offset."""
SIGMOID: Activation = ("sigmoid", ())
TANH: Activation = ("tanh", ())

Kind = Literal["rnn", "gru", "lstm"]
GATES = {"rnn": "h", "gru": "rzn", "lstm": "ifgo"}
"""In PyTorch's order and letters."""
USUAL = {"rnn": (TANH,), "gru": (SIGMOID, TANH), "lstm": (SIGMOID, TANH, TANH)}


def _activate(x: Value, activation: Activation) -> Value:
    name, parameters = activation
    if name == "hard_sigmoid":
        return x.affine(*parameters).function("clip", 0, 1)
    return x.function(name, *parameters)


@dataclass(frozen=True, eq=False)
class Cell:
    """`weights` and `biases` are the input's and then the state's, with the gate as first axis.

    `activations` are in ONNX's order: the gates', the candidate's and an LSTM's last one. A GRU
    that `resets_first` applies its reset gate before the weights, as ONNX does by default.
    """

    kind: Kind
    weights: tuple[np.ndarray, np.ndarray]
    biases: tuple[np.ndarray, np.ndarray]
    activations: tuple[Activation, ...]
    resets_first: bool = False
    projection: np.ndarray | None = None

    @classmethod
    def of(
        cls, kind: Kind, order: str, weights: Sequence[Any], biases: Sequence[Any], **others: Any
    ) -> "Cell":
        """From matrices that stack the gates in this `order`. A bias may be None."""
        places = [order.index(gate) for gate in GATES[kind]]

        def by_gate(stacked: Any) -> np.ndarray:
            return np.stack(np.split(np.float32(constant(stacked)), len(places)))[places]

        zero = np.zeros(len(constant(weights[0])))
        (w, r), (a, b) = map(by_gate, weights), (by_gate(zero if x is None else x) for x in biases)
        return cls(kind, (w, r), (a, b), others.pop("activations", USUAL[kind]), **others)

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of h and, in an LSTM, of c."""
        return self.weights[1].shape[:0:-1][: 1 + (self.kind == "lstm")]

    def step(self, name: str, x: Value, state: Sequence[Any]) -> list[Value]:
        """The next state, from tensors of (rows, features)."""
        x.builder.begin(f"{name}.x")
        x, *state = (each.transpose((1, 0)).reshape((1, -1, x.shape[0], 1)) for each in (x, *state))
        return [pick(each, (0, ..., 0)).transpose((1, 0)) for each in self._step(name, x, state)]

    def _step(self, name: str, x: Value, state: Sequence[Any]) -> list[Value]:
        """Features are channels here. Each gate has its own weights, which end in its neurons."""
        (w, r), (a, b), (gated, *others) = self.weights, self.biases, self.activations

        def named(part: str, make: Callable[[], Value]) -> Value:
            x.builder.begin(f"{name}.{part}")
            x.builder.end(made := make())
            return made

        def weigh(part: str, value: Any, weight: np.ndarray, bias: Any = None) -> Any:
            if isinstance(value, Value):
                return named(part, lambda: convolve(value, weight[..., None, None], bias, Window()))
            return (weight @ value[..., 0] + (0 if bias is None else bias[:, None]))[..., None]

        def gate(letter: str, activation: Activation, h: Any, factor: Any = None) -> Value:
            n = GATES[self.kind].index(letter)
            own = weigh(f"w_i{letter}", x, w[n], a[n] + b[n] * (factor is None))
            fed = weigh(f"w_h{letter}", h, r[n], None if factor is None else b[n])
            fed = fed if factor is None else named(f"r*w_h{letter}", lambda: fed * factor)
            return named(letter, lambda: _activate(own + fed, activation))

        def mixed(part: str, kept: Value, old: Any, new: Value) -> Value:
            """The old state's term comes first, since the first weight of a sum is exact."""
            if isinstance(old, Value) or old.any():
                term = named(f"{part}_kept", lambda: kept * old)
                return named(part, lambda: term + new)
            return new

        h = state[0]
        if self.kind == "rnn":
            return [gate("h", gated, h)]
        if self.kind == "gru":
            reset, z = gate("r", gated, h), gate("z", gated, h)
            if self.resets_first:
                n = gate("n", others[0], named("r*h", lambda: reset * h))
            else:
                n = gate("n", others[0], h, reset)
            return [mixed("h", z, h, named("h_new", lambda: (1 - z) * n))]
        i, f, g, o = (gate(each, others[0] if each == "g" else gated, h) for each in "ifgo")
        c = mixed("c", f, state[1], named("c_new", lambda: i * g))
        shown = named("c_shown", lambda: _activate(c, others[1]))
        h = named("h", lambda: o * shown)
        return [h if self.projection is None else weigh("w_hr", h, self.projection), c]


@dataclass(frozen=True, eq=False)
class Scan:
    """A cell over an input of shape (1, steps, rows, features). Only readers' graphs hold one.

    Its result has the states after each step, joined along the last axis. Each state starts from
    its `initial` of (rows, size) or, where that is None, from the node's next input.
    """

    cell: Cell
    initial: tuple[np.ndarray | None, ...]

    def starts(self, operands: Sequence[Any]) -> list[Any]:
        """Each state's first value, given the operands after the sequence."""
        rest = iter(operands)
        return [next(rest) if each is None else each for each in self.initial]


def join(parts: Sequence[Value], how: Callable[..., np.ndarray], axis: int = 0) -> Value:
    """`how` is NumPy's stack or concatenate."""
    return follow(parts, how(number(parts), axis))


def pick(x: Any, index: Any) -> Any:
    return x.rearrange(lambda places: places[index]) if isinstance(x, Value) else x[index]


def scan(
    cell: Cell, x: Value, initial: Sequence[Any], backwards: bool = False
) -> tuple[Value, list[Value]]:
    """From (steps, rows, features), each step's h and the last states. None starts at zero.

    A file may spell a constant first state out for all of its batch.
    """
    order = slice(None, None, -1 if backwards else 1)
    steps, rows, _ = x.shape
    starts = [
        np.zeros((rows, size), np.float32)
        if each is None
        else pick(each.reshape((-1, size)), slice(rows))
        for each, size in zip(initial, cell.sizes, strict=True)
    ]
    given = [each.reshape((1, *each.shape)) for each in starts if isinstance(each, Value)]
    op = Scan(cell, tuple(None if isinstance(each, Value) else each for each in starts))
    shape = (1, steps, rows, sum(cell.sizes))
    states = x.builder.add(op, [pick(x, (None, order)), *given], shape)
    parts = slice(cell.sizes[0]), slice(cell.sizes[0], None)
    last = [pick(states, (0, -1, ..., part)) for part in parts[: len(starts)]]
    return pick(states, (0, order, ..., parts[0])), last


def require_batch_first(x: Value, initial: Sequence[Any]) -> None:
    """Readers trace one sample, so a layer that takes the samples for its steps sees one step."""
    if len(x.shape) == 3 and x.shape[0] == 1 < x.shape[1] and Value not in map(type, initial):
        raise Inexpressible(
            "it takes the samples of a batch for its time steps. The data must have the sample as "
            "its first axis: set batch_first=True, or transpose the input in the model"
        )
