"""One layer is damaged on purpose, and the report must name it and the way it was damaged."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.analysis.attribution import Attribution
from neurodeploy.analysis.errors import _finding
from neurodeploy.ann.source import open_model
from neurodeploy.conversion.activations import lowered_like
from neurodeploy.conversion.calibration.calibrate import calibrate
from neurodeploy.conversion.calibration.inputs import standardised
from neurodeploy.conversion.calibration.samples import collect
from neurodeploy.conversion.codes import choose_codes
from neurodeploy.conversion.lowering.lower import lower
from neurodeploy.conversion.quantisation.discretise import discretise
from neurodeploy.conversion.quantisation.parameters import Parameters
from neurodeploy.conversion.settings import Settings
from neurodeploy.tasks.task import Task

IMAGES = np.random.default_rng(0).random((264, 2, 6, 5), np.float32)
CALIBRATION, TEST = IMAGES[64:], IMAGES[:64]
INSTANT = {"method": "channel-percentile"}


def initialised(model):
    torch.manual_seed(0)
    for weight in model.parameters():
        nn.init.kaiming_normal_(weight) if weight.ndim > 1 else nn.init.normal_(weight, 0, 0.1)
    return open_model(model.eval(), TEST)


@cache
def chain(activation=nn.ReLU):
    layers = nn.Conv2d(2, 8, 3), activation(), nn.Conv2d(8, 12, 3, 1, 1), activation()
    head = nn.Flatten(), nn.Linear(144, 32), activation(), nn.Linear(32, 6)
    return initialised(nn.Sequential(*layers, *head))


class Branches(nn.Module):
    """Has every kind of layer: a curve, a max-pool, a product and a shortcut, and two outputs."""

    def __init__(self):
        super().__init__()
        self.first, self.gate = nn.Conv2d(2, 6, 3, padding=1), nn.Conv2d(6, 6, 1)
        self.inner, self.last = nn.Conv2d(6, 6, 3, padding=1), nn.Conv2d(6, 3, 1)

    def forward(self, x):
        x = nn.functional.max_pool2d(nn.functional.relu6(4 * self.first(x)), 2, 1)
        x = x * self.gate(x).sigmoid()
        x = nn.functional.leaky_relu(self.inner(x) + x, 0.1)
        return self.last(x).softmax(1), x


def rescaled(source, index, factor, steps):
    """A conversion in which one layer's greatest rate stands for `factor` times as much."""
    lowered, settings = lower(source.graph), Settings(steps, spikes="signed", **INSTANT)
    samples = collect(CALIBRATION, source.input_shapes, 0)
    lowered = standardised(lowered, samples, settings)
    codes = choose_codes(lowered, settings)
    calibration = calibrate(lowered, samples, codes, Task(), torch.device("cpu"))
    parameters = Parameters(calibration, codes, settings)
    parameters.scales.logarithms[lowered.populations[index].name] += np.log(factor)
    return discretise(calibration, parameters)


def with_connection(network, index, change):
    layers = list(network.layers)
    layers[index] = replace(layers[index], connections=(change(*layers[index].connections),))
    return replace(network, layers=tuple(layers))


def three_bits(connection):
    weight = (np.rint(connection.weights.weight / 42) * 42).astype(np.int8)
    return replace(connection, weights=replace(connection.weights, weight=weight))


def errors_of(source, network):
    return nd.diagnose(source, network, TEST, steps=network.steps).errors


@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU])
@pytest.mark.parametrize("index", [1, 2])
@pytest.mark.parametrize(
    ("cause", "setting"),
    [("clipping", "calibration"), ("rounding", "steps"), ("weights", "method"), ("timing", None)],
)
def test_the_damaged_layer_and_the_cause_are_named(activation, index, cause, setting):
    source = chain(activation)
    if cause in ("clipping", "rounding"):
        network = rescaled(source, index, 0.3 if cause == "clipping" else 20, 64)
    else:
        network = nd.convert(source, CALIBRATION, steps=64, **INSTANT)
        late = cause == "timing" and (lambda connection: replace(connection, delay=30))
        network = with_connection(replace(network, readout=()), index, late or three_bits)
    errors = errors_of(source, network)
    finding, damaged = errors.finding, errors.layers[index]
    assert (finding.layer, finding.cause) == (network.layers[index].name, cause)
    assert finding.cost > 0.6 and max(damaged.parts, key=damaged.parts.get) == cause
    timing = "spikes" if activation is nn.ReLU else "schedule"
    assert finding.setting == (setting or timing)
    assert finding.setting in ("calibration", *vars(Settings()))
    assert (damaged.saturated > 0.05) == (cause == "clipping")
    assert errors.layers[-1].error > 3 * errors.layers[-1].own_error  # It only inherits.


