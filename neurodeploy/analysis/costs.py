"""Cost models: what each counted event costs. They are TOML files, ours or the user's."""

import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from math import isfinite
from pathlib import Path
from typing import Any

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike

FOLDER = Path(__file__).with_name("cost_models")
BUILT_IN = ("45nm-fp32", "45nm-int32", "45nm-int8", "45nm-memory", "loihi")

ANN_EVENTS = ("mac", "activation")
SYNAPSE_EVENTS = ("accumulate", "dense_accumulate", "graded_mac")
TRAFFIC_EVENTS = ("message", "hop_across", "hop_down")
_UPDATE_EVENTS = ("neuron_update", "neuron_wait", "neuron_add", "neuron_multiply")
NEURON_EVENTS = (*_UPDATE_EVENTS, "spike", *TRAFFIC_EVENTS)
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
    description: str
    source: str
    picojoules: dict[str, float]
    nanoseconds: dict[str, Any] = field(default_factory=dict)

    def joules(self, events: Mapping[str, float]) -> float:
        """An event that the model does not list costs what its nearest kin does, or nothing."""
        prices = self.picojoules
        return 1e-12 * sum(
            count * prices.get(event, prices.get(_PRICED_LIKE.get(event, ""), 0))
            for event, count in events.items()
        )


def _problem(content: dict) -> str | None:
    if unknown := content.keys() - {"description", "source", "picojoules", "nanoseconds"}:
        return f"has the unknown key '{min(unknown)}'; prices go under [picojoules]"
    if not isinstance(content.get("source"), str) or not content["source"].strip():
        return 'needs source = "where its figures come from"'
    prices = content.get("picojoules")
    if not isinstance(prices, dict) or "accumulate" not in prices:
        return "needs a table [picojoules] with accumulate and mac"
    if "mac" not in prices and not {"graded_mac", "host_mac"} <= prices.keys():
        return "needs a price for mac, or for both graded_mac and host_mac"
    for event, price in prices.items():
        if event not in _EVENTS:
            return f"prices the unknown event '{event}'; the events are {', '.join(_EVENTS)}"
        if type(price) not in (int, float) or not isfinite(price) or price < 0:
            return f"needs a number of at least 0 for {event}, not {price!r}"
    return None


def load_cost_model(name: PathLike) -> CostModel:
    """One of `BUILT_IN`, or the path of a file like theirs."""
    path = FOLDER / f"{name}.toml" if name in BUILT_IN else Path(name)
    if not path.is_file():
        raise NeuroDeployError(
            f"There is no cost model '{name}'. Name a .toml file, or one of {', '.join(BUILT_IN)}."
        )
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise NeuroDeployError(f"The cost model {path} is not TOML in UTF-8: {error}") from None
    if problem := _problem(content):
        raise NeuroDeployError(f"The cost model {path} {problem}.")
    return CostModel(path.stem, str(content.pop("description", "")), **content)


def load_cost_models(names: Iterable[PathLike]) -> list[CostModel]:
    """Results go by a model's name, so files that share one are called by their paths."""
    costs = {str(name): load_cost_model(name) for name in names}
    stems = [cost.name for cost in costs.values()]
    return [replace(c, name=path) if stems.count(c.name) > 1 else c for path, c in costs.items()]
