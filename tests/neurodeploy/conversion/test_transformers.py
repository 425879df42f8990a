"""Norms and attention, from the model to the report."""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import neurodeploy as nd
from neurodeploy.analysis.reference import open_reference
from neurodeploy.ann.source import open_model
from neurodeploy.cost.ann_counts import MacCounter
from neurodeploy.tasks.held_out import output_error
from neurodeploy_exporters.lava import needs_microcode
from neurodeploy_sim.core.collective_neurons import MatrixProduct, SoftmaxShare
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.attention_models import MODELS, model_of, samples_for
from tests.exporters.runners import assert_target_matches
from tests.networks import assert_matches_reference
from tests.zoo import Net


@cache
def converted(name):
    """The model as it was read, and its network."""
    source = open_model(model_of(name), samples_for(name, 1))
    stated = {"spikes": "one-message"} if name in ("banded", "convnext") else {}
    return source, nd.convert(source, samples_for(name, 96), task="regression", **stated)


@pytest.mark.parametrize("name", MODELS)
def test_each_keeps_its_outputs_and_is_alike_everywhere(name, tmp_path):
    (source, snn), unseen = converted(name), samples_for(name, 24, seed=1)
    assert output_error(nd.simulate(snn, unseen).outputs, source.run(unseen)) < 0.08
    nd.save(snn, tmp_path / "net.nir")
    snn = nd.load(tmp_path / "net.nir")
    assert_matches_reference(CpuEngine(snn), snn, unseen[:1])
    assert_target_matches("onnx", snn, unseen[:3].astype(np.float32), tmp_path)
    assert set(needs_microcode(snn)) == {each.name for each in snn.layers if each.spiking}


def test_only_spikes_pass_and_tokens_share_their_weights():
    source, snn = converted("vit")
    assert {each.spike_range for each in snn.layers if each.spiking} == {(-1, 1)}
    assert sum(snn.on_host(each) for _, each in snn.connections) == 1
    assert max(x.weights.weight.size for _, x in snn.connections) == 12 * 3 * 4 * 4
    kinds = [each.kind for each in nd.inspect(source).layers]
    assert [kinds.count(each) for each in ("norm", "softmax", "matrix product")] == [3, 1, 2]
    found = nd.diagnose(source, snn, samples_for("vit", 8))
    assert min(each.correlation for each in found.parity.layers) > 0.9 and found.chip.cores


def test_a_product_is_priced_on_both_sides():
    (source, snn), given = converted("vit"), samples_for("vit", 1)
    counter = MacCounter(source.graph)
    products = [x for x in counter.layers(counter.effective([given])) if "attention" in x.name]
    assert [(x.dense_macs, x.effective_macs) for x in products] == [(7 * 7 * 12,) * 2] * 2
    run = nd.simulate(snn, given, record="spikes")
    softmax = next(x for x in snn.layers if isinstance(x.neuron, SoftmaxShare))
    (place,) = [n for n, (_, x) in enumerate(snn.connections) if x.source == softmax.name]
    assert isinstance(snn.connections[place][0].neuron, MatrixProduct)
    # Each spike of an attention's weight adds one value's six features.
    assert run.events[0, place] == 6 * np.count_nonzero(run.spikes[softmax.name]) > 0


def test_a_causal_mask_hides_later_tokens_exactly():
    mask = nn.Transformer.generate_square_subsequent_mask(5)
    torch.manual_seed(0)
    model = Net(
        lambda m, x: m.attention(x, x, x, attn_mask=mask)[0],
        attention=nn.MultiheadAttention(4, 2, batch_first=True),
    )
    data = samples_for("pooling", 64)
    snn, changed = nd.convert(model, data, task="regression"), data.copy()
    changed[:, 3:] = data[::-1, 3:]
    first, second = (nd.simulate(snn, each).output for each in (data, changed))
    assert np.array_equal(first[:, :3], second[:, :3]) and (first[:, 3:] != second[:, 3:]).any()


class Masked(nn.Module):
    def __init__(self, hide):
        super().__init__()
        self.hide, self.query, self.head = hide, nn.Linear(4, 4), nn.Linear(4, 3)

    def forward(self, x, mask=None):
        return self.head(self.hide(self.query(x), x, mask[:, None])[:, 0])


