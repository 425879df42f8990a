"""The neurons of snnTorch, SpikingJelly and Sinabs, known by their classes' names alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.imported_neurons import MOST_SPIKES, ResetRule
from neurodeploy_sim.core.samples import to_numpy

NEVER_REACHED = 1e4
"""A threshold this high is how users ask for a neuron that does not fire."""


@dataclass(frozen=True)
class Dynamics:
    """One step, with the potential counted from `rest`. Arrays broadcast against the neurons.

        current = alpha current + gain input,  potential = beta potential + current

    `rule`, `reset`, `most` and `floor` are as in `GeneralLIF`. An `inclusive` neuron fires at its
    threshold too. A spike has the value `size`. Without a threshold it sends its potential.
    """

    beta: Any
    threshold: Any
    rule: ResetRule
    reset: Any = 0
    alpha: Any = 0
    gain: Any = 1
    rest: float = 0
    most: int = 1
    floor: Any = None
    size: Any = 1
    inclusive: bool = False

    @property
    def fires(self) -> bool:
        return self.threshold is not None and np.min(self.threshold) < NEVER_REACHED

    @property
    def resets(self) -> bool:
        return self.fires and (self.rule.startswith("zero") or bool(np.any(self.reset)))


def _is(part: Any, *names: str) -> bool:
    return any(each.__name__ in names for each in type(part).__mro__)


def _real(value: Any) -> Any:
    return None if value is None else to_numpy(value).astype(np.float64)


def _snntorch(part: Any) -> Dynamics | None:
    if not _is(part, "Leaky", "Synaptic", "RLeaky", "RSynaptic", "Lapicque"):
        return None
    for option in ("inhibition", "state_quant"):
        if getattr(part, option):
            raise NeuroDeployError(f"its {option} has no equivalent on the chip")
    beta, gain, threshold = _real(part.beta).clip(0, 1), 1, _real(part.threshold)
    if _is(part, "Lapicque"):
        gain = _real(part.time_step) / _real(part.C)
        beta = 1 - gain / _real(part.R)
    # RSynaptic ignores reset_delay, and Leaky's reset to zero never waits.
    at_once = not getattr(part, "reset_delay", True) and not _is(part, "RSynaptic")
    rules: dict[str, tuple[ResetRule, Any]] = {
        "subtract": ("subtract-early" if at_once else "subtract", threshold),
        "zero": ("zero" if at_once or _is(part, "Leaky") else "zero-delayed", 0),
        "none": ("subtract", 0),
    }
    # Its step is chosen when it is made, whatever mechanism it is told of later.
    step = getattr(getattr(part, "state_function", None), "__name__", "")
    made = {"_base_sub": "subtract", "_base_zero": "zero", "_base_int": "none"}
    rule, reset = rules[made.get(step, part.reset_mechanism)]
    alpha, size = _real(getattr(part, "alpha", 0)).clip(0, 1), _real(part.graded_spikes_factor)
    return Dynamics(beta, threshold, rule, reset, alpha, gain, size=size)


def _spikingjelly(part: Any) -> Dynamics | None:
    if _is(part, "ParametricLIFNode"):
        loss = _real(part.w.sigmoid())
    elif _is(part, "LIFNode", "IFNode"):
        loss = 1 / _real(getattr(part, "tau", np.inf))
    else:
        return None
    gain, rest = loss if getattr(part, "decay_input", False) else 1, part.v_reset or 0
    threshold, soft = _real(part.v_threshold) - rest, part.v_reset is None
    rule: ResetRule = "subtract-immediate" if soft else "zero"
    reset = threshold if soft else 0
    return Dynamics(1 - loss, threshold, rule, reset, gain=gain, rest=rest, inclusive=True)


def _sinabs(part: Any) -> Dynamics | None:
    if not _is(part, "LIF"):
        return None
    beta, alpha = _real(part.alpha_mem_calculated), _real(part.alpha_syn_calculated)
    gain = (1 - beta if part.norm_input else 1) * (1 if alpha is None else alpha)
    alpha = 0 if alpha is None else alpha
    if part.spike_fn is None:
        return Dynamics(beta, None, "subtract", 0, alpha, gain)
    single = getattr(part.spike_fn, "__name__", "") == "SingleSpike"
    most = 1 if single else getattr(part.spike_fn, "max_num_spikes_per_bin", None) or MOST_SPIKES
    threshold, floor = _real(part.spike_threshold), _real(part.min_v_mem)
    rule: ResetRule = "zero" if _is(part.reset_fn, "MembraneReset") else "subtract-immediate"
    taken = _real(getattr(part.reset_fn, "subtract_value", 0))
    reset, most = threshold if taken is None else taken, min(most, MOST_SPIKES)
    return Dynamics(beta, threshold, rule, reset, alpha, gain, 0, most, floor, inclusive=True)


def _spikingjelly_steps(part: Any, x: Any, samples: int) -> Any:
    several = getattr(part, "step_mode", "s") == "m" or type(part).__name__.startswith("MultiStep")
    return x if several else x[None]


def _sinabs_steps(part: Any, x: Any, samples: int) -> Any:
    return (x.unflatten(0, (samples, -1)) if _is(part, "SqueezeMixin") else x).transpose(0, 1)


@dataclass(frozen=True)
class Library:
    """`bases` are the classes of its stateful layers, and `known` lists those that are read.

    `by_step` views what a neuron takes or gives as (steps, samples, ...). `potential` and
    `recurrent` name a neuron's attributes.
    """

    name: str
    bases: tuple[str, ...]
    known: str
    read: Callable[[Any], Dynamics | None]
    by_step: Callable[[Any, Any, int], Any]
    potential: str
    recurrent: str = ""

    def dynamics(self, part: Any) -> Dynamics:
        if (found := self.read(part)) is None:
            raise NeuroDeployError(
                f"{type(part).__name__} is not among the {self.name} neurons that are read: "
                f"{self.known}"
            )
        return found


LIBRARIES = {
    "snntorch": Library(
        "snnTorch",
        ("SpikingNeuron", "LeakyParallel", "LeakyConv1d"),
        "Leaky, Synaptic, RLeaky, RSynaptic and Lapicque",
        _snntorch,
        lambda part, x, samples: x[None],
        "mem",
        "recurrent",
    ),
    "spikingjelly": Library(
        "SpikingJelly",
        ("BaseNode", "SimpleBaseNode", "NonSpikingBaseNode", "PSN", "MaskedPSN", "SlidingPSN"),
        "IFNode, LIFNode and ParametricLIFNode",
        _spikingjelly,
        _spikingjelly_steps,
        "v",
    ),
    "sinabs": Library(
        "Sinabs",
        ("StatefulLayer",),
        "IAF, LIF and ExpLeak, with their Squeeze and Recurrent forms",
        _sinabs,
        _sinabs_steps,
        "v_mem",
        "rec_connect",
    ),
}


def library_of(part: Any) -> Library | None:
    """The library that a torch module is a neuron of, if any."""
    for kind in type(part).__mro__:
        library = LIBRARIES.get(kind.__module__.partition(".")[0])
        if library and kind.__name__ in library.bases:
            return library
    return None


def is_spiking_module(model: Any) -> bool:
    return _is(model, "Module") and any(map(library_of, getattr(model, "modules", list)()))
