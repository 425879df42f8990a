"""Framed neurons that Lava's stock processes are, to the bit, so that a chip needs no microcode.

Each answers a step's input in that step and, but for `StockSigmaDelta`, keeps nothing. None can
clip: a number beyond `low` or `high` is out of range, as a potential beyond 24 bits is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .frame_neurons import FRACTION, Sender
from .imported_neurons import MESSAGE_SHIFT
from .neurons import STATE_LIMIT, State
from .window import Shape

GREATEST_STOCK = (1 << 14) - 1
"""So a number less a knot fits the 16 bits of a LIF's input."""
COMPARED_LIMIT = 1 << 15
MOST_SHIFT = 16
"""So a product whose number is in range fits the 32 bits in which Lava forms it."""


@dataclass(frozen=True, eq=False)
class StockNeuron(Sender):
    """It sends one message, if that is above `threshold` in magnitude."""

    @property
    def threshold(self) -> int:
        return max(self.band // FRACTION - 1, 0)

    @property
    def arithmetic(self) -> tuple[int, int]:
        """A bias for each port, and the test."""
        return self.ports + 1, self.ports - 1

    def problems(self, phased: bool) -> dict[str, object]:
        return super().problems(phased) | {
            "a stock neuron sends one message, and keeps nothing": self.weighted or self.remembers,
            "its numbers exceed 15 bits": self.greatest > GREATEST_STOCK,
            "its dead band is not a whole number": self.band % FRACTION,
        }

    def is_beyond(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        value = self.value(potentials)
        return (value < FRACTION * self.low) | (value > FRACTION * self.high)

    def potentials(
        self, state: State, totals: Sequence[np.ndarray], bias: Sequence[np.ndarray]
    ) -> list[np.ndarray]:
        """One more follows the ports', for the range check to trip over."""
        potentials = super().potentials(state, totals, bias)
        return [*potentials, np.where(self.is_beyond(potentials), STATE_LIMIT, 0)]


@dataclass(frozen=True, eq=False)
class Adder(StockNeuron):
    """Lava's `GradedVec`: sends its input."""

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        return FRACTION * potentials[0]


@dataclass(frozen=True, eq=False)
class Multiplier(StockNeuron):
    """Lava's `ProdNeuron`: sends a b // 2 ** shift. A port that has only a bias is a gain."""

    shift: int

    ports = 2
    variables = ("potential", "factor")

    def problems(self, phased: bool) -> dict[str, object]:
        wide = not 0 <= self.shift <= MOST_SHIFT
        return super().problems(phased) | {"its shift is out of range": wide}

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        return FRACTION * (potentials[0] * potentials[1] // (1 << self.shift))


@dataclass(frozen=True, eq=False)
class Comparator(StockNeuron):
    """Lava's `LIF` with a threshold of 0, which forgets all: spikes if its input is above zero."""

    def problems(self, phased: bool) -> dict[str, object]:
        graded = (self.low, self.high, self.band) != (0, 1, 0)
        return super().problems(phased) | {"its spikes are not binary": graded}

    def is_beyond(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        return abs(potentials[0]) >= COMPARED_LIMIT

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        return np.where(potentials[0] > 0, FRACTION, 0)


@dataclass(frozen=True, eq=False)
class StockSigmaDelta(StockNeuron):
    """Lava's `SigmaDelta`: sends the change of its potential, or of that potential's ReLU.

    A spike holds the change over 2 ** `MESSAGE_SHIFT`, rounded down, and the rest is lost. So what
    its readers hold sinks by half a unit with each spike. Before the first frame it has `reported`
    so much, in spikes that add up to `resting`: see `settling`.
    """

    rectifies: bool
    reported: np.ndarray
    resting: np.ndarray

    @property
    def threshold(self) -> int:
        return (self.band << MESSAGE_SHIFT) // FRACTION

    @property
    def arithmetic(self) -> tuple[int, int]:
        """The sum, the bias, any ReLU, the change, the residue, and the test."""
        return 5 + self.rectifies, 0

    def problems(self, phased: bool) -> dict[str, object]:
        return Sender.problems(self, phased) | {
            "it sends single messages of its changes": self.weighted or not self.remembers,
            "its state exceeds 24 bits": np.abs(self.reported, dtype=float).max() >= STATE_LIMIT,
        }

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        state = super().rest(samples, shape, dtype)
        return {**state, "reported": np.zeros_like(state["sent"])}

    def _risen(self, potential: np.ndarray) -> np.ndarray:
        return (np.maximum(potential, 0) if self.rectifies else potential) - self.reported

    def value(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        return self._risen(potentials[0]) * FRACTION // (1 << MESSAGE_SHIFT)

    def is_beyond(self, potentials: Sequence[np.ndarray]) -> np.ndarray:
        risen = self._risen(potentials[0])
        return (risen < self.low << MESSAGE_SHIFT) | (risen > self.high << MESSAGE_SHIFT)

    def respond(self, state: State, potentials: Sequence[np.ndarray]) -> np.ndarray:
        change = self._risen(potentials[0]) - state["reported"]
        change = np.where(abs(change) >= self.threshold, change, 0)
        state["reported"] = state["reported"] + change
        return change // (1 << MESSAGE_SHIFT)
