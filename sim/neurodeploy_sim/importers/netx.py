"""A NetX file, as lava-dl's loader runs it in fixed point.

Given a reset interval, the loader starts each layer when its first input arrives, which is how we
count steps too. It cannot do so for sigma-delta layers: their input comes a step late.
"""

from math import prod
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.formats import DECAY_UNIT
from neurodeploy_sim.core.imported_neurons import STATE_SHIFT, CubaLIF, Delta, Sigma, SigmaDelta
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import STATE_LIMIT, Neuron, Readout
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.validation import CURRENT_LIMIT
from neurodeploy_sim.core.window import Shape, Window

from .parts import (
    Axes,
    assemble,
    blaming,
    compact,
    numbers,
    require_fit,
    shape_of,
    simplest,
    sizes,
    text,
    window_of,
)

Fields = dict[str, Any]

WIDEST_MESSAGE = 17
MAX_DELAY = 62
GRADED_LIMIT = 32767


def network_from_netx(groups: Fields, graded_input: bool) -> Network:
    if not groups or set(groups) != set(map(str, range(len(groups)))):
        raise NeuroDeployError(f"its layers are {sorted(groups)[:20]}, not 0, 1, 2 and so on.")
    chain = _Chain([groups[str(index)] for index in range(len(groups))], graded_input)
    for index, fields in enumerate(chain.groups):
        with blaming(f"layer {index}"):
            chain.add(index, fields)
    if not chain.layers:
        raise NeuroDeployError("it has no layer of neurons.")
    return assemble([chain.source], chain.layers, [(chain.layers[-1], chain.axes)], chain.origin)


def _integers(fields: Fields, key: str, default: float | None = None) -> np.ndarray:
    values = numbers(fields, key, default)
    if np.abs(values).max() >= STATE_LIMIT:
        raise NeuroDeployError(f"has a {key} of more than 24 bits.")
    return values.astype(np.int64)  # The loader cuts fractions off too.


def _per_neuron(fields: Fields, key: str, shape: Shape, default: int | None = None) -> np.ndarray:
    """One value, one a channel, or one a neuron in Lava's order of width, height and channel."""
    values = _integers(fields, key, default)
    values = values.T if values.shape == shape[::-1] else values.reshape(-1, 1, 1)
    if values.shape not in (shape, (shape[0], 1, 1), (1, 1, 1)):
        raise NeuroDeployError(f"has {values.size} values of {key} for the shape {shape}.")
    return compact(values).astype(np.int32)


def _pieces(weight: np.ndarray, window: Window, groups: int) -> list[Conv]:
    """Exactly these weights, as 8-bit mantissas. Slayer's even ones take a single piece."""
    exponent = max(int(max(weight.max(), -1 - weight.min())).bit_length() - 7, 0)
    piece = Conv((weight >> exponent).astype(np.int8), window, groups, exponent)
    rest = weight & (1 << exponent) - 1
    return [piece, *(_pieces(rest, window, groups) if rest.any() else ())]


