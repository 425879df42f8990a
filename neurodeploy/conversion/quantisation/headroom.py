"""Gives a layer more of the chip's range where real spikes need more than the source model did."""

from collections.abc import Callable
from typing import TypeVar

from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.network import Network

from ..calibration.calibrate import Calibration
from ..devices import start_engine
from ..lowering.model import population_of
from .discretise import discretise
from .parameters import Parameters

Result = TypeVar("Result")

MOST_HEADROOM = 1 << 12


def within_range(
    calibration: Calibration, parameters: Parameters, job: Callable[[Network, Engine], Result]
) -> Result:
    """Run a job on calibration samples, and double a layer's headroom until it ends."""
    while True:
        network = discretise(calibration, parameters)
        try:
            return job(network, start_engine(network, calibration.model.device))
        except RangeError as error:
            name = population_of(error.args[0])
            parameters.headroom[name] *= 2
            if parameters.headroom[name] > MOST_HEADROOM:
                raise NeuroDeployError(
                    f"Layer '{name}' leaves the chip's range on the calibration data, however "
                    "coarse its weights. Remove extreme samples, or take fewer steps."
                ) from None
