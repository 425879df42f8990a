"""Networks exported by the real tools, against the spikes that those tools give."""

import warnings

import nir
import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from tests.exporters.importers import norse_importer
from tests.networks import assert_same_run
from tests.sim.importers.graphs import DT, spikes, write_nir

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*reset rule")

X = torch.from_numpy(spikes(4, 40, 16))
ONE = torch.ones(8)
EACH = torch.linspace(0.6, 0.95, 8)


def linear(gain):
    torch.manual_seed(0)
    layer = nn.Linear(16, 8)
    layer.weight.data = gain * (layer.weight.data + 0.04)
    return layer


def assert_gives(expected, graph, folder, **options):
    """On both engines, after saving, and as the standard nodes that were saved."""
    nir.write(folder / "net.nir", graph)
    network = nd.load(folder / "net.nir", **options)
    run = nd.simulate(network, X, "reference", record="spikes")
    [found] = run.spikes.values()
    np.testing.assert_allclose(found, expected.detach(), atol=1e-4)
    assert len(np.unique(found)) > 1
    nd.save(network, folder / "again.nir")
    again = nd.simulate(nd.load(folder / "again.nir"), X, "cpu", record="spikes")
    np.testing.assert_allclose(*again.spikes.values(), found, atol=1e-4)
    return network


def from_snntorch(kind, *arguments, gain=1.5, **options):
    snntorch = pytest.importorskip("snntorch")
    from snntorch.export_nir import export_to_nir

    first = linear(gain)
    model = nn.Sequential(first, getattr(snntorch, kind)(*arguments, init_hidden=True, **options))
    expected = torch.stack([model(step) for step in X.unbind(1)], 1)
    with np.errstate(divide="ignore"):
        if kind[0] != "R":
            return expected, export_to_nir(model, X[0, 0])
        from snntorch.export_nir import _extract_snntorch_module as node_of

        return expected, nir.NIRGraph.from_list(*map(node_of, model))  # Its tracer loses the loop.


LOOP = {"linear_features": 8}
ZERO, AT_ONCE = {"reset_mechanism": "zero"}, {"reset_delay": False, "gain": 0.6}
SNNTORCH = {
    "Leaky": ("subtract", ("Leaky", 0.9 * ONE, ONE), {}),
    "Leaky, all differing": ("subtract", ("Leaky", EACH, 2 * EACH.flip(0)), {}),
    "Synaptic": ("subtract", ("Synaptic", EACH - 0.3, EACH, 2 * ONE), {}),
    "RLeaky": ("subtract", ("RLeaky", 0.9), LOOP),
    "RSynaptic": ("subtract", ("RSynaptic", 0.5, 0.8), LOOP),
    "beta 1": ("subtract", ("Leaky", ONE, ONE), {}),
    "beta 1, to zero": ("zero", ("Leaky", ONE, ONE), ZERO),
    "betas beyond 0 and 1": ("subtract", ("Leaky", torch.arange(-1, 7) / 4, ONE), {}),
    "alpha 1": ("subtract", ("Synaptic", ONE, EACH, 9 * ONE), {}),
    "Leaky, at once": ("subtract-immediate", ("Leaky", EACH, ONE), AT_ONCE),
    "Leaky, no reset": ("none", ("Leaky", EACH, ONE), {"reset_mechanism": "none"}),
    "Synaptic, to zero": ("zero-delayed", ("Synaptic", EACH - 0.3, EACH, ONE), ZERO),
    "RLeaky, to zero": ("zero-delayed", ("RLeaky", 0.9), LOOP | ZERO),
}


@pytest.mark.parametrize("case", SNNTORCH)
def test_snntorchs_neurons(case, tmp_path):
    reset, arguments, options = SNNTORCH[case]
    assert_gives(*from_snntorch(*arguments, **options), tmp_path, dt=DT, reset=reset)


@pytest.mark.parametrize("case", ["Leaky", "Leaky, all differing", "Synaptic", "beta 1"])
def test_a_subtractive_reset_is_saved_in_standard_nodes(case, tmp_path):
    expected, graph = from_snntorch(*SNNTORCH[case][1])
    assert_gives(expected, graph, tmp_path, tool="snntorch")
    saved = nir.read(tmp_path / "again.nir")
    plain = nir.NIRGraph(saved.nodes, saved.edges, {"dt": saved.metadata["dt"]})
    nir.write(tmp_path / "plain.nir", plain)
    found = nd.simulate(nd.load(tmp_path / "plain.nir"), X, "reference").output
    np.testing.assert_allclose(found, expected.detach().mean(1), atol=1e-6)


@pytest.mark.parametrize(("reset", "fired"), [("subtract", 19), ("zero", 10)])
def test_one_neuron_fires_as_its_reset_says(reset, fired, tmp_path):
    one = np.ones(1)
    lif = nir.LIF(100 * DT * one, 100 * one, 0 * one, one)
    nir.write(tmp_path / "one.nir", nir.NIRGraph.from_list(nir.Linear(np.array([[0.95]])), lif))
    network = nd.load(tmp_path / "one.nir", dt=DT, reset=reset)
    assert nd.simulate(network, np.ones((1, 21, 1)), "reference").fired.item() == fired


