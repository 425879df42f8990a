import json

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy_sim.core.graph import Graph, Node, Softmax
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire, Readout
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window
from tests.networks import random_inputs, random_network
from tests.small_classifier import classifier

STRIDED = Window((3, 3), (2, 2), (1, 1, 1, 1))
IMAGE = np.float32([[2, 0, 1], [0, 2, 0], [0, 1, 0]]).reshape(1, 1, 3, 3)


def tiny_network():
    """A 2 fires in all 4 steps and a 1 in two. A padded, strided kernel reads those spikes."""

    def layer(name, shape, neuron, source, conv):
        bias, scale = np.zeros((1, 1, 1, 1), np.int32), np.ones((1, 1, 1), np.float32)
        return Layer(name, shape, neuron, (Connection(source, conv),), bias, scale)

    neuron = IntegrateAndFire(2, initial=np.ones((1, 1, 1), np.int32))
    hidden = layer("hidden", (1, 3, 3), neuron, "input", Conv(np.ones((1, 1, 1, 1), np.int8)))
    kernel = np.int8([[0, 1, 1], [1, 1, 1], [1, 1, 1]]).reshape(1, 1, 3, 3)
    out = layer("out", (1, 2, 2), Readout(), "hidden", Conv(kernel, STRIDED))
    tail = Graph({"out": (1, 2, 2)}, (Node("p", Softmax(-1), ("out",), (1, 2, 2)),), ("p",))
    return Network((Input("input", (1, 3, 3), (1, 3, 3)),), (hidden, out), tail, 4, 8)


def test_spiking_counts_by_hand():
    result = nd.energy(tiny_network(), IMAGE)
    # A corner reaches 1 output, an edge 2, and the centre 4, less the one behind the zero weight.
    accumulates = 4 * 1 + 2 * 1 + 4 * 3 + 2 * 2
    assert (result.spikes, result.accumulates, result.macs) == (12, accumulates, 4)
    assert result.neuron_updates == (9 + 4) * 4
    names = ["first layer (hidden)", "read-out weighting", "tail (softmax)"]
    assert [part.name for part in result.parts if part.on_host] == names
    host_macs, host_adds = 4 + 4 + 2 * 4, 4 * 4 + 4
    for name, mac, add in (("45nm-fp32", 4.6, 0.9), ("45nm-int32", 3.2, 0.1)):
        estimate = result.estimates[name]
        assert estimate.synapses * 1e12 == pytest.approx(accumulates * add)
        assert estimate.host * 1e12 == pytest.approx(host_macs * mac + host_adds * add)
        assert estimate.snn * 1e12 == pytest.approx((estimate.once + 4 * estimate.per_step) * 1e12)
    loihi = result.estimates["loihi"]
    assert loihi.neurons * 1e12 == pytest.approx(13 * (5 * 51.2 + 4 * 21.6) + 12 * (69.3 + 111))
    assert loihi.synapses * 1e12 == pytest.approx(accumulates * 24)


def test_a_moving_input_pays_for_the_first_layer_in_every_step():
    result = nd.energy(tiny_network(), np.repeat(IMAGE[:, None], 4, axis=1))
    assert (result.parts[0].once, result.parts[0].running) == ({}, {"host_mac": 16})


def test_ann_counts_by_hand():
    conv = nn.Conv2d(1, 1, 3, 2, 1)
    conv.weight.data[0, 0, 0, 0] = 0
    counter = MacCounter(open_model(conv, IMAGE).graph)
    (layer,) = counter.layers(counter.effective([IMAGE]))
    assert (layer.dense_macs, layer.effective_macs) == (4 * 9, 1 + 1 + 3 + 2)


class Replay(nn.Module):
    """A chain of integrate-and-fire layers in plain torch, for NeuroBench to hook into."""

    def __init__(self, network):
        super().__init__()
        self.network, self.convs = network, nn.ModuleList()
        for _, connection in network.connections:
            weight, window = connection.weights.weight, connection.weights.window
            geometry = window.kernel, window.stride, window.padding[::2]
            self.convs.append(nn.Conv2d(*weight.shape[1::-1], *geometry, bias=False))
            self.convs[-1].weight.data = torch.tensor(weight, dtype=torch.float64)

    def forward(self, images):
        layers = self.network.layers
        potentials = [torch.tensor(getattr(each.neuron, "initial", 0)) for each in layers]
        for _ in range(self.network.steps):
            x = (images / np.float32(self.network.inputs[0].scale)).round().double()
            for index, (layer, conv) in enumerate(zip(layers, self.convs, strict=True)):
                x = (conv(x) * 2.0 ** layer.connections[0].weights.exponent).floor()
                if layer.spiking:
                    potential = potentials[index] + x + torch.tensor(layer.bias)
                    x = (potential > layer.neuron.threshold).double()
                    potentials[index] = potential - x * layer.neuron.threshold
        return x


