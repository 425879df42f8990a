"""The rules of the neurons that only others' networks have. neurons.py gives the conventions.

A rule never branches on its state, so that it can be traced.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import ClassVar, Literal, get_args

import numpy as np

from .formats import DECAY_UNIT, INPUT_GAIN
from .neurons import STATE_LIMIT, IntegrateAndFire, Neuron, State
from .window import Shape, Window

MESSAGE_SHIFT = 6
"""A sigma-delta neuron's state has this many bits more than its spikes."""

STATE_SHIFT = 2 * MESSAGE_SHIFT
"""NetX shifts its bias and threshold by this: its default `spike_exp` and `state_exp`."""

MOST_SPIKES = 127
FINE_DECAY_UNIT = 1 << 22

ResetRule = Literal["zero", "zero-delayed", "subtract", "subtract-immediate", "subtract-early"]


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
    input_gain: ClassVar[int] = INPUT_GAIN
    decay_unit: ClassVar[int] = DECAY_UNIT

    @property
    def losses(self) -> tuple[np.ndarray, np.ndarray]:
        """The shares that the current and the potential lose in a step."""
        return self.current_decay / self.decay_unit, self.decay / self.decay_unit

    @property
    def arithmetic(self) -> tuple[int, int]:
        return 4, 2  # Each stage decays and takes in a value; then the drive, and a comparison.

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        current, potential = state["current"], state["potential"]
        current[...] = current * (1 - self.current_decay / self.decay_unit)
        current += self.input_gain * currents[0]
        potential[...] = potential * (1 - self.decay / self.decay_unit)
        potential += current + self.input_gain * self.drive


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
class GeneralLIF(TwoStage):
    """What the neurons above cannot do. Its leaks have 22 bits, and its input is not shifted.

    Its input is the greatest current in its `window`, times `sign`. It fires strictly above
    `threshold` or, if `most` is over 1, sends the number of whole thresholds up to that. A spike
    makes the potential `reset`, or takes `reset` off, as `rule` says. The potential is then raised
    to `floor`, if the neuron `has_floor`.

    "subtract" and "zero-delayed" act in the next step. "subtract-early" is snnTorch's rule without
    `reset_delay`: it acts at once, and the threshold is doubled while the potential stays above it.
    """

    threshold: np.ndarray
    reset: np.ndarray
    rule: ResetRule
    most: int = 1
    has_floor: bool = False
    floor: np.ndarray = field(default_factory=lambda: np.zeros((1, 1, 1), np.int32))
    window: Window = field(default_factory=Window)
    sign: np.ndarray = field(default_factory=lambda: np.ones((1, 1, 1), np.int32))

    input_gain = 1
    decay_unit = FINE_DECAY_UNIT

    @property
    def spike_range(self) -> tuple[int, int]:
        return 0, self.most

    @property
    def pool(self) -> Window | None:
        return None if self.window == Window() else self.window

    @property
    def arithmetic(self) -> tuple[int, int]:
        # Each further current of the window takes its bias, and a comparison.
        extra = 2 * (prod(self.window.kernel) - 1) + self.has_floor
        return 4 + extra + (self.rule == "subtract-early"), 2

    def problems(self, phased: bool) -> dict[str, object]:
        return {
            f"its reset is {self.rule!r}": self.rule not in get_args(ResetRule),
            "its spikes exceed 8 bits": self.most not in range(1, MOST_SPIKES + 1),
            "its threshold is not positive": self.most != 1 and self.threshold.min() <= 0,
            "its sign is not 1 or -1": (np.abs(self.sign) != 1).any(),
        }

    def rest(self, samples: int, shape: Shape, dtype: type) -> State:
        size = samples, *self.output_shape(shape)
        return {name: np.zeros(size, dtype) for name in (*self.variables, "pending")}

    def pooled(self, current: np.ndarray) -> np.ndarray:
        if self.pool:
            current = reduce(np.maximum, self.window.taps(self.window.pad(current, -STATE_LIMIT)))
        return current * self.sign

    def charge(self, state: State, currents: Sequence[np.ndarray], first: bool) -> None:
        super().charge(state, [self.pooled(currents[0])], first)
        potential, pending = state["potential"], state["pending"]
        if self.rule == "subtract":
            potential -= pending * self.reset
        elif self.rule == "zero-delayed":
            potential[...] = np.where(pending > 0, self.reset, potential)

    def fire(self, state: State, elapsed: int) -> np.ndarray:
        potential, early = state["potential"], self.rule == "subtract-early"
        if self.most > 1:
            spikes = np.clip(np.floor(potential / self.threshold), 0, self.most)
        else:
            spikes = potential > self.threshold * (1 + state["pending"] if early else 1)
        spikes = spikes.astype(potential.dtype)
        if self.rule == "zero":
            potential[...] = np.where(spikes > 0, self.reset, potential)
        elif early or self.rule == "subtract-immediate":
            potential -= spikes * self.reset
        if self.has_floor:
            potential[...] = np.maximum(potential, self.floor)
        state["pending"][...] = potential > self.threshold if early else spikes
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


def input_gain(neuron: Neuron) -> int:
    """What a current of 1 adds to an imported neuron's potential."""
    return neuron.input_gain if isinstance(neuron, TwoStage) else INPUT_GAIN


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


def generalised(neuron: Neuron) -> Neuron:
    """The `GeneralLIF` that does the same in floating point, or else the neuron itself."""
    rule: ResetRule
    match stages := as_two_stages(neuron):
        case CubaLIF():
            rule, reset, most = "zero", stages.reset, 1
        case DelayedResetLIF():
            rule, reset, most = "subtract" if stages.subtracts else "zero-delayed", stages.reset, 1
        case MultiSpikeLIF():
            rule, reset, most = "subtract-immediate", stages.threshold, MOST_SPIKES
        case _:
            return neuron
    finer = FINE_DECAY_UNIT / DECAY_UNIT
    leaks = stages.current_decay * finer, stages.decay * finer
    return GeneralLIF(*leaks, stages.drive, stages.threshold, reset, rule, most)