class _Chain:
    source: Input

    def __init__(self, groups: list[Fields], graded_input: bool) -> None:
        self.groups, self.limit = groups, GRADED_LIMIT if graded_input else 1
        self.layers: list[Layer] = []
        self.axes: Axes = ()
        self.origin: dict[str, Any] = {"format": "NetX"}

    def add(self, index: int, fields: Fields) -> None:
        kind, name = text(fields["type"]), f"layer{index}"
        if kind == "flatten":
            return
        if kind not in ("input", "conv", "dense", "dense_rec"):
            raise NeuroDeployError(f"has the type '{kind}', which lava-dl cannot load either.")
        axes = sizes(fields, "shape")
        is_sigma_delta = "neuron" in fields and text(fields["neuron"]["type"]) == "SDNN"
        if kind == "input":
            connections = self.start(fields, axes, STATE_SHIFT * is_sigma_delta)
        elif kind == "conv":
            connections = self.conv(fields, axes, int(is_sigma_delta))
        else:
            axes = (prod(axes),)
            connections = self.dense(fields, axes[0], int(is_sigma_delta))
        if kind == "dense_rec":
            if "delay" in fields and numbers(fields, "delay").any():
                raise NeuroDeployError("is recurrent and has delays, which is not supported.")
            loop = _integers(fields, "weight_rec").reshape(axes * 2)
            connections += _dense(loop, name, shape_of(axes), 1)
        self.axes, shape = axes, shape_of(axes)
        if connections:
            bias = _per_neuron({} if kind == "input" else fields, "bias", shape, 0)
            bias = compact(np.broadcast_to(bias, shape), keep_channels=True)
            neuron, bias = self.neuron(index, fields, bias)
            scale = np.ones((shape[0], 1, 1), np.float32)
            self.layers.append(Layer(name, shape, neuron, tuple(connections), bias[None], scale))

    @property
    def last(self) -> Input | Layer:
        if not self.axes:
            raise NeuroDeployError("comes first, but the file does not give its input's shape.")
        return self.layers[-1] if self.layers else self.source

    def start(self, fields: Fields, axes: Axes, exponent: int = 0) -> list[Connection]:
        """An input layer's neurons take the input as their current."""
        if self.axes:
            raise NeuroDeployError("is an input layer, but not the first.")
        shape = shape_of(axes)
        if "neuron" in fields:
            self.limit = min(GRADED_LIMIT, (STATE_LIMIT >> exponent) - 1)
            for key in {"weight", "bias"} & set(fields):
                self.origin[f"input_{key}"] = numbers(fields, key).item()
        self.source, self.axes = Input("input", shape, axes, limit=self.limit), axes
        ones = Conv(np.ones((shape[0], 1, 1, 1), np.int8), Window(), shape[0], exponent)
        return [Connection("input", ones)] if "neuron" in fields else []

    def conv(self, fields: Fields, axes: Axes, late: int) -> list[Connection]:
        if "delay" in fields and numbers(fields, "delay").any():
            raise NeuroDeployError("is a convolution with delays, which lava-dl drops unnoticed.")
        weight = _integers(fields, "weight")
        weight = weight.reshape(weight.shape[:4])
        window, [groups] = window_of(fields, weight.shape[2:]), sizes(fields, "groups")
        require_fit(window, self.last.shape)
        pieces = _pieces(weight, window, groups)
        if (found := pieces[0].output_shape(self.last.shape)) != axes:
            raise NeuroDeployError(f"has the shape {axes}, but its weights give {found}.")
        return [Connection(self.last.name, each, delay=late) for each in pieces]

    def dense(self, fields: Fields, size: int, late: int) -> list[Connection]:
        if isinstance(fields["weight"], dict):
            raise NeuroDeployError("has complex weights, which are not supported.")
        weight = _integers(fields, "weight").reshape(size, -1)
        if not self.axes:
            self.start({}, weight.shape[1:])
        if weight.shape[1] != prod(self.last.shape):
            raise NeuroDeployError(f"has weights of {weight.shape} for an input of {self.axes}.")
        delays = _integers(fields, "delay", 0)
        delays = delays[:, None] if delays.shape == (size,) else delays
        if delays.min() < 0 or delays.max() > MAX_DELAY:
            raise NeuroDeployError(f"has delays outside 0 to {MAX_DELAY}.")
        name, shape = self.last.name, self.last.shape
        return [
            each
            for delay in np.unique(delays).tolist()
            for each in _dense(weight * (delays == delay), name, shape, late + delay)
        ]

    def neuron(self, index: int, fields: Fields, bias: np.ndarray) -> tuple[Neuron, np.ndarray]:
        """The neuron, and what is left of the bias to be its current."""
        if "neuron" not in fields:
            return Readout(), bias
        settings, none = fields["neuron"], np.zeros((len(bias), 1, 1), np.int32)
        kind = text(settings["type"])

        def setting(key: str, most: int) -> np.ndarray:
            values = _per_neuron(settings, key, shape_of(self.axes))
            if (outside := values[(values < 0) | (values > most)]).size:
                raise NeuroDeployError(f"has a {key} of {outside[0]}, outside 0 to {most}.")
            return values

        if kind in ("CUBA", "LOIHI"):
            if numbers(settings, "gradedSpike", 0).any():
                raise NeuroDeployError("has graded CUBA spikes, which lava-dl makes binary.")
            decays = setting("iDecay", DECAY_UNIT), setting("vDecay", DECAY_UNIT)
            levels = setting("vThMant", 1 << 17), np.zeros((1, 1, 1), np.int32)
            return simplest(CubaLIF(*decays, bias, *levels), none)
        if kind != "SDNN":
            raise NeuroDeployError(f"has {kind} neurons. CUBA, LOIHI and SDNN are supported.")
        is_input = text(fields["type"]) == "input"
        if "sigma_output" in settings and not is_input:
            return Sigma(), none
        # The loader scales a threshold before it cuts its fraction off.
        settings = settings | {"vThMant": numbers(settings, "vThMant") * 2.0**STATE_SHIFT}
        thresholds = setting("vThMant", STATE_LIMIT)
        threshold = thresholds.item() if thresholds.size == 1 else thresholds
        if is_input:
            return Delta(threshold, self.message_bits(index)), none
        if text(settings.get("activation", "relu")) != "relu":
            raise NeuroDeployError("has an activation other than ReLU, which lava-dl would ignore.")
        if np.abs(bias).max() >= STATE_LIMIT >> STATE_SHIFT:
            raise NeuroDeployError("has a bias that exceeds the neuron's 24 bits.")
        return SigmaDelta(threshold, self.message_bits(index), bias << STATE_SHIFT), none

    def message_bits(self, index: int) -> int:
        """The widest spikes whose sum in the next layer is certain to fit."""
        for fields in self.groups[index + 1 :]:
            if isinstance(weight := fields.get("weight"), np.ndarray):
                worst = np.abs(np.nan_to_num(weight.reshape(len(weight), -1))).sum(axis=1).max()
                room = int(CURRENT_LIMIT / 2 / (worst + 1)).bit_length() - 1
                return min(max(room, 1), WIDEST_MESSAGE)
        return WIDEST_MESSAGE


def _dense(weight: np.ndarray, source: str, shape: Shape, delay: int) -> list[Connection]:
    if weight.min() < -256 or weight.max() > (254 if weight.min() < 0 else 255):
        raise NeuroDeployError("has weights outside -256 to 254, which lava-dl would clip.")
    pieces = _pieces(weight.reshape(-1, *shape), Window(shape[1:]), 1)
    return [Connection(source, each, delay=delay) for each in pieces]
