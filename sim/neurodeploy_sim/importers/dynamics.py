"""NIR's neurons, which are differential equations, as the steps that their tool takes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.imported_neurons import (
    CubaLIF,
    DelayedResetLIF,
    LeakyIntegrator,
    MultiSpikeLIF,
    TwoStage,
)
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.neurons import Neuron, Readout

from .conventions import DT_ADVICE, Conventions, Reset, rockpool_dt
from .nodes import GAINS, RESETTING, SLACK, TIME_CONSTANTS, stage, takes_whole_input
from .parts import compact, numbers, simplest
from .signals import Fields, Signal, per_value

RELAY = "relay"
"""Our own kind of node: it hands its input on as a graded spike."""

Stages = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The fields of `TwoStage`."""


def layer_for(name: str, kind: str, fields: Fields, x: Signal, conventions: Conventions) -> Layer:
    """`x` is the node's input, in the shape that its axes imply.

    A neuron starts at rest, so its potential is counted from there.
    """

    def spread(values: np.ndarray, key: str) -> np.ndarray:
        return compact(per_value({key: values}, key, x.axes))

    def field(key: str, default: float | None = None) -> np.ndarray:
        return spread(numbers(fields, key, default), key)

    one = np.ones((1, 1, 1))
    current_loss, loss, gain, rest = one, one, one, 0 * one
    if kind in ("I", "IF"):
        in_steps = conventions.tool in ("norse", "sinabs")
        loss, gain = 0 * one, field("r") * (1 if in_steps else conventions.dt)
        if kind == "IF":  # It has no resting potential, and 0 would be above a negative threshold.
            rest = compact(np.where(field("v_threshold") < 0, field("v_reset", 0), 0))
    elif kind in TIME_CONSTANTS:
        synapse, key = TIME_CONSTANTS[kind]
        loss, gain = (spread(each, key) for each in _step(kind, fields, key, conventions))
        rest = field("v_leak")
        if synapse:
            current_loss, taken = _step(kind, fields, synapse, conventions)
            current_loss, gain = spread(current_loss, synapse), gain * spread(taken, synapse)
    # A channel's gain goes into its weights. What differs within it rescales each neuron.
    fires = kind in (*RESETTING, "Threshold")
    by_channel = gain[:, :1, :1]
    within = np.where(gain == by_channel, 1, gain / by_channel)
    if (within != 1).any() and not (fires and ((within > 0) & (within < np.inf)).all()):
        raise NeuroDeployError("has gains that differ within a channel, and cannot be rescaled.")
    x = x.scaled(by_channel)
    bias = compact(x.bias, keep_channels=True)
    stages = DECAY_UNIT * current_loss, DECAY_UNIT * loss, 0 * one

    def level(key: str, default: float | None = None) -> np.ndarray:
        return compact((field(key, default) - rest) / within)

    neuron: Neuron
    if kind == "Threshold":
        neuron, bias = simplest(CubaLIF(*stages, level("threshold"), 0 * one), bias)
    elif fires:
        neuron, bias = simplest(_firing(conventions.reset[name], stages, level), bias)
    elif kind == "Output":
        neuron = Readout()
    else:
        neuron = LeakyIntegrator(*stages, **({"offset": rest} if rest.any() else {}))
    connections = tuple(
        replace(each, weights=replace(each.weights, weight=each.weights.weight.astype(np.float32)))
        for each in x.terms
    )
    scale = np.ones((x.shape[0], 1, 1), np.float32)
    return Layer(name, x.shape, neuron, connections, bias[None].astype(np.float32), scale)


def _firing(rule: Reset, stages: Stages, level: Callable[..., np.ndarray]) -> TwoStage:
    threshold, reset = level("v_threshold"), level("v_reset", 0)
    if rule == "zero":
        return CubaLIF(*stages, threshold, reset)
    if rule == "zero-delayed":
        return DelayedResetLIF(*stages, threshold, reset, subtracts=False)
    if rule == "multi-spike":
        if reset.any() or threshold.min() <= 0:
            raise NeuroDeployError(
                'needs a v_reset at its rest, and a threshold above that, for reset="multi-spike".'
            )
        return MultiSpikeLIF(*stages, threshold)
    # What is taken off at once has leaked by the next step.
    share = {"subtract": 1, "subtract-immediate": 1 - stages[1] / DECAY_UNIT, "none": 0}[rule]
    return DelayedResetLIF(*stages, threshold, compact((threshold - reset) * share), subtracts=True)


def _step(
    kind: str, fields: Fields, key: str, conventions: Conventions
) -> tuple[np.ndarray, np.ndarray]:
    """The share of itself that a current or a potential loses in a step, and its input's gain."""
    dt, tool = conventions.dt, conventions.tool
    (tau, gain), is_synapse = stage(fields, key), key == "tau_syn"
    whole = takes_whole_input(tau, gain, dt)
    if (odd := ~whole & ~((tau > 0) & np.isfinite(tau) & np.isfinite(gain))).any():
        raise NeuroDeployError(
            f"has a {key} of {tau[odd][0]:.3g} with {GAINS[key]} = {gain[odd][0]:.3g}. They must "
            f"be finite and {key} positive, unless {GAINS[key]} is {key} / dt. snnTorch writes "
            "that for a beta or alpha of 1 or more, with dt=1e-4."
        )
    if tool in ("rockpool", "sinabs"):  # They solve the leak exactly.
        kept = np.exp(-dt / tau)
        if tool == "sinabs":
            return 1 - kept, gain if kind == "LI" else gain * (1 - kept)
        if not is_synapse and abs((written := rockpool_dt(tau, gain)) / dt - 1) > 1e-3:
            raise NeuroDeployError(f"was written by Rockpool for dt={written:g}, not {dt:g}.")
        return 1 - kept, gain * kept if is_synapse else kept if kind == "LI" else np.ones(())
    if (short := ~whole & (tau * (1 + SLACK) < dt)).any():
        raise NeuroDeployError(
            f"has a {key} of {tau[short].min():.3g}, which is shorter than a step. Give a smaller "
            f"dt. {DT_ADVICE}"
        )
    # snnTorch clips its beta and alpha to between 0 and 1, but exports them as they are.
    loss = np.clip(np.where(whole, 1 / gain, dt / tau), 0, 1)
    return loss, gain if tool == "norse" and is_synapse else np.where(whole, 1, gain * loss)
