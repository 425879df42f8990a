"""Counted spikes on a chip's cores, and the messages and the time that they take on Loihi 1."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from neurodeploy.data.chunks import chunks
from neurodeploy.results.totals import Totals, add_up
from neurodeploy.runtime.backends import Simulator
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import (
    Activity,
    DoesNotFit,
    Placement,
    Traffic,
    count_traffic,
    load_chip,
    place,
)

from .prices import load_cost_model
from .snn_counts import Events, spike_totals, synapse_event

TIME_METHOD = (
    "A step lasts as long as the busiest core then at work needs for its synapses or for its "
    "neurons, at its mean rate of spikes, plus the barrier. The host, congestion and the links "
    "between chips are left out. Times for each event are Loihi 1's, from SANA-FE."
)


def record_totals(simulator: Simulator, inputs: Any) -> Totals:
    """Run the inputs, and count each neuron's spikes."""
    network, run = simulator.network, replace(simulator, record=True, keep_going=True).run
    count = partial(spike_totals, network)
    totals = add_up(count(each, run(each)) for each in chunks(network, inputs, layers=True))
    totals["unanswered"].tell()
    return totals


def activity_of(network: Network, totals: Totals) -> Activity:
    """A layer's spikes are shared out by its neurons' net counts: exactly, if they are binary.

    Where no counts were recorded, they are shared out evenly.
    """
    samples, spikes = totals["samples"], {}
    for layer, fired in zip(network.layers, totals["fired"], strict=True):
        if layer.spiking:
            counts = totals.get(("neurons", layer.name), 0)
            shares = counts.reshape(layer.shape) if np.any(counts) else np.ones(layer.shape)
            spikes[layer.name] = shares * (fired / shares.sum() / samples)
    return Activity(spikes, totals["events"] / samples, float(totals["steps"] / samples))


def _place_on_loihi(network: Network) -> tuple[Placement, str]:
    chip = load_chip("loihi1")
    try:
        placement = place(network, chip)
    except DoesNotFit as error:
        pools = filter(None, (each.neuron.pool for each in network.layers))
        widest = max((prod(each.kernel) * prod(each.dilation) for each in pools), default=0)
        roomy = replace(
            chip,
            compartments=max(chip.compartments, widest + 1),
            synapse_bytes=1 << 62,
            input_axons=None,
            output_axons=None,
            places=None,
        )
        return place(
            network, roomy
        ), f"{error} The estimate ignores all limits but that on neurons."
    return placement, f"Messages are counted on {placement.cores:,} cores of Loihi 1."


@dataclass(frozen=True, eq=False)
class OnLoihi:
    """A network's runs on Loihi 1, the only chip whose costs for each event are public."""

    placement: Placement
    activity: Activity
    traffic: Traffic
    note: str

    @classmethod
    def of(cls, network: Network, totals: Totals) -> "OnLoihi":
        placement, note = _place_on_loihi(network)
        activity = activity_of(network, totals)
        return cls(placement, activity, count_traffic(placement, activity), note)

    def messages(self, layer: str) -> Events:
        """What a layer sends for a sample."""
        traffic, cores = self.traffic, self.placement.layers[layer].cores
        counted = {
            "message": traffic.sent,
            "hop_across": traffic.hops_across,
            "hop_down": traffic.hops_down,
        }
        return {event: float(counts[cores].sum()) for event, counts in counted.items()}

    def seconds(self, period: int | None = None) -> float:
        """From first input to answer, or between samples `period` steps apart: `TIME_METHOD`."""
        placement, traffic, steps = self.placement, self.traffic, round(self.activity.steps)
        network, times = placement.network, load_cost_model("loihi").nanoseconds
        receiving = traffic.received * times["message_in"]
        for number, events in traffic.events.items():
            layer, connection = network.connections[number]
            each = times[synapse_event(network, connection)]
            receiving[placement.layers[layer.name].cores] += events * each
        held = placement.by_core("compartments")
        updating = held * times["neuron_update"]
        firing = traffic.spikes * times["spike"] + traffic.sent * times["message"]
        timeline = np.full(network.latency_at(steps), held.max() * times["neuron_wait"])
        for name, (intake, sending) in network.windows(steps).items():
            charging = np.maximum(updating, receiving / len(intake))
            for span, work in ((intake, charging), (sending, updating + firing / len(sending))):
                window = timeline[span.start : span.stop]
                np.maximum(window, work[placement.layers[name].cores].max(), out=window)
        tiles = -(-placement.cores // placement.chip.cores_per_tile)
        barrier = max(time for least, time in times["barrier"].items() if int(least) <= tiles)
        if period:  # Samples overlap, and a step lasts as long as the slowest needs.
            timeline = np.pad(timeline, (0, -len(timeline) % period)).reshape(-1, period).max(0)
        return float((timeline + barrier).sum() * 1e-9)
