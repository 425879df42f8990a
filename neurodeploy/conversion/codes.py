"""Which neuron and which spikes each population gets."""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, sqrt
from typing import Any, Literal

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.graph import Function
from neurodeploy_sim.core.neurons import IntegrateAndFire

from .lowering.lower import Pools
from .lowering.model import LoweredModel, Population
from .settings import Reset, Settings, matches

Rule = Literal[
    "if", "imbalanced", "curve", "product", "collective", "max-pool", "read-out", "sigma-delta"
]

STOCK_STEPS = 256
"""Beyond this, the stock LIF's range leaves too few bits for the weights; a curve has six more."""

STOCK_POOL_MACS = 100_000_000
"""A larger model's rate code has no accuracy to spare for max-pools that are built of ReLUs."""

LOWEST_RATE = 0.04
"""Below this, the mean current that 8-bit weights deliver is too few units for a precise bias."""

GRADED_LEVELS = 1024
"""Graded spikes give about this many levels over a run: more would only use up the range."""


@dataclass(frozen=True)
class Code:
    """Spikes from `low` to `high`. The largest values should fire at `rate`, and none tops `limit`.

    For a rate r the neuron needs a current of `gain` r + `lift` thresholds a step. A framed layer
    has a `form` instead, and the signs of `low` and `high` alone matter.
    """

    rule: Rule
    low: int = 0
    high: int = 1
    rate: float = 1.0
    limit: float = 1.0
    gain: float = 1.0
    lift: float = 0.0
    centred: bool = False
    weight_bits: int | None = None
    sparsity: float = 0.0
    form: Literal["weighted", "message"] | None = None
    tolerance: float | None = None


def negative_slope(population: Population) -> float | None:
    """The slope below zero, if the population is a leaky ReLU or a signed relay."""
    match population.activation:
        case None if population.kind == "relay":
            return 1.0
        case Function("leaky_relu", (slope,)) if slope.size == 1 and slope.item() > 0:
            return slope.item()
    return None


def _is_relu_or_relay(population: Population) -> bool:
    relays = population.kind == "relay" and not population.activation
    return relays or (population.kind == "activation" and population.ceiling == inf)


def _lossy_rate(settings: Settings, depth: float) -> float:
    """The top rate of a layer that lies this share of the way through the network.

    A reset to zero loses what lay above the threshold, which is less at low rates, and where the
    spikes that arrive stand for less than those that leave. So rates fall from layer to layer, and
    further with more steps, though not to where a leak takes all.
    """
    limit = 1 / (1 + settings.refractory)
    if settings.reset == "subtract":
        return limit * (0.4 if settings.refractory else 0.9)
    falling = limit * max(0.7 / sqrt(settings.steps * limit), LOWEST_RATE) ** depth
    return min(max(falling, 5 * settings.decay / DECAY_UNIT), 0.4 * limit)


