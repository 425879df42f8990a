"""Compares an imported network with the module, layer by layer and step by step.

Each layer is given the module's own spikes, so that one spike that float32 moved does not move
all later ones. A neuron is run with a little more and a little less current, and must give the
module's spikes for as long as those two agree.
"""

from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.imported_neurons import MOST_SPIKES, GeneralLIF, input_gain
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import decode
from neurodeploy_sim.core.window import Window

from .assembly import Assembly
from .neurons import at_home
from .outputs import Output
from .populations import Populations
from .running import INPUT, KEPT_SAMPLES, Trial

ROUNDING = 1e-5
"""Of the currents and potentials in a step: well above float32's error."""
OUTPUT_TOLERANCE = 1e-3


class Mismatch(NeuroDeployError):
    """The network does not do what the module does."""


class _Follower:
    """One layer on its way through the steps. `spikes` are the module's, if it has that layer."""

    def __init__(self, layer: Layer, assembly: Assembly, populations: Populations, n: int) -> None:
        self.layer, self.neuron, self.spikes, self.noise = layer, layer.neuron, None, None
        if isinstance(layer.neuron, GeneralLIF):  # The noise comes after the pool.
            self.neuron = replace(layer.neuron, window=Window(), sign=np.ones((1, 1, 1)))
        if layer.name in assembly.currents:
            known, current = assembly.currents[layer.name]
            population, order = populations.by_name[known.name], current.view.ravel().argsort()

            def laid_out(train: np.ndarray) -> np.ndarray:
                return train.reshape(len(train), n, -1)[..., order].reshape(-1, n, *layer.shape)

            self.gain = at_home(current, assembly.dynamics[known.module].gain)[:, :1, :1]
            if (noise := population.train("noise")).any():
                self.noise = laid_out(noise)
            if hasattr(layer.neuron, "threshold"):
                self.spikes = laid_out(population.train("spikes"))
        self.state = self.neuron.rest(n * (1 + (self.spikes is not None)), layer.shape, np.float64)
        self.certain = np.ones((n, *layer.shape), bool)

    def advance(self, step: int, current: np.ndarray) -> np.ndarray:
        if isinstance(self.layer.neuron, GeneralLIF):
            current = self.layer.neuron.pooled(current)
        if self.noise is not None:
            current = current + self.gain * self.noise[step]
        current = np.broadcast_to(current, self.certain.shape)
        if self.spikes is not None:
            held = np.abs(self.state["potential"][: len(current)])
            held = held / input_gain(self.neuron)
            margin = ROUNDING * (np.abs(current).max() + held)
            current = np.concatenate([current - margin, current + margin])
        self.neuron.charge(self.state, [current], step == 0)
        sent = self.neuron.fire(self.state, step + 1)
        if self.spikes is None:
            return sent
        (low, high), theirs = np.split(sent, 2), self.spikes[step]
        self.certain &= (low == high) & ((theirs <= MOST_SPIKES) | (self.noise is None))
        if (wrong := self.certain & (low != theirs)).any():
            cause = (
                f"it sends {theirs.max()} spikes at once, and {MOST_SPIKES} is the limit"
                if theirs.max() > MOST_SPIKES
                else "the module changes its neurons' equations, their state, or its weights from "
                "step to step, is random, or does not start at rest"
            )
            raise Mismatch(
                f"Layer '{self.layer.name}' was misread: in step {step}, {wrong.sum():,} of its "
                f"spikes differ from the module's. Most likely {cause}."
            )
        return theirs


def check(network: Network, assembly: Assembly, output: Output, trial: Trial, number: int) -> None:
    """`number` is the place of the `output` among the module's results."""
    populations, samples = Populations(trial), trial.samples[:KEPT_SAMPLES]
    inputs = samples.reshape(len(samples), -1, *network.inputs[0].shape)
    followers = [_Follower(x, assembly, populations, len(samples)) for x in network.layers]
    readout, longest = network.readout_weights(network.steps), 1
    longest += max(each.delay for _, each in network.connections)
    sums = {name: np.zeros((len(samples), *network[name].shape)) for name in network.tail.inputs}
    history: list[dict[str, np.ndarray]] = []
    for step in range(network.steps):
        history = [{INPUT: inputs[:, step * trial.calling.timed]}, *history][:longest]
        for follower in followers:
            layer = follower.layer
            arriving = (
                each.apply(history[each.delay][each.source])
                for each in layer.connections
                if each.delay <= step
            )
            history[0][layer.name] = follower.advance(step, layer.bias[0] + sum(arriving))
        for name, total in sums.items():
            total += readout[step] * history[0][name]
    ours, theirs = decode(network, sums, readout), output.of(trial.outputs[number])
    allowed = OUTPUT_TOLERANCE * np.abs(theirs).max() + 1e-6
    if not np.abs(ours.reshape(theirs.shape) - theirs).max() <= allowed:
        raise Mismatch(
            "The module's result was misread: it is not what the mean, the sum or the last of its "
            "steps gives. Return the spikes of every step, or their mean."
        )
