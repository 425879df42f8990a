"""A sample's time and energy on a chip, with the power that the chip draws while it is idle."""

from dataclasses import dataclass

from neurodeploy.results.tables import Column, Table, quantity
from neurodeploy.results.totals import Totals
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.hardware import DoesNotFit, Placement, count_traffic, load_chip, place

from .loihi import OnLoihi, activity_of
from .prices import load_cost_model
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
    prices, watts = load_cost_model("loihi"), costs.static_watts * placement.chips
    messages = sum(prices.joules(run.messages(name)) for name in placement.layers)

    def cost(pipelined: bool) -> SampleCost:
        parts = [part for part in count_parts(network, totals, pipelined) if not part.on_host]
        events = sum(part.joules(prices) for part in parts)
        steps = (network.period_at if pipelined else network.latency_at)(round(activity.steps))
        seconds = costs.time_scale * run.seconds(steps)
        dynamic, static = costs.energy_scale * (events + messages), watts * seconds
        return SampleCost(steps, seconds, dynamic, static, dynamic + static)

    size = chip.description, placement.cores, placement.chips
    return ChipEstimate(*size, watts, cost(pipelined=False), cost(pipelined=True), costs.source)


def estimate_on_loihi2(network: Network, totals: Totals) -> ChipEstimate | None:
    """None if the network does not fit."""
    try:
        return estimate_on(place(network, load_chip("loihi2")), totals)
    except DoesNotFit:
        return None
