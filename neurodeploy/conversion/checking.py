"""Runs a new network on its calibration data, and finds the layer that loses most."""

from math import prod

import torch

from neurodeploy.tasks.held_out import HeldOut
from neurodeploy_sim.core.engine import Engine
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import run_batches

from .calibration.calibrate import Calibration, batch_size
from .calibration.samples import Samples
from .calibration.statistics import SAMPLE_AXES
from .currents import layer_rates
from .devices import start_engine
from .job import Job
from .lowering.model import Population
from .lowering.rates import RateModel, Values
from .quantisation.headroom import within_range
from .quantisation.parameters import Parameters
from .settings import Settings

RANGE_CHECK_UPDATES = 1 << 35
"""The fitted samples run too, as far as this many neuron updates go: about half a minute."""
EXAMINED = 8


def check(job: Job, calibration: Calibration, parameters: Parameters) -> tuple[Network, HeldOut]:
    """A network that stays in range on the job's samples, and what it loses on the held ones."""

    def run(network: Network, engine: Engine) -> tuple[Network, HeldOut]:
        if job.recurrence:
            return network, HeldOut.of(job.recurrence.play(network, engine), job.wanted, job.task)
        outputs = job.run_held(network, engine).outputs
        updates = (16 if network.is_framed else network.steps) * sum(
            prod(layer.shape) for layer in network.layers
        )
        others = job.fitted[: max(RANGE_CHECK_UPDATES // updates, 1)]
        for _ in run_batches(network, engine, others.arrays):
            pass
        return network, HeldOut.of(outputs, job.wanted, job.task)

    return within_range(calibration, parameters, run)


def layer_values(model: RateModel, network: Network, engine: Engine, batch: Batch) -> Values:
    """What each layer's spikes stand for, averaged as the read-out is."""
    rates = layer_rates(network, engine, batch, network.steps)
    return {x.name: rates[x.name].to(model.device) * model.tensor(x.scale) for x in network.layers}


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
    for batch in samples[:EXAMINED].batches(batch_size(calibration.lowered)):
        actual = layer_values(model, network, engine, batch)
        for name, ideal in ideal_values(model, actual, batch).items():
            errors = (actual[name] - ideal).square().mean(SAMPLE_AXES)
            costs[name] += float(errors @ calibration.statistics[name].sensitivity)
    return max(costs, key=costs.__getitem__)


def remedy(settings: Settings) -> str:
    """The two changes that are likeliest to help, of those that are still open."""
    rate_coded = not settings.framed
    framed = "one-message" if settings.stock else "weighted"
    options = [
        (settings.sparsity, "a lower sparsity"),
        ((settings.weight_bits or 8) < 8, "weight_bits=8"),
        (settings.longest_run > 4 * settings.steps, "a lower max_steps"),
        (settings.encoding != "direct", 'encoding="direct"'),
        (settings.reset == "zero" and not settings.neuron, 'reset="subtract"'),
        (settings.neuron, "neuron=None"),
        (settings.framed and settings.steps < Settings.steps, "no limit on steps"),
        (settings.framed, f"tolerance={settings.aim / 4:g}"),
        (rate_coded and settings.exact, f'spikes="{framed}"'),
        (rate_coded and settings.spikes != "graded", f"steps={4 * settings.steps}"),
        (rate_coded and settings.method != "tuned", 'method="tuned"'),
        (True, "more calibration samples, without extreme ones"),
    ]
    return f"Try {', or '.join([text for applies, text in options if applies][:2])}."
