"""The conversion from end to end."""

import warnings
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch

from neurodeploy.analysis.decisions import classifier_for, recognise_task
from neurodeploy.ann.defaults import plain_torch
from neurodeploy.ann.source import SourceModel, open_model
from neurodeploy.data.dataset import Dataset, ImageFolder, calibration_ranges
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.data.ranges import CALIBRATION
from neurodeploy.held_out import HeldOut, split
from neurodeploy.input_names import input_names
from neurodeploy.progress import say
from neurodeploy_sim.network import Network

from .calibration import Calibration, calibrate
from .checking import SPREAD_SAMPLES, Examiner, costliest_layer, outputs_of, remedy
from .codes import choose_codes
from .data import Samples, collect, peek
from .devices import CPU, find_device, gains_from_gpu, run_on, run_on_gpu_or_cpu
from .fewest_steps import fewest_steps, held_for
from .inputs import standardised
from .lowering import lower
from .parameters import Parameters
from .plan import Plan
from .settings import Settings
from .tuning import Tuner

NEUTRAL = {"seed", "task"}
"""Settings that leave the conversion a default one."""
HOPELESS_ERROR = 0.8
"""From here, full tuning does not make up for what a quick conversion loses."""


class Converter:
    """Makes and checks networks of one model, with as few calibrations as their settings allow."""

    def __init__(self, plan: Plan, examiner: Examiner, device: torch.device) -> None:
        self.plan, self.examiner, self.device = plan, examiner, device
        self._calibrations: dict[object, Calibration] = {}

    def calibration(self, settings: Settings) -> Calibration:
        codes = choose_codes(self.plan, settings)
        key = tuple((x.low == 0, x.centred, x.rule == "imbalanced") for x in codes.values())
        if key not in self._calibrations:
            self._calibrations[key] = calibrate(self.plan, self.examiner.fitted, codes, self.device)
        return self._calibrations[key]

    def attempt(self, settings: Settings) -> tuple[Network, HeldOut]:
        calibration, codes = self.calibration(settings), choose_codes(self.plan, settings)
        tuner = Tuner(calibration, Parameters(calibration, codes, settings), self.examiner.fitted)
        network, held_out = self.examiner.check(calibration, tuner.run())
        record = asdict(settings) | {"pools": "in-range", "held_out": held_out.to_dict()}
        record["tuning"] = {"rounds": tuner.effort.rounds, "skipped": tuner.skipped}
        return replace(network, metadata={"conversion": record}), held_out

    def by_default(self, settings: Settings) -> tuple[Network, HeldOut]:
        """Binary spikes where they can be; graded ones if that would make the network useless."""
        rough = self.attempt(replace(settings, method="quick"))[1]
        if rough.error < HOPELESS_ERROR:
            network, rough = self.attempt(settings)
            if not rough.useless:
                return network, rough
        say(
            f"Binary and signed spikes give an error of {rough.error:.2f}, so the network gets "
            "graded ones. They need microcode on a chip, and each event is a multiplication."
        )
        return self.attempt(replace(settings, spikes="graded", steps=8))

    def explain(self, network: Network) -> str:
        settings = Settings.stored_in(network)
        layer = costliest_layer(self.calibration(settings), network, self.examiner.held)
        return f"Layer '{layer}' loses most. {remedy(settings)}"


def _examiner(
    source: SourceModel, samples: Samples, settings: Settings, least: int
) -> tuple[Examiner, Settings]:
    fit, held = split(len(samples), settings.seed, least)
    examined = samples[np.append(held, fit)[: max(len(held), SPREAD_SAMPLES)]]
    wanted = outputs_of(source, examined)
    if settings.task == "auto":
        settings = replace(settings, task=recognise_task(examined.arrays, wanted))
    classifier = classifier_for(source.graph, task=settings.task)
    return Examiner(samples[fit], samples[held], wanted, classifier), settings


def convert(
    model: Any,
    calibration: Any,
    *,
    device: str | torch.device = "auto",
    preprocessing: Preprocessing | dict[str, Any] | None = None,
    **stated: Any,
) -> Network:
    """Convert a trained model to a spiking network. The model is left as it was.

    Some of the calibration samples are held out, to measure what the network loses.

    Args:
        model: A `torch.nn.Module`, or the path of an .onnx, .pt2 or Darknet .cfg file.
        calibration: A few hundred typical inputs, as the model takes them. No labels are needed.
        device: "auto" takes a GPU if there is one and the model is large; or "cpu", or "cuda".
        preprocessing: How image files become inputs, to be kept with the network. By default
            that of `calibration`, if `open_data` made it.
        stated: Any of `Settings`, such as `steps`, `spikes` or `method`.
    """
    settings, place = Settings.stated(**stated), find_device(device)
    searches, chosen = stated.get("steps") == "auto", bool(stated.keys() - NEUTRAL)
    example, data = peek(calibration, input_names(model))
    source = open_model(model, example)
    letterbox = (source.preprocessing or {}).get("letterbox")
    if letterbox and isinstance(calibration, ImageFolder):
        calibration = calibration.letterboxed()
        data = peek(calibration)[1]
    plan = lower(source.graph)
    samples = collect(data, source.input_shapes, settings.seed)
    source.verify(samples[:2].arrays)
    ranges = calibration_ranges(calibration, samples.arrays)
    with plain_torch():
        plan = standardised(plan, samples, settings)
    least = held_for(settings.agreement, len(samples)) if searches else 0
    examiner, settings = _examiner(source, samples, settings, least)
    del samples

    @plain_torch()
    def job(device: torch.device) -> Network:
        converter = Converter(plan, examiner, device)
        with torch.inference_mode(False), torch.enable_grad():  # Whatever the caller has set.
            if searches:
                network, held_out = fewest_steps(converter.attempt, settings)
            elif chosen:
                network, held_out = converter.attempt(settings)
            else:
                network, held_out = converter.by_default(settings)
        tuning = network.metadata["conversion"]["tuning"]
        if tuning["skipped"]:
            warnings.warn(
                f"{tuning['skipped']} of {tuning['rounds']} rounds of tuning were skipped, because "
                "a mixed or shifted sample took a potential out of the chip's range.",
                stacklevel=2,
            )
        held_out.announce(chosen, lambda: converter.explain(network))
        return network

    if place is None and gains_from_gpu(plan.macs, settings.method):
        network = run_on_gpu_or_cpu(job)
    else:
        network = run_on(place or CPU, job)
    network.metadata[CALIBRATION] = ranges.to_dict()
    used = calibration.preprocessing if isinstance(calibration, Dataset) else None
    if kept := preprocessing or used or source.preprocessing:
        plain = kept.to_dict() if isinstance(kept, Preprocessing) else dict(kept)
        if letterbox and plain.get("letterbox") is None:
            plain["letterbox"] = True
        network.metadata["preprocessing"] = plain
    return network
