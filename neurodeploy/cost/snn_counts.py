"""Everything that a spiking network and its host do for a sample, from the spikes of real runs."""

from dataclasses import dataclass
from math import prod

import numpy as np

from neurodeploy.data.chunks import Chunk
from neurodeploy.results.totals import Totals
from neurodeploy.runtime.backends import Unanswered
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run
from neurodeploy_sim.core.synapses import Connection, wiring_shapes

from .operations import arithmetic

Events = dict[str, float]
"""A mean count a sample for each event that cost models price."""


@dataclass
class Part:
    """A layer, or one of the host's jobs. `once` does not grow with the steps; `running` does."""

    name: str
    on_host: bool
    once: Events
    running: Events

    def count(self, *events: str) -> float:
        return sum(group.get(each, 0) for group in (self.once, self.running) for each in events)


def spike_totals(network: Network, chunk: Chunk, run: Run) -> Totals:
    timed = [
        samples.ndim > len(source.source_shape) + 1
        for source, samples in zip(network.inputs, chunk.inputs, strict=True)
    ]
    return {
        "samples": int(run.answered.sum()),
        "unanswered": Unanswered.of(run),
        "steps": run.steps.sum(),
        "accumulates": run.accumulates.sum(),
        "macs": run.macs.sum(),
        "events": run.events.sum(axis=0),
        "fired": run.fired.sum(axis=0),
        "timed": np.array(timed, np.int64),
        **{("neurons", name): abs(n).sum(axis=0) for name, n in run.spike_counts.items()},
    }


def synapse_event(network: Network, connection: Connection) -> str:
    """What cost models call the events of a connection that the host does not run."""
    if network.multiplies(connection):
        return "graded_mac"
    seen = wiring_shapes(connection.wiring, network[connection.source].shape)[-1]
    return "dense_accumulate" if connection.weights.is_dense(seen) else "accumulate"


def _neurons(network: Network, layer: Layer, steps: float, latency: float, spikes: float) -> Part:
    phased = network.schedule == "phased"
    phases = 2 if phased and layer.spiking else 1
    updates = prod(layer.shape) * steps * phases
    adds, multiplies = layer.neuron.arithmetic
    running = {
        "neuron_update": updates,
        "neuron_add": updates * adds + spikes,  # Each spike causes a reset.
        "neuron_multiply": updates * multiplies,
        "spike": spikes,
    }
    waits = {"neuron_wait": max(prod(layer.shape) * latency - updates, 0)}
    once, running = ({}, running | waits) if phased else (waits, running)
    return Part(layer.name, False, once, running)


def _frame_neurons(network: Network, layer: Layer, latency: float, spikes: float) -> Part:
    """A port doubles its potential in each step of its input but the first."""
    intake = [1] * layer.neuron.ports
    for each in layer.connections:
        intake[each.port] = max(intake[each.port], network.sending_steps(each.source))
    neurons, potentials = prod(layer.shape), prod(network.current_shape(layer))
    updates = potentials * (max(intake) - 1) + neurons * network.sending_steps(layer.name)
    adds, multiplies = layer.neuron.arithmetic
    once = {
        "neuron_update": updates,
        "neuron_add": neurons * adds + potentials * (sum(intake) - len(intake)),
        "neuron_multiply": neurons * multiplies,
        "spike": spikes,
        "neuron_wait": max(neurons * latency - updates, 0),
    }
    return Part(layer.name, False, once, {})


def _read_out(network: Network, steps: float) -> Part:
    neurons = sum(map(prod, network.tail.inputs.values()))
    weights = network.readout_weights(round(steps))
    event = "host_mac" if len(set(weights[weights > 0])) > 1 else "host_add"
    running = {event: float(neurons * np.count_nonzero(weights))}
    return Part(
        "read-out weighting", True, {"host_mac": neurons}, {} if network.is_framed else running
    )


def _tail(network: Network) -> Part:
    """A multiplication goes as a MAC, which takes an addition with it."""
    counts = {node: arithmetic(node) for node in network.tail.nodes}
    kinds = (getattr(x.op, "name", type(x.op).__name__.lower()) for x in counts if any(counts[x]))
    events: Events = {
        "host_add": sum(max(adds - multiplies, 0) for adds, multiplies in counts.values()),
        "host_mac": sum(multiplies for _, multiplies in counts.values()),
    }
    return Part(f"tail ({', '.join(dict.fromkeys(kinds)) or 'empty'})", True, events, {})


def count_parts(network: Network, totals: Totals, pipelined: bool = False) -> list[Part]:
    """The host's work before the network, each layer's, and the host's after it.

    Neurons wait for the rest of a lone sample's latency or, if `pipelined`, for the next sample.
    """
    samples = totals["samples"]
    steps = float(totals["steps"] / samples)
    latency = (
        (network.period_at if pipelined else network.latency_at)(round(steps))
        + steps
        - round(steps)
    )
    timed = {each.name: flag for each, flag in zip(network.inputs, totals["timed"], strict=True)}
    layers = {
        layer.name: _frame_neurons(network, layer, latency, spikes)
        if network.is_framed
        else _neurons(network, layer, steps, latency, spikes)
        for layer, spikes in zip(network.layers, (totals["fired"] / samples).tolist(), strict=True)
    }
    first: dict[str, Part] = {}
    events = (totals["events"] / samples).tolist()
    for (layer, connection), count in zip(network.connections, events, strict=True):
        if network.on_host(connection):
            part = first.setdefault(layer.name, Part(f"first layer ({layer.name})", True, {}, {}))
            group, event = part.running if timed[connection.source] else part.once, "host_mac"
        else:
            part, event = layers[layer.name], synapse_event(network, connection)
            group = part.once if network.is_framed else part.running
        group[event] = group.get(event, 0) + count
    # Turning a value into spikes takes an addition in every step.
    encoded = sum(prod(each.shape) for each in network.inputs if each.encoding != "direct")
    encoder = [Part("input encoding", True, {}, {"host_add": encoded * steps})] if encoded else []
    return [*encoder, *first.values(), *layers.values(), _read_out(network, steps), _tail(network)]
