"""Cost models: what each counted event costs. They are TOML files, ours or the user's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import inf
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.schema import read_toml

FOLDER = Path(__file__).with_name("cost_models")
BUILT_IN = ("45nm-fp32", "45nm-int32", "45nm-int8", "45nm-memory", "loihi")

ANN_EVENTS = ("mac", "activation")
ARITHMETIC = ("neuron_add", "neuron_multiply")
"""What neurons do besides their synapses' work, those of an ANN too."""
SYNAPSE_EVENTS = ("accumulate", "dense_accumulate", "graded_mac")
TRAFFIC_EVENTS = ("message", "hop_across", "hop_down")
NEURON_EVENTS = ("neuron_update", "neuron_wait", *ARITHMETIC, "spike", *TRAFFIC_EVENTS)
HOST_EVENTS = ("host_mac", "host_add")
_EVENTS = ANN_EVENTS + SYNAPSE_EVENTS + NEURON_EVENTS + HOST_EVENTS
_PRICED_LIKE = {
    "dense_accumulate": "accumulate",
    "graded_mac": "mac",
    "host_mac": "mac",
    "host_add": "accumulate",
}


@dataclass(frozen=True)
class CostModel:
    name: str
    source: Annotated[str, Meta(pattern=r"\S")]
    picojoules: dict[str, float]
    nanoseconds: dict[str, Any] = field(default_factory=dict)
    description: str = ""

    def __post_init__(self) -> None:
        prices = self.picojoules.keys()
        if unknown := prices - _EVENTS:
            raise ValueError(f"'{min(unknown)}' is no event; the events are {', '.join(_EVENTS)}")
        if wrong := [name for name, price in self.picojoules.items() if not 0 <= price < inf]:
            raise ValueError(f"the price of {wrong[0]} must be finite, and 0 or more")
        if "accumulate" not in prices or not (
            "mac" in prices or {"graded_mac", "host_mac"} <= prices
        ):
            raise ValueError(
                "it needs prices for accumulate, and for mac or graded_mac and host_mac"
            )

    def price(self, event: str) -> float:
        """An event that the model does not list costs what its nearest kin does, or nothing.

        A price for `neuron_update` is taken to cover the arithmetic.
        """
        prices = self.picojoules
        if event in prices or event not in ARITHMETIC or "neuron_update" in prices:
            return prices.get(event, prices.get(_PRICED_LIKE.get(event, ""), 0))
        add = prices["accumulate"]
        return add if event == "neuron_add" else max(self.price("graded_mac") - add, 0)

    def joules(self, events: Mapping[str, float]) -> float:
        return 1e-12 * sum(count * self.price(event) for event, count in events.items())


def load_cost_model(name: PathLike) -> CostModel:
    """One of `BUILT_IN`, or the path of a file like theirs."""
    return read_toml(name, FOLDER, CostModel, "cost model", named="name")


def load_cost_models(names: Iterable[PathLike]) -> list[CostModel]:
    """Results go by a model's name, so files that share one are called by their paths."""
    costs = {str(name): load_cost_model(name) for name in names}
    stems = [cost.name for cost in costs.values()]
    return [replace(c, name=path) if stems.count(c.name) > 1 else c for path, c in costs.items()]
