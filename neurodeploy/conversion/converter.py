"""The conversion from end to end."""

from collections.abc import Callable
from dataclasses import asdict, replace
from math import prod
from typing import Any, Literal

import torch

from neurodeploy.ann.source import open_model
from neurodeploy.progress import track
from neurodeploy_sim.engines import Engine
from neurodeploy_sim.network import Encoding, Network, Schedule

from .codes import choose_codes
from .data import Samples, calibrate_inputs, collect, peek
from .lowering import lower
from .plan import Plan
from .quantise import Quantiser
from .rates import RateModel
from .readout import fit_readout
from .settings import LIF, Method, Reset, Settings, Spikes, find_neuron
from .statistics import gather_statistics

BATCH_VALUES = 1 << 23
"""Batches hold about this many activations."""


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
    device: str | None = None,
    preprocessing: dict[str, Any] | None = None,
) -> Network:
    """Convert a trained model to a spiking network."""
    lif = find_neuron(neuron)
    reset = lif.reset if lif and lif.reset else reset
    settings = Settings(
        steps,
        max_steps or 2 * steps,
        spikes,
        schedule,
        reset,
        encoding,
        lif,
        method,
        weight_bits,
        sparsity,
        seed,
    )
    example, data = peek(calibration)
    source = open_model(model, example)
    plan = lower(source.graph)
    samples = collect(data, source.input_shapes, seed)
    source.verify(samples[:2].arrays)
    quantiser = calibrate(plan, samples, settings, "cpu")
    network = quantiser.build()
    metadata = {"conversion": asdict(settings)}
    if preprocessing:
        metadata["preprocessing"] = preprocessing
    return replace(network, metadata=metadata)


def engine_for(network):
    try:
        from neurodeploy_sim.engines.cpu import CpuEngine
    except ImportError:
        from neurodeploy_sim.engines.reference import ReferenceEngine as CpuEngine
    return CpuEngine(network)


def calibrate(plan: Plan, samples: Samples, settings: Settings, device: str) -> Quantiser:
    codes = choose_codes(plan, settings)
    inputs = tuple(calibrate_inputs(plan, samples, settings))
    model = RateModel(plan, device)
    size = max(BATCH_VALUES // sum(map(prod, plan.shapes.values())), 1)
    statistics = gather_statistics(
        model, track(samples.batches(size), "Calibrating", -(-len(samples) // size))
    )
    quantiser = Quantiser(model, inputs, statistics, codes, settings)
    if settings.schedule == "streaming" and settings.method != "spiking-yolo":
        network = quantiser.build()
        quantiser.readout = fit_readout(
            network, engine_for(network), model, samples[:size].batches(size)
        )
    return quantiser
