"""An imported floating-point network in the chip's integers."""

from collections import defaultdict
from dataclasses import replace
from math import ceil, log2
from typing import Any

import numpy as np

from ..engines.reference import ReferenceEngine
from ..errors import NeuroDeployError, RangeError, UnsupportedError
from ..imported_neurons import CubaLIF, TwoStage
from ..network import Input, Layer, Network
from ..neurons import DECAY_UNIT, IntegrateAndFire, Neuron
from ..samples import Batch, batches
from ..simulation import run_batches
from ..synapses import Connection
from . import is_imported

GREATEST_MANTISSA = 127
GREATEST_LEVEL = 1 << 14
"""For a threshold or a bias: an eighth of the potential's range."""

INPUT_LEVELS = 1 << 11
INPUT_HEADROOM = 8
CHECKED_SAMPLES = 16
MOST_HALVINGS = 4


def quantise(snn: Network, inputs: Any = None) -> Network:
    """An imported network with 8-bit weights and 12-bit leaks, which Lava and NetX need.

    Simulate the result to see what will be deployed. `inputs` are a few typical samples. They set
    the scale of graded input, and a layer that leaves the chip's range on them gets more room.
    """
    if not isinstance(snn, Network) or not (snn.is_integer or is_imported(snn)):
        raise NeuroDeployError(
            "Only a network that `load` read from another tool's file is quantised. For a "
            "converted one, convert with weight_bits=8."
        )
    if snn.is_integer:
        return snn
    graded = {each.source for _, each in snn.connections if snn.multiplies(each)}
    if feeding := graded - {source.name for source in snn.inputs}:
        reason = "it has no threshold, and feeds another layer with real numbers."
        raise UnsupportedError(dict.fromkeys(sorted(feeding), reason), "quantised")
    shapes = [source.source_shape for source in snn.inputs]
    batch = None if inputs is None else next(batches(inputs, shapes, CHECKED_SAMPLES, timed=True))
    sources = tuple(_input(each, index, batch) for index, each in enumerate(snn.inputs))
    halvings: dict[str, int] = defaultdict(int)
    while True:
        layers = tuple(_layer(each, sources, 2.0 ** -halvings[each.name]) for each in snn.layers)
        network = replace(snn, inputs=sources, layers=layers)
        try:
            if batch is not None:
                list(run_batches(network, ReferenceEngine(network), batch))
            return network
        except RangeError as error:
            halvings[error.args[0]] += 1
            if halvings[error.args[0]] > MOST_HALVINGS:
                reason = "even with 4-bit weights its potential leaves 24 bits. Run fewer steps."
                raise UnsupportedError({error.args[0]: reason}, "quantised") from None


def _input(source: Input, index: int, batch: Batch | None) -> Input:
    if batch is None and source.on_host:
        raise NeuroDeployError(f"Input '{source.name}' is graded. Give inputs, to set its scale.")
    if batch is None or (not source.on_host and np.isin(batch[index], (-1, 0, 1)).all()):
        return source
    # A power of two keeps counts of events exact.
    scale = 2.0 ** ceil(log2((float(np.abs(batch[index]).max()) or 1) / INPUT_LEVELS))
    return replace(source, scale=scale, limit=INPUT_HEADROOM * INPUT_LEVELS)


def _whole(values: Any) -> np.ndarray:
    return np.rint(values).astype(np.int32)


def _decay(values: Any) -> np.ndarray:
    """A slow leak must not round to none."""
    return np.where(np.asarray(values) > 0, _whole(np.clip(values, 1, DECAY_UNIT)), 0)


def _layer(layer: Layer, sources: tuple[Input, ...], share: float) -> Layer:
    """One gain for the whole layer: the greatest that its weights and levels leave room for."""
    units = {source.name: source.scale for source in sources if source.on_host}
    neuron = layer.neuron
    levels = [layer.bias, *(getattr(neuron, key, 0) for key in ("threshold", "drive"))]
    levels += [neuron.reset] if isinstance(neuron, CubaLIF) else []
    needs = [np.abs(each).max() / GREATEST_LEVEL for each in levels]
    for each in layer.connections:
        # On the host, a full input meets the greatest weight as a spike does elsewhere.
        peak = units[each.source] * INPUT_LEVELS / INPUT_HEADROOM if each.source in units else 1
        needs.append(np.abs(each.weights.weight).max() * peak / GREATEST_MANTISSA)
    gain = share / (float(max(needs)) or 1)

    def connection(each: Connection) -> Connection:
        weight, exponent = each.weights.weight.astype(np.float64) * gain, 0
        if each.source in units:
            weight *= units[each.source]
            top = np.abs(weight).max() / GREATEST_MANTISSA
            exponent = ceil(log2(max(top, 2.0**-31)) - 1e-6)
        mantissas = np.rint(weight * 2.0**-exponent).astype(np.int8)
        return replace(each, weights=replace(each.weights, weight=mantissas, exponent=exponent))

    sends_spikes = layer.spike_range == (0, 1)
    return replace(
        layer,
        neuron=_neuron(neuron, gain),
        connections=tuple(map(connection, layer.connections)),
        bias=_whole(layer.bias * gain),
        scale=layer.scale if sends_spikes else layer.scale / np.float32(gain),
    )


def _neuron(neuron: Neuron, gain: float) -> Neuron:
    if isinstance(neuron, IntegrateAndFire):
        threshold, decay = int(_whole(neuron.threshold * gain)), int(_decay(neuron.decay))
        return replace(neuron, threshold=threshold, decay=decay, initial=_whole(neuron.initial))
    if isinstance(neuron, TwoStage):
        decays = {"current_decay": _decay(neuron.current_decay), "decay": _decay(neuron.decay)}
        neuron = replace(neuron, drive=_whole(neuron.drive * gain), **decays)
    if isinstance(neuron, CubaLIF):
        level, reset = _whole(neuron.threshold * gain), _whole(neuron.reset * gain)
        return replace(neuron, threshold=level, reset=reset)
    return neuron
