"""Each neuron's rule, in plain NumPy. This is the specification for every back end.

A step is `charge`, then `fire`. State is a dict of int64 arrays (float64 in a floating-point
network) of shape (samples, channels, height, width). Per-channel parameters have shape
(channels, 1, 1). A new neuron is a subclass of `Neuron` and nothing more: it can then be simulated,
saved, run in Lava and priced. A back end may add a faster way to run it, in its own table.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import ClassVar, Literal

import numpy as np

from .errors import NeuroDeployError
from .formats import DECAY_UNIT, INPUT_GAIN, Formats
from .window import Shape, Window

STATE_LIMIT = Formats().state_limit()
"""No chip's potential reaches this magnitude."""

State = dict[str, np.ndarray]

NEURONS: dict[str, type] = {}
"""Every subclass of `Neuron`, by the name under which it is stored."""


@dataclass(frozen=True, eq=False)
class Neuron:
    """What all neurons have in common. The range check applies to each of `variables`."""

    ports: ClassVar[int] = 1
    variables: ClassVar[tuple[str, ...]] = ("potential",)
    spiking: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        NEURONS[cls.__name__] = cls

    @property
    def spike_range(self) -> tuple[int, int]:
        """The least and greatest spike: (0, 1) is binary, (-1, 1) signed, anything wider graded."""
        return 0, 1

    @property
    def pool(self) -> Window | None:
        """The window of input currents that each neuron looks at, if it has more than its own."""
        return None

    @property
    def reset_rule(self) -> str | None:
        """ "subtract" or "zero" for an integrate-and-fire neuron with binary spikes."""
        return None

    @property
    def arithmetic(self) -> tuple[int, int]:
        """The additions (comparisons too) and multiplications of one step, bias included."""
        raise NeuroDeployError(f"{type(self).__name__} states no arithmetic, so it has no price.")

    def problems(self, phased: bool) -> dict[str, object]:
        """What could be wrong with its parameters, and whether it is."""
        return {}

    def misfits(self, shape: Shape) -> dict[str, object]:
        """As `problems`, for those that show against the shape of its input current."""
        allowed = (1, 1, 1), (shape[0], 1, 1), self.output_shape(shape)
        return {
            f"its {name} has shape {value.shape}": value.shape[-3:] not in allowed
            for name, value in vars(self).items()
            if isinstance(value, np.ndarray)
        }

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        """The spikes a step that these constant currents call for, however many and unrounded."""
        raise NeuroDeployError(f"{type(self).__name__} states no steady rate to compare with.")

    @property
    def rate_range(self) -> tuple[float, float]:
        return self.spike_range

    def head_start(self, rate: np.ndarray) -> np.ndarray | None:
        """The fraction of a spike that it starts with at that rate. None if it never rounds."""
        return None

    def output_shape(self, shape: Shape) -> Shape:
        """The shape of the spikes, given that of the input current."""
        return (shape[0], *self.pool.output_size(*shape[1:])) if self.pool else shape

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
    def is_lossless(self) -> bool:
        return self.reset == "subtract" and not self.decay and not self.refractory

    @property
    def reset_rule(self) -> str:
        return self.reset

    @property
    def arithmetic(self) -> tuple[int, int]:
        return 2 + bool(self.refractory), int(bool(self.decay))

    def problems(self, phased: bool) -> dict[str, object]:
        return {
            f"its reset is {self.reset!r}": self.reset not in ("subtract", "zero"),
            "its leak is invalid": not 0 <= self.decay <= DECAY_UNIT or self.refractory < 0,
            "its threshold is negative": self.threshold < 0,
            "a phased layer needs reset by subtraction, with no leak or refractory period": (
                phased and not self.is_lossless
            ),
        }

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return currents[0] / self.threshold

    @property
    def rate_range(self) -> tuple[float, float]:
        return 0, 1 / (1 + self.refractory)

    def head_start(self, rate: np.ndarray) -> np.ndarray:
        # It fires only above its threshold, which half a unit of current allows for.
        return (self.initial % self.threshold - 0.5).clip(0) / self.threshold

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

    arithmetic = 3, 0

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return currents[0] / np.where(currents[0] < 0, self.negative_threshold, self.threshold)

    def head_start(self, rate: np.ndarray) -> np.ndarray:
        return 0.9999 * (rate < 0)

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
    Tracking takes three additions: of what was sent, and a comparison with each limit.
    """

    low: int
    high: int

    @property
    def spike_range(self) -> tuple[int, int]:
        return self.low, self.high

    def problems(self, phased: bool) -> dict[str, object]:
        return {
            "its spikes exceed 8 bits": not -127 <= self.low <= 0 < self.high <= 127,
            "its shift is out of range": not 0 <= getattr(self, "shift", 0) < 63,
        }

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

    @property
    def arithmetic(self) -> tuple[int, int]:
        # Multiples of the elapsed steps are running sums. The slope and each bend multiply.
        return 6 + 4 * len(self.knots), 1 + len(self.knots)

    def problems(self, phased: bool) -> dict[str, object]:
        unlike = self.knots.ndim != 4 or self.knots.shape != self.bends.shape
        return super().problems(phased) | {"its knots and bends differ in shape": unlike}

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        real = currents[0].dtype
        rate = self.level.astype(real) + self.slope.astype(real) * currents[0]
        for knot, bend in zip(self.knots.astype(real), self.bends.astype(real), strict=True):
            rate += bend * np.maximum(currents[0] - knot, 0)
        return rate * 2.0**-self.shift

    def head_start(self, rate: np.ndarray) -> np.ndarray:
        return self.offset * 2.0**-self.shift % 1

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
    arithmetic = 6, 2

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return currents[0] * currents[1] * (self.gain * 2.0 ** -(self.shift + self.preshift))

    def head_start(self, rate: np.ndarray) -> np.ndarray:
        return np.array(0.5)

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

    @property
    def pool(self) -> Window:
        return self.window

    @property
    def arithmetic(self) -> tuple[int, int]:
        return 2 + self.window.kernel[0] * self.window.kernel[1], 0

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return reduce(np.maximum, self.window.taps(self.window.pad(currents[0], -STATE_LIMIT)))

    def target(self, state: State, elapsed: int) -> np.ndarray:
        return self.steady_rate([state["potential"]])


@dataclass(frozen=True, eq=False)
class Readout(Neuron):
    """Does not spike: hands each step's current to the host. It feeds no other layer."""

    spiking = False
    arithmetic = 1, 0

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return currents[0]

    @property
    def spike_range(self) -> tuple[int, int]:
        return -STATE_LIMIT, STATE_LIMIT

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        state["potential"][...] = currents[0]

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        return state["potential"].copy()
