"""A library's neuron and its input current, as a layer."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurodeploy.ann.spiking import Dynamics
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.graph import Affine
from neurodeploy_sim.core.imported_neurons import (
    MOST_SPIKES,
    CubaLIF,
    DelayedResetLIF,
    LeakyIntegrator,
    MultiSpikeLIF,
    TwoStage,
    generalised,
)
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.neurons import Neuron
from neurodeploy_sim.importers.parts import compact, simplest

from ...lowering.linear import Current
from .currents import Pooled

JUST_BELOW = 1 - 2.0**-40
"""Our neurons fire strictly above their threshold, so an inclusive one is lowered by this."""


def plain_layer(name: str, x: Current, neuron: Neuron) -> Layer:
    bias = compact(np.broadcast_to(x.bias, (x.home[0], *x.bias.shape[1:])), keep_channels=True)
    scale = np.ones((x.home[0], 1, 1), np.float32)
    return Layer(name, x.home, neuron, x.connections, bias[None].astype(np.float32), scale)


def at_home(x: Current, values: Any) -> np.ndarray:
    """Values that broadcast against the tensor, laid out for the neurons."""
    laid = np.empty(x.view.size)
    laid[x.view[None]] = values
    return compact(laid.reshape(x.home))


def channel_gains(x: Current, rule: Dynamics) -> np.ndarray:
    """The part of a neuron's gain that goes into its weights. The rest rescales its levels."""
    return at_home(x, rule.gain)[:, :1, :1]


def layer_of(name: str, x: Current, rule: Dynamics, fires: bool) -> Layer:
    """Unless it `fires`, it sends its potential."""
    gains, pooled = channel_gains(x, rule), isinstance(x, Pooled)
    with np.errstate(all="ignore"):
        within = np.where(at_home(x, rule.gain) == gains, 1, at_home(x, rule.gain) / gains)
    if not ((within > 0) & (within < np.inf) if fires else within == 1).all():
        raise UnsupportedError({name: "its input's gain differs within a channel"})
    if pooled and not fires:
        raise UnsupportedError({name: "after a max pool of currents, only spikes can be read"})
    by_place = np.broadcast_to(gains, x.home).ravel()[x.view].astype(np.float32)
    x = x.transform(Affine(by_place, np.zeros((), np.float32))) or x
    losses = [DECAY_UNIT * (1 - at_home(x, each)) for each in (rule.alpha, rule.beta)]
    stages = losses[0], losses[1], np.zeros((1, 1, 1))
    if not fires:
        return plain_layer(name, x, LeakyIntegrator(*stages))

    def level(values: Any, lowered: bool = False) -> np.ndarray:
        laid = compact(at_home(x, values) / within)
        return laid * JUST_BELOW ** np.sign(laid) if lowered else laid

    lowered = rule.inclusive and rule.most == 1
    threshold, reset = level(rule.threshold, lowered), level(rule.reset, lowered)
    whole = rule.most == MOST_SPIKES and np.array_equal(reset, threshold)
    neuron: TwoStage
    if pooled or rule.floor is not None or rule.rule == "subtract-early" or rule.most > 1:
        general: Any = generalised(CubaLIF(*stages, threshold, reset))
        neuron = replace(general, rule=rule.rule, most=rule.most)
        if rule.floor is not None:
            neuron = replace(neuron, has_floor=True, floor=level(rule.floor))
        if isinstance(x, Pooled):
            neuron = replace(neuron, window=x.window, sign=compact(x.sign))
        elif whole and rule.floor is None:
            neuron = MultiSpikeLIF(*stages, threshold)
    elif rule.rule == "zero":
        neuron = CubaLIF(*stages, threshold, reset)
    else:
        if rule.rule == "subtract-immediate":  # What is taken off at once has leaked by then.
            reset = compact(reset * at_home(x, rule.beta))
        neuron = DelayedResetLIF(*stages, threshold, reset, rule.rule != "zero-delayed")
    layer = plain_layer(name, x, neuron)
    stock, bias = simplest(neuron, layer.bias)
    return replace(layer, neuron=stock, bias=bias)


def reset_name(rule: Dynamics) -> str:
    """As `load` calls it."""
    if not rule.resets:
        return "none"
    if rule.most > 1 and rule.rule != "zero":
        return "multi-spike"
    return rule.rule.replace("early", "immediate")
