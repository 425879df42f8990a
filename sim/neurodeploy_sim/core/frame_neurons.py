"""Neurons that send one whole number in each frame, in plain NumPy, for every back end to follow.

The number goes as one graded message, or as weighted spikes: its signed binary digits, one a step,
the greatest first. All layers' last digits meet in a frame's last step, so a receiver need only
double what it has taken in before each step: see `take_in`. It then has the weighted sum of its
sources' numbers, and `respond` gives its own. A still sample is one frame.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from .neurons import STATE_LIMIT, Neuron, State
from .window import Shape, Window

FRACTION = 16
"""A neuron works out its value in sixteenths of the unit that it sends."""

SLOPE_UNIT = 1 << 24
"""A potential has 24 bits, so its product with any 32-bit slope is left with 32."""

GREATEST_NUMBER = (1 << 15) - 1


def take_in(total: np.ndarray, current: np.ndarray) -> np.ndarray:
    return 2 * total + current


def weighted_spike(number: np.ndarray, place: int) -> np.ndarray:
    """The digit of weight 2 ** place in the non-adjacent form, which has the fewest spikes.

    It is what a neuron fires if, from the top place down, it sends +1 or -1 whenever more than two
    thirds of the place's weight is left to send.
    """
    return (3 * number >> place + 1 & 1) - (number >> place + 1 & 1)


def spikes_in(number: np.ndarray) -> np.ndarray:
    """How many weighted spikes a number takes."""
    return np.bitwise_count((3 * number ^ number) >> 1)


def number_for(due: np.ndarray, weighted: bool, band: int) -> np.ndarray:
    """What is sent of an amount d that is due, in sixteenths: nothing if |d| is less than `band`.

    Else a message is d // 16. Weighted spikes are the digits of d / 16 down to the unit, which
    leave less than two thirds of one.
    """
    due = np.where(abs(due) >= band, due, 0) if band else due
    return 3 * due // (2 * FRACTION) - due // (2 * FRACTION) if weighted else due // FRACTION


def greatest_in(steps: int) -> int:
    """The greatest number that weighted spikes send in so many steps."""
    return (2 << steps) // 3


@dataclass(frozen=True, eq=False)
class FrameNeuron(Neuron):
    """One that `remembers` is a sigma-delta neuron: it sums its input over the frames."""

    remembers: bool

    @property
    def steps(self) -> int:
        """In how many of a frame's last steps it may fire."""
        return 1

    @property
    def greatest(self) -> int:
        """No number that it sends has a greater magnitude."""
        return STATE_LIMIT

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        sent = np.zeros((samples, *self.output_shape(shape)), np.int64)
        return {**super().rest(samples, shape, dtype), "sent": sent}

    def potentials(
        self, state: State, totals: Sequence[np.ndarray], bias: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """From each port's total of one frame. The range check applies to these."""
        for name, total in zip(self.variables, totals, strict=True):
            state[name] = state[name] + total if self.remembers else total
        return [state[name] + each for name, each in zip(self.variables, bias, strict=True)]

    def respond(self, state: State, potentials: Sequence[np.ndarray]) -> np.ndarray:
        """The frame's number. `state["sent"]` becomes the value that its receivers then hold."""
        raise NotImplementedError

    def emit(self, number: np.ndarray, left: int) -> np.ndarray:
        """What it sends with so many of the frame's steps `left` after this one."""
        return number * (left == 0)


@dataclass(frozen=True, eq=False)
class Total(FrameNeuron):
    """Does not spike: hands its potential to the host in a frame's last step."""

    spiking = False

    @property
    def arithmetic(self) -> tuple[int, int]:
        return 1 + self.remembers, 0

    @property
    def spike_range(self) -> tuple[int, int]:
        return -STATE_LIMIT, STATE_LIMIT

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        return currents[0]

    def respond(self, state: State, potentials: Sequence[np.ndarray]) -> np.ndarray:
        state["sent"] = potentials[0]
        return potentials[0]


@dataclass(frozen=True, eq=False)
class Sender(FrameNeuron):
    """Sends its `value` y, held between `low` and `high` units, or what that has changed by."""

    weighted: bool
    low: int
    high: int
    band: int

    @property
    def greatest(self) -> int:
        return self.high - self.low if self.remembers else max(self.high, -self.low)

    @property
    def steps(self) -> int:
        return (3 * self.greatest).bit_length() - 1 if self.weighted else 1

    @property
    def spike_range(self) -> tuple[int, int]:
        if self.weighted:
            return -1, 1
        return (-self.greatest, self.greatest) if self.remembers else (self.low, self.high)

    @property
    def rate_range(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def arithmetic(self) -> tuple[int, int]:
        """Of one frame: the biases, the value, two limits, the band, and a test in each step."""
        adds, multiplies = self.value_arithmetic
        memory = (self.ports + 2) * self.remembers
        sending = bool(self.band) + (1 + self.steps) * self.weighted
        return self.ports + adds + 2 + sending + memory, multiplies

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        raise NotImplementedError

    def problems(self, phased: bool) -> dict[str, object]:
        fits = self.low <= 0 < self.high and self.greatest <= GREATEST_NUMBER
        return {
            "its numbers exceed 16 bits": not fits,
            "its dead band is out of range": not 0 <= self.band <= FRACTION * GREATEST_NUMBER,
        }

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        raise NotImplementedError

    def steady_rate(self, currents: Sequence[np.ndarray]) -> np.ndarray:
        """A message is rounded down, which takes half a unit off on average."""
        value = self.value([np.rint(each).astype(np.int64) for each in currents]) / FRACTION
        value -= 0 if self.weighted or self.pool else 0.5
        return value if self.low else np.maximum(value, 0)

    def respond(self, state: State, potentials: Sequence[np.ndarray]) -> np.ndarray:
        due = np.clip(self.value(potentials), FRACTION * self.low, FRACTION * self.high)
        due = due - FRACTION * state["sent"] if self.remembers else due
        number = number_for(due, self.weighted, self.band)
        state["sent"] = state["sent"] + number if self.remembers else number
        return number

    def emit(self, number: np.ndarray, left: int) -> np.ndarray:
        if self.weighted:
            return weighted_spike(number, left).astype(np.int8)
        return super().emit(number, left).astype(np.int16)


@dataclass(frozen=True, eq=False)
class Piecewise(Sender):
    """Any activation, or a relay: y = slopes[i] v // 2 ** 24 + offsets[i].

    The potential v has reached i of the rising `knots`. All three have a first axis for the knots
    or pieces. A slope that is a power of two is a shift, and takes no multiplication.
    """

    knots: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        slopes = np.abs(self.slopes.astype(np.int64))
        search = len(self.knots).bit_length()
        return search + bool(self.offsets.any()), int((slopes & slopes - 1).any())

    def problems(self, phased: bool) -> dict[str, object]:
        parts = self.knots, self.slopes, self.offsets
        alike = {each.ndim for each in parts} == {4} and self.slopes.shape == self.offsets.shape
        fits = alike and len(self.slopes) == len(self.knots) + 1
        return super().problems(phased) | {
            "its knots and pieces differ in shape": not fits,
            "its pieces exceed 32 bits": {each.dtype.name for each in parts} != {"int32"}
            or np.abs(self.offsets, dtype=np.int64).max(initial=0) >= 1 << 30,
        }

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        (potential,), slope, offset = potentials, self.slopes[0], self.offsets[0]
        for knot, *piece in zip(self.knots, self.slopes[1:], self.offsets[1:], strict=True):
            slope = np.where(potential >= knot, piece[0], slope)
            offset = np.where(potential >= knot, piece[1], offset)
        return slope * potential // SLOPE_UNIT + offset


@dataclass(frozen=True, eq=False)
class Gate(Sender):
    """The product of two ports: y = (a b // 2 ** preshift) gain // 2 ** shift + offset."""

    preshift: int
    shift: int
    gain: np.ndarray
    offset: np.ndarray

    ports = 2
    variables = ("potential", "factor")

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        gain = np.abs(self.gain.astype(np.int64))
        return int(self.offset.any()), 1 + int((gain & gain - 1).any())

    def problems(self, phased: bool) -> dict[str, object]:
        # Two 23-bit potentials, less the preshift, times the gain must stay within 63 bits.
        wide = not (0 <= self.preshift < 32 and 0 <= self.shift < 63)
        wide = wide or np.abs(self.gain).max() >= 1 << min(16 + self.preshift, 31)
        return super().problems(phased) | {"its product could exceed 64 bits": wide}

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        product = potentials[0] * potentials[1] // (1 << self.preshift)
        return product * self.gain // (1 << self.shift) + self.offset


@dataclass(frozen=True, eq=False)
class Maximum(Sender):
    """The greatest potential in its window, in whole units."""

    window: Window

    @property
    def pool(self) -> Window:
        return self.window

    @property
    def value_arithmetic(self) -> tuple[int, int]:
        return self.window.kernel[0] * self.window.kernel[1] - 1, 0

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        taps = self.window.taps(self.window.pad(potentials[0], -STATE_LIMIT))
        return FRACTION * reduce(np.maximum, taps)
