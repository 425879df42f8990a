"""What a NIR graph leaves open: its time step, its reset rules, and its tool's equations."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import IMPORTED, Network

from .nodes import RESETTING, TIME_CONSTANTS, stage
from .parts import blaming, text

Reset = Literal["zero", "subtract", "subtract-immediate", "multi-spike", "zero-delayed", "none"]
Tool = Literal["nir", "snntorch", "norse", "rockpool", "sinabs"]
Nodes = Mapping[str, dict[str, Any]]

RESETS = {
    "zero": "a spike sets the potential to the reset value at once",
    "subtract": "the threshold is taken off in the step after a spike",
    "subtract-immediate": "a spike takes the threshold off at once",
    "multi-spike": "a neuron sends a spike for each threshold in its potential, and loses them",
    "zero-delayed": "the potential is held at the reset value in the step after a spike",
    "none": "a spike leaves the potential as it is",
}
DEFAULT_RESETS: dict[Tool, Reset] = {
    "nir": "zero",
    "snntorch": "subtract",
    "norse": "zero",
    "rockpool": "multi-spike",
    "sinabs": "multi-spike",
}
SNNTORCH_DT = 1e-4
DT_ADVICE = (
    "snnTorch's files need 1e-4, and Sinabs' 1. Norse 1.1.0 writes tau x dt, so its files need "
    "1e-6, the square of the model's dt. Rockpool's and later Norse's need the model's own."
)


@dataclass(frozen=True)
class Stated:
    """The options of `load`."""

    dt: float | None
    graded_input: bool
    reset: Reset | Mapping[str, Reset] | None
    tool: Tool | None

    def __post_init__(self) -> None:
        if self.dt is not None and not (isinstance(self.dt, Real) and 0 < self.dt < np.inf):
            raise NeuroDeployError(f"dt must be a positive time, not {self.dt!r}.")
        rules = [self.reset] if self.reset is not None else []
        for rule in self.reset.values() if isinstance(self.reset, Mapping) else rules:
            _require_choice("reset", rule, Reset)
        if self.tool is not None:
            _require_choice("tool", self.tool, Tool)

    def reset_of(self, node: str) -> Reset | None:
        return self.reset.get(node) if isinstance(self.reset, Mapping) else self.reset


def _require_choice(option: str, value: Any, choices: Any) -> None:
    if value not in get_args(choices):
        listed = ", ".join(get_args(choices))
        raise NeuroDeployError(f"there is no {option} {value!r}. Choose from: {listed}.")


@dataclass(frozen=True)
class Conventions:
    """Those in force, as `metadata["imported"]` has them. `reset` goes by node."""

    dt: float
    tool: Tool
    reset: dict[str, Reset]


def settle(nodes: Nodes, stated: Stated) -> Conventions:
    tool = stated.tool or "nir"
    resetting = [name for name, fields in nodes.items() if text(fields["type"]) in RESETTING]
    _require_nodes(stated, resetting)
    resets = {name: stated.reset_of(name) or DEFAULT_RESETS[tool] for name in resetting}
    return Conventions(float(stated.dt or _time_step(nodes, tool)), tool, resets)


def _require_nodes(stated: Stated, resetting: list[str]) -> None:
    for name in stated.reset if isinstance(stated.reset, Mapping) else ():
        if name not in resetting:
            listed = ", ".join(map(repr, resetting)) or "none"
            raise NeuroDeployError(f"reset names {name!r}, but the nodes that reset are: {listed}.")


def _time_step(nodes: Nodes, tool: Tool) -> float:
    for name, fields in nodes.items():
        kind = text(fields["type"])
        if kind not in (*TIME_CONSTANTS, "Delay") or tool == "sinabs":
            continue
        if tool == "snntorch":
            return SNNTORCH_DT
        if tool == "rockpool" and kind != "Delay":
            with blaming(f"node '{name}'"):
                return rockpool_dt(*stage(fields, TIME_CONSTANTS[kind][1]))
        raise NeuroDeployError(
            f"node '{name}' ({kind}) has a time in it, and NIR does not record the time step. Give "
            "the one it was made for: load(path, dt=...), or `neurodeploy import --dt`. "
            f"{DT_ADVICE}"
        )
    return 1.0


def rockpool_dt(tau: np.ndarray, r: np.ndarray) -> float:
    """Rockpool writes r = tau exp(-dt / tau) / dt, so its files tell their time step."""
    from scipy.special import lambertw

    steps = tau * lambertw(1 / r).real
    if not (0 < steps.min() < np.inf and np.allclose(steps, steps.min(), rtol=1e-3, atol=0)):
        raise NeuroDeployError("has an r that Rockpool does not write. Name another tool.")
    return float(f"{steps.min():.5g}")


def resets_in_force(network: Network) -> dict[str, Reset]:
    """By layer. Where no rule is recorded, the neurons hold it."""
    recorded = network.metadata.get(IMPORTED, {}).get("reset")
    if recorded is not None:
        return dict(recorded)
    rules: dict[str, Any] = {layer.name: layer.neuron.reset_rule for layer in network.layers}
    return {name: rule for name, rule in rules.items() if rule}


def check_settled(network: Network, stated: Stated) -> list[str]:
    """NetX files and our own leave nothing open. Refuse or report what was stated otherwise."""
    origin, resets = network.metadata.get(IMPORTED, {}), resets_in_force(network)
    again = "Leave the option out, or give it when you import the original NIR graph."
    _require_nodes(stated, list(resets))
    for name, rule in resets.items():
        if stated.reset_of(name) not in (None, rule):
            raise NeuroDeployError(f"the file fixes the reset of '{name}' as \"{rule}\". {again}")
    if stated.tool not in (None, origin.get("tool", "nir")):
        raise NeuroDeployError(f"the file fixes its neurons' equations, whatever the tool. {again}")
    cautions = []
    if stated.dt and origin.get("dt", stated.dt) != stated.dt:
        cautions.append(f"it was imported with dt={origin['dt']:g}, which stays. {again}")
    if stated.graded_input and origin and not any(each.on_host for each in network.inputs):
        cautions.append(f"it was imported without graded_input, and takes spikes. {again}")
    return cautions
