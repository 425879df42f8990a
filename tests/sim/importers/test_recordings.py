"""Published networks, against what their authors recorded and against other tools."""

from contextlib import closing

import h5py
import nir
import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy_exporters.lava import LavaEngine
from tests.exporters.importers import in_norse
from tests.exporters.runners import run_netx_directly
from tests.networks import assert_matches_reference
from tests.sim.importers.graphs import DT, netx_cuba, netx_sigma_delta, spikes


def trains(network, inputs, **options):
    return list(
        nd.simulate(network, inputs, "reference", record="spikes", **options).spikes.values()
    )


@pytest.mark.parametrize("quantised", [False, True])
def test_the_lif_fires_when_the_exact_solution_does(quantised, data):
    folder = data / "nir_paper/01_lif"
    arriving, _, fired = np.loadtxt(folder / "lif_exact.csv", delimiter=",").T
    network = nd.load(folder / "lif_norse.nir", dt=DT)
    [train] = trains(nd.quantise(network) if quantised else network, arriving[None, :, None])
    assert np.flatnonzero(train).tolist() == np.flatnonzero(fired).tolist() != []


def test_tinynet_gives_its_recording_in_every_layer(data):
    folder = data / "lava_dl/tinynet"
    currents = np.load(folder / "input_bias.npy").T[None]
    found = trains(nd.load(folder / "tiny.net"), currents, steps=15)
    for train, name in zip(found, ("input", "layer1", "output"), strict=True):
        recorded = np.moveaxis(np.load(folder / f"{name}.npy"), -1, 1)[:, 1:]  # It starts late.
        np.testing.assert_array_equal(train, recorded.reshape(train.shape))


def test_pilotnet_gives_its_recording(data):
    folder = data / "lava_dl/pilotnet_sdnn"
    found = trains(nd.load(folder / "network.net"), np.load(folder / "input.npy").T, steps=9)
    np.testing.assert_array_equal(found[-1][..., 0], np.load(folder / "output.npy"))


def test_oxfords_events_give_lava_dls_spikes(data, tmp_path):
    path = data / "lava_dl/oxford/network.net"
    network = nd.load(path)
    inputs = nd.bin_events(network, np.load(path.with_name("input.npy")), dt=1, steps=100).clip(
        0, 1
    )
    [found] = trains(network, inputs)[-1]
    np.testing.assert_array_equal(found, run_netx_directly(path, inputs[0], tmp_path))
    assert found.any()


def test_the_mnist_network_gives_lava_dls_spikes(data, tmp_path):
    path = data / "lava_dl/mnist/trained_mnist_network.net"
    inputs = spikes(1, 40, 784) * (np.load(data / "mnist/test.npz")["images"][0].ravel() > 128)
    [found] = trains(nd.load(path), inputs)[-1]
    np.testing.assert_array_equal(found, run_netx_directly(path, inputs[0], tmp_path))
    assert found.any()


@pytest.mark.filterwarnings("ignore:nirtorch.load is being deprecated")
def test_the_cnn_gives_norses_spikes(data):
    path, inputs = data / "nir_paper/02_cnn/cnn_sinabs.nir", spikes(2, 20, 2, 34, 34)
    found = trains(nd.load(path), inputs)[-1]
    np.testing.assert_array_equal(found, in_norse(path, inputs))
    assert found.any()


@pytest.mark.parametrize("name", ["bias_zero", "noBias_subtract"])
def test_a_braille_network_gives_the_spikes_of_snntorchs_neurons(name, data):
    snntorch = pytest.importorskip("snntorch")
    path, inputs = data / f"nir_paper/03_rnn/braille_noDelay_{name}.nir", spikes(4, 60, 12)
    nodes = nir.read(path).nodes

    def current(node, x):
        return x @ torch.tensor(node.weight).T + torch.tensor(getattr(node, "bias", 0))

    reset = {"reset_mechanism": "zero", "reset_delay": False}  # As its own importer has them.
    first, second = (
        snntorch.Synaptic(1 - DT / n.tau_syn[0], 1 - DT / n.tau_mem[0], **reset)
        for n in (nodes["lif1.lif"], nodes["lif2"])
    )
    hidden, expected = torch.zeros(4, len(nodes["fc1"].weight)), []
    for step in torch.from_numpy(inputs).unbind(1):
        hidden = first(current(nodes["fc1"], step) + current(nodes["lif1.w_rec"], hidden))[0]
        expected.append(second(current(nodes["fc2"], hidden))[0])
    found = trains(nd.load(path, dt=DT), inputs)[-1]
    np.testing.assert_array_equal(found, torch.stack(expected, 1))
    assert found.any()


def test_a_decay_for_each_neuron_gives_lava_dls_spikes(data, tmp_path):
    path, inputs = data / "lava_dl/recurrent_example.net", spikes(1, 100, 6)
    [found] = trains(nd.load(path), inputs)[-1]
    np.testing.assert_array_equal(found, run_netx_directly(path, inputs[0], tmp_path))
    assert 0.03 < found.mean() < 0.97


def test_every_other_graph_loads_or_names_its_defect(data):
    for path in sorted((data / "nir_paper").rglob("*.nir")):
        if "subgraph" in path.name:
            with pytest.raises(nd.NeuroDeployError, match="no node 'lif1/lif'"):
                nd.load(path, dt=DT)
        elif path.parent.name != "02_cnn":
            network = nd.load(path, dt=DT)
            inputs = spikes(1, 200, *network.inputs[0].source_shape)
            assert nd.simulate(network, inputs, backend="reference").fired.any()


def test_a_quantised_braille_network_gets_energy_cores_and_lava(data):
    path, inputs = data / "nir_paper/03_rnn/braille_noDelay_bias_zero.nir", spikes(2, 30, 12)
    network = nd.quantise(nd.load(path, dt=DT), inputs)
    assert nd.energy(network, inputs).to_dict() and nd.map_cores(network, inputs).to_dict()
    with closing(LavaEngine(network)) as engine:
        assert_matches_reference(engine, network, inputs)


LOOP = {"type": "dense_rec", "weight_rec": [[-100, 20, 0], [40, -60, -30], [0, -80, 10]]}
UNLIKE = {
    "type": "CUBA",
    "iDecay": [500, 2000, 4096],
    "vDecay": [0, 400, 1500],
    "vThMant": [400, 150, 20],
}


@pytest.mark.parametrize("changes", [{"delay": [0, 1, 5]}, LOOP, {"neuron": UNLIKE}])
def test_biases_delays_loops_and_unlike_neurons_run_as_in_lava_dl(changes, tmp_path):
    path, inputs = netx_cuba(tmp_path, **changes), spikes(1, 40, 6)
    [found] = trains(nd.load(path), inputs)[-1]
    np.testing.assert_array_equal(found, run_netx_directly(path, inputs[0], tmp_path))
    assert 0.03 < found.mean() < 0.9


def test_a_sigma_output_needs_no_threshold(tmp_path):
    path, inputs = netx_sigma_delta(tmp_path), 3 * spikes(1, 20, 6)
    expected = trains(nd.load(path), inputs)[-1]
    with h5py.File(path, "r+") as file:
        del file["layer/2/neuron/vThMant"]
    np.testing.assert_array_equal(trains(nd.load(path), inputs)[-1], expected)
    assert expected.any()
