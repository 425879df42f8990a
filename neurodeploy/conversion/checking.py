"""Runs a new network on its calibration data, and finds the layer that loses most."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch

from neurodeploy.analysis.decisions import Classifier
from neurodeploy.ann.source import SourceModel
from neurodeploy.held_out import HeldOut
from neurodeploy_sim.encoding import encode
from neurodeploy_sim.engines import Engine
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import Batch
from neurodeploy_sim.simulation import join_runs, request_for, run_batches

from .calibration import Calibration, batch_size
from .data import Samples
from .devices import start_engine
from .headroom import within_range
from .parameters import Parameters
from .plan import Population
from .rates import RateModel, Values
from .settings import Settings
from .statistics import SAMPLE_AXES

RANGE_CHECK_UPDATES = 1 << 35
"""The fitted samples run too, as far as this many neuron updates go: about half a minute."""
SPREAD_SAMPLES = 32
"""With fewer held out, fitted samples help to tell how far the outputs spread."""
EXAMINED = 8


def outputs_of(source: SourceModel, samples: Samples) -> list[np.ndarray]:
    return [
        np.concatenate(each) for each in zip(*map(source.run, samples.batches(16)), strict=True)
    ]


@dataclass(frozen=True, eq=False)
class Examiner:
    """`wanted` has the source model's outputs for the `held` samples, and then for a few others."""

    fitted: Samples
    held: Samples
    wanted: list[np.ndarray]
    classifier: Classifier | None

    def check(self, calibration: Calibration, parameters: Parameters) -> tuple[Network, HeldOut]:
        """A network that stays in range on these samples, and what it loses on the held ones."""

        def run(network: Network, engine: Engine) -> tuple[Network, HeldOut]:
            outputs = join_runs(run_batches(network, engine, self.held.arrays)).outputs
            updates = network.steps * sum(prod(layer.shape) for layer in network.layers)
            others = self.fitted[: max(RANGE_CHECK_UPDATES // updates, 1)]
            for _ in run_batches(network, engine, others.arrays):
                pass
            return network, HeldOut.of(outputs, self.wanted, self.classifier)

        return within_range(calibration, parameters, run)


def layer_values(model: RateModel, network: Network, engine: Engine, batch: Batch) -> Values:
    """What each layer's spikes stand for, averaged as the read-out is."""
    names = frozenset(layer.name for layer in network.layers)
    request = replace(request_for(network, network.steps), weighted=names)
    drives = [encode(*pair, network.is_integer) for pair in zip(network.inputs, batch, strict=True)]
    sums, total = engine.run(drives, request).weighted, request.readout.sum()
    return {x.name: model.tensor(sums[x.name] * x.scale / total) for x in network.layers}


def ideal_values(model: RateModel, actual: Values, batch: Batch) -> Values:
    """What the source model's layers make of the values that the layers before really sent."""
    ideal = {}

    def swap(each: Population, _: list[torch.Tensor], value: torch.Tensor) -> torch.Tensor:
        ideal[each.name] = value
        return actual[each.name]

    model(batch, swap)
    return ideal


@torch.no_grad()
def costliest_layer(calibration: Calibration, network: Network, samples: Samples) -> str:
    """The layer whose own error, beyond what came in with its input, moves the outputs most."""
    model, costs = calibration.model, dict.fromkeys(calibration.statistics, 0.0)
    engine = start_engine(network, model.device)
    for batch in samples[:EXAMINED].batches(batch_size(calibration.plan)):
        actual = layer_values(model, network, engine, batch)
        for name, ideal in ideal_values(model, actual, batch).items():
            errors = (actual[name] - ideal).square().mean(SAMPLE_AXES)
            costs[name] += float(errors @ calibration.statistics[name].sensitivity)
    return max(costs, key=costs.__getitem__)


def remedy(settings: Settings) -> str:
    """The two changes that are likeliest to help, of those that are still open."""
    options = [
        (settings.sparsity, "a lower sparsity"),
        ((settings.weight_bits or 8) < 8, "weight_bits=8"),
        (settings.longest_run > 4 * settings.steps, "a lower max_steps"),
        (settings.encoding != "direct", 'encoding="direct"'),
        (settings.reset == "zero" and not settings.neuron, 'reset="subtract"'),
        (settings.neuron, "neuron=None"),
        (settings.exact and settings.spikes != "graded", 'spikes="graded" with steps=8'),
        (settings.spikes != "graded", f"steps={4 * settings.steps}"),
        (settings.method != "tuned", 'method="tuned"'),
        (True, "more calibration samples, without extreme ones"),
    ]
    return f"Try {', or '.join([text for applies, text in options if applies][:2])}."
