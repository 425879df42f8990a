"""How a network is assumed to lie on Loihi's cores, and the time that follows from it.

These are the only assumptions about placement that the energy and latency estimates make.
"""

from collections.abc import Mapping
from math import ceil, prod

from neurodeploy_sim.network import Layer, Network

from .costs import SYNAPSE_EVENTS, load_cost_model

NEURONS_PER_CORE = 1024

TIME_METHOD = (
    f"Each layer fills cores of {NEURONS_PER_CORE:,} neurons, which share its counted events "
    "evenly. A step lasts as long as the busiest core needs for its synapses or for its neurons, "
    "plus the barrier. The host, congestion and memory limits are left out. Times for each event "
    "are Loihi 1's, from SANA-FE."
)


def cores(layer: Layer) -> int:
    return ceil(prod(layer.shape) / NEURONS_PER_CORE)


def messages_per_spike(network: Network, layer: Layer) -> int:
    """One for each layer that listens, or the host. A spike that reaches more cores sends more."""
    listeners = {fed.name for fed, each in network.connections if each.source == layer.name}
    return len(listeners) + (layer.name in network.tail.inputs)


def estimate_seconds(
    network: Network, events: Mapping[str, Mapping[str, float]], steps: int
) -> float:
    """From first input to answer, given each layer's events for a sample. See `TIME_METHOD`."""
    times = load_cost_model("loihi").nanoseconds

    def spent(layer: Layer, kinds: tuple[str, ...]) -> float:
        return sum(events[layer.name].get(kind, 0) * times[kind] for kind in kinds)

    busiest = 0.0
    for layer in network.layers:
        sources = {each.source for each in layer.connections} & events.keys()
        arriving = sum(events[source]["spike"] for source in sources) * times["message_in"]
        receiving = spent(layer, SYNAPSE_EVENTS) + arriving
        updating = spent(layer, ("spike", "message"))
        updating += prod(layer.shape) * steps * times["neuron_update"]
        busiest = max(busiest, max(receiving, updating) / cores(layer) / steps)
    return (busiest + times["barrier"]) * network.latency_at(steps) * 1e-9
