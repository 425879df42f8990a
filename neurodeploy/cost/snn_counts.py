"""Everything that a spiking network and its host do for a sample, from the spikes of real runs."""

from dataclasses import dataclass, replace
from math import prod
from operator import itemgetter

import numpy as np

from neurodeploy.data.chunks import Chunk
from neurodeploy.results.totals import ByFrame, Totals
from neurodeploy.runtime.backends import Unanswered
from neurodeploy_sim.core.collective_neurons import Collective, MatrixProduct
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import Run, map_run
from neurodeploy_sim.core.synapses import Connection, wiring_shapes

from .operations import arithmetic
from .prices import BUILT_IN, CostModel, load_cost_model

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

    def joules(self, cost: CostModel) -> float:
        return cost.joules(self.once) + cost.joules(self.running)


def spike_totals(network: Network, chunk: Chunk, run: Run) -> Totals:
    totals = _sums(network, chunk, run)
    if len(run.frames):
        totals["by frame"] = costs_by_frame(run, joules_of_each(network, chunk, run))
    return totals


def costs_by_frame(run: Run, joules: np.ndarray) -> ByFrame:
    rows = run.answered
    return ByFrame.of(run.frames[rows], {"events": run.events[rows].sum(1), "joules": joules[rows]})


def joules_of_each(network: Network, chunk: Chunk, run: Run) -> np.ndarray:
    """Each sample's energy at the first built-in cost model's prices, or NaN without an answer."""
    cost, joules = load_cost_model(BUILT_IN[0]), np.full(len(run.steps), np.nan)
    run = replace(run, spike_counts={}, spikes={})
    for row in np.flatnonzero(run.answered):
        parts = count_parts(network, _sums(network, chunk, map_run(run, itemgetter([row]))))
        joules[row] = sum(part.joules(cost) for part in parts)
    return joules


def _sums(network: Network, chunk: Chunk, run: Run) -> Totals:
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
        "woken": run.woken.sum(axis=0),
        "later": np.count_nonzero(run.frames),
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


def _product_doublings(network: Network, layer: Layer, neuron: MatrixProduct) -> int:
    """The right operand's spikes go to the stored values, and the left one's to the neurons."""
    sizes = neuron.stored(network.current_shape(layer)), prod(layer.shape)
    return sum(
        sizes[neuron.is_left(each.weights.weight)] * (network.sending_steps(each.source) - 1)
        for each in layer.connections
    )


def _frame_neurons(
    network: Network, layer: Layer, latency: float, spikes: float, woken: float
) -> Part:
    """A port doubles its potential in each step of its input but the first.

    Only the share `woken` of the neurons computes anything. The others wait.
    """
    intake = [1] * layer.neuron.ports
    for each in layer.connections:
        intake[each.port] = max(intake[each.port], network.sending_steps(each.source))
    neurons, potentials = woken * prod(layer.shape), woken * prod(network.current_shape(layer))
    updates = potentials * (max(intake) - 1) + neurons * network.sending_steps(layer.name)
    adds, multiplies = (neurons * each for each in layer.neuron.arithmetic)
    doublings = potentials * (sum(intake) - len(intake))
    if isinstance(neuron := layer.neuron, Collective):
        shared = neuron.shared_arithmetic(network.current_shape(layer), layer.bias)
        adds, multiplies = adds + shared[0], multiplies + shared[1]
    if isinstance(neuron, MatrixProduct):
        doublings = _product_doublings(network, layer, neuron)
        updates = doublings + neurons * neuron.steps
    once = {
        "neuron_update": updates,
        "neuron_add": adds + doublings,
        "neuron_multiply": multiplies,
        "spike": spikes,
        "neuron_wait": max(prod(layer.shape) * latency - updates, 0),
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


def _on_host(title: str, graph: Graph) -> Part:
    """A multiplication goes as a MAC, which takes an addition with it."""
    counts = {node: arithmetic(node) for node in graph.nodes}
    kinds = (getattr(x.op, "name", type(x.op).__name__.lower()) for x in counts if any(counts[x]))
    events: Events = {
        "host_add": sum(max(adds - multiplies, 0) for adds, multiplies in counts.values()),
        "host_mac": sum(multiplies for _, multiplies in counts.values()),
    }
    return Part(f"{title} ({', '.join(dict.fromkeys(kinds)) or 'empty'})", True, events, {})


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
    shares = (totals["woken"] / samples if network.remembers else network.sizes) / network.sizes
    fired = (totals["fired"] / samples).tolist()
    layers = {
        layer.name: _frame_neurons(network, layer, latency, spikes, woken)
        if network.is_framed
        else _neurons(network, layer, steps, latency, spikes)
        for layer, spikes, woken in zip(network.layers, fired, shares.tolist(), strict=True)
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
    if network.remembers:  # Taking a change and testing it against the band are two.
        values = sum(prod(each.shape) for each in network.inputs) * totals["later"] / samples
        encoder = [Part("input's changes", True, {"host_add": 2 * float(values)}, {})]
    fronts = [_on_host("front end", each.front) for each in network.inputs if each.front]
    last = _read_out(network, steps), _on_host("tail", network.tail)
    return [*fronts, *encoder, *first.values(), *layers.values(), *last]
