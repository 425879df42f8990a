"""The rules of the neurons that only others' networks have. neurons.py gives the conventions.

A rule never branches on its state, so that it can be traced.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .formats import DECAY_UNIT, INPUT_GAIN
from .neurons import STATE_LIMIT, IntegrateAndFire, Neuron, State
from .window import Shape

MESSAGE_SHIFT = 6
"""A sigma-delta neuron's state has this many bits more than its spikes."""

MOST_SPIKES = 127


@dataclass(frozen=True, eq=False)
class TwoStage(Neuron):
    """A leaky current that feeds a leaky potential. Every parameter may differ by neuron.

    Each step the current loses `current_decay` / 4096 of itself and takes in the input. Then the
    potential loses `decay` / 4096 and takes in the current and `drive`. Integers round towards 0.
    """

    current_decay: np.ndarray
    decay: np.ndarray
    drive: np.ndarray

    variables = ("current", "potential")
    arithmetic = 4, 2  # Each stage decays and takes in a value; then the drive, and a comparison.

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        current, potential = state["current"], state["potential"]
        current[...] = current * (1 - self.current_decay / DECAY_UNIT)
        current += INPUT_GAIN * currents[0]
        potential[...] = potential * (1 - self.decay / DECAY_UNIT)
        potential += current + INPUT_GAIN * self.drive


@dataclass(frozen=True, eq=False)
class CubaLIF(TwoStage):
    """Fires strictly above `threshold`, and goes to `reset`. In integers it is Loihi's LIF.

    As there, an integer potential stops at the ends of its range.
    """

    threshold: np.ndarray
    reset: np.ndarray

    reset_rule = "zero"

    @property
    def is_uniform(self) -> bool:
        """Whether all neurons share their leaks and threshold, and reset to 0, as in Lava's LIF."""
        shared = self.current_decay, self.decay, self.threshold
        return not (any(map(np.ptp, shared)) or self.reset.any() or self.threshold.min() < 0)

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        super().charge(state, currents, first)
        if state["potential"].dtype.kind == "i":
            state["potential"][...] = np.clip(state["potential"], 1 - STATE_LIMIT, STATE_LIMIT - 1)

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        fired = state["potential"] > INPUT_GAIN * self.threshold
        state["potential"][...] = np.where(fired, INPUT_GAIN * self.reset, state["potential"])
        return fired.astype(np.int8)


@dataclass(frozen=True, eq=False)
class DelayedResetLIF(TwoStage):
    """Fires strictly above `threshold`, and resets in the next step, as snnTorch's neurons do.

    That step's potential, after its leak and its input, loses `reset` if the neuron `subtracts`,
    and else becomes `reset`.
    """

    threshold: np.ndarray
    reset: np.ndarray
    subtracts: bool

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        return {**super().rest(samples, shape, dtype), "fired": np.zeros((samples, *shape), dtype)}

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        super().charge(state, currents, first)
        potential, reset = state["potential"], INPUT_GAIN * self.reset
        after = potential - reset if self.subtracts else reset
        potential[...] = np.where(state["fired"] > 0, after, potential)

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        fired = state["potential"] > INPUT_GAIN * self.threshold
        state["fired"][...] = fired
        return fired.astype(np.int8)


@dataclass(frozen=True, eq=False)
class MultiSpikeLIF(TwoStage):
    """Sends the number of whole thresholds in its potential, and takes them off at once."""

    threshold: np.ndarray

    @property
    def spike_range(self) -> tuple[int, int]:
        return 0, MOST_SPIKES

    def problems(self, phased: bool) -> dict[str, object]:
        return {"its threshold is not positive": self.threshold.min() <= 0}

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        potential, threshold = state["potential"], INPUT_GAIN * self.threshold
        spikes = np.clip(np.floor(potential / threshold), 0, MOST_SPIKES)
        potential[...] = potential - spikes * threshold
        return spikes.astype(np.int8)


@dataclass(frozen=True, eq=False)
class LeakyIntegrator(TwoStage):
    """Has no threshold: in every step it sends its potential plus `offset`, as a graded spike."""

    offset: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.int32), kw_only=True)

    @property
    def spike_range(self) -> tuple[int, int]:
        peak = STATE_LIMIT // INPUT_GAIN + int(np.abs(self.offset).max())
        return -peak, peak

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        return (state["potential"] / INPUT_GAIN).astype(state["potential"].dtype) + self.offset


@dataclass(frozen=True, eq=False)
class Sigma(Neuron):
    """Sends the sum of its input so far. It ends a sigma-delta network."""

    arithmetic = 1, 0

    @property
    def spike_range(self) -> tuple[int, int]:
        return -STATE_LIMIT, STATE_LIMIT

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        return state["potential"].copy()


@dataclass(frozen=True, eq=False)
class Delta(Neuron):
    """Sends how far its input is from what it has reported, once that reaches `threshold`.

    It exists in integers only. A spike of `bits` bits and a sign holds the change over 64, rounded
    down. `load` is the change, scaled so that the range check finds one that needs more bits.
    """

    threshold: int | np.ndarray
    bits: int

    variables = ("potential", "reported", "load")
    arithmetic = 5, 0  # Input, offset, ReLU, the change, and a comparison.

    @property
    def spike_range(self) -> tuple[int, int]:
        return -(1 << self.bits), 1 << self.bits

    def activation(self, state: State) -> np.ndarray:
        return state["potential"]

    def take_in(self, state: State, current: np.ndarray) -> None:
        state["potential"][...] = current

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        self.take_in(state, currents[0])
        change = self.activation(state) - state["reported"]
        state["load"][...] = change * (STATE_LIMIT >> MESSAGE_SHIFT >> self.bits)

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        change = self.activation(state) - state["reported"]
        change = np.where(np.abs(change) >= self.threshold, change, 0)
        state["reported"] += change
        return change // (1 << MESSAGE_SHIFT)


@dataclass(frozen=True, eq=False)
class SigmaDelta(Delta):
    """Sums its input, adds `offset`, and sends the changes of the ReLU of that."""

    offset: np.ndarray

    def activation(self, state: State) -> np.ndarray:
        return np.maximum(state["potential"] + self.offset, 0)

    def take_in(self, state: State, current: np.ndarray) -> None:
        state["potential"] += current


def as_two_stages(neuron: Neuron) -> TwoStage | None:
    """The two-stage neuron that does the same in floating point, if there is one."""
    if not isinstance(neuron, IntegrateAndFire):
        return neuron if isinstance(neuron, TwoStage) else None
    if neuron.refractory or neuron.initial.any():
        return None
    whole, decay, zero, threshold = (
        np.full((1, 1, 1), each, np.float64)
        for each in (DECAY_UNIT, neuron.decay, 0, neuron.threshold)
    )
    if neuron.reset == "subtract":
        return DelayedResetLIF(whole, decay, zero, threshold, threshold, subtracts=True)
    return CubaLIF(whole, decay, zero, threshold, zero)
