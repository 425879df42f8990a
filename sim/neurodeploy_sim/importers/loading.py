"""Opens a spiking network, whoever wrote it."""

import warnings
from collections.abc import Mapping
from pathlib import Path

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.nir_io.container import Tree, read_tree
from neurodeploy_sim.nir_io.manifest import NAMESPACE
from neurodeploy_sim.nir_io.reader import network_from

from .conventions import Reset, Stated, Tool, check_settled
from .netx import network_from_netx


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
        from .nir_graph import network_from_nir

        return network_from_nir(tree["node"], stated)
    elif "layer" in tree:
        network = network_from_netx(tree["layer"], stated.graded_input)
    else:
        raise NeuroDeployError("it is an HDF5 file, but holds neither a NIR graph nor NetX layers.")
    return network, check_settled(network, stated)
