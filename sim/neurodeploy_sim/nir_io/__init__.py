"""Networks to and from NIR files. docs/file-format.md describes the format."""

from pathlib import Path

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike, staged
from neurodeploy_sim.core.network import Network

from .container import write_graph
from .writer import graph_of


def save(network: Network, path: PathLike, overwrite: bool = False) -> None:
    """Write a network as a NIR file. The same network gives the same bytes."""
    if not isinstance(network, Network):
        raise NeuroDeployError(
            f"Only a spiking network can be saved, not a {type(network).__name__}. Convert first."
        )
    if Path(path).is_dir():
        raise NeuroDeployError(f"{path} is a folder. Name a file, such as net.nir.")
    with staged(path, overwrite) as fresh:
        write_graph(fresh, graph_of(network))
