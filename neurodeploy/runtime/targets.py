"""The tools that a spiking network can be exported to."""

from pathlib import Path
from typing import Any

from neurodeploy.data.events import binned
from neurodeploy.data.integers import for_network
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network

from .backends import require_network
from .registry import TARGETS, find


def prepared(snn: Network, inputs: Any) -> Any:
    """With events binned and a quantised model's integers as real values, as exports take them."""
    return for_network(snn, binned(snn, inputs))


def export(
    snn: Network, target: str, path: PathLike, inputs: Any = None, overwrite: bool = False
) -> Path:
    """Write the network for another tool. With `inputs`, the export can check itself on them."""
    require_network(snn)
    find(TARGETS, target, "target")(snn, path, inputs=prepared(snn, inputs), overwrite=overwrite)
    return Path(path)
