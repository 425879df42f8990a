"""Networks to and from NIR files. docs/file-format.md describes the format."""

from pathlib import Path

from ..errors import NeuroDeployError
from ..files import PathLike, staged
from ..foreign.netx import network_from_netx
from ..network import Network
from .container import Tree, read_tree, write_graph
from .manifest import NAMESPACE
from .reader import network_from
from .writer import graph_of

__all__ = ["load", "save"]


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


def load(path: PathLike, dt: float | None = None, graded_input: bool = False) -> Network:
    """Read a NIR or NetX file. Nothing in it is ever run as code.

    Only other tools' files use the options. `dt` is the time step, in the unit of a NIR graph's
    time constants. `graded_input` says that the input is real numbers, and not spikes.
    """
    try:
        tree = read_tree(Path(path))
        if NAMESPACE in tree.get("node", {}).get("metadata", {}):
            return network_from(tree["node"])
        return _load_foreign(tree, dt, graded_input)
    except NeuroDeployError as error:
        raise NeuroDeployError(f"Cannot load {path}: {error}") from None
    except (MemoryError, RecursionError):
        raise NeuroDeployError(f"Cannot load {path}: it is too large or too deep.") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise NeuroDeployError(f"Cannot load {path}: it is damaged ({cause}).") from None


def _load_foreign(tree: Tree, dt: float | None, graded_input: bool) -> Network:
    """Import an HDF5 file that another tool wrote."""
    if "node" in tree:
        from ..foreign.nir_graph import network_from_nir  # Its graph library is slow to import.

        return network_from_nir(tree["node"], dt, graded_input)
    if "layer" in tree:
        return network_from_netx(tree["layer"], graded_input)
    raise NeuroDeployError("it is an HDF5 file, but holds neither a NIR graph nor NetX layers.")
