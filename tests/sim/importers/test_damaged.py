import copy

import nir
import numpy as np
import pytest

import neurodeploy as nd
from neurodeploy_sim.importers import loading
from neurodeploy_sim.nir_io.container import read_tree
from tests.sim.importers import graphs
from tests.sim.importers.graphs import DT, ends, spikes, write_nir
from tests.sim.importers.test_nir_graphs import CHAINS

ONE = np.ones(2)
LIF = nir.LIF(ONE * 10 * DT, ONE, 0 * ONE, ONE)


@pytest.mark.parametrize(
    ("nodes", "edges", "dt", "message"),
    [
        ({"a": LIF}, "in a, a out", None, r"node 'a' \(LIF\).*dt="),
        ({"a": LIF}, "in a, a out", 1, "node 'a' has a tau of 0.001.*smaller dt"),
        ({"a": LIF}, "in a, a out", -1, "dt must be a positive"),
        ({"a": LIF}, "in a, a b", DT, "no node 'b'"),
        ({"a": LIF}, "in out", DT, "no path leads .* to node 'a'"),
        ({"a": nir.Scale(ONE)}, "in a, a a, a out", DT, "'a' is in a loop without neurons"),
        ({"a": nir.Linear(np.eye(3))}, "in a, a out", DT, r"'a' has weights of \(3, 3\)"),
        ({"a": nir.Scale(ONE * np.nan)}, "in a, a out", DT, "'a' has a scale .* not a finite"),
    ],
)
def test_a_graphs_defect_is_named(nodes, edges, dt, message, tmp_path):
    edges = [tuple(edge.split()) for edge in edges.split(",")]
    with pytest.raises(nd.NeuroDeployError, match=f"bad.nir.*{message}"):
        nd.load(write_nir(tmp_path / "bad.nir", ends([2], [2], **nodes), edges), dt)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"type": "pool"}, "type 'pool'"),
        ({"weight": np.ones((3, 9))}, r"weights of \(3, 9\)"),
        ({"neuron": {"type": "RF_PHASE"}}, "RF_PHASE neurons"),
        ({"neuron": {"type": "CUBA"}}, "no field 'iDecay'"),
        ({"neuron": {"type": "CUBA", "iDecay": [1, 2]}}, "2 values of iDecay"),
        ({"neuron": {"type": "CUBA", "iDecay": [1, 2, 5000]}}, "iDecay of 5000, outside"),
    ],
)
def test_a_netx_layers_defect_is_named(changes, message, tmp_path):
    with pytest.raises(nd.NeuroDeployError, match=f"layer 1 .*{message}"):
        nd.load(graphs.netx_cuba(tmp_path, **changes))


def places(tree):
    for key, value in tree.items():
        yield tree, key
        if isinstance(value, dict):
            yield from places(value)


def spoil(tree, rng):
    choices = list(places(tree))
    group, key = choices[rng.integers(len(choices))]
    value = group.pop(key)
    changes = [None, "text", {}, np.nan, -1, 0, 10**9, 1e30, np.zeros(0), np.ones((2, 3, 1))]
    if isinstance(value, np.ndarray) and value.ndim:
        changes += [value[1:], value.T, value[None], rng.permuted(value)]
        changes += [-value, value * 1000] if value.dtype.kind in "if" else []
    if (change := changes[rng.integers(len(changes))]) is not None:
        group[key] = change


def sound_files(folder):
    rng = np.random.default_rng(0)
    yield write_nir(folder / "rnn.nir", *graphs.recurrent_nodes(rng))
    yield from (write_nir(folder / f"{name}.nir", build(rng)) for name, build in CHAINS.items())
    yield graphs.netx_cuba(folder, delay=[0, 1, 5])
    yield graphs.netx_sigma_delta(folder)


@pytest.mark.filterwarnings("ignore")
def test_a_spoilt_field_gives_a_message_or_a_network_that_runs(tmp_path, monkeypatch):
    rng, refused = np.random.default_rng(0), []
    for tree in map(read_tree, list(sound_files(tmp_path))):
        for _ in range(150):
            spoil(spoilt := copy.deepcopy(tree), rng)
            monkeypatch.setattr(loading, "read_tree", lambda _, spoilt=spoilt: spoilt)
            try:
                network = nd.load("spoilt", DT)
                nd.simulate(network, spikes(1, 2, *network.inputs[0].source_shape), "reference")
                refused.append(False)
            except nd.NeuroDeployError:
                refused.append(True)
    assert 0.5 < np.mean(refused) < 0.95


def test_damaged_bytes_give_a_message_or_a_network(tmp_path):
    rng, path = np.random.default_rng(0), graphs.netx_cuba(tmp_path)
    sound, refused = np.fromfile(path, np.uint8), 0
    for _ in range(6):
        damaged = sound.copy()
        damaged[rng.integers(len(sound), size=40)] = rng.integers(256, size=40)
        damaged.tofile(path)
        try:
            nd.load(path)
        except nd.NeuroDeployError as error:
            refused += path.name in str(error)
    assert refused >= 3
