"""Our layers as NetX describes them, or the reasons why it cannot."""

from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.geometry import symmetric_form
from neurodeploy_sim.core.imported_neurons import STATE_SHIFT, CubaLIF
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, MaxPool, Product, Readout
from neurodeploy_sim.core.stock_neurons import StockSigmaDelta
from neurodeploy_sim.core.synapses import Conv

from ..lava.spiking_network.wiring import compile_connection, positions
from .sdnn import is_settled, own_bias

Fields = dict[str, Any]

LEAST_WEIGHT, GREATEST_WEIGHT = -256, 254
"""The loader clips a dense layer's weights to this range, which is a chip's too."""

BIAS_LIMIT = 1 << 15
THRESHOLD_LIMIT = 1 << 17
GEOMETRY_LIMIT = 128
"""Lava's `Conv` keeps its groups and its window in 8 bits, and goes wrong beyond."""

MAX_DENSE_WEIGHTS = 1 << 26
USE_LAVA = 'Export to "lava" instead.'
_LACKING = {
    MaxPool: f"NetX has no max pool. Use an average pool. {USE_LAVA}",
    Product: f"NetX cannot multiply two layers. {USE_LAVA}",
}


class _Inexpressible(Exception):
    """The argument says why, and what would work."""


def describe_layers(network: Network) -> list[Fields]:
    """The groups /layer/0, /layer/1 and so on."""
    if not network.is_integer:
        raise NeuroDeployError(
            "NetX holds the chip's integers, and this network is in floating point. Convert it "
            "with weight_bits=8, or quantise it if it was imported."
        )
    blockers = {extra.name: f"NetX has one input. {USE_LAVA}" for extra in network.inputs[1:]}
    chain = _Chain(network)
    for layer in network.layers:
        try:
            chain.add(layer)
        except _Inexpressible as reason:
            blockers[layer.name] = str(reason)
        chain.last = layer
    if blockers:
        raise UnsupportedError(blockers, "exported to NetX")
    if network.remembers and not is_settled(network):
        raise NeuroDeployError(f"NetX cannot start its neurons where this network does. {USE_LAVA}")
    return chain.groups


