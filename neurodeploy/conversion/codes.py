"""Which neuron and which spikes each population gets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from neurodeploy_sim.errors import UnsupportedError
from neurodeploy_sim.graph import Function
from neurodeploy_sim.neurons import IntegrateAndFire

from .plan import Plan, Population
from .settings import Settings

Rule = Literal["if", "imbalanced", "curve", "product", "max-pool", "read-out"]

STOCK_STEPS = 256
"""Beyond this, the stock LIF's range leaves too few bits for the weights; a curve has six more."""

GRADED_LEVELS = 1024
"""Graded spikes give about this many levels over a run: more would only use up the range."""


@dataclass(frozen=True)
class Code:
    """Spikes from `low` to `high`. The largest values should fire at `rate`, and none tops `limit`.

    For a rate r the neuron needs a current of `gain` r + `lift` thresholds a step.
    """

    rule: Rule
    low: int = 0
    high: int = 1
    rate: float = 1.0
    limit: float = 1.0
    gain: float = 1.0
    lift: float = 0.0


def negative_slope(population: Population) -> float | None:
    """The slope below zero, if the population is a leaky ReLU or a signed relay."""
    match population.activation:
        case None if population.kind == "relay":
            return 1.0
        case Function("leaky_relu", (slope,)) if slope.size == 1 and slope.item() > 0:
            return slope.item()
    return None


def _integrate_and_fire(settings: Settings) -> Code:
    if settings.exact:
        return Code("if")
    # Charge is lost at a reset to zero and while refractory, and least so at low rates.
    limit = 1 / (1 + settings.refractory)
    rate = limit * (0.9 if settings.reset == "subtract" and not settings.refractory else 0.4)
    neuron = IntegrateAndFire(
        1.0, settings.reset, decay=settings.decay, refractory=settings.refractory
    )
    currents = np.geomspace(1e-4, 2, 400)
    state = neuron.rest(1, (len(currents), 1, 1), np.float64)
    counts = np.zeros(len(currents))
    for step in range(settings.steps):
        neuron.charge(state, [currents.reshape(-1, 1, 1)], step == 0)
        counts += neuron.fire(state, step + 1).ravel()
    wanted = np.linspace(0.05, 0.6, 12) * rate
    gain, lift = np.polyfit(wanted, np.interp(wanted, counts / settings.steps, currents), 1)
    return Code("if", rate=rate, limit=limit, gain=float(gain), lift=float(lift))


def choose_codes(plan: Plan, settings: Settings) -> dict[str, Code]:
    high = min(max(GRADED_LEVELS // settings.steps, 2), 127) if settings.spikes == "graded" else 1
    stock = _integrate_and_fire(settings)
    fits_stock = settings.steps <= STOCK_STEPS or not settings.exact
    codes: dict[str, Code] = {}
    refused = {}
    for population in plan.populations:
        name, kind = population.name, population.kind
        binary = population.nonnegative and settings.spikes in ("auto", "binary")
        # A phased layer knows its total before it fires, so it never takes a spike back.
        low = 0 if binary or (population.nonnegative and settings.schedule == "phased") else -high
        if kind == "read-out":
            codes[name] = Code("read-out")
        elif kind == "max-pool":
            source = codes[population.connections[0].source]
            codes[name] = Code("max-pool", source.low, source.high, source.rate, source.limit)
        elif low == 0 and high == 1 and population.ceiling and fits_stock:
            codes[name] = stock
        elif settings.method == "spiking-yolo" and high == 1 and negative_slope(population):
            codes[name] = Code("imbalanced", -1)
        else:
            codes[name] = Code("product" if kind == "product" else "curve", low, high, high, high)
        if kind in ("read-out", "max-pool"):
            continue
        if settings.spikes == "binary" and not binary:
            refused[name] = 'its values can be negative: use spikes="auto"'
        elif not settings.exact and codes[name].rule != "if":
            refused[name] = "it is not a ReLU, so it needs reset by subtraction and no leak"
    if refused:
        raise UnsupportedError(refused, "converted with these settings")
    return codes
