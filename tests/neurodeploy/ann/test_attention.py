"""Norms, attention and embeddings, as each format spells them."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import nn

from neurodeploy.ann.keras.library import keras
from neurodeploy.ann.source import open_model
from tests.attention_models import model_of, samples_for
from tests.neurodeploy.ann.checks import assert_faithful, noise, operations
from tests.zoo import Net

TOKENS = noise(2, 5, 6)
GAINS = torch.linspace(-1, 2, 6)


def by_moments(x):
    """As TensorFlow writes it."""
    mean = x.mean(-1, keepdim=True)
    gain = torch.rsqrt((x - mean).square().mean(-1, keepdim=True) + 1e-3) * GAINS
    return x * gain + (0.5 - mean * gain)


@pytest.mark.parametrize(
    "spelling",
    [
        by_moments,
        lambda x: (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-6),
        lambda x: (x - x.mean(1, True)) / (x.square().mean(1, True) - x.mean(1, True) ** 2).sqrt(),
        lambda x: x / x.square().mean((1, 2), keepdim=True).add(0.1).sqrt(),
        lambda x: F.normalize(x, dim=-1),
    ],
)
def test_a_spelt_out_norm_is_found(spelling):
    model = Net(lambda m, x: m.last(spelling(x)), last=nn.Linear(6, 2))
    source = open_model(model, TOKENS)
    assert "Normalisation" in operations(source) and "power" not in operations(source)
    assert_faithful(source, (TOKENS,))


def test_a_last_norm_of_a_plain_network_stays_on_the_host():
    model = Net(lambda m, x: F.normalize(m.first(x), dim=-1), first=nn.Linear(6, 4))
    assert "Normalisation" not in operations(open_model(model, TOKENS))


def test_products_of_every_rank_are_read():
    stack = torch.tensor(noise(5, 3, 4))

    def forward(_, x):
        heads = x.reshape(-1, 5, 2, 3)
        return (
            heads @ stack,
            stack.mT @ heads.mT,
            heads @ x[:, None, :3],
            torch.baddbmm(x[:, :, :5], x, x.mT, beta=2, alpha=0.5),
            torch.einsum("bthd,bshd->bhts", heads, heads),
            torch.einsum("bti,tij->bj", x[..., :3], stack),
        )

    assert_faithful(open_model(Net(forward), TOKENS), (TOKENS,))


@pytest.mark.parametrize(
    ("name", "opset"), [("vit", 14), ("causal", 17), ("group_norms", 17), ("text", 14)]
)
def test_exported_models_are_read(name, opset, tmp_path):
    model, given, path = model_of(name), samples_for(name, 2), tmp_path / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model, (torch.tensor(given[:1]),), path, dynamo=False, opset_version=opset
        )
    source = open_model(path, given)
    assert_faithful(source, (given.astype(np.float32),))
    assert "Normalisation" in operations(source) and "power" not in operations(source)


def test_an_archive_takes_token_ids(tmp_path):
    given = samples_for("text", 2)
    program = torch.export.export(model_of("text"), (torch.tensor(given[:1]),))
    torch.export.save(program, tmp_path / "model.pt2")
    assert_faithful(open_model(tmp_path / "model.pt2"), (given.astype(np.float32),))


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [
        ("Attention", "x x x", {"q_num_heads": 2, "kv_num_heads": 2, "is_causal": 1}),
        ("Attention", "x x x mask", {"q_num_heads": 3, "kv_num_heads": 3, "scale": 0.7}),
        ("RMSNormalization", "x six", {"epsilon": 0.1}),
        ("LayerNormalization", "x table table", {"axis": 1}),
        ("GroupNormalization", "x five five", {"num_groups": 1}),
        ("LpNormalization", "x", {"axis": 1}),
        ("Einsum", "x x", {"equation": "bik,bjk->bij"}),
    ],
)
def test_fused_onnx_operators_are_read(kind, inputs, attributes, tmp_path):
    constants = {"six": noise(6), "five": noise(5), "table": noise(5, 6), "mask": noise(5, 5) < 1}
    graph = helper.make_graph(
        [helper.make_node(kind, inputs.split(), ["y"], **attributes)],
        "one",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 5, 6])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    onnx.save(model, tmp_path / "one.onnx")
    assert_faithful(open_model(tmp_path / "one.onnx"), (TOKENS,))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_keras_transformer_is_read(suffix, tmp_path):
    layers, ids = keras.layers, keras.Input((6,))
    x = layers.LayerNormalization()(layers.Embedding(20, 4)(ids))
    x = layers.Add()([x, layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True)])
    y = layers.GroupNormalization(2, center=False)(x)
    x = layers.MultiHeadAttention(2, 2, 3, use_bias=False)(query=x, value=y, key=x)
    model = keras.Model(ids, layers.RMSNormalization()(x))
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=each.shape) / 2 for each in model.weights])
    model.save(path := tmp_path / f"model{suffix}")
    given = samples_for("text", 2).astype(np.float32)
    assert_faithful(open_model(path), (given,), [model.predict(given, verbose=0)])
