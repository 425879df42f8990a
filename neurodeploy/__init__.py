"""Convert trained networks to spiking networks, and deploy them.

Names load on first use, so that simulating a saved network never pays for importing torch. No
submodule may share a name with them: importing it would replace the function.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any, cast

from .results import display

if TYPE_CHECKING:
    from neurodeploy_sim.core.errors import NeuroDeployError as NeuroDeployError
    from neurodeploy_sim.core.network import Network as Network
    from neurodeploy_sim.core.simulation import Run as Run
    from neurodeploy_sim.importers.events import bin_events as bin_events
    from neurodeploy_sim.importers.loading import load as load
    from neurodeploy_sim.nir_io import save as save

    from .analysis.chip_check import check_chip as check_chip
    from .analysis.cores import map_cores as map_cores
    from .analysis.diagnosis import diagnose as diagnose
    from .analysis.energy import energy as energy
    from .analysis.frontier import frontier as frontier
    from .analysis.latency import latency as latency
    from .analysis.parity import parity as parity
    from .analysis.published import energy_table as energy_table
    from .api import deploy as deploy
    from .conversion.imported import quantise as quantise
    from .conversion.inspection import inspect as inspect
    from .conversion.settings import LIF as LIF
    from .data.opening import open_data as open_data
    from .data.preprocessing import Preprocessing as Preprocessing
    from .runtime.backends import simulate as simulate
    from .runtime.streams import stream as stream
    from .runtime.targets import export as export
    from .search.convert import convert as convert
    from .search.finetune import finetune as finetune
    from .search.optimise import optimise as optimise

_HOMES = {
    "LIF": ".conversion.settings",
    "Network": "neurodeploy_sim.core.network",
    "NeuroDeployError": "neurodeploy_sim.core.errors",
    "Preprocessing": ".data.preprocessing",
    "Run": "neurodeploy_sim.core.simulation",
    "bin_events": "neurodeploy_sim.importers.events",
    "check_chip": ".analysis.chip_check",
    "convert": ".search.convert",
    "deploy": ".api",
    "diagnose": ".analysis.diagnosis",
    "energy": ".analysis.energy",
    "energy_table": ".analysis.published",
    "export": ".runtime.targets",
    "finetune": ".search.finetune",
    "frontier": ".analysis.frontier",
    "inspect": ".conversion.inspection",
    "latency": ".analysis.latency",
    "load": "neurodeploy_sim.importers.loading",
    "map_cores": ".analysis.cores",
    "open_data": ".data.opening",
    "optimise": ".search.optimise",
    "parity": ".analysis.parity",
    "quantise": ".conversion.imported",
    "save": "neurodeploy_sim.nir_io",
    "simulate": ".runtime.backends",
    "stream": ".runtime.streams",
}
__all__ = list(_HOMES)

display.presenter = lambda: cast(display.Presenter, import_module(".report.presenter", __name__))


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
