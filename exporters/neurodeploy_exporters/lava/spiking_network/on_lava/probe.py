"""Times a board's adapters. Intel's examples differ on whether the one for input takes a step."""

import numpy as np

from ..core import (
    Connection,
    Conv,
    Drive,
    Graph,
    Input,
    IntegrateAndFire,
    Layer,
    Network,
    NeuroDeployError,
    Neuron,
    Readout,
)
from ..plan import Lags, Plan
from .session import Session

SHAPE, STEPS, MARK, PULSE = (1, 2, 2), 8, 3, 100


def _layer(name: str, neuron: Neuron, weight: int, bias: int = 0) -> Layer:
    feed = Connection("pulse", Conv(np.full((1, 1, 1, 1), weight, np.int8)))
    biases, scale = np.full((1, 1, 1, 1), bias, np.int32), np.ones((1, 1, 1), np.float32)
    return Layer(name, SHAPE, neuron, (feed,), biases, scale)


def measure_lags(on_chip: bool) -> Lags:
    """Three layers answer in one step: to the chip's own clock, and through each input adapter."""
    layers = (
        _layer("clock", IntegrateAndFire(MARK), 0, bias=1),
        _layer("spike", IntegrateAndFire(PULSE - 1), 1),
        _layer("number", Readout(), -1),
    )
    names, source = [layer.name for layer in layers], Input("pulse", SHAPE, SHAPE)
    tail = Graph(dict.fromkeys(names, SHAPE), (), tuple(names))
    plan = Plan(Network((source,), layers, tail, STEPS, STEPS))
    pulse = np.zeros((1, STEPS, *SHAPE), np.int16)
    pulse[0, MARK] = PULSE
    with Session(plan, names, on_chip) as session:
        trains = session.run([Drive(source, pulse, timed=True)])
    heard = {name: train[0, :, 0, 0, 0].tolist() for name, train in trains.items()}
    if 1 in heard["clock"] and 1 in heard["spike"] and -PULSE in heard["number"]:
        clock, spike = heard["clock"].index(1), heard["spike"].index(1)
        lags = Lags(plan.lags.input + spike - clock, plan.lags.output + clock - MARK)
        if spike == heard["number"].index(-PULSE) and min(lags) >= 0:
            return lags
    raise NeuroDeployError(
        f"The adapters failed a test of 12 neurons, which should give 1, 1 and -{PULSE} near step "
        f"{MARK}, the last two in the same step: {heard}. README.md says what to send us."
    )
