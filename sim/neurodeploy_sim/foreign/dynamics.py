"""NIR's neurons, which are differential equations, as steps of forward Euler."""

from dataclasses import replace

import numpy as np

from ..errors import NeuroDeployError
from ..imported_neurons import CubaLIF, LeakyIntegrator
from ..network import Layer
from ..neurons import DECAY_UNIT, Neuron, Readout
from .parts import compact, simplest
from .signals import Fields, Signal, per_value

TIME_CONSTANTS = {
    "CubaLI": ("tau_syn", "tau_mem"),
    "CubaLIF": ("tau_syn", "tau_mem"),
    "LI": (None, "tau"),
    "LIF": (None, "tau"),
}
THRESHOLDS = {
    "CubaLIF": "v_threshold",
    "IF": "v_threshold",
    "LIF": "v_threshold",
    "Threshold": "threshold",
}
NEURON_NODES = {*TIME_CONSTANTS, *THRESHOLDS, "I"}

RELAY = "relay"
"""Our own kind of node: it hands its input on as a graded spike."""

SLACK = 1e-5
"""A time constant that was meant to be dt may have been rounded to float32."""


def layer_for(name: str, kind: str, fields: Fields, x: Signal, dt: float) -> Layer:
    """`x` is the node's input, in the shape that its axes imply."""

    def field(key: str, default: float | None = None) -> np.ndarray:
        return compact(per_value(fields, key, x.axes, default))

    def share(key: str) -> np.ndarray:
        tau = field(key)
        if tau.min() * (1 + SLACK) < dt:
            raise NeuroDeployError(
                f"has a {key} of {tau.min():.3g}, which is shorter than a step. Give a smaller dt."
            )
        return np.minimum(dt / tau, 1)

    one = np.ones((1, 1, 1))
    current_loss, loss, gain, drive = one, one, one, 0 * one
    if kind in ("I", "IF"):
        loss, gain = 0 * one, field("r") * dt
    elif kind in TIME_CONSTANTS:
        synapse, membrane = TIME_CONSTANTS[kind]
        loss = share(membrane)
        gain, drive = field("r") * loss, field("v_leak") * loss
        if synapse:
            current_loss = share(synapse)
            gain = gain * field("w_in", 1) * current_loss
    # A channel's gain goes into its weights. What differs within it rescales each neuron.
    by_channel = gain[:, :1, :1]
    within = np.where(gain == by_channel, 1, gain / by_channel)
    if (within != 1).any() and not (
        kind in THRESHOLDS and ((within > 0) & (within < np.inf)).all()
    ):
        raise NeuroDeployError("has gains that differ within a channel, and cannot be rescaled.")
    x = x.scaled(by_channel)
    bias = compact(x.bias, keep_channels=True)
    stages = DECAY_UNIT * current_loss, DECAY_UNIT * loss, compact(drive / within)
    neuron: Neuron = Readout() if kind == "Output" else LeakyIntegrator(*stages)
    if kind in THRESHOLDS:
        levels = (compact(each / within) for each in (field(THRESHOLDS[kind]), field("v_reset", 0)))
        neuron, bias = simplest(CubaLIF(*stages, *levels), bias)
    connections = tuple(
        replace(each, weights=replace(each.weights, weight=each.weights.weight.astype(np.float32)))
        for each in x.terms
    )
    scale = np.ones((x.shape[0], 1, 1), np.float32)
    return Layer(name, x.shape, neuron, connections, bias[None].astype(np.float32), scale)
