"""Every back end and export target. Each is imported when it is used, so `--help` stays quick."""

from pkgutil import resolve_name
from typing import Any

from neurodeploy_sim.core.errors import NeuroDeployError

BACKENDS = {
    "cpu": "neurodeploy_sim.engines.cpu:CpuEngine",
    "cuda": "neurodeploy_sim.engines.gpu:start_engine",
    "lava": "neurodeploy_exporters.lava:LavaEngine",
    "reference": "neurodeploy_sim.engines.reference:ReferenceEngine",
}
"""Each makes an `Engine` of a network."""

TARGETS = {x: f"neurodeploy_exporters.{x}:export" for x in ("lava", "netx", "snntorch", "onnx")}
"""Each takes a network, a path, `inputs` and `overwrite`."""


def find(table: dict[str, str], name: str, what: str) -> Any:
    if name not in table:
        raise NeuroDeployError(f"There is no {what} {name!r}. Choose from: {', '.join(table)}.")
    return resolve_name(table[name])