@pytest.mark.parametrize("index", [0, 1, 2, 3])
def test_damage_shows_through_tuning(index):
    network = tuned()
    finding = errors_of(chain(), with_connection(network, index, three_bits)).finding
    assert (finding.layer, finding.cause) == (network.layers[index].name, "weights")


@cache
def tuned():
    return nd.convert(chain(), CALIBRATION, steps=64, method="quick")


@pytest.mark.parametrize(
    ("settings", "setting", "better"),
    [
        ({"weight_bits": 4, "steps": 64, "spikes": "graded"}, "weight_bits", 8),
        ({"steps": 4, "schedule": "phased"}, "steps", 8),
        ({"encoding": "poisson"}, "encoding", "direct"),
        ({"reset": "zero", "steps": 128}, "reset", "subtract"),
    ],
)
def test_following_the_advice_helps(settings, setting, better):
    before = nd.diagnose(chain(), nd.convert(chain(), CALIBRATION, **INSTANT, **settings), TEST)
    assert before.errors.finding.setting == setting and str(better) in before.errors.finding.advice
    network = nd.convert(chain(), CALIBRATION, **INSTANT, **settings | {setting: better})
    assert nd.parity(chain(), network, TEST).output_error < 0.7 * before.parity.output_error


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"schedule": "phased"},
        {"spikes": "graded"},
        {"method": "spiking-yolo"},
        {"method": "quick"},
    ],
)
def test_the_costs_add_up_to_the_real_error_of_the_outputs(settings):
    source = initialised(Branches())
    network = nd.convert(source, CALIBRATION, **INSTANT | settings)
    wanted, outputs = source.run(TEST), nd.simulate(network, TEST).outputs
    sizes = [np.square(each).mean() for each in wanted]
    error = np.mean(
        [np.square(a - b).mean() / n for a, b, n in zip(wanted, outputs, sizes, strict=True)]
    )
    attribution = Attribution(
        *lowered_like(source.graph, network), Settings.stored_in(network), 32, sizes
    )
    totals = attribution.measure((TEST,))
    costs = sum(totals["costs", layer.name].sum() for layer in network.layers)
    assert costs / len(TEST) == pytest.approx(error, 0.05)
    for layer in errors_of(source, network).layers:
        assert layer.parts["weights"] < 0.1


@pytest.mark.parametrize("activation", [nn.ReLU, nn.LeakyReLU])
def test_what_cannot_occur_is_not_found(activation):
    source = chain(activation)
    streaming = errors_of(source, nd.convert(source, CALIBRATION, weight_bits=None, **INSTANT))
    assert all(layer.parts["weights"] < 1e-4 for layer in streaming.layers)
    first, _, third, _ = streaming.layers
    assert first.parts["timing"] < 0.2 * first.parts["rounding"]  # Its input never changes.
    assert third.parts["timing"] > 0.5 * third.parts["rounding"]
    phased = errors_of(source, nd.convert(source, CALIBRATION, schedule="phased", **INSTANT))
    assert all(x.parts["timing"] < 0.2 * x.parts["rounding"] for x in phased.layers[:-1])


def test_a_cause_that_is_spread_over_the_layers_is_named_too():
    network = tuned()
    layers = errors_of(chain(), network).layers
    nothing = dict.fromkeys(layers[0].costs, 0)
    layers = [replace(each, costs=nothing | {"timing": 0.24}) for each in layers]
    layers[1].costs = nothing | {"clipping": 0.28}
    costs = nothing | {"timing": 0.72, "clipping": 0.28}
    finding = _finding(network, layers, costs, Settings.stored_in(network), 64)
    assert (finding.layer, finding.cause) == (layers[1].name, "clipping")
    assert 'spike timing costs most. Convert with spikes="signed"' in str(finding)


def test_neurons_that_never_fire_are_counted():
    network = nd.convert(chain(), CALIBRATION, **INSTANT)
    first, *rest = network.layers
    bias = first.bias.copy()
    bias[:, :4] -= first.neuron.threshold
    damaged = replace(network, layers=(replace(first, bias=bias), *rest))
    before, after = (errors_of(chain(), each).layers[0] for each in (network, damaged))
    counts = nd.simulate(damaged, TEST, record=True).spike_counts[first.name]
    assert after.silent == pytest.approx((counts.sum(axis=0) == 0).mean())
    assert after.silent > before.silent + 0.2 and after.missed > before.missed + 0.1
