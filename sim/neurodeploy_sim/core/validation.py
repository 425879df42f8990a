"""Checks that a network is consistent. The compiled engines rely on them for memory safety."""

from dataclasses import fields
from math import prod
from typing import Any

import numpy as np

from .errors import NeuroDeployError
from .layers import Layer
from .synapses import Connection, Route, SumPool, wiring_shapes
from .window import Shape, Window

Network = Any
"""It checks itself as it is made, so this module lies below it."""

MAX_STEPS = 1 << 20
MAX_LAYER_NEURONS = 1 << 27
CURRENT_LIMIT = 1 << 31
"""Engines sum one step's input to a neuron in 32 bits, so even the worst case must fit."""


def _require(condition: object, message: str) -> None:
    if not condition:
        raise NeuroDeployError(message)


def validate(network: Network) -> None:
    names = [each.name for each in network.inputs] + [each.name for each in network.layers]
    _require(len(set(names)) == len(names), "Inputs and layers need distinct names.")
    _require(network.inputs and network.layers, "A network needs an input and a layer.")
    known = network.schedule in ("streaming", "phased", "framed")
    _require(known, f"Unknown schedule {network.schedule!r}.")
    _require(
        1 <= network.steps <= network.max_steps <= MAX_STEPS,
        f"Steps must lie between 1 and the network's maximum, at most {MAX_STEPS:,}.",
    )
    _require(all(0 <= each <= 255 for each in network.readout), "Read-out weights are 0 to 255.")
    for source in network.inputs:
        given, front = source.source_shape, source.front
        if front:
            whole = front.nodes and front.outputs == (front.nodes[-1].name,) and not source.axes
            _require(whole and [*front.inputs.values()] == [given], "A front end is damaged.")
            given = front.nodes[-1].shape
        fits = (
            prod(source.shape) == prod(given)
            and 0 < source.limit < 1 << network.formats.input_bits - 1
        )
        ordered = sorted(source.axes) in ([], list(range(len(source.source_shape))))
        known = source.encoding in ("direct", "rate", "poisson") and source.full_rate > 0
        features = (1, 1, 1), (source.shape[0], 1, 1), source.shape
        scaled = all(
            each.shape in features and each.dtype == np.float32 and np.isfinite(each).all()
            for each in (source.offset, source.gain)
        )
        _require(
            fits and ordered and known and scaled and 0 < source.scale < np.inf,
            f"Input '{source.name}' has an invalid shape, scale or encoding.",
        )
    earlier = {each.name for each in network.inputs}
    for layer in network.layers:
        try:
            _validate_layer(network, layer, set(names), earlier)
        except NeuroDeployError as error:
            raise NeuroDeployError(f"Layer '{layer.name}' is invalid: {error}.") from None
        earlier.add(layer.name)
    shapes = {layer.name: layer.shape for layer in network.layers}
    _require(network.tail.inputs, "A network needs a layer to read out.")
    for name, shape in network.tail.inputs.items():
        _require(shapes.get(name) == shape, f"The read-out names no layer '{name}' of {shape}.")
    if network.is_framed:
        _validate_frames(network)


def _validate_frames(network: Network) -> None:
    longest = max(layer.neuron.steps for layer in network.layers)
    _require(network.steps == network.max_steps == longest, f"A frame must have {longest} steps.")
    _require(
        network.is_integer and all(each.on_host for each in network.inputs),
        "A framed network has integer weights and direct inputs.",
    )
    _require(
        all(layer.neuron.remembers == network.remembers for layer in network.layers),
        "Either all layers are sigma-delta, or none.",
    )
    _require(
        all(0 <= each.band <= each.limit * network.remembers for each in network.inputs),
        "An input's dead band is out of range.",
    )
    read = (network[name] for name in network.tail.inputs)
    _require(not any(each.spiking for each in read), "A framed network reads out totals alone.")


