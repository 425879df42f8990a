"""The tools that a spiking network can be exported to."""

from importlib import import_module
from pathlib import Path
from typing import Any

from neurodeploy_sim.errors import NeuroDeployError
from neurodeploy_sim.files import PathLike
from neurodeploy_sim.network import Network

from .backends import require_network

TARGETS = {name: f"neurodeploy_exporters.{name}" for name in ("lava", "netx", "snntorch", "onnx")}
"""Each module has `export(network, path, inputs=None, overwrite=False)`."""


def export(
    snn: Network, target: str, path: PathLike, inputs: Any = None, overwrite: bool = False
) -> Path:
    """Write the network for another tool. With `inputs`, the export can check itself on them."""
    require_network(snn)
    if target not in TARGETS:
        raise NeuroDeployError(f"There is no target {target!r}. Choose from: {', '.join(TARGETS)}.")
    import_module(TARGETS[target]).export(snn, path, inputs=inputs, overwrite=overwrite)
    return Path(path)
