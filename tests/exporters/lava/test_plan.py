"""What needs no Lava: wiring, mantissas, timing and refusals."""

from dataclasses import replace

import numpy as np
import pytest

from neurodeploy_exporters.lava import export, needs_microcode
from neurodeploy_exporters.lava.spiking_network import wiring
from neurodeploy_exporters.lava.spiking_network.plan import Plan
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.core.neurons import IntegrateAndFire
from neurodeploy_sim.core.synapses import Connection, Conv
from tests.exporters.lava.samples import layer, network_of, residual, weights
from tests.networks import random_network


@pytest.mark.parametrize("limit", [0, wiring.MAX_SPARSE_SYNAPSES])
def test_compiled_wiring_gives_the_same_current(limit, monkeypatch):
    monkeypatch.setattr(wiring, "MAX_SPARSE_SYNAPSES", limit)
    rng, forms = np.random.default_rng(0), set()
    for seed in range(150):
        network = random_network(seed, encoding="rate")
        for _, connection in network.connections:
            shape = network[connection.source].shape
            spikes = rng.integers(-3, 4, shape)
            expected = connection.apply(spikes[None])[0]
            synapses = wiring.compile_connection(connection, shape)
            seen = spikes.T.ravel() if synapses.relay is None else synapses.relay @ spikes.T.ravel()
            total = 0
            for piece, exponent in synapses.pieces():
                if isinstance(piece, Conv):
                    assert piece.weight.dtype == np.int8
                    tensor = seen.reshape(synapses.seen[::-1]).T[None]
                    total += replace(piece, exponent=exponent).apply(tensor)[0]
                else:
                    assert piece.dtype == np.int8
                    total += (piece @ seen << exponent).reshape(expected.shape[::-1]).T
                forms.add((type(piece), bool(connection.wiring), synapses.relay is not None))
            np.testing.assert_array_equal(total, expected)
    assert len(forms) == 4 + (limit == 0)


def test_mantissas_add_up():
    values = np.random.default_rng(0).integers(-(1 << 30), 1 << 30, 1000)
    pieces = wiring.mantissas(values)
    assert len(pieces) == 4
    np.testing.assert_array_equal(sum(m.astype(np.int64) << e for m, e in pieces), values)
    assert [(m.item(), e) for m, e in wiring.mantissas(np.array([-992]))] == [(-31, 5)]


@pytest.mark.parametrize("schedule", ["streaming", "phased"])
def test_layers_follow_the_networks_own_count_once_the_input_is_on_the_chip(schedule):
    network = residual(schedule)
    plan = Plan(network)
    assert plan.starts == {name: at[0].start + 3 for name, at in network.windows(8).items()}
    assert plan.latency == network.latency_steps + 3
    assert not needs_microcode(network)


def test_a_loop_that_is_quicker_than_lava_is_refused():
    neuron, shape = IntegrateAndFire(100), (2, 1, 1)
    back = Connection("b", weights(2, 2, 1, 1), delay=1)
    network = network_of(
        shape,
        layer("a", shape, neuron, Connection("x", weights(2, 2, 1, 1)), back),
        layer("b", shape, neuron, Connection("a", weights(2, 2, 1, 1))),
    )
    with pytest.raises(UnsupportedError, match="loop whose delays"):
        Plan(network)


def test_a_refused_export_writes_nothing(tmp_path):
    floats = Connection("x", Conv(np.ones((1, 1, 1, 1), np.float32)))
    only = layer("a", (1, 1, 1), IntegrateAndFire(1.0), floats)
    network = network_of((1, 1, 1), replace(only, bias=only.bias.astype(np.float32)))
    with pytest.raises(NeuroDeployError, match="floating point"):
        export(network, tmp_path / "out")
    with pytest.raises(NeuroDeployError, match="has shape"):
        export(residual(), tmp_path / "out", np.zeros((1, 3)))
    assert not any(tmp_path.iterdir())
    (tmp_path / "mine.txt").write_text("keep")
    with pytest.raises(NeuroDeployError, match="exists already"):
        export(residual(), tmp_path)
    export(residual(), tmp_path, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "keep" and (tmp_path / "run.py").exists()
