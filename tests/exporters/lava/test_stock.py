"""Networks of stock graded neurons on real Lava."""

from contextlib import closing
from dataclasses import replace

import pytest
from torch import nn

import neurodeploy as nd
from neurodeploy_exporters.lava import LavaEngine, export
from neurodeploy_exporters.lava.checker import SHOWN, UNPROVEN, check_layers
from neurodeploy_sim.core.errors import RangeError
from tests.exporters.lava.processes import run
from tests.networks import assert_matches_reference, run_on
from tests.zoo import Net, samples, seeded

(IMAGES,) = samples("relu", 48)


@pytest.fixture(scope="module")
def network():
    """It has a leaky ReLU, a max-pool of signed values, a ReLU6, a product and a relay."""

    def forward(m, x):
        x = nn.functional.max_pool2d(nn.functional.leaky_relu(m.first(x), 0.1), (1, 2))
        return m.last(nn.functional.relu6(30 * m.gate(x)) * x)

    def build():
        layers = nn.Conv2d(3, 4, 3, 2), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 2, 1)
        return Net(forward, **dict(zip(("first", "gate", "last"), layers, strict=True)))

    return nd.convert(seeded(build), IMAGES, stock=True, spikes="one-message")


def test_every_spike_matches_and_a_number_beyond_the_range_is_an_error(network, python):
    with closing(LavaEngine(network, python)) as engine:
        assert_matches_reference(engine, network, IMAGES[:3])
    first = replace(network.layers[0], bias=network.layers[0].bias + (1 << 15))
    broken = replace(network, layers=(first, *network.layers[1:]))
    with closing(LavaEngine(broken, python)) as engine, pytest.raises(RangeError) as caught:
        run_on(engine, broken, IMAGES[:1])
    assert first.name in str(caught.value)


def test_the_bundle_matches_with_lavas_own_models(network, python, tmp_path):
    export(network, tmp_path, IMAGES[:3])
    status, text = run(python, tmp_path / "run.py", "--stock-models")
    assert status == 0 and "Every spike matches" in text, text


def test_nothing_needs_microcode_or_is_out_of_range(network):
    rows = check_layers(network)
    assert {row.status for row in rows} <= {SHOWN, UNPROVEN}
    assert {"ProdNeuron", "GradedVec", "LIF"} <= {kind for row in rows for kind in row.processes}
