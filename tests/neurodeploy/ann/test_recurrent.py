"""The graph of one frame, run over time, against PyTorch and onnxruntime."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper
from torch import nn
from torch.utils._pytree import tree_leaves

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from neurodeploy.cli.building import open_source
from neurodeploy.cost.ann_counts import MacCounter
from tests import recurrent_models as zoo
from tests.recurrent_models import FEATURES, FRAMES, HIDDEN, Net, clips


def saved(model, example, kind, folder):
    path = folder / f"model.{kind}"
    with warnings.catch_warnings(action="ignore"):
        if kind == "onnx":
            names = ["x", "state", "state2"][: len(tree_leaves(example))]
            torch.onnx.export(model, example, path, dynamo=False, input_names=names)
        elif kind == "pt2":
            torch.export.save(torch.export.export(model, example), path)
    return model if kind == "module" else path


def over_time(source, data):
    outputs = source.opened(source.as_clips(data))[1]
    return (source.sequences.answers(outputs) if source.sequences else outputs)[0]


def made(make):
    torch.manual_seed(0)
    return make()


FILES = [("lstm", "onnx"), ("gru, last step", "onnx"), ("lstm", "pt2")]


@pytest.mark.parametrize(("name", "kind"), [*((name, "module") for name in zoo.WHOLE), *FILES])
def test_a_sequence_folds_into_one_frame(name, kind, tmp_path):
    model, data = made(zoo.WHOLE[name]).eval(), clips(2)
    source = open_model(saved(model, (torch.from_numpy(data),), kind, tmp_path), data)
    assert source.input_shapes == [(FEATURES,)]
    if not source.sequences.fixed:  # Nothing of the length that it was read for is left.
        data = clips(2, FRAMES + 4)
    np.testing.assert_allclose(over_time(source, data), zoo.answers(model, data), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "kind"),
    [*((x, "module") for x in zoo.STEPPED), ("swapped states", "onnx"), ("two layers", "pt2")],
)
def test_a_state_that_the_data_leaves_out_is_looped(name, kind, tmp_path):
    (model, state), data = made(zoo.STEPPED[name]), clips(2)
    source = open_model(
        saved(model.eval(), (torch.zeros(1, FEATURES), *state), kind, tmp_path), data
    )
    wanted = zoo.stepped(model, state, data)
    np.testing.assert_allclose(over_time(source, data), wanted, atol=1e-5)
    np.testing.assert_allclose(source.run(data)[0], wanted, atol=1e-5)


def test_a_sequence_may_come_with_a_state_too():
    model, data = zoo.WithState(lambda m, x, s: m.rnn(x, s), rnn=zoo.layer(nn.LSTM)), clips(2)
    wanted = zoo.answers(model.rnn, data)
    np.testing.assert_allclose(over_time(open_model(model, data), data), wanted, atol=1e-5)


def test_a_bare_cell_answers_with_its_state():
    cell, data = made(lambda: nn.GRUCell(FEATURES, HIDDEN)), clips(2)
    whole = zoo.layer(nn.GRU)
    whole.load_state_dict({f"{name}_l0": each for name, each in cell.state_dict().items()})
    wanted = zoo.answers(whole, data)
    np.testing.assert_allclose(over_time(open_model(cell, data), data), wanted, atol=1e-5)


def test_a_state_in_the_data_stays_with_the_caller():
    model, _ = made(zoo.STEPPED["swapped states"])
    data = tuple(clips(4, 1, seed=n).repeat(2, -1)[:, 0, :size] for n, size in enumerate((5, 6, 6)))
    source = open_model(model, data)
    assert len(source.input_shapes) == len(source.output_shapes) == 3
    source.verify(data)


def test_so_it_does_if_a_file_of_data_names_it(tmp_path):
    model, state = made(zoo.STEPPED["by hand"])
    path = saved(model, (torch.zeros(1, FEATURES), *state), "onnx", tmp_path)
    np.savez(tmp_path / "both.npz", x=np.ones((4, FEATURES)), state=np.ones((4, HIDDEN)))
    assert open_source(path, None).input_shapes == [(FEATURES,)]
    assert open_source(path, None, data=tmp_path / "both.npz").input_shapes == [
        (FEATURES,),
        (HIDDEN,),
    ]


def test_a_missing_input_is_not_taken_for_a_state():
    class Masked(nn.Linear):
        def forward(self, x, mask):
            return super().forward(x) * mask

    with pytest.raises(nd.NeuroDeployError, match="has 2 inputs"):
        open_model(Masked(FEATURES, FEATURES), clips(2)[:, 0])


def test_causal_convolutions_stream_along_the_stated_axis():
    model, data = made(zoo.causal), clips(2, 12).transpose(0, 2, 1)
    assert open_model(model, data).input_shapes == [(FEATURES, 12)]
    source = open_model(model, data[..., :FRAMES], time_axis=-1)
    np.testing.assert_allclose(over_time(source, data), zoo.answers(model, data), atol=1e-5)


def test_a_convolution_over_time_and_frequency_streams():
    def run(m, x):
        return F.max_pool2d(m.conv(F.pad(x[:, None], (1, 1, 2, 0))).relu(), (1, 2))

    model, data = made(lambda: Net(run, conv=nn.Conv2d(1, 3, 3))), clips(2)
    source = open_model(model, data, time_axis=1)
    np.testing.assert_allclose(over_time(source, data), zoo.answers(model, data), atol=1e-5)


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (lambda m, x: m.conv(F.pad(x, (1, 1))), "needs later frames"),
        (lambda m, x: m.conv(x), "neither one answer for each frame"),
        (lambda m, x: m.conv(F.pad(x + torch.arange(FRAMES), (2, 0))), "constants change"),
        (lambda m, x: m.conv(F.pad(x, (2, 0))).softmax(-1), "softmax over time"),
        (lambda m, x: m.conv(F.pad(x, (2, 0))).amax(-1), "many frames at once"),
    ],
)
def test_what_cannot_stream_is_named(run, reason):
    with pytest.raises(nd.NeuroDeployError, match=reason):
        open_model(Net(run, conv=nn.Conv1d(FEATURES, 2, 3)), clips(1).swapaxes(1, 2), time_axis=2)


def test_a_bidirectional_layer_is_unrolled_if_it_is_short():
    model = made(zoo.bidirectional)
    source = open_model(model, clips(2, 3))
    assert "bidirectional" in source.recurrence and source.input_shapes == [(3, FEATURES)]
    source.verify(clips(2, 3))
    ((name, reason),) = nd.inspect(model, clips(1, 40)).blockers.items()
    assert name.startswith("rnn") and "bidirectional" in reason and "80 steps" in reason


def test_time_as_first_axis_is_refused():
    assert "batch_first=True" in str(nd.inspect(nn.GRU(FEATURES, HIDDEN), clips(2)).blockers)


@pytest.mark.parametrize(
    ("kind", "gates", "attributes"),
    [
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        (
            "LSTM",
            4,
            {
                "activations": ["HardSigmoid", "Tanh", "Relu"],
                "activation_alpha": [0.3],
                "activation_beta": [0.4],
            },
        ),
        ("RNN", 1, {"direction": "reverse"}),
        ("LSTM", 4, {"direction": "bidirectional"}),
    ],
)
def test_onnx_layers_mean_what_onnxruntime_makes_of_them(kind, gates, attributes, tmp_path):
    rng, count = np.random.default_rng(0), 1 + ("bidirectional" in attributes.values())
    sizes = {
        "w": (gates * HIDDEN, FEATURES),
        "r": (gates * HIDDEN, HIDDEN),
        "b": (2 * gates * HIDDEN,),
    }
    weights = [
        numpy_helper.from_array(rng.normal(0, 0.5, (count, *shape)).astype("f4"), name)
        for name, shape in sizes.items()
    ]
    nodes = [
        helper.make_node("Transpose", ["x"], ["steps"], perm=[1, 0, 2]),
        helper.make_node(kind, ["steps", *sizes], ["all"], hidden_size=HIDDEN, **attributes),
        helper.make_node("Transpose", ["all"], ["y"], perm=[2, 0, 1, 3]),
    ]
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", ["n", "t", FEATURES]), ("y", None))
    )
    graph = helper.make_graph(nodes, "layer", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    onnx.save(model, tmp_path / "layer.onnx")
    source = open_model(tmp_path / "layer.onnx", clips(2, 4))
    source.verify(clips(2, 4))
    assert hasattr(source, "sequences") == ("direction" not in attributes)


def test_a_last_layer_that_runs_once_is_counted_once():
    graph = open_model(made(zoo.WHOLE["gru, last step"]), clips(1, 6)).graph
    cell = 3 * HIDDEN * (FEATURES + HIDDEN)
    assert 6 * sum(x.dense_macs for x in MacCounter(graph).layers()) == 6 * cell + 3 * HIDDEN