def _validate_layer(network: Network, layer: Layer, names: set[str], earlier: set[str]) -> None:
    _require(layer.connections, "nothing feeds it")
    _require(layer.is_framed == network.is_framed, "its neuron is for another schedule")
    _require(0 < prod(layer.shape) <= MAX_LAYER_NEURONS, f"it has {prod(layer.shape):,} neurons")
    worst = float(np.abs(layer.bias).max())
    for connection in layer.connections:
        _require(connection.source in names, f"its source '{connection.source}' does not exist")
        _require(connection.source in earlier or connection.delay > 0, "a cycle has no delay")
        worst += _validate_connection(network, layer, connection)
    _require(np.isfinite(worst), "a weight or bias is not finite")
    _require(
        worst < CURRENT_LIMIT or not network.is_integer, "one step's input could exceed 32 bits"
    )
    shape = network.current_shape(layer)
    _require(layer.neuron.output_shape(shape) == layer.shape, f"its input has shape {shape}")
    ports = layer.neuron.ports
    _require(
        layer.bias.shape in ((ports, shape[0], 1, 1), (ports, *shape)),
        f"its bias has shape {layer.bias.shape}",
    )
    _require((layer.bias.dtype.kind == "i") == network.is_integer, "integers and floats are mixed")
    _require(layer.scale.shape == (layer.shape[0], 1, 1), "its scale is not one a channel")
    _require(
        layer.centre.shape in ((1, 1, 1), layer.scale.shape), "its centre is not one a channel"
    )
    _validate_neuron(network, layer, shape)


def _validate_window(window: Window) -> None:
    sizes = (*window.kernel, *window.stride, *window.dilation)
    _require(min(sizes) > 0 and min(window.padding) >= 0, f"{window} is impossible")


def _validate_connection(network: Network, layer: Layer, connection: Connection) -> float:
    """Return the greatest current that the connection could deliver."""
    source, conv = network[connection.source], connection.weights
    _require(getattr(source, "spiking", True), "a read-out feeds it")
    _require(0 <= connection.port < layer.neuron.ports, f"it has no port {connection.port}")
    _require(0 <= connection.delay <= MAX_STEPS, f"a delay is {connection.delay}")
    _require(network.schedule != "phased" or not connection.delay, "phased layers take no delay")
    peak = float(source.greatest) * connection.pooled
    _validate_window(conv.window)
    for stage in connection.wiring:
        if isinstance(stage, SumPool):
            _validate_window(stage.window)
        else:
            _require(stage.index.ndim == 3 and stage.index.dtype.kind == "i", "a route is damaged")
    shapes = wiring_shapes(connection.wiring, source.shape)
    _require(min(map(min, shapes)) > 0, "a window is larger than its input")
    for stage, shape in zip(connection.wiring, shapes, strict=False):
        if isinstance(stage, Route):
            inside = stage.index.min() >= -1 and stage.index.max() < prod(shape)
            _require(inside, f"a route points outside '{source.name}'")
    weight = conv.weight
    _require(
        weight.ndim == 4
        and conv.groups > 0
        and weight.shape[1] * conv.groups == shapes[-1][0]
        and len(weight) % conv.groups == 0
        and weight.shape[2:] == conv.window.kernel,
        f"weights of shape {weight.shape} do not fit an input of {shapes[-1]}",
    )
    _require(
        connection.output_shape(source.shape) == network.current_shape(layer),
        "its connections deliver different shapes",
    )
    _require(weight.dtype == (np.int8 if network.is_integer else np.float32), "weight types differ")
    # Rounding down must happen once for each number, or its losses would add up.
    once = network.is_framed and network.sending_steps(connection.source) == 1
    lowest = -31 if (network.on_host(connection) or once) and not network.remembers else 0
    _require(
        lowest <= conv.exponent <= 24 if network.is_integer else conv.exponent == 0,
        f"a weight exponent is {conv.exponent}",
    )
    magnitudes = np.abs(weight.reshape(len(weight), -1), dtype=np.float32)
    too_wide = network.is_integer and magnitudes.max() > 1 << network.formats.weight_bits - 1
    _require(not too_wide, f"its weights exceed {network.formats.weight_bits} bits")
    return float(magnitudes.sum(axis=1).max()) * peak * 2.0 ** max(conv.exponent, 0)


def _validate_neuron(network: Network, layer: Layer, shape: Shape) -> None:
    neuron = layer.neuron
    for problem, found in neuron.misfits(shape).items():
        _require(not found, problem)
    for parameter in fields(neuron):
        value = getattr(neuron, parameter.name)
        if isinstance(value, np.ndarray | float):
            _require(np.isfinite(value).all(), f"its {parameter.name} is not finite")
            whole = np.asarray(value).dtype.kind == "i"
            _require(whole or not network.is_integer, f"its {parameter.name} is not an integer")
    for problem, found in neuron.problems(network.schedule == "phased").items():
        _require(not found, problem)
    if neuron.pool:
        _validate_window(neuron.pool)
