"""Networks to and from NIR files. docs/file-format.md describes the format."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from ..errors import NeuroDeployError
from ..files import PathLike, staged
from ..foreign.conventions import Reset, Stated, Tool, check_settled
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


def load(
    path: PathLike,
    dt: float | None = None,
    graded_input: bool = False,
    reset: Reset | Mapping[str, Reset] | None = None,
    tool: Tool | None = None,
) -> Network:
    """Read a NIR or NetX file. Nothing in it is ever run as code.

    Only other tools' files use the options. `dt` is the time step, in the unit of a NIR graph's
    time constants. `graded_input` says that the input is real numbers, and not spikes. `reset` is
    what a spike does to the potential, for all of a NIR graph's neurons or by node: snnTorch's
    default is "subtract", which NIR loses. `tool` wrote the graph, which then follows that tool's
    equations, with its default reset and time step.
    """
    try:
        stated = Stated(dt, graded_input, reset, tool)
        network, cautions = _read(read_tree(Path(path)), stated)
    except NeuroDeployError as error:
        raise NeuroDeployError(f"Cannot load {path}: {error}") from None
    except (MemoryError, RecursionError):
        raise NeuroDeployError(f"Cannot load {path}: it is too large or too deep.") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
        raise NeuroDeployError(f"Cannot load {path}: it is damaged ({cause}).") from None
    for caution in cautions:
        warnings.warn(f"{path}: {caution}", stacklevel=2)
    return network


def _read(tree: Tree, stated: Stated) -> tuple[Network, list[str]]:
    if NAMESPACE in tree.get("node", {}).get("metadata", {}):
        network = network_from(tree["node"])
    elif "node" in tree:
        from ..foreign.nir_graph import network_from_nir  # Its graph library is slow to import.

        return network_from_nir(tree["node"], stated)
    elif "layer" in tree:
        network = network_from_netx(tree["layer"], stated.graded_input)
    else:
        raise NeuroDeployError("it is an HDF5 file, but holds neither a NIR graph nor NetX layers.")
    return network, check_settled(network, stated)
