"""A lowered model as a differentiable torch model. Its values are what the rates stand for."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from neurodeploy.ann.ops import MaxPooling, SumPooling, convolve
from neurodeploy_sim.core.encoding import arrange
from neurodeploy_sim.core.graph import Gather
from neurodeploy_sim.core.synapses import Connection, Route, Wiring

from .model import LoweredModel, Population, past_of

Values = dict[str, torch.Tensor]
Hook = Callable[[Population, list[torch.Tensor], torch.Tensor], torch.Tensor]
"""Given a population, its current at each port and its value; returns the value to pass on."""


def rewire(x: torch.Tensor, wiring: Wiring) -> torch.Tensor:
    for stage in wiring:
        op = Gather(stage.index) if isinstance(stage, Route) else SumPooling(stage.window)
        x = op.apply(torch, x)
    return x


def activate(population: Population, currents: Sequence[torch.Tensor]) -> torch.Tensor:
    if population.window:
        return MaxPooling(population.window).apply(torch, currents[0])
    value = currents[0] * currents[1] if population.kind == "product" else currents[0]
    value = population.collective.apply(value) if population.collective else value
    if population.origin is not None:
        value = value + torch.tensor(population.origin, device=value.device)
    value = population.activation.apply(torch, value) if population.activation else value
    if population.centre is None:
        return value
    return value - torch.tensor(population.centre, device=value.device)


def deliver(connection: Connection, weight: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    conv, x = connection.weights, rewire(x, connection.wiring)
    if conv.is_diagonal:
        return x * weight[..., 0]
    if conv.is_dense((x.shape[1], x.shape[2], x.shape[3])):
        return (x.flatten(1) @ weight.flatten(1).T)[..., None, None]
    return convolve(x, weight, conv.window, conv.groups)


def channels_last(x: torch.Tensor) -> torch.Tensor:
    """The layout in which torch convolves fastest, and in which the engines record."""
    return x.contiguous(memory_format=torch.channels_last)


class RateModel:
    """Holds its own copy of the weights and biases, which tuning may change."""

    def __init__(self, lowered: LoweredModel, device: Any = "cpu") -> None:
        self.lowered = lowered
        self.device = torch.device(device)
        self.weights = {
            each: self.tensor(each.weights.weight)
            for population in lowered.populations
            for each in population.connections
        }
        self.biases = {each.name: self.tensor(each.bias) for each in lowered.populations}

    def tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def arranged(self, batch: Sequence[np.ndarray]) -> Values:
        """A state that the batch leaves out is at rest."""
        lowered, states = self.lowered, iter(batch[len(self.lowered.inputs) :])
        values = {x.name: arrange(x, each) for x, each in zip(lowered.inputs, batch, strict=False)}
        for name, delay in lowered.pasts:
            rest = np.zeros((len(batch[0]), *lowered.shapes[name]))
            values[past_of(name, delay)] = next(states, rest).reshape(rest.shape)
        return {name: channels_last(self.tensor(each)) for name, each in values.items()}

    def __call__(self, batch: Sequence[np.ndarray], hook: Hook | None = None) -> Values:
        """Every population's value, for a batch in the source model's layout."""
        return self.forward(self.arranged(batch), hook)

    def forward(self, inputs: Values, hook: Hook | None = None) -> Values:
        values = dict(inputs)
        for population in self.lowered.populations:
            currents = self._currents(population, values)
            value = activate(population, currents)
            values[population.name] = hook(population, currents, value) if hook else value
        return {population.name: values[population.name] for population in self.lowered.populations}

    def outputs(self, values: Values) -> list[torch.Tensor]:
        return self.lowered.tail.run(torch, [values[name] for name in self.lowered.tail.inputs])

    def _currents(self, population: Population, values: Values) -> list[torch.Tensor]:
        if population.window:
            return [values[population.connections[0].source]]
        currents = list(self.biases[population.name])
        for each in population.connections:
            seen = values[past_of(each.source, each.delay)]
            currents[each.port] = deliver(each, self.weights[each], seen) + currents[each.port]
        return currents
