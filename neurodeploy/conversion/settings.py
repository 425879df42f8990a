"""The choices that a conversion takes, checked once."""

from dataclasses import dataclass
from math import expm1, isfinite
from typing import Literal, get_args

import numpy as np

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.network import Encoding, Schedule
from neurodeploy_sim.neurons import DECAY_UNIT
from neurodeploy_sim.synapses import WEIGHT_BITS

Spikes = Literal["auto", "binary", "signed", "graded"]
Reset = Literal["subtract", "zero"]
Method = Literal["tuned", "quick", "channel-percentile", "layer-percentile", "spiking-yolo"]

MAX_STEPS = 16384
SPARE_STEPS = 64
"""Room for longer runs costs bits of the weights, so by default there is only so much."""


def _make_plain(settings: object) -> None:
    """Settings are stored as JSON, which has no NumPy numbers."""
    for name, value in vars(settings).items():
        if isinstance(value, np.generic):
            object.__setattr__(settings, name, value.item())


@dataclass(frozen=True)
class LIF:
    """A leaky neuron. `tau`, `dt` and `refractory` are times, all in one unit, such as seconds.

    The threshold is 1 in the network's own units. `reset`, if given, replaces the conversion's.
    """

    tau: float
    dt: float
    refractory: float = 0.0
    reset: Reset | None = None

    def __post_init__(self) -> None:
        _make_plain(self)
        if not (self.tau > 0 and 0 < self.dt <= self.tau and 0 <= self.refractory < float("inf")):
            raise NeuroDeployError(
                f"{self} needs 0 < dt <= tau and a refractory time of 0 or more."
            )
        if isfinite(self.tau) and not self.decay:
            raise NeuroDeployError(
                f"tau is {self.tau / self.dt:.0f} steps, but the chip's slowest leak is "
                f"{DECAY_UNIT} steps. Take a longer dt, or no leak."
            )

    @property
    def decay(self) -> int:
        """The chip's 12-bit leak that is nearest to 1 - exp(-dt / tau)."""
        return round(-DECAY_UNIT * expm1(-self.dt / self.tau))

    @property
    def refractory_steps(self) -> int:
        return round(self.refractory / self.dt)


PRESETS = {
    # The least leak that the chip's own LIF can have.
    "loihi": LIF(tau=DECAY_UNIT, dt=1),
    # The neuron of the multi-scale saliency fusion detector, in seconds.
    "saliency-detector": LIF(tau=10e-3, dt=0.01e-3, refractory=1e-3, reset="zero"),
}


def _choose(name: str, value: object, choices: tuple[object, ...]) -> None:
    if not any(value == each and isinstance(value, type(each)) for each in choices):
        raise NeuroDeployError(f"{name} is {value!r}. Choose from {', '.join(map(repr, choices))}.")


def find_neuron(neuron: LIF | str | None) -> LIF | None:
    if neuron is None or isinstance(neuron, LIF):
        return neuron
    _choose("neuron", neuron, tuple(PRESETS))
    return PRESETS[neuron]


@dataclass(frozen=True)
class Settings:
    steps: int
    max_steps: int | None = None
    spikes: Spikes = "auto"
    schedule: Schedule = "streaming"
    reset: Reset = "subtract"
    encoding: Encoding = "direct"
    neuron: LIF | None = None
    method: Method = "tuned"
    weight_bits: int | None = WEIGHT_BITS
    sparsity: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        _make_plain(self)
        kinds = {"spikes": Spikes, "schedule": Schedule, "reset": Reset, "encoding": Encoding}
        for name, kind in {**kinds, "method": Method}.items():
            _choose(name, getattr(self, name), get_args(kind))
        _choose("weight_bits", self.weight_bits, (*range(2, WEIGHT_BITS + 1), None))
        if type(self.steps) is not int or not 1 <= self.steps <= MAX_STEPS:
            raise NeuroDeployError(f'steps is {self.steps!r}. Give 1 to {MAX_STEPS}, or "auto".')
        if type(self.longest_run) is not int or not self.steps <= self.longest_run <= 2 * MAX_STEPS:
            raise NeuroDeployError(
                f"max_steps is {self.max_steps!r}. Give a whole number between steps and "
                f"{2 * MAX_STEPS}."
            )
        if not isinstance(self.sparsity, int | float) or not 0 <= self.sparsity < 1:
            raise NeuroDeployError(f"sparsity is {self.sparsity!r}. Give 0 or more, and below 1.")
        if type(self.seed) is not int or self.seed < 0:
            raise NeuroDeployError(f"seed is {self.seed!r}. Give a whole number of 0 or more.")
        if not self.exact and (self.schedule == "phased" or self.spikes in ("signed", "graded")):
            raise NeuroDeployError(
                "A leak, a refractory period or a reset to zero needs binary spikes and the "
                "streaming schedule."
            )
        if self.refractory >= self.steps:
            raise NeuroDeployError(
                f"The refractory period is {self.refractory} steps, so a neuron could fire only "
                f"once in {self.steps}. Give about {40 * self.refractory} steps."
            )

    @property
    def longest_run(self) -> int:
        return self.max_steps or self.steps + min(self.steps, SPARE_STEPS)

    @property
    def decay(self) -> int:
        return self.neuron.decay if self.neuron else 0

    @property
    def refractory(self) -> int:
        return self.neuron.refractory_steps if self.neuron else 0

    @property
    def exact(self) -> bool:
        """Whether the neurons lose no charge."""
        return self.reset == "subtract" and not self.decay and not self.refractory