def test_counts_equal_neurobenchs():
    pytest.importorskip("neurobench", reason="pip install --no-deps neurobench snntorch tqdm")
    from neurobench.benchmarks import Benchmark
    from neurobench.metrics.workload import SynapticOperations
    from neurobench.models import TorchModel

    model, snn, images = classifier()
    samples = torch.utils.data.TensorDataset(torch.from_numpy(images[:4]), torch.zeros(4))

    def neurobench(module):
        loader = torch.utils.data.DataLoader(samples, 2)
        benchmark = Benchmark(TorchModel(module), loader, [], [], [[], [SynapticOperations]])
        counts = benchmark.run(quiet=True)["SynapticOperations"]
        benchmark.model.cleanup_hooks()
        return counts

    ours, spiking = nd.energy(snn, images[:4], model), neurobench(Replay(snn))
    assert ours.ann_effective_macs == neurobench(model)["Effective_MACs"] < ours.ann_dense_macs
    assert ours.accumulates == spiking["Effective_ACs"] > 0
    assert ours.macs * snn.steps == spiking["Effective_MACs"]  # It repeats the first layer.


def test_graded_spikes_multiply_and_their_neurons_cost_more():
    graded, binary = (random_network(1, (kind,), routes=False) for kind in ("graded", "zero"))
    result = nd.energy(graded, random_inputs(graded), backend="reference")
    first = result.parts[0].count("host_mac")
    assert result.accumulates == 0 and result.macs > first
    assert result.estimates["45nm-fp32"].synapses * 1e12 == pytest.approx(
        (result.macs - first) * 4.6
    )
    plain = nd.energy(binary, random_inputs(binary), backend="reference")
    each = [r.estimates["45nm-memory"].neurons / r.neuron_updates for r in (result, plain)]
    assert result.parts[1].count("neuron_multiply") > plain.parts[1].count("neuron_multiply") == 0
    assert each[0] > each[1]


def test_break_even_steps_separate_cheaper_from_dearer(tmp_path):
    model, snn, images = classifier()
    costs = tmp_path / "even.toml"
    costs.write_text('source = "none"\n[picojoules]\nmac = 1\naccumulate = 1')
    even = nd.energy(snn, images, model, costs).estimates["even"].break_even_dense
    for share, word in ((0.8, "less"), (1.2, "MORE")):
        result = nd.energy(snn, images, model, costs, steps=round(even * share))
        assert f"costs {word} (x" in result.render()


def test_layers_add_up_to_the_total():
    model, snn, images = classifier()
    report = json.loads(nd.energy(snn, images, model).render("json"))
    for name, estimate in report["estimates"].items():
        total = sum(part["joules"][name] for part in report["parts"])
        assert total / estimate["snn"] == pytest.approx(1)
    assert report["estimates"]["loihi"]["ann_dense"] is None


def test_a_users_cost_model(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('source = "bench"\n[picojoules]\nmac = 0\naccumulate = 0\nspike = 2\n')
    assert nd.energy(tiny_network(), IMAGE, cost_models=path).estimates["mine"].snn == 24e-12
    namesake = path.rename(tmp_path / "loihi.toml")
    both = nd.energy(tiny_network(), IMAGE, cost_models=[namesake, "loihi"]).estimates
    assert both[str(namesake)].snn == 24e-12 != both["loihi"].snn


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[picojoules]\nmac = 1\naccumulate = 1", "required field `source`"),
        ('source = "x"\n[picojoules]\nmac = 1\naccumulate = 1\nspkie = 1', "'spkie' is no event"),
        (
            'source = "x"\n[picojoules]\nmac = -1\naccumulate = 1',
            "mac must be finite, and 0 or more",
        ),
        ('source = "x"\n[picojoules]\naccumulate = 1', "and for mac"),
        ("mac: 4,6", "not TOML"),
    ],
)
def test_bad_cost_models_are_named(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(nd.NeuroDeployError, match=message):
        nd.energy(tiny_network(), IMAGE, cost_models=[tmp_path / "mine.toml"])


def test_the_published_table():
    table = nd.energy_table()
    assert table.per_image[0].operations == 3_485_520_896
    cells = [line.split(" | ")[4:6] for line in table.render("markdown").splitlines()[4:8]]
    assert cells == [
        ["6.97e9", "0.032"],
        ["6.97e9", "0.022"],
        ["5.28e7", "4.75e-5"],
        ["5.28e7", "5.28e-6"],
    ]
    assert [round(row.joules * 1000, 2) for row in table.per_image[:3]] == [16.03, 11.15, 380.16]
    assert all(row.origin.startswith("cited") for row in table.published[2:])
