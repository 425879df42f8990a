"""Lets a channel's spikes count from a value other than zero: its centre.

A channel whose values lie far off zero would spend its spikes, and its potential's range, on a
constant. And a leaky ReLU hardly uses the negative half of a signed code, so that its many small
values are rounded to no spike at all. Counting from the middle halves the step, and keeps such
neurons firing, so that their rounding errors average out over time. That costs spikes.
Where a neuron sends one number, it counts from where most values lie, since a zero takes no spike.
Readers get the centre as bias.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import inf

import numpy as np
import torch

from neurodeploy_sim.core.samples import Batch

from ..codes import Code
from ..lowering.linear import per_channel
from ..lowering.model import LoweredModel, Population
from ..lowering.rates import RateModel, Values, deliver
from .statistics import Extent, Survey

Shifts = dict[str, np.ndarray]
"""For some populations, one value a channel."""

MODE_VALUES = 16
"""So many places of each sample are looked at."""
REACH = 8
"""Values beyond this many deviations from the mean do not move the middle."""


def _middle(extent: Extent) -> torch.Tensor:
    low = extent.lowest.maximum(extent.mean - REACH * extent.spread)
    return (low + extent.highest.minimum(extent.mean + REACH * extent.spread)) / 2


def _if_far(extent: Extent) -> torch.Tensor:
    return _middle(extent) * (extent.clearance != 0)


@torch.no_grad()
def find_modes(model: RateModel, batches: Iterable[Batch]) -> Values:
    """For each channel, the one of its quantiles from which its values take the fewest digits."""
    rng, parts = np.random.default_rng(0), defaultdict(list)
    for batch in batches:
        for name, value in model(batch).items():
            rows = value.movedim(1, -1).flatten(0, 2)
            chosen = rng.permutation(len(rows))[: MODE_VALUES * len(value)]
            parts[name].append(rows[torch.tensor(chosen, device=rows.device)])
    modes = {}
    for name, each in parts.items():
        values = torch.cat(each)[: 128 * MODE_VALUES]
        places = (torch.arange(1, 16, device=values.device) * (len(values) - 1)) // 16
        candidates = torch.cat([0 * values[:1], values.sort(dim=0).values[places]])
        unit = 0.1 * values.std(dim=0, correction=0) + 1e-30
        digits = torch.stack([((values - x).abs() + unit).log2().mean(0) for x in candidates])
        digits[0] -= 0.1  # Zero spares the neuron an offset.
        modes[name] = candidates.gather(0, digits.argmin(dim=0, keepdim=True))[0]
    for name, pools in reversed(model.lowered.only_pooled.items()):
        modes[name] = modes[pools[0]]
    return modes


def _shifts(population: Population, found: Survey, code: Code) -> tuple[torch.Tensor, torch.Tensor]:
    """What to take off the population's current, and off its value."""
    current, value = found.currents[0], found.value
    if code.low == 0 and population.ceiling:
        # An IF neuron's rate is its current, so the two move together.
        floor = current.clearance.clamp(min=0)
        floor = floor * (floor < 0.9 * (population.ceiling or inf))
        return floor, floor
    if code.low == 0:
        return _if_far(current), value.clearance
    return _if_far(current), _middle(value) if code.centred else _if_far(value)


def choose_centres(
    lowered: LoweredModel, surveys: Mapping[str, Survey], codes: Mapping[str, Code], modes: Values
) -> tuple[Shifts, Shifts]:
    """The populations' origins and centres, where they are not zero."""
    origins, centres = {}, {}
    from_zero = {name for name, _ in lowered.pasts} | lowered.unbounded  # A state starts there.
    for population in lowered.populations:
        name = population.name
        code, found = codes[name], surveys[name]
        if code.rule in ("if", "curve") or (code.form and code.rule in ("product", "collective")):
            origin, centre = _shifts(population, found, code)
            if code.form:
                centre = modes[name] if code.centred else _if_far(found.value)
                centre = centre * (name not in from_zero and not population.is_masked)
                origin = {"relay": centre, "product": 0 * centre}.get(
                    population.kind, _if_far(found.currents[0])
                )
                origin = 0 * origin if population.collective else origin
            origins[name], centres[name] = (
                x.view(-1, 1, 1).cpu().numpy() for x in (origin, centre)
            )
        elif population.window and population.connections[0].source in centres:
            centres[name] = centres[population.connections[0].source]
    return (
        {name: each for name, each in origins.items() if each.any()},
        {name: each for name, each in centres.items() if each.any()},
    )


def with_constants(lowered: LoweredModel, constants: Mapping[str, np.ndarray]) -> LoweredModel:
    """Add to each bias what its connections make of these values of their sources."""
    shapes, populations = lowered.shapes, []
    for population in lowered.populations:
        biases = list(population.bias.astype(np.float64))
        for each in population.connections:
            if each.source in constants and not population.window:
                constant = torch.tensor(constants[each.source], dtype=torch.float64)
                weight = torch.tensor(each.weights.weight, dtype=torch.float64)
                current = deliver(each, weight, constant.expand(1, *shapes[each.source]))
                biases[each.port] = biases[each.port] + current[0].numpy()
        if population.origin is not None:
            biases[0] = biases[0] - population.origin
        bias = np.stack(np.broadcast_arrays(*map(per_channel, biases))).astype(np.float32)
        populations.append(replace(population, bias=bias))
    return replace(lowered, populations=tuple(populations))


def centred(lowered: LoweredModel, origins: Shifts, centres: Shifts) -> LoweredModel:
    """The same function, with currents less by their origins and values by their centres."""
    populations = (
        replace(each, origin=origins.get(each.name), centre=centres.get(each.name))
        for each in lowered.populations
    )
    return with_constants(replace(lowered, populations=tuple(populations)), centres)