@pytest.mark.parametrize(
    ("dtype", "hide"),
    [
        (bool, lambda q, x, keep: F.scaled_dot_product_attention(q, x, x, keep)),
        (int, lambda q, x, keep: (q @ x.mT).masked_fill(keep == 0, -1e9).div(8).softmax(-1) @ x),
        ("f4", lambda q, x, keep: (q @ x.mT + (1 - keep) * -1e4).softmax(-1) @ x),
    ],
)
def test_a_mask_may_come_with_the_data(dtype, hide):
    torch.manual_seed(0)
    keep = np.arange(5) < np.random.default_rng(0).integers(1, 6, (96, 1))
    model, data = Masked(hide), (samples_for("pooling", 96), keep.astype(dtype))
    snn = nd.convert(model, data, task="regression")
    wanted = model(*map(torch.tensor, data)).detach().numpy()
    assert output_error(nd.simulate(snn, data).outputs, [wanted]) < 0.08
    assert np.allclose(open_reference(model, snn).run(data)[0], wanted, atol=1e-6)
    with pytest.raises(NeuroDeployError, match=r"holds 0\.5, .* from 0 to 1\."):
        nd.simulate(snn, (data[0], keep / 2))


def test_finetuning_follows_the_gradients_of_norms_and_attention():
    source, data = converted("causal")[0], samples_for("causal", 200)
    coarse = nd.convert(source, data, task="regression", weight_bits=3)
    tuned, unseen = nd.finetune(source, coarse, data, epochs=4), samples_for("causal", 64, 1)
    errors = [
        output_error(nd.simulate(x, unseen).outputs, source.run(unseen)) for x in (coarse, tuned)
    ]
    assert errors[1] < errors[0]


@pytest.mark.parametrize(
    ("stated", "reason"),
    [
        ({"spikes": "binary"}, 'spikes="binary" cannot compute'),
        ({"spikes": "sigma-delta"}, 'Use "weighted" or "one-message"'),
        ({"schedule": "phased"}, "no rate code can compute: schedule is for rate codes"),
        ({"stock": True}, "need microcode. Leave stock out"),
        ({"chip": "loihi1"}, "a chip that can be programmed"),
    ],
)
def test_other_codes_are_refused(stated, reason):
    with pytest.raises(NeuroDeployError, match=reason):
        nd.convert(converted("vit")[0], samples_for("vit", 8), **stated)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x / (x.abs().mean(-1, keepdim=True) + 1), "a division, root or logarithm"),
        (lambda x: x * torch.rsqrt(x.var(-1, keepdim=True) + 1e-5), "a division, root"),
        (lambda x: (x - 1e9 * (torch.arange(5) < 2)[:, None]).softmax(-1), "hides a whole row"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, x[..., :1] > 0), "true or false"),
        (lambda x: x.masked_fill(x == 0, -torch.inf).softmax(-1), "a comparison"),
        (lambda x: (x + torch.tensor([0, 0, 0, -torch.inf])).sigmoid(), "it adds infinity"),
    ],
)
def test_what_only_looks_alike_is_refused_by_name(function, reason):
    model = Net(
        lambda m, x: m.last(function(m.first(x))), first=nn.Linear(4, 4), last=nn.Linear(4, 2)
    )
    with pytest.raises(UnsupportedError, match=reason):
        nd.convert(model, samples_for("pooling", 8))


@pytest.mark.parametrize("wrong", [20, -1, 0.5])
def test_token_ids_are_checked(wrong):
    (source, snn), ids = converted("text"), np.full((4, 6), wrong)
    for job in (lambda: nd.simulate(snn, ids), lambda: nd.parity(source, snn, ids)):
        with pytest.raises(NeuroDeployError, match=f"holds {wrong}, .* from 0 to 19"):
            job()


def test_optimise_takes_token_ids():
    snn = nd.optimise(converted("text")[0], samples_for("text", 64), agreement=0.7)
    assert {each.code for each in nd.frontier(snn).trials} == {"weighted", "one-message"}


def test_a_recurrent_model_may_have_an_embedding_and_a_norm():
    torch.manual_seed(0)
    parts = {"words": nn.Embedding(20, 6), "gru": nn.GRU(6, 8, batch_first=True)}
    model = Net(
        lambda m, x: m.head(m.norm(m.gru(m.words(x))[0])),
        **parts,
        norm=nn.LayerNorm(8),
        head=nn.Linear(8, 2),
    )
    snn = nd.convert(model, ids := samples_for("text", 64), task="regression")
    assert snn.is_recurrent
    assert (
        output_error(nd.simulate(snn, ids).outputs, [model(torch.tensor(ids)).detach().numpy()])
        < 0.1
    )
