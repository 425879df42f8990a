"""A sample's time and energy on a chip, with the power that the chip draws while it is idle."""

from dataclasses import dataclass
from math import prod

from neurodeploy.results.tables import Column, Table, quantity
from neurodeploy.results.totals import Totals
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import DoesNotFit, Placement, count_traffic, load_chip, place

from .loihi import OnLoihi, activity_of
from .prices import NEURON_EVENTS, SYNAPSE_EVENTS, load_cost_model
from .snn_counts import count_parts


@dataclass(frozen=True)
class SampleCost:
    """`joules` is the sum of `dynamic`, for the counted events, and `static`, for the time."""

    steps: int
    seconds: float
    dynamic: float
    static: float
    joules: float


@dataclass(frozen=True)
class ChipEstimate:
    """A `lone` sample lasts from its first input to its answer.

    In a `stream`, each layer takes the next sample as soon as it is free. Both leave out the host.
    """

    chip: str
    cores: int
    chips: int
    static_watts: float
    lone: SampleCost
    stream: SampleCost
    source: str

    def table(self) -> Table:
        columns = [Column("Samples come"), Column("Steps", ","), Column("Time", "s")]
        columns += [Column(title, "J") for title in ("Dynamic", "Static", "Total")]
        cases = {"one at a time": self.lone, "in a stream": self.stream}
        rows = [[name, *vars(cost).values()] for name, cost in cases.items()]
        notes = [
            f"Static energy is the time, times the {quantity(self.static_watts, 'W')} of "
            f"{self.chips:,} idle chip{'s' * (self.chips > 1)}. The host is "
            "left out. In a stream, each layer takes the next sample as soon as it is free.",
            f"Source: {self.source}.",
        ]
        title = f"Estimate for a sample on {self.cores:,} core{'s' * (self.cores > 1)}"
        return Table(f"{title} of {self.chip}", columns, rows, notes)


def estimate_on(placement: Placement, totals: Totals) -> ChipEstimate | None:
    """`totals` has the sums of `spike_totals`. None if the chip's file states no costs."""
    network, chip = placement.network, placement.chip
    if not (costs := chip.costs):
        return None
    activity = activity_of(network, totals)
    run = OnLoihi(placement, activity, count_traffic(placement, activity), "")
    parts = [part for part in count_parts(network, totals) if not part.on_host]
    for part in parts:
        part.running |= run.messages(part.name)
    events = {x: sum(part.count(x) for part in parts) for x in SYNAPSE_EVENTS + NEURON_EVENTS}
    neurons = sum(prod(layer.shape) for layer in network.layers)
    prices, watts = load_cost_model("loihi"), costs.static_watts * placement.chips

    def cost(period: int) -> SampleCost:
        waits = max(neurons * period - events["neuron_update"], 0)
        dynamic = costs.energy_scale * prices.joules(events | {"neuron_wait": waits})
        seconds = costs.time_scale * run.seconds(period)
        return SampleCost(period, seconds, dynamic, watts * seconds, dynamic + watts * seconds)

    steps = round(activity.steps)
    latency = network.latency_at(steps)
    period = min(steps * (2 if network.schedule == "phased" else 1), latency)
    size = chip.description, placement.cores, placement.chips
    return ChipEstimate(*size, watts, cost(latency), cost(period), costs.source)


def estimate_on_loihi2(network: Network, totals: Totals) -> ChipEstimate | None:
    """None if the network does not fit."""
    try:
        return estimate_on(place(network, load_chip("loihi2")), totals)
    except DoesNotFit:
        return None
