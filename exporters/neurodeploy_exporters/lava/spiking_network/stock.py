"""Which of Lava's own processes runs a neuron. Any other neuron needs microcode on a chip."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .core import (
    DECAY_UNIT,
    INPUT_GAIN,
    MESSAGE_SHIFT,
    STATE_LIMIT,
    Adder,
    Comparator,
    CubaLIF,
    IntegrateAndFire,
    Layer,
    Multiplier,
    Network,
    StockSigmaDelta,
)
from .netlist import Netlist, Port, lava_shape
from .wiring import Synapses, diagonal

MAX_DECAY = DECAY_UNIT - 1

Ports = tuple[list[Port], Port]
"""Where a layer's currents go, one for each of its neuron's ports, and where its spikes leave."""


class Stock(NamedTuple):
    """`build` adds a layer's processes, unless `obstacle` gives a reason why they would not do.

    With `pulsed`, the circuit's clock brings the bias. Otherwise `build` sees to it.
    """

    build: Callable[[Netlist, Layer], Ports]
    obstacle: Callable[[Network, Layer], str | None]
    pulsed: bool = False


def _lif(netlist: Netlist, layer: Layer) -> Ports:
    """Lava's LIF resets `v` to zero. To subtract, it integrates in `u` and inhibits itself."""
    neuron, timer = layer.neuron, netlist.plan.timer(layer)
    assert isinstance(neuron, IntegrateAndFire | CubaLIF)
    threshold, subtracts = int(np.max(neuron.threshold)), False
    du, dv = MAX_DECAY, int(np.max(neuron.decay))  # Lava adds 1 to du.
    if isinstance(neuron, CubaLIF):
        du = int(neuron.current_decay.max()) - 1
    elif subtracts := neuron.reset == "subtract":
        du, dv = dv - 1, MAX_DECAY if neuron.has_residue else DECAY_UNIT
    lif = netlist.add(
        "LIFReset",
        layer,
        shape=lava_shape(layer.shape),
        du=du,
        dv=dv,
        vth=threshold,
        reset_interval=netlist.plan.half_period,
        reset_offset=(timer.start + netlist.plan.busy + 1) % netlist.plan.half_period,
    )
    # The range check watches `v` for a plain reset to zero. A CubaLIF's `v` may saturate.
    in_v = isinstance(neuron, IntegrateAndFire) and not subtracts
    lif.watched = {"timer": timer, "resets_to_zero": in_v}
    if subtracts:
        reset = Synapses(diagonal(-threshold, layer.shape), 0, layer.shape)
        for weights, exponent in reset.pieces():
            feedback = netlist.add_sparse(layer, weights, exponent, graded=False)
            netlist.chain((lif, "s_out"), feedback, lif)
    return [(lif, "a_in")], (lif, "s_out")


def _unlike_lif(network: Network, layer: Layer) -> str | None:
    neuron: Any = layer.neuron
    if isinstance(neuron, IntegrateAndFire) and neuron.refractory:
        return "it has a refractory period"
    if isinstance(neuron, CubaLIF) and (neuron.drive.any() or not neuron.is_uniform):
        return "its neurons differ, or do not rest at zero"
    if np.max(neuron.threshold) >= STATE_LIMIT // INPUT_GAIN:
        return "its threshold exceeds 17 bits"
    if any(each.delay and each.source == layer.name for _, each in network.connections):
        return "its delayed spikes must not reach the next sample"
    return None


def _graded(netlist: Netlist, layer: Layer) -> Ports:
    neuron: Any = layer.neuron
    kind, ports, options = "GradedVec", ["a_in"], {}
    if isinstance(neuron, Multiplier):
        kind, ports, options = "ProdNeuron", ["a_in1", "a_in2"], {"exp": neuron.shift}
    elif isinstance(neuron, Comparator):
        kind, options = "LIF", {"du": MAX_DECAY, "dv": DECAY_UNIT}
    part = netlist.add(kind, layer, shape=lava_shape(layer.shape), vth=neuron.threshold, **options)
    part.watched = {"range": (layer.name, neuron, netlist.plan.network.state_limit)}
    return [(part, port) for port in ports], (part, "s_out")


def _sigma_delta(netlist: Netlist, layer: Layer) -> Ports:
    """Its bias is in `sigma` from the start, which has 24 bits."""
    neuron: Any = layer.neuron
    shape, starts = lava_shape(layer.shape), {"sigma": layer.bias[0], "act": neuron.reported}
    state = {name: np.broadcast_to(x, layer.shape).T.reshape(shape) for name, x in starts.items()}
    options = {"vth": neuron.threshold, "rectifies": neuron.rectifies, "state_exp": MESSAGE_SHIFT}
    part = netlist.add("SigmaDelta", layer, shape=shape, state=state, **options)
    part.watched = {"range": (layer.name, neuron, netlist.plan.network.state_limit, layer.shape)}
    return [(part, "a_in")], (part, "s_out")


STOCK: dict[type, Stock] = {
    IntegrateAndFire: Stock(_lif, _unlike_lif, pulsed=True),
    StockSigmaDelta: Stock(_sigma_delta, lambda *_: None),
    CubaLIF: Stock(_lif, _unlike_lif, pulsed=True),
    **dict.fromkeys((Adder, Comparator, Multiplier), Stock(_graded, lambda *_: None, pulsed=True)),
}
"""By the neuron's class. A new kind of process also needs its row in `on_lava.parts`."""


def needs_microcode(network: Network) -> dict[str, str]:
    """The layers that stock Lava neurons cannot run, each with the reason."""
    reasons = {}
    for layer in network.layers:
        if stock := STOCK.get(type(layer.neuron)):
            reasons[layer.name] = stock.obstacle(network, layer)
        elif layer.spiking:
            reasons[layer.name] = f"its neuron is {type(layer.neuron).__name__}"
    return {name: reason for name, reason in reasons.items() if reason}