class _Chain:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.groups: list[Fields] = []
        self.last: Input | Layer = network.inputs[0]
        self.is_flat = False

    def add(self, layer: Layer) -> None:
        self.require_chain(layer)
        neuron = self.neuron(layer)
        if self.network.on_host(layer.connections[0]) and not self.network.remembers:
            if not layer.spiking:
                raise _Inexpressible('the host would run it alone. Convert with encoding="rate".')
            self.is_flat = self.can_be_dense(layer)
            shape = layer.shape[:1] if self.is_flat else layer.shape
            self.append("input", layer, {"shape": shape, "neuron": neuron})
            return
        bias = layer.bias[0].astype(np.int64)
        if isinstance(layer.neuron, CubaLIF):
            if bias.any():
                raise _Inexpressible(f"a NetX bias bypasses the synaptic current. {USE_LAVA}")
            bias = bias + layer.neuron.drive
        if self.network.remembers:
            bias, rest = np.divmod(own_bias(self.network, layer)[0], 1 << STATE_SHIFT)
            if layer.spiking and rest.any():
                raise _Inexpressible(f"its bias is finer than the loader's. {USE_LAVA}")
        if np.abs(bias).max() >= BIAS_LIMIT:
            raise _Inexpressible("its bias exceeds 16 bits. Convert with fewer weight_bits.")
        weights = self.weights(layer)
        if isinstance(weights, Conv):
            self.add_conv(layer, weights, neuron, bias)
        else:
            self.add_dense(layer, weights, neuron, bias)

    def append(self, kind: str, layer: Input | Layer, fields: Fields) -> None:
        name = layer.name.replace("\0", "")
        if "sigma_output" in fields.get("neuron", ()):
            del fields["bias"]  # Lava's Sigma takes none, so the host adds it.
        self.groups.append({"type": np.array([kind], "S"), "name": name, **fields})

    def can_be_dense(self, layer: Layer) -> bool:
        """NetX has no way back from a vector to an image."""
        rest = self.network.layers[self.network.layers.index(layer) :]
        return all(each.shape[1:] == (1, 1) for each in rest)

    def is_split(self, layer: Layer) -> bool:
        """Whether quantising made a connection for each of its weights' exponents."""
        quantised = "scaling" in self.network.metadata.get("conversion", {})
        return quantised and len({each.weights.exponent for each in layer.connections}) > 1

    def require_chain(self, layer: Layer) -> None:
        sources = [each.source for each in layer.connections]
        on_host = self.network.on_host(layer.connections[0]) and not self.network.remembers
        parallel = len(sources) > 1 and not (on_host or self.is_split(layer))
        if set(sources) != {self.last.name} or parallel:
            raise _Inexpressible(
                "NetX is a chain, with no shortcuts or branches, and this layer reads "
                f"{', '.join(map(repr, sources))}. {USE_LAVA}"
            )
        if any(each.delay for each in layer.connections):
            raise _Inexpressible(f"its input is delayed. {USE_LAVA}")
        if (layer.name in self.network.tail.inputs) != (layer is self.network.layers[-1]):
            raise _Inexpressible(f"only the last layer can be read out. {USE_LAVA}")

    def neuron(self, layer: Layer) -> Fields:
        kind = type(layer.neuron)
        neurons = {Readout: self.read_out, CubaLIF: self.cuba, IntegrateAndFire: self.lif}
        if self.network.remembers:
            return self.sigma_delta(layer)
        if kind in neurons:
            return neurons[kind](layer, layer.neuron)
        raise _Inexpressible(_LACKING.get(kind) or self.other(kind))

    def sigma_delta(self, layer: Layer) -> Fields:
        neuron = layer.neuron
        if not layer.spiking:
            return {"type": "SDNN", "sigma_output": True}
        if not isinstance(neuron, StockSigmaDelta):
            raise _Inexpressible(f"it is no stock SigmaDelta. Convert with stock=True. {USE_LAVA}")
        if not neuron.rectifies:
            raise _Inexpressible(f"the loader gives every SDNN layer a ReLU. {USE_LAVA}")
        return {"type": "SDNN", "vThMant": neuron.threshold / (1 << STATE_SHIFT)}

    def other(self, kind: type) -> str:
        if self.network.is_framed:
            return f"NetX has no neuron like {kind.__name__}. {USE_LAVA}"
        if self.network.is_imported:
            return f"its neurons ({kind.__name__}) do not fire once and reset to zero. {USE_LAVA}"
        return f'its neuron is {kind.__name__}. A ReLU works with spikes="binary" and reset="zero".'

    def read_out(self, layer: Layer, neuron: Any) -> Fields:
        """What the loader gives a dense layer without neurons."""
        return _cuba(0, DECAY_UNIT, THRESHOLD_LIMIT - 1)

    def cuba(self, layer: Layer, neuron: Any) -> Fields:
        driven = self.network.on_host(layer.connections[0]) and neuron.drive.any()
        if driven or not neuron.is_uniform:
            raise _Inexpressible(f"its neurons differ, or do not rest at zero. {USE_LAVA}")
        return _cuba(*(x.flat[0] for x in (neuron.current_decay, neuron.decay, neuron.threshold)))

    def lif(self, layer: Layer, neuron: Any) -> Fields:
        if self.network.is_imported and neuron.reset != "zero":
            raise _Inexpressible(self.other(type(neuron)))
        if self.network.schedule == "phased":
            raise _Inexpressible('it is phased. Convert with schedule="streaming", reset="zero".')
        if neuron.reset == "subtract":
            raise _Inexpressible('it resets by subtraction. Convert with reset="zero".')
        if neuron.refractory:
            raise _Inexpressible("the loader ignores a refractory period. Convert without one.")
        if neuron.initial.any():
            raise _Inexpressible('it has an initial potential. Convert with method="quick".')
        return _cuba(DECAY_UNIT, neuron.decay, neuron.threshold)

    def weights(self, layer: Layer) -> Conv | np.ndarray:
        """One convolution or one matrix, with pools and the exponent folded in."""
        if self.is_split(layer):
            raise _Inexpressible(
                f'its weights have several exponents. Quantise with scaling="layer". {USE_LAVA}'
            )
        [connection] = layer.connections
        source, conv = self.last.shape, connection.weights
        is_dense = self.can_be_dense(layer)
        fits_dense = prod(source) * layer.shape[0] <= MAX_DENSE_WEIGHTS
        if connection.wiring:
            synapses = compile_connection(connection, source)
            if isinstance(synapses.weights, Conv) and synapses.relay is None:
                conv = synapses.weights
            elif is_dense and fits_dense and not isinstance(synapses.weights, Conv):
                matrix = synapses.weights.toarray()[:, positions(source).ravel()]
                return _checked(matrix, conv.exponent)
            else:
                raise _Inexpressible(f"its slices or pools do not fold into weights. {USE_LAVA}")
        weight = _checked(conv.weight, conv.exponent)
        conv = Conv(weight, conv.window, conv.groups)
        if not is_dense:
            return conv
        # The one window of the one output, laid over the input.
        places = np.arange(prod(source[1:])).reshape(source[1:])
        seen = np.array([tap[0, 0] for tap in conv.window.taps(conv.window.pad(places, -1))])
        taps = weight.reshape(*weight.shape[:2], -1)[..., seen >= 0]
        matrix = np.zeros((len(weight), source[0], places.size), np.int16)
        for row, values in enumerate(taps):
            first = row // (len(weight) // conv.groups) * len(values)
            matrix[row, first : first + len(values), seen[seen >= 0]] = values.T
        return matrix.reshape(len(weight), -1)

    def add_conv(self, layer: Layer, conv: Conv, neuron: Fields, bias: np.ndarray) -> None:
        window, taps = symmetric_form(conv.window, self.last.shape)
        sizes = (*window.kernel, *window.stride, *window.padding, *window.dilation, conv.groups)
        if max(sizes) >= GEOMETRY_LIMIT:
            raise _Inexpressible(f"Lava's Conv fails from 128 groups or taps a side. {USE_LAVA}")
        if not self.groups:
            self.append("input", self.last, {"shape": self.last.shape})
        weight = np.zeros((*conv.weight.shape[:2], *window.kernel), np.int16)
        weight[:, :, *taps] = conv.weight
        fields = {
            "shape": layer.shape,
            "weight": weight,
            "bias": bias.ravel() if bias.shape[1:] == (1, 1) else bias.T,
            "stride": window.stride,
            "padding": window.padding[::2],
            "dilation": window.dilation,
            "groups": conv.groups,
            "neuron": neuron,
        }
        self.append("conv", layer, fields)

    def add_dense(self, layer: Layer, weight: np.ndarray, neuron: Fields, bias: np.ndarray) -> None:
        if weight.max() == 0:
            raise _Inexpressible(f"the loader divides by its greatest weight, 0. {USE_LAVA}")
        inputs = (prod(self.last.shape),)
        if not self.groups:
            self.append("input", self.last, {"shape": inputs})
        elif not self.is_flat:
            self.append("flatten", self.last, {"shape": inputs})
        fields = {"shape": layer.shape[:1], "weight": weight, "bias": bias.ravel()}
        self.append(
            "dense",
            layer,
            fields | ({"neuron": neuron} if layer.spiking or layer.is_framed else {}),
        )
        self.is_flat = True


def _cuba(current_decay: Any, decay: Any, threshold: Any) -> Fields:
    values = {"iDecay": current_decay, "vDecay": decay, "vThMant": threshold, "refDelay": 1}
    return {"type": "CUBA", "gradedSpike": False, **{k: int(v) for k, v in values.items()}}


def _checked(mantissas: np.ndarray, exponent: int) -> np.ndarray:
    weight = mantissas.astype(np.int64) << exponent
    if weight.min() < LEAST_WEIGHT or weight.max() > GREATEST_WEIGHT:
        raise _Inexpressible(
            f"with its pools and exponent folded in, a weight reaches {np.abs(weight).max()}, "
            f"and NetX holds {LEAST_WEIGHT} to {GREATEST_WEIGHT}. Convert with fewer weight_bits."
        )
    return weight.astype(np.int16)
