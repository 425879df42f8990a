"""The conversion from end to end."""

from dataclasses import asdict, replace
from math import ceil, prod
from typing import Any, Literal

import torch

from neurodeploy.ann.defaults import plain_torch
from neurodeploy.ann.source import open_model
from neurodeploy.data.dataset import Dataset
from neurodeploy.data.preprocessing import Preprocessing
from neurodeploy.progress import track
from neurodeploy_sim.network import Encoding, Network, Schedule

from .centres import centred, choose_centres
from .codes import choose_codes
from .data import Samples, calibrate_inputs, collect, peek
from .devices import CPU, find_device, gains_from_gpu, run_on, run_on_gpu_or_cpu
from .fewest_steps import fewest_steps
from .lowering import lower
from .plan import Plan
from .quantise import Quantiser
from .rates import RateModel
from .rounding import find_substitutes
from .settings import LIF, MAX_STEPS, Method, Reset, Settings, Spikes, find_neuron
from .statistics import gather_statistics
from .tuning import Tuner

BATCH_VALUES = 1 << 23
"""A batch of the calibration pass holds about this many activations."""

FEW_SAMPLES = 48
"""Enough for means and correlations. Ranges hang on rare values, and take all samples."""


def convert(
    model: Any,
    calibration: Any,
    *,
    steps: int | Literal["auto"] = 32,
    spikes: Spikes = "auto",
    schedule: Schedule = "streaming",
    reset: Reset = "subtract",
    encoding: Encoding = "direct",
    neuron: LIF | str | None = None,
    method: Method = "tuned",
    weight_bits: int | None = 8,
    agreement: float = 0.95,
    sparsity: float = 0.0,
    max_steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "auto",
    preprocessing: Preprocessing | dict[str, Any] | None = None,
) -> Network:
    """Convert a trained model to a spiking network. The model is left as it was.

    Args:
        model: A `torch.nn.Module`, or the path of an .onnx, .pt2 or Darknet .cfg file.
        calibration: A few hundred typical inputs, as the model takes them. No labels are needed.
        steps: Time steps, or "auto" for the fewest that reach `agreement` on held-out samples.
        spikes: "auto" is binary where a layer is never negative, and signed elsewhere.
        schedule: A "phased" layer takes in all its input before it fires.
        reset: What a spike does to the potential: "subtract" the threshold, or go to "zero".
        encoding: How the input enters: as "direct" current, or as "rate" or "poisson" spikes.
        neuron: A `LIF`, or the name of a preset. By default neurons do not leak.
        method: "tuned" takes minutes and "quick" seconds. The others are published baselines.
        weight_bits: None keeps floating point, which no chip runs.
        sparsity: The share of weights to remove. Above 0, fewer spikes also go before fewer steps.
        max_steps: The longest run to leave room for; by default twice `steps`, or 64 more.
        device: "auto" takes a GPU if there is one and the model is large; or "cpu", or "cuda".
        preprocessing: How image files become inputs, to be kept with the network. By default
            that of `calibration`, if `open_data` made it.
    """
    lif, place = find_neuron(neuron), find_device(device)
    settings = Settings(
        steps=min(max_steps or MAX_STEPS, MAX_STEPS) if steps == "auto" else steps,
        max_steps=max_steps,
        spikes=spikes,
        schedule=schedule,
        reset=lif.reset if lif and lif.reset else reset,
        encoding=encoding,
        neuron=lif,
        method=method,
        weight_bits=weight_bits,
        sparsity=sparsity,
        seed=seed,
    )
    example, data = peek(calibration)
    source = open_model(model, example)
    plan = lower(source.graph)
    samples = collect(data, source.input_shapes, settings.seed)
    source.verify(samples[:2].arrays)

    @plain_torch()
    def job(device: torch.device) -> Network:
        def attempt(settings: Settings, samples: Samples) -> Network:
            with torch.inference_mode(False), torch.enable_grad():  # Whatever the caller has set.
                network = Tuner(calibrate(plan, samples, settings, device), samples).run()
            return replace(network, metadata={"conversion": asdict(settings)})

        if steps == "auto":
            return fewest_steps(attempt, source, settings, samples, agreement, device)
        return attempt(settings, samples)

    if place is None and gains_from_gpu(plan.macs, method):
        network = run_on_gpu_or_cpu(job)
    else:
        network = run_on(place or CPU, job)
    used = calibration.preprocessing if isinstance(calibration, Dataset) else None
    if kept := preprocessing or used or source.preprocessing:
        plain = kept.to_dict() if isinstance(kept, Preprocessing) else dict(kept)
        network.metadata["preprocessing"] = plain
    return network


def calibrate(plan: Plan, samples: Samples, settings: Settings, device: torch.device) -> Quantiser:
    codes, inputs = choose_codes(plan, settings), tuple(calibrate_inputs(plan, samples, settings))
    model = RateModel(plan, device)
    size = max(BATCH_VALUES // sum(map(prod, plan.shapes.values())), 1)
    few = samples[:: ceil(len(samples) / max(FEW_SAMPLES, size))]
    signed = not all(each.nonnegative for each in plan.populations if each.kind != "read-out")
    if signed and settings.method in ("tuned", "quick") and not settings.sparsity:
        centres = choose_centres(plan, gather_statistics(model, few.batches(size)), codes)
        model = RateModel(centred(plan, centres), device)
    batches = track(samples.batches(size), "Calibrating", ceil(len(samples) / size))
    statistics = gather_statistics(model, batches)
    substitutes = find_substitutes(model, few.batches(size))
    return Quantiser(model, inputs, statistics, substitutes, codes, settings)
