"""Makes networks of one model, and checks them."""

from dataclasses import asdict, replace
from math import ceil
from typing import NamedTuple

import torch

from neurodeploy.tasks.held_out import HeldOut
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.network import Network

from .calibration.calibrate import Calibration, calibrate, with_changes
from .calibration.inputs import standardised
from .channels import with_all_channels, without_unread_channels
from .checking import check, costliest_layer, remedy
from .codes import choose_codes, pools_for
from .job import Job
from .lowering.lower import Relays, lower
from .lowering.model import LoweredModel
from .quantisation.parameters import Parameters
from .quantisation.trained import count_kept
from .settings import Settings
from .tuning.tuner import Tuner

GLANCE_FITTED, GLANCE_HELD = 16, 8


def relays_for(settings: Settings) -> Relays:
    """An SDNN's neurons have a ReLU, so its input gets no relay."""
    return (
        "cheapest"
        if settings.framed and not (settings.stock and settings.remembers)
        else "in-range"
    )


class Attempt(NamedTuple):
    network: Network
    held_out: HeldOut


class Converter:
    """Attempts share a calibration wherever their settings allow."""

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job, self.device = job, device
        self._lowered: dict[object, LoweredModel] = {}
        self._calibrations: dict[object, Calibration] = {}

    def calibration(self, settings: Settings) -> Calibration:
        job, layout = (
            self.job,
            (relays_for(settings), pools_for(settings, self.job.macs), settings.encoding),
        )
        if layout not in self._lowered:
            lowered = lower(job.graph, *layout[:2])
            self._lowered[layout] = standardised(lowered, job.samples, settings)
        codes = choose_codes(lowered := self._lowered[layout], settings)
        signs = ((x.low == 0, x.centred, x.rule == "imbalanced") for x in codes.values())
        if (key := (layout, settings.framed, *signs)) not in self._calibrations:
            runs = job.recurrence.runs if job.recurrence else None
            self._calibrations[key] = calibrate(
                lowered, job.fitted, codes, job.task, self.device, runs
            )
            if job.clips:
                found = self._calibrations[key]
                self._calibrations[key] = with_changes(found, job.clips, job.task, job.wanted)
        return self._calibrations[key]

    def glance(self, settings: Settings) -> Attempt:
        """An untuned network from a few samples, which shows cheaply if a code stands a chance."""
        job = self.job
        fitted = job.fitted[:: ceil(len(job.fitted) / GLANCE_FITTED)]
        few = replace(job, fitted=fitted, held=job.held[:GLANCE_HELD])
        return Converter(few, self.device).attempt(settings, tune=False)

    def attempt(self, settings: Settings, tune: bool = True) -> Attempt:
        calibration = self.calibration(settings)
        codes = choose_codes(calibration.lowered, settings)
        tuner = Tuner(calibration, Parameters(calibration, codes, settings), self.job, tune)
        network, held_out = check(self.job, calibration, tuner.run())
        kept = count_kept(calibration.lowered, network)
        network = without_unread_channels(network) if settings.framed else network
        if settings.stock and (reasons := needs_microcode(network)):
            raise UnsupportedError(reasons, "converted to stock neurons")
        record = asdict(settings) | {"relays": relays_for(settings), "held_out": held_out.to_dict()}
        record["pools"] = pools_for(settings, self.job.macs)
        record["tuning"] = {"rounds": tuner.budget.rounds, "skipped": tuner.skipped}
        record["codes"] = {name: asdict(code) for name, code in codes.items()}
        record["trained_weights"] = kept
        del record["formats"]  # The network has them.
        return Attempt(
            replace(network, metadata={"conversion": record, **self.job.metadata}), held_out
        )

    def explain(self, network: Network) -> str:
        settings = Settings.stored_in(network)
        calibration = self.calibration(settings)
        whole = with_all_channels(network, calibration.lowered.shapes)
        layer = costliest_layer(calibration, whole, self.job.held)
        return f"Layer '{layer}' loses most. {remedy(settings)}"
