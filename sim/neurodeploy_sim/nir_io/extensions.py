"""Node types in our own namespace, for what standard nodes cannot say.

They are never registered with `nir`, so `nir.read` refuses a file that holds one.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import nir
import numpy as np

from neurodeploy_sim.core import stock_neurons  # noqa: F401  It adds to `NEURONS`.
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.neurons import NEURONS
from neurodeploy_sim.core.synapses import Route
from neurodeploy_sim.core.window import Window

from .manifest import NAMESPACE


@dataclass(frozen=True)
class Port:
    """Leads current to a neuron's input other than the first."""

    index: int


@dataclass(frozen=True)
class Floor:
    """Rounds down to an integer."""


@dataclass(eq=False)
class Extension(nir.NIRNode):
    """A neuron or wiring, by field. A `phased` neuron takes in all its input before it fires."""

    part: Any
    phased: bool = False

    def __post_init__(self) -> None:
        self.input_type, self.output_type = {"input": None}, {"output": None}

    def to_dict(self) -> dict[str, Any]:
        kind = f"{NAMESPACE}.{type(self.part).__name__}"
        return {"type": kind, **_fields(self.part), **({"phased": 1} if self.phased else {})}


def _fields(part: Any) -> dict[str, Any]:
    """A keyword-only field is newer than format 1, and is left out while it is zero."""
    kept = [each for each in fields(part) if not each.kw_only or np.any(getattr(part, each.name))]
    return {each.name: _stored(getattr(part, each.name)) for each in kept}


def _stored(value: Any) -> Any:
    if is_dataclass(value):
        return _fields(value)
    return value.item() if isinstance(value, np.generic) else value


def part_from(node: dict[str, Any]) -> Any:
    prefix, _, name = node["type"].partition(".")
    kind = {**NEURONS, "Route": Route, "Port": Port}.get(name) if prefix == NAMESPACE else None
    if not kind:
        raise NeuroDeployError(f"a node of type '{node['type']}' is unknown or out of place.")
    names = [each.name for each in fields(kind) if not each.kw_only or each.name in node]
    return kind(**{name: _loaded(node[name]) for name in names})


def _loaded(value: Any) -> Any:
    if isinstance(value, dict):
        return Window(*(integers(value[each.name]) for each in fields(Window)))
    return _stored(value)


def integers(values: Any) -> Any:
    return tuple(int(each) for each in values)