@lru_cache(4)
def _response(
    reset: Reset, decay: int, refractory: int, steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """A neuron's rates for rising, steady currents in thresholds a step; and those currents."""
    neuron = IntegrateAndFire(1.0, reset, decay=decay, refractory=refractory)
    currents = np.geomspace(1e-4, 2, 400)
    state = neuron.rest(1, (len(currents), 1, 1), np.float64)
    counts = np.zeros(len(currents))
    for step in range(steps):
        neuron.charge(state, [currents.reshape(-1, 1, 1)], step == 0)
        counts += neuron.fire(state, step + 1).ravel()
    return counts / steps, currents


def _integrate_and_fire(settings: Settings, depth: float) -> Code:
    if settings.exact:
        return Code("if")
    rate = _lossy_rate(settings, depth)
    wanted = np.linspace(0.05, 0.6, 12) * rate
    response = _response(settings.reset, settings.decay, settings.refractory, settings.steps)
    gain, lift = map(float, np.polyfit(wanted, np.interp(wanted, *response), 1))
    return Code("if", rate=rate, limit=1 / (1 + settings.refractory), gain=gain, lift=lift)


def _depths(lowered: LoweredModel) -> dict[str, float]:
    """How far each population lies along the longest chain of firing layers, up to 1."""
    depths: dict[str, int] = {}
    for each in lowered.populations:
        before = max(depths.get(connection.source, 0) for connection in each.connections)
        depths[each.name] = before + (each.kind not in ("max-pool", "read-out"))
    return {name: depth / max(*depths.values(), 1) for name, depth in depths.items()}


def _code(population: Population, settings: Settings, depth: float) -> Code:
    """`settings` are the population's own."""
    form: Any = (
        ("weighted" if settings.spikes == "weighted" else "message") if settings.framed else None
    )
    if population.kind == "read-out":
        return Code("read-out", form=form)
    if settings.remembers and settings.stock:
        return Code("sigma-delta", population.nonnegative - 1, form=form)
    if form:
        rule: Rule = "product" if population.kind == "product" else "curve"
        rule = "collective" if population.collective else rule
        # Of stock neurons, these two would need one more to take a centre off.
        bare = rule == "product" or (population.activation and population.ceiling == inf)
        centred = settings.centre and not (settings.stock and bare)
        return Code(rule, population.nonnegative - 1, centred=centred, form=form)
    high = min(max(GRADED_LEVELS // settings.steps, 2), 127) if settings.spikes == "graded" else 1
    # A phased layer knows its total before it fires, so it never takes a spike back.
    upwards = settings.spikes in ("auto", "binary") or settings.schedule == "phased"
    low = 0 if population.nonnegative and upwards else -high
    short = settings.steps <= STOCK_STEPS and settings.longest_run <= 8 * STOCK_STEPS
    fits_stock = short or settings.stock or not settings.exact
    if low == 0 and high == 1 and population.ceiling and fits_stock:
        return _integrate_and_fire(settings, depth)
    if settings.recipe.spiking_yolo and high == 1 and negative_slope(population):
        return Code("imbalanced", -1)
    if population.kind == "product":
        return Code("product", low, high, high, high)
    centred = settings.centre and settings.recipe.centres and not population.nonnegative
    return Code("curve", low, high, high, high, centred=centred and high == 1)


def for_collectives(settings: Settings, layers: list[str], programmable: bool = True) -> Settings:
    """A model with these norms, softmaxes or matrix products gets weighted spikes by default."""
    subject = f"The model has norms or attention, such as '{layers[0]}'"
    if settings.stock or not programmable:
        remedy = "Leave stock out" if settings.stock else "Take a chip that can be programmed"
        raise NeuroDeployError(f"{subject}, which need microcode. {remedy}.")
    if settings.spikes not in ("auto", "weighted", "one-message"):
        raise NeuroDeployError(
            f'{subject}, which spikes="{settings.spikes}" cannot compute. Use "weighted" or '
            '"one-message".'
        )
    try:
        return replace(settings, spikes="weighted") if settings.spikes == "auto" else settings
    except NeuroDeployError as error:
        raise NeuroDeployError(f"{subject}, which no rate code can compute: {error}") from None


def pools_for(settings: Settings, macs: int) -> Pools:
    """Max-pools are built of ReLUs where that spares them microcode and costs little."""
    if settings.stock is not None:
        return "all" if settings.stock else "none"
    plain = settings.exact and settings.schedule == "streaming" and settings.recipe.centres
    binary = settings.spikes in ("auto", "binary")
    return "rectified" if plain and binary and macs <= STOCK_POOL_MACS else "none"


def choose_codes(lowered: LoweredModel, settings: Settings) -> dict[str, Code]:
    names = [each.name for each in lowered.populations]
    for pattern in settings.layers:
        if not any(matches(name, pattern) for name in names):
            raise NeuroDeployError(
                f"layers has '{pattern}', which matches no layer. `inspect` lists their names; "
                f"the first is '{names[0]}'."
            )
    depths = _depths(lowered)
    codes: dict[str, Code] = {}
    refused = {}
    for population in lowered.populations:
        name, own = population.name, settings.of_layer(population.name)
        if population.kind == "max-pool":
            codes[name] = replace(codes[population.connections[0].source], rule="max-pool")
            continue
        code = _code(population, own, depths[name])
        bits = own.weight_bits and min(own.weight_bits, settings.formats.weight_bits)
        tolerance = own.aim if own.framed else own.tolerance
        codes[name] = replace(code, weight_bits=bits, sparsity=own.sparsity, tolerance=tolerance)
        if code.rule == "read-out":
            continue
        if settings.stock and not settings.framed and code.rule != "if":
            refused[name] = 'no stock neuron sends its values as a rate: use spikes="one-message"'
        elif code.rule == "sigma-delta" and not _is_relu_or_relay(population):
            refused[name] = "Lava's SigmaDelta has no activation but ReLU: leave out stock"
        elif own.spikes == "binary" and not population.nonnegative:
            refused[name] = 'its values can be negative: use spikes="auto"'
        elif not settings.exact and code.rule != "if":
            refused[name] = "it is not a ReLU, so it needs reset by subtraction and no leak"
    if refused:
        raise UnsupportedError(refused, "converted with these settings")
    return codes
