"""Everything that a spiking network and its host do for a sample, from the spikes of real runs."""

from collections import defaultdict
from dataclasses import dataclass
from math import prod

import numpy as np

from neurodeploy.data.chunks import Chunk
from neurodeploy.results.totals import Totals
from neurodeploy.runtime.backends import Unanswered
from neurodeploy_sim.core.graph import Add, Gather, Reshape, Softmax
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run
from neurodeploy_sim.core.synapses import Connection, wiring_shapes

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


def _read_out(network: Network, steps: float) -> Part:
    neurons = sum(map(prod, network.tail.inputs.values()))
    weights = network.readout_weights(round(steps))
    event = "host_mac" if len(set(weights[weights > 0])) > 1 else "host_add"
    running = {event: float(neurons * np.count_nonzero(weights))}
    return Part("read-out weighting", True, {"host_mac": neurons}, running)


def _tail(network: Network) -> Part:
    """A function of one value counts as one MAC, and a softmax as two and an addition."""
    events: Events = defaultdict(float)
    kinds = []
    for node in network.tail.nodes:
        if not isinstance(node.op, Reshape | Gather):
            kinds.append(getattr(node.op, "name", type(node.op).__name__.lower()))
            events["host_add"] += prod(node.shape) * isinstance(node.op, Add | Softmax)
            events["host_mac"] += prod(node.shape) * {Add: 0, Softmax: 2}.get(type(node.op), 1)
    return Part(f"tail ({', '.join(dict.fromkeys(kinds)) or 'empty'})", True, dict(events), {})


def count_parts(network: Network, totals: Totals) -> list[Part]:
    """The host's work before the network, each layer's, and the host's after it."""
    samples = totals["samples"]
    steps = float(totals["steps"] / samples)
    latency = network.latency_at(round(steps)) + steps - round(steps)
    timed = {each.name: flag for each, flag in zip(network.inputs, totals["timed"], strict=True)}
    layers = {
        layer.name: _neurons(network, layer, steps, latency, spikes)
        for layer, spikes in zip(network.layers, (totals["fired"] / samples).tolist(), strict=True)
    }
    first: dict[str, Part] = {}
    events = (totals["events"] / samples).tolist()
    for (layer, connection), count in zip(network.connections, events, strict=True):
        if network.on_host(connection):
            part = first.setdefault(layer.name, Part(f"first layer ({layer.name})", True, {}, {}))
            group, event = part.running if timed[connection.source] else part.once, "host_mac"
        else:
            group, event = layers[layer.name].running, synapse_event(network, connection)
        group[event] = group.get(event, 0) + count
    # Turning a value into spikes takes an addition in every step.
    encoded = sum(prod(each.shape) for each in network.inputs if each.encoding != "direct")
    encoder = [Part("input encoding", True, {}, {"host_add": encoded * steps})] if encoded else []
    return [*encoder, *first.values(), *layers.values(), _read_out(network, steps), _tail(network)]
