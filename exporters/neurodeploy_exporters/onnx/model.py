"""A whole run as one ONNX graph. The steps are a `Loop`, so the file does not grow with them."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from neurodeploy_sim.core.encoding import arrange
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import decode
from neurodeploy_sim.core.synapses import Connection

from .symbols import Builder, Symbol, Variables
from .synapses import current

OPSET, IR_VERSION = 18, 8
Reader = Callable[[Connection], Symbol]
"""What a connection gets from its source in the present step."""


def build_model(network: Network, timed: bool) -> ModelProto:
    """With `timed`, the inputs' second axis is the step, and its length is the run's."""
    run = _Run(network, timed)
    getattr(run, network.schedule)()
    readout: Any = run.steps if timed else network.readout_weights(network.steps)
    results = decode(network, run.weighted, readout)
    results = results if isinstance(results, tuple) else (results,)
    names = ["output"] if len(results) == 1 else [f"output{n}" for n in range(len(results))]
    outputs = [
        run.builder.output(value, name, ["batch", *value.shape[1:]])
        for name, value in zip(names, results, strict=True)
    ]
    leading = ["batch", "steps"] if timed else ["batch"]
    inputs = [
        helper.make_tensor_value_info(each.name, TensorProto.FLOAT, [*leading, *each.source_shape])
        for each in network.inputs
    ]
    constants = list(run.builder.constants.values())
    return helper.make_model(
        helper.make_graph(run.builder.nodes, "spiking_network", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="NeuroDeploy",
    )


class _Run:
    """Follows the reference engine. `weighted` is the read-out layers' sum over the steps."""

    def __init__(self, network: Network, timed: bool) -> None:
        self.network, self.timed, self.builder = network, timed, Builder()
        self.dtype = np.int64 if network.is_integer else np.float64
        self.weighted: Variables = {}
        self.given = {
            each.name: Symbol(
                self.builder, each.name, np.zeros((1,) * (1 + timed) + each.source_shape, "f4")
            )
            for each in network.inputs
        }
        first = self.given[network.inputs[0].name]
        sizes = self.builder.emit("Shape", [first], np.array(first.shape))
        self.batch = sizes.take(np.array([0]), 0)
        self.steps = sizes.take(1, 0) if timed else network.steps
        self.levels = {
            each.name: self.quantise(each, self.given[each.name])
            for each in network.inputs
            if not timed
        }
        self.steady = {
            each: current(network, each, self.levels[each.source])
            for _, each in network.connections
            if network.on_host(each) and not timed and not each.delay
        }

    def quantise(self, source: Input, samples: Any) -> Any:
        values: Any = arrange(source, samples) / np.float32(source.scale)
        if source.encoding == "direct" and not self.network.is_integer:
            return values.astype(np.float64)
        values = np.rint(values).astype(np.int64)
        return values if source.signed or source.encoding == "direct" else np.maximum(values, 0)

    def emitted(self, source: Input, step: Any) -> Any:
        if self.timed:
            values = self.quantise(source, self.given[source.name].take(step, 1))
        else:
            values = self.levels[source.name]
        if source.encoding == "direct":
            return values
        full = source.full_rate
        level = np.minimum(abs(values), full)
        return ((level * step + full // 2) % full + level >= full) * np.sign(values)

    def filled(self, sample: np.ndarray) -> Any:
        """One sample's values, for the whole batch."""
        shape = self.builder.emit("Concat", [self.batch, sample.shape[1:]], sample.shape, axis=0)
        uniform = (sample == sample.flat[0]).all()
        return self.builder.emit("Expand", [sample.flat[0] if uniform else sample, shape], sample)

    def rest(self, layer: Layer) -> Variables:
        """A layer's variables by (layer, variable); the read-out's sum goes by the name alone."""
        state = layer.neuron.rest(1, self.network.current_shape(layer), self.dtype)
        variables: Variables = {(layer.name, key): value for key, value in state.items()}
        if layer.name in self.network.tail.inputs:
            variables[layer.name] = np.zeros((1, *layer.shape), self.dtype)
        return {key: self.filled(value) for key, value in variables.items()}

    def own(self, layer: Layer, variables: Variables) -> Variables:
        return {
            key[1]: value
            for key, value in variables.items()
            if isinstance(key, tuple) and key[0] == layer.name
        }

    def charge(self, layer: Layer, variables: Variables, read: Reader, step: Any) -> None:
        currents = list(layer.bias.astype(self.dtype))
        for each in layer.connections:
            steady = each in self.steady
            arriving = self.steady[each] if steady else current(self.network, each, read(each))
            currents[each.port] = currents[each.port] + arriving
        state = self.own(layer, variables)
        at_first = {key: value.copy() for key, value in state.items()}
        layer.neuron.charge(at_first, currents, True)
        layer.neuron.charge(state, currents, False)
        for key, value in state.items():
            if at_first[key].name != value.name:
                value[step == 0] = at_first[key]

    def fire(self, layer: Layer, variables: Variables, step: Any, elapsed: Any) -> Any:
        spikes = layer.neuron.fire(self.own(layer, variables), elapsed).astype(self.dtype)
        if layer.name in variables:
            weight = 1
            if self.network.readout and not self.timed:
                weights = self.network.readout_weights(self.steps).astype(np.uint8)
                weight = self.builder.constant(weights).astype(self.dtype).take(step, 0)
            variables[layer.name] += weight * spikes
        return spikes

    def streaming(self) -> None:
        network = self.network
        variables = {key: x for layer in network.layers for key, x in self.rest(layer).items()}
        longest: dict[str, int] = defaultdict(int)
        for _, each in network.connections:
            longest[each.source] = max(longest[each.source], each.delay)
        # What a source sent lately lies along the channels, newest first.
        delayed = {name: network[name] for name, delay in longest.items() if delay}
        for name, part in delayed.items():
            shape = (1, longest[name] * part.shape[0], *part.shape[1:])
            variables[part] = self.filled(np.zeros(shape, self.dtype))

        def body(step: Any) -> list[Any]:
            sent = {each.name: self.emitted(each, step) for each in network.inputs}

            def read(each: Connection) -> Symbol:
                if not each.delay:
                    return sent[each.source]
                size = network[each.source].shape[0]
                past = variables[network[each.source]]
                return past[:, (each.delay - 1) * size : each.delay * size]

            for layer in network.layers:
                self.charge(layer, variables, read, step)
                sent[layer.name] = self.fire(layer, variables, step, step + 1)
            for name, part in delayed.items():
                longer = np.concatenate([sent[name].astype(self.dtype), variables[part]], axis=1)
                variables[part] = longer[:, : -part.shape[0]]
            return []

        self.builder.loop(self.steps, variables, body)
        self.weighted = {name: variables[name] for name in network.tail.inputs}

    def framed(self) -> None:
        """A layer's spikes add up to its number, so the numbers alone give the outputs."""
        numbers = dict(self.levels)
        for layer in self.network.layers:
            neuron: Any = layer.neuron
            potentials = list(layer.bias.astype(self.dtype))
            for each in layer.connections:
                arriving = current(self.network, each, numbers[each.source])
                potentials[each.port] = potentials[each.port] + arriving
            numbers[layer.name] = neuron.respond({}, potentials)
        self.weighted = {name: numbers[name] for name in self.network.tail.inputs}

    def phased(self) -> None:
        trains: Variables = {}
        for layer in self.network.layers:
            self.run_phases(layer, trains)

    def run_phases(self, layer: Layer, trains: Variables) -> None:
        variables = self.rest(layer)

        def read(step: Any, each: Connection) -> Symbol:
            source = self.network[each.source]
            if isinstance(source, Input):
                return self.emitted(source, step)
            return trains[source.name].take(step, 0).astype(self.dtype)

        def take_in(step: Any) -> list[Any]:
            self.charge(layer, variables, partial(read, step), step)
            if not layer.spiking:
                self.fire(layer, variables, step, self.steps)
            return []

        def send(step: Any) -> list[Any]:
            silence = [np.zeros((), self.dtype)] * layer.neuron.ports
            layer.neuron.charge(self.own(layer, variables), silence, False)
            return [self.builder.cast(self.fire(layer, variables, step, self.steps), np.int8)]

        self.builder.loop(self.steps, variables, take_in)
        if layer.spiking:
            [trains[layer.name]] = self.builder.loop(self.steps, variables, send)
        if layer.name in variables:
            self.weighted[layer.name] = variables[layer.name]