def test_the_keyword_network_gives_snntorchs_answers(data):
    snntorch = pytest.importorskip("snntorch")
    from safetensors.torch import load_file

    folder = data / "trained_snns"
    state = load_file(folder / "keywords.safetensors")
    inputs = np.load(folder / "keywords_inputs.npz")["inputs"][:20]
    x = torch.from_numpy(inputs).float()
    for weight in sorted(key for key in state if key.endswith("weight")):
        currents = x @ state[weight].T + state[weight.replace("weight", "bias")]
        neurons = snntorch.Leaky(0.9, init_hidden=True)
        x = torch.stack([neurons(step) for step in currents.unbind(1)], 1)
    network = nd.load(folder / "keywords.nir", dt=DT, reset="subtract")
    found = nd.simulate(network, inputs).output
    assert (found.argmax(1) == x.mean(1).argmax(1).numpy()).all()
    # snnTorch's float32 moves a spike in the odd sample.
    assert np.isclose(found, x.mean(1)).all(axis=1).mean() >= 0.8


def from_norse(cell, gain=6):
    import norse.torch as norse

    model, state, outputs = norse.SequentialState(linear(gain), cell), None, []
    for step in X.unbind(1):
        output, state = model(step, state)
        outputs.append(output)
    return torch.stack(outputs, 1), norse.to_nir(model, X[:1, 0])


def norse_cell(name):
    norse_importer()
    import norse.torch as norse
    from norse.torch.functional.reset import reset_subtract

    box = 100 * ONE, 0.3 * EACH, ONE, 0 * ONE
    return {
        "LIF": norse.LIFCell(norse.LIFParameters(200 * ONE, 100 * ONE, 0 * ONE, ONE, 0 * ONE)),
        "LIFBox": norse.LIFBoxCell(norse.LIFBoxParameters(*box)),
        "subtracting": norse.LIFBoxCell(norse.LIFBoxParameters(*box, reset_method=reset_subtract)),
        "LIBox": norse.LIBoxCell(norse.LIBoxParameters(100 * ONE, EACH)),
        "IAF": norse.IAFCell(norse.IAFParameters(5 * ONE, 0 * ONE)),
    }[name]


@pytest.mark.parametrize("name", ["LIF", "LIFBox", "subtracting", "LIBox", "IAF"])
def test_norses_neurons(name, tmp_path):
    reset = "subtract-immediate" if name == "subtracting" else None
    assert_gives(*from_norse(norse_cell(name)), tmp_path, dt=1e-6, tool="norse", reset=reset)


def test_the_advice_for_norse_works(tmp_path):
    nir.write(path := tmp_path / "net.nir", from_norse(norse_cell("LIF"))[1])
    for dt in (None, 1e-3):
        with pytest.raises(nd.NeuroDeployError, match=r"Norse 1\.1\.0 writes tau x dt.* 1e-6"):
            nd.load(path, dt)
    with pytest.warns(UserWarning, match=r'w_in = 1.* only 0\.2 of each input.*tool="norse"'):
        faint = nd.load(path, 1e-6)
    with warnings.catch_warnings(action="error"):
        meant = nd.load(path, 1e-6, tool="nir")
    assert_same_run(*(nd.simulate(each, X, "reference") for each in (faint, meant)))


@pytest.mark.parametrize("name", ["IAF", "LIF", "ExpLeak", "single spikes"])
def test_sinabs_neurons(name, tmp_path):
    sinabs = pytest.importorskip("sinabs")
    layers, single = sinabs.layers, sinabs.activation.SingleSpike
    neurons = {
        "IAF": layers.IAF(),
        "LIF": layers.LIF(5 * EACH, spike_threshold=0.5 * ONE),
        "ExpLeak": layers.ExpLeak(5 * EACH),
        "single spikes": layers.LIF(5 * EACH, spike_threshold=ONE, spike_fn=single),
    }[name]
    model = nn.Sequential(linear(6), neurons)
    reset = "subtract-immediate" if name == "single spikes" else None
    assert_gives(model(X), sinabs.to_nir(model, X), tmp_path, tool="sinabs", reset=reset)


def test_rockpools_neurons(tmp_path):
    """The steps of Rockpool 3.1's LIFTorch, and the nodes that it exports."""
    dt, tau_syn, tau_mem = 2e-3, 0.01 * EACH, 0.02 * EACH
    first, current, potential, outputs = linear(1), 0, 0, []
    for step in X.unbind(1):
        current = (current + first(step)) * torch.exp(-dt / tau_syn)
        potential = potential * torch.exp(-dt / tau_mem) + current
        outputs.append(potential.floor().clamp(min=0))
        potential = potential - outputs[-1]
    r = tau_mem * torch.exp(-dt / tau_mem) / dt
    nodes = {
        "in": nir.Input(np.array([1, 40, 16])),
        "linear": nir.Affine(first.weight.detach(), first.bias.detach()),
        "lif": nir.CubaLIF(*(each.numpy() for each in (tau_syn, tau_mem, r, 0 * ONE, ONE))),
        "out": nir.Output(np.array([1, 40, 8])),
    }
    path, expected = write_nir(tmp_path / "rockpool.nir", nodes), torch.stack(outputs, 1)
    network = assert_gives(expected, nir.read(path, type_check=False), tmp_path, tool="rockpool")
    assert network.metadata["imported"]["dt"] == dt and expected.max() > 1
    with pytest.warns(UserWarning, match="'lif' has w_in = 1.*Rockpool"):
        nd.load(path, dt)
    with pytest.raises(nd.NeuroDeployError, match=r"by Rockpool for dt=0\.002, not 0\.001"):
        nd.load(path, 1e-3, tool="rockpool")
