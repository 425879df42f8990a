"""Each neuron's rule, in plain NumPy. This is the specification for every back end.

A step is `charge`, then `fire`. State is a dict of int64 arrays (float64 in a floating-point
network) of shape (samples, channels, height, width). Per-channel parameters have shape
(channels, 1, 1). Lava bundles carry this file, so it imports only `window` and runs on Python 3.10.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import ClassVar, Literal

import numpy as np

from .window import Shape, Window

STATE_LIMIT = 1 << 23
"""A potential is a signed 24-bit integer: its magnitude must stay below this."""

INPUT_GAIN = 1 << 6
"""Loihi's LIF shifts its input left by six bits, which leaves room for the leak's fractions."""

DECAY_UNIT = 1 << 12
"""A decay is a 12-bit fraction."""

State = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Neuron:
    """What all neurons have in common. The range check applies to each of `variables`."""

    ports: ClassVar[int] = 1
    variables: ClassVar[tuple[str, ...]] = ("potential",)

    @property
    def spike_range(self) -> tuple[int, int]:
        """The least and greatest spike: (0, 1) is binary, (-1, 1) signed, anything wider graded."""
        return 0, 1

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of the spikes, given that of the input current."""
        return shape

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        """The state before the first step. `shape` is that of the input current."""
        return {name: np.zeros((samples, *shape), dtype) for name in self.variables}

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        """Take in one step's current, one array a port. `first` marks the sample's first step."""
        state["potential"] += currents[0]

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        """Return this step's spikes. `elapsed` counts the steps of input so far, from 1."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class IntegrateAndFire(Neuron):
    """Fires when its potential is strictly above `threshold`; Loihi's LIF when `decay` is not 0.

    Each step the potential loses `decay` / 4096 of itself, rounded towards zero, and then takes
    in the current. `initial` is extra current in the first step. A subtractive reset lands in the
    next step, after the leak, as feedback through a synapse does. For `refractory` steps after a
    spike the neuron ignores its input and cannot fire.

    To subtract, Loihi's LIF keeps the potential in its current and compares its voltage, which
    cannot forget more than 4095 / 4096 a step. What is left is the `residue`, in integers only.
    """

    threshold: float
    reset: Literal["subtract", "zero"] = "subtract"
    initial: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.int32))
    decay: float = 0
    refractory: int = 0

    variables = ("potential", "fired", "asleep")

    @property
    def has_residue(self) -> bool:
        return self.reset == "subtract" and self.decay > 0 and not self.refractory

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        state = super().rest(samples, shape, dtype)
        if self.has_residue and np.issubdtype(dtype, np.integer):
            state["residue"] = np.zeros_like(state["potential"])
        return state

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        potential = state["potential"]
        if self.decay:
            # Exact in float64; storing it in an integer array rounds towards zero.
            potential[...] = potential * (1 - self.decay / DECAY_UNIT)
        current = currents[0] + self.initial if first else currents[0]
        potential += INPUT_GAIN * current * (state["asleep"] == 0)
        if self.reset == "subtract":
            potential -= INPUT_GAIN * self.threshold * state["fired"]

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        voltage = state["potential"] + state.get("residue", 0)
        fired = (voltage > INPUT_GAIN * self.threshold) & (state["asleep"] == 0)
        if "residue" in state:
            state["residue"][...] = np.where(fired, 0, voltage / DECAY_UNIT)
        state["fired"][...] = fired
        state["asleep"][...] = np.where(fired, self.refractory, np.maximum(state["asleep"] - 1, 0))
        if self.reset == "zero":
            state["potential"][fired] = 0
        return fired.astype(np.int8)


@dataclass(frozen=True, eq=False)
class ImbalancedIF(Neuron):
    """Spiking-YOLO's leaky ReLU: +1 at `threshold` or above, -1 at `-negative_threshold` or below.

    Either spike takes its own threshold off the potential.
    """

    threshold: float
    negative_threshold: float

    @property
    def spike_range(self) -> tuple[int, int]:
        return -1, 1

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        up = state["potential"] >= self.threshold
        down = state["potential"] <= -self.negative_threshold
        state["potential"] += self.negative_threshold * down - self.threshold * up
        return up.astype(np.int8) - down


@dataclass(frozen=True, eq=False)
class Tracker(Neuron):
    """Fires whatever brings its net spike count closest to a target, within `low` and `high`.

    The potential is the total input and is never reset. With `low` below zero the neuron can
    take back a spike that later input shows to be wrong. Both limits lie within -127 and 127.
    """

    low: int
    high: int

    @property
    def spike_range(self) -> tuple[int, int]:
        return self.low, self.high

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        sent = np.zeros((samples, *self.output_shape(shape)), np.int64)
        return {**super().rest(samples, shape, dtype), "sent": sent}

    def target(self, state: State, elapsed: int) -> np.ndarray:
        raise NotImplementedError

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        spikes = np.clip(self.target(state, elapsed) - state["sent"], self.low, self.high)
        state["sent"] += spikes.astype(np.int64)
        return spikes.astype(np.int8)


@dataclass(frozen=True, eq=False)
class Curve(Tracker):
    """Tracks a piecewise linear function of its mean input: any activation, or a plain relay.

    With total input v after t steps, the target is

        (offset + level t + slope v + sum over k of bends[k] max(v - knots[k] t, 0)) // 2 ** shift

    which is t f(v / t) without a division. `knots` and `bends` have shape (k, channels, 1, 1).
    Integer parameters fit 32 bits, and the sum is formed in 64.
    """

    shift: int
    offset: np.ndarray
    level: np.ndarray
    slope: np.ndarray
    knots: np.ndarray
    bends: np.ndarray

    def target(self, state: State, elapsed: int) -> np.ndarray:
        total, steps = state["potential"], np.int64(1) * elapsed
        value = self.offset + self.level * steps + self.slope * total
        for knot, bend in zip(self.knots, self.bends, strict=True):
            value += bend * np.maximum(total - knot * steps, 0)
        return value // (1 << self.shift)


@dataclass(frozen=True, eq=False)
class Product(Tracker):
    """Tracks the product of its two ports' mean inputs.

    With totals a and b after t steps the target is (a b // 2 ** preshift) (gain // t) / 2 ** shift,
    rounded half up. `gain` is a per-channel integer below 2 ** 31, and `preshift` keeps the whole
    within 64 bits.
    """

    preshift: int
    shift: int
    gain: np.ndarray

    ports = 2
    variables = ("potential", "factor")

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        state["potential"] += currents[0]
        state["factor"] += currents[1]

    def target(self, state: State, elapsed: int) -> np.ndarray:
        product = state["potential"] * state["factor"] // (1 << self.preshift)
        return (product * (self.gain // elapsed) + (1 << self.shift >> 1)) // (1 << self.shift)


@dataclass(frozen=True, eq=False)
class MaxPool(Tracker):
    """Tracks the greatest total input in its window: the maximum of rates, not of spikes."""

    window: Window

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *self.window.output_size(*shape[1:]))

    def target(self, state: State, elapsed: int) -> np.ndarray:
        padded = self.window.pad(state["potential"], -STATE_LIMIT)
        return reduce(np.maximum, self.window.taps(padded))


@dataclass(frozen=True, eq=False)
class Readout(Neuron):
    """Does not spike: hands each step's current to the host. It feeds no other layer."""

    @property
    def spike_range(self) -> tuple[int, int]:
        return -STATE_LIMIT, STATE_LIMIT

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        state["potential"][...] = currents[0]

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        return state["potential"].copy()
