"""Makes networks of one model, and checks them."""

from dataclasses import asdict, replace
from typing import NamedTuple

import torch

from neurodeploy.tasks.held_out import HeldOut
from neurodeploy_sim.core.network import Network

from .calibration.calibrate import Calibration, calibrate
from .calibration.inputs import standardised
from .checking import check, costliest_layer, remedy
from .codes import choose_codes
from .job import Job
from .lowering.model import LoweredModel
from .quantisation.parameters import Parameters
from .settings import Settings
from .tuning.tuner import Tuner


class Attempt(NamedTuple):
    network: Network
    held_out: HeldOut


class Converter:
    """Attempts share a calibration wherever their settings allow."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.device = job, device
        self.lowered: LoweredModel = standardised(job.lowered, job.samples, job.settings)
        self._calibrations: dict[object, Calibration] = {}

    def calibration(self, settings: Settings) -> Calibration:
        codes = choose_codes(self.lowered, settings)
        key = tuple((x.low == 0, x.centred, x.rule == "imbalanced") for x in codes.values())
        if key not in self._calibrations:
            self._calibrations[key] = calibrate(self.lowered, self.job.fitted, codes, self.device)
        return self._calibrations[key]

    def attempt(self, settings: Settings) -> Attempt:
        calibration, codes = self.calibration(settings), choose_codes(self.lowered, settings)
        tuner = Tuner(calibration, Parameters(calibration, codes, settings), self.job)
        network, held_out = check(self.job, calibration, tuner.run())
        record = asdict(settings) | {"pools": "in-range", "held_out": held_out.to_dict()}
        record["tuning"] = {"rounds": tuner.budget.rounds, "skipped": tuner.skipped}
        record["codes"] = {name: asdict(code) for name, code in codes.items()}
        del record["formats"]  # The network has them.
        return Attempt(
            replace(network, metadata={"conversion": record, **self.job.metadata}), held_out
        )

    def explain(self, network: Network) -> str:
        settings = Settings.stored_in(network)
        layer = costliest_layer(self.calibration(settings), network, self.job.held)
        return f"Layer '{layer}' loses most. {remedy(settings)}"
