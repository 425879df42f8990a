"""Convert trained networks to spiking networks, and deploy them.

Names load on first use, so that simulating a saved network never pays for importing torch. No
submodule may share a name with them: importing it would replace the function.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from neurodeploy_sim.errors import NeuroDeployError as NeuroDeployError
    from neurodeploy_sim.foreign.events import bin_events as bin_events
    from neurodeploy_sim.network import Network as Network
    from neurodeploy_sim.nir_io import load as load
    from neurodeploy_sim.nir_io import save as save
    from neurodeploy_sim.simulation import Run as Run

    from .analysis.cores import map_cores as map_cores
    from .analysis.energy import energy as energy
    from .analysis.latency import latency as latency
    from .analysis.parity import parity as parity
    from .analysis.published import energy_table as energy_table
    from .backends import simulate as simulate
    from .conversion import LIF as LIF
    from .conversion import convert as convert
    from .conversion import inspect as inspect
    from .data.dataset import open_data as open_data
    from .data.preprocessing import Preprocessing as Preprocessing
    from .deployment import deploy as deploy
    from .quantisation import quantise as quantise
    from .report.diagnosis import diagnose as diagnose
    from .targets import export as export

_HOMES = {
    "LIF": ".conversion",
    "Network": "neurodeploy_sim.network",
    "NeuroDeployError": "neurodeploy_sim.errors",
    "Preprocessing": ".data.preprocessing",
    "Run": "neurodeploy_sim.simulation",
    "bin_events": "neurodeploy_sim.foreign.events",
    "convert": ".conversion",
    "deploy": ".deployment",
    "diagnose": ".report.diagnosis",
    "energy": ".analysis.energy",
    "energy_table": ".analysis.published",
    "export": ".targets",
    "inspect": ".conversion",
    "latency": ".analysis.latency",
    "load": "neurodeploy_sim.nir_io",
    "map_cores": ".analysis.cores",
    "open_data": ".data.dataset",
    "parity": ".analysis.parity",
    "quantise": ".quantisation",
    "save": "neurodeploy_sim.nir_io",
    "simulate": ".backends",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
