import cloudpickle
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.errors import NeuroDeployError
from tests.lowering import assert_lowers_exactly
from tests.neurodeploy.ann.checks import assert_faithful, noise, operations, outputs_of
from tests.zoo import ZOO, export_onnx, samples

IMAGES = noise(3, 4, 7, 9)
EXPORTABLE = [name for name in ZOO if not name.endswith("_uneven")]
OLD = ["densenet", "vgg", "mobilenet_v2", "shufflenet", "pad_constant", "prelu", "upsample_nearest"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in EXPORTABLE),
        *((name, {"opset": 9, "batch": 1}) for name in OLD),
        *((name, {"opset": 11, "batch": 3}) for name in ("yolo", "unet", "relu_maximum")),
        *((name, {"dynamo": True}) for name in ("resnet", "mobilenet_v3", "yolo", "conv1d")),
    ],
)
def test_zoo(name, options, tmp_path):
    inputs = samples(name)
    source = open_model(export_onnx(name, tmp_path / "model.onnx", **options))
    assert_faithful(source, inputs, outputs_of(ZOO[name][0](), inputs))
    assert_lowers_exactly(source, inputs)
    if name.startswith("relu_"):
        assert operations(source).count("relu") == 1


def test_the_public_models(data):
    paths = sorted((data / "onnx_models").glob("*.onnx"))
    assert len(paths) == 5
    for path in paths:
        source = open_model(path)
        assert_faithful(source, (np.abs(noise(2, *source.input_shapes[0])),))


def test_mnist_8_gives_its_recorded_outputs(data):
    folder = data / "onnx_models"
    inputs, outputs = (
        np.concatenate([numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(paths)])
        for paths in (folder.rglob("input*.pb"), folder.rglob("output*.pb"))
    )
    assert_faithful(open_model(folder / "mnist-8.onnx"), (inputs,), [outputs])


def write(path, nodes, constants, opset, shape=("n", 4, 7, 9), outputs=("y",), **saving):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path, **saving)
    return path


def single(path, opset, kind, *inputs, **attributes):
    constants = {f"c{n}": value for n, value in enumerate(inputs) if value is not None}
    names = ["" if value is None else f"c{n}" for n, value in enumerate(inputs)]
    node = helper.make_node(kind, ["x", *names], ["y"], **attributes)
    return write(path, [node], constants, opset)


KERNEL, F32 = noise(4, 2, 2, 3), np.float32
SAME = ("SAME_UPPER", "SAME_LOWER", "VALID")
SAME_POOL = {"auto_pad": "SAME_UPPER", "kernel_shape": [2, 1]}
TRANSFORMS = ("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel")
NODES = [
    *((11, "Conv", [KERNEL], {"group": 2, "strides": [2, 2], "auto_pad": mode}) for mode in SAME),
    *((11, "ConvTranspose", [KERNEL], {"strides": [2, 2], "auto_pad": mode}) for mode in SAME),
    *((11, "MaxPool", [], {"kernel_shape": [2, 4], "auto_pad": mode}) for mode in SAME),
    (11, "Conv", [KERNEL, noise(4)], {"group": 2, "pads": [0, 2, 1, 0], "dilations": [2, 1]}),
    (11, "ConvTranspose", [KERNEL], {"strides": [3, 2], "output_shape": [19, 18]}),
    (11, "ConvTranspose", [KERNEL], {"strides": [3, 2], "output_shape": [21, 20]}),
    (11, "ConvTranspose", [KERNEL], {"pads": [2, 0, 1, 3], "group": 2}),
    (10, "MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 3], "ceil_mode": 1}),
    (7, "AveragePool", [], {"kernel_shape": [3, 2], "pads": [1, 0, 2, 1]}),
    (7, "AveragePool", [], {"kernel_shape": [3, 3], "pads": [1] * 4, "count_include_pad": 1}),
    (7, "GlobalMaxPool", [], {}),
    (7, "Upsample", [], {"scales": [1.0, 1.0, 2.0, 3.0], "mode": "linear"}),
    (10, "Resize", [F32([1, 1, 1.5, 2])], {}),
    *(
        (
            13,
            "Resize",
            [None, None, [3, 4, 11, 5]],
            {"mode": "linear", "coordinate_transformation_mode": m},
        )
        for m in TRANSFORMS
    ),
    (18, "Resize", [None, F32([2, 2])], {"mode": "cubic", "axes": [2, 3]}),
    (13, "Resize", [None, F32([1, 1, 1.1, 2])], {"mode": "linear"}),
    (
        18,
        "Resize",
        [None, None, [4, 9]],
        {"mode": "linear", "axes": [2, 3], "keep_aspect_ratio_policy": "not_larger"},
    ),
    (7, "Softmax", [], {"axis": 2}),
    (13, "LogSoftmax", [], {"axis": 2}),
    (7, "Pad", [], {"pads": [0, 1, 0, 2, 0, 0, 1, 0], "value": -2.0}),
    (13, "Pad", [[0, 0, 1, 2, 0, 0, 2, 0]], {"mode": "edge"}),
    (7, "Clip", [], {"min": 0.0}),
    (13, "Clip", [None, F32(0.5)], {}),
    (7, "HardSigmoid", [], {}),
    (7, "Softsign", [], {}),
    (8, "Sum", [noise(9), noise(4, 1, 1)], {}),
    (7, "MatMul", [noise(9, 2)], {}),
    (7, "ReduceMean", [], {"axes": [1, 2], "keepdims": 0}),
    (18, "ReduceL2", [[-1]], {}),
    (13, "DepthToSpace", [], {"blocksize": 2, "mode": "DCR"}),
    (13, "Slice", [[-1], [0], [3], [-2]], {}),
    (13, "Gather", [[[0, 2], [1, 1]]], {"axis": 1}),
    (6, "LeakyRelu", [], {}),
    (13, "Dropout", [F32(0.5), False], {"seed": 1}),
    (13, "Dropout", [F32(0), True], {}),
    (7, "BatchNormalization", [np.abs(noise(4))] * 4, {"momentum": 0.5, "spatial": 1}),
    (18, "ReduceL2", [], {"noop_with_empty_axes": 1}),
    (18, "ReduceMax", [], {"noop_with_empty_axes": 1, "keepdims": 0}),
    (14, "Reshape", [[-1, 28, 9]], {"allowzero": 1}),
    *((13, kind, [], {}) for kind in ("Floor", "Ceil", "Round")),
]


@pytest.mark.parametrize(("opset", "kind", "inputs", "attributes"), NODES)
def test_single_nodes(opset, kind, inputs, attributes, tmp_path):
    path = single(tmp_path / "node.onnx", opset, kind, *inputs, **attributes)
    if kind == "Resize" and len(inputs) == 3:  # Its sizes spell out the batch.
        model = onnx.load(path)
        model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3
        onnx.save(model, path)
    assert_faithful(open_model(path), (IMAGES,))


@pytest.mark.parametrize(
    ("opset", "kind", "inputs", "attributes", "reason"),
    [
        (13, "Dropout", [F32(0.001), True], {}, "Dropout was exported in training mode"),
        (13, "Dropout", [None, True], {}, "Dropout was exported in training mode"),
        (13, "RandomUniformLike", [], {}, "it is random"),
        (7, "BatchNormalization", [np.ones((4, 7, 9), F32)] * 4, {"spatial": 0}, "spatial=0"),
        (16, "ScatterND", [[[0, 1]], noise(1, 7, 9)], {"reduction": "add"}, "reduction=add"),
        (11, "MaxPool", [], SAME_POOL | {"dilations": [2, 1]}, "runtimes disagree"),
        (11, "AveragePool", [], SAME_POOL | {"strides": [1, 3]}, "runtimes disagree"),
        (15, "CastLike", [np.int32(0)], {}, "rounds to INT32"),
        (13, "Div", [np.int64(2)], {}, "divides integers"),
        (13, "Relu", [], {"ceiling": 6.0}, "the attribute 'ceiling' of Relu"),
    ],
)
def test_what_changes_the_result_is_never_ignored(
    opset, kind, inputs, attributes, reason, tmp_path
):
    path = single(tmp_path / "node.onnx", opset, kind, *inputs, **attributes)
    assert reason in open_model(path).blockers[f"{kind}_y"]


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "reason"),
    [
        ("Dropout", ["c", "", "true"], ["z"], "training mode"),
        ("RandomNormalLike", ["c"], ["z"], "random"),
        ("BatchNormalization", ["x", *"cccc"], ["z", *"mvst"], "training mode"),
    ],
)
def test_chance_and_training_are_found_on_any_path(kind, inputs, outputs, reason, tmp_path):
    nodes = [helper.make_node(kind, inputs, outputs, "it"), helper.make_node("Add", "xz", "y")]
    constants = {"c": np.ones(4, F32), "true": True}
    path = write(tmp_path / "model.onnx", nodes, constants, 13, shape=("n", 4))
    assert reason in open_model(path).blockers["it"]


def test_dropout_of_an_old_opset_in_training_mode_is_named(tmp_path):
    with pytest.raises(NeuroDeployError, match="Dropout_y: Dropout was exported in training mode"):
        open_model(single(tmp_path / "node.onnx", 6, "Dropout", is_test=0))


def test_an_empty_output_is_named(tmp_path):
    source = open_model(single(tmp_path / "node.onnx", 13, "Slice", [2], [2], [1]))
    with pytest.raises(NeuroDeployError, match="output 'y': it is empty"):
        source.verify((IMAGES,))
    path = write(tmp_path / "model.onnx", *dense_nodes(), 13, outputs=("y", ""))
    with pytest.raises(NeuroDeployError, match="no node computes the output ''"):
        open_model(path)


def test_a_state_in_the_data_needs_the_sample_as_first_axis(data):
    with pytest.raises(NeuroDeployError, match=r"state: .*\(2, any, 128\).*leave it out"):
        open_model(data / "audio" / "silero_vad_16k_op15.onnx", (noise(4, 576), noise(2, 4, 128)))


def dense_nodes():
    """Out of order, and with a batch of 1 written into a graph that declares it free."""
    return [
        helper.make_node("Gemm", ["flat", "w", "b"], ["y"], "dense", alpha=2.0, beta=0.5, transB=1),
        helper.make_node("Reshape", ["x", "shape"], ["flat"]),
    ], {"w": noise(5, 252), "b": noise(5), "shape": [1, -1]}


def test_external_data(tmp_path):
    saving = {"save_as_external_data": True, "location": "weights.bin"}
    path = write(tmp_path / "MODEL.ONNX", *dense_nodes(), 13, **saving)
    source = open_model(path)
    assert source.graph.outputs == ("dense",)
    assert_faithful(source, (IMAGES,))
    (tmp_path / "weights.bin").unlink()
    assert_faithful(cloudpickle.loads(cloudpickle.dumps(source)), (IMAGES,))
    with pytest.raises(NeuroDeployError, match=r"weights\.bin"):
        open_model(path)


def test_free_axes_come_from_the_example(tmp_path):
    path = write(tmp_path / "model.onnx", *dense_nodes(), 13, shape=("n", 4, "h", "w"))
    assert open_model(path, (IMAGES, np.arange(3))).input_shapes == [(4, 7, 9)]
    with pytest.raises(NeuroDeployError, match="--shape"):
        open_model(path)
    with pytest.raises(NeuroDeployError, match=r"cannot run .* shape \(1, 4, 5, 5\)"):
        open_model(path, noise(2, 4, 5, 5))
    with pytest.raises(NeuroDeployError, match=r"takes \(samples, 4, any, any\)"):
        open_model(path, noise(2, 5))


def test_every_blocker_is_listed(tmp_path):
    nodes = [
        helper.make_node("LRN", ["x"], ["a"], "norm", size=3),
        helper.make_node("Relu", ["a"], ["b"], "mine", domain="own"),
        helper.make_node("ArgMax", ["b"], ["c"], "best", axis=1),
        helper.make_node("Cast", ["c"], ["y"], to=TensorProto.FLOAT),
    ]
    source = open_model(write(tmp_path / "model.onnx", nodes, {}, 13))
    assert list(source.blockers) == ["norm", "mine", "best"]
    assert source.output_shapes == [(1, 7, 9)]


def test_reading_goes_on_after_an_empty_result(tmp_path):
    nodes = [
        helper.make_node("NonZero", ["x"], ["places"], "search"),
        helper.make_node("Cast", ["places"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["y"], axes=[1]),
    ]
    assert "search" in open_model(write(tmp_path / "model.onnx", nodes, {}, 13)).blockers


def test_damaged_files_give_a_message(tmp_path):
    whole = export_onnx("mlp", tmp_path / "whole.onnx").read_bytes()
    path = tmp_path / "damaged.onnx"
    for content in (b"", b"version https://git-lfs", whole[:-40], whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(NeuroDeployError, match=r"damaged\.onnx"):
            open_model(path)
    write(path, [helper.make_node("Relu", ["nowhere"], ["y"])], {}, 13)
    with pytest.raises(NeuroDeployError, match="nowhere"):
        open_model(path)


@pytest.mark.parametrize("as_dicts", [False, True])
def test_a_classifier_from_scikit_learn_gives_its_scores(as_dicts, tmp_path):
    def ml(kind, inputs, output, **attributes):
        return helper.make_node(kind, inputs, [output], domain="ai.onnx.ml", **attributes)

    weight, x = noise(2, 3), noise(5, 2)
    nodes = [
        ml("Scaler", ["x"], "scaled", offset=[1.0, -2.0], scale=[0.5, 4.0]),
        helper.make_node("MatMul", ["scaled", "weight"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["best"], axis=1),
        ml("ZipMap", ["scores"], "dicts", classlabels_strings=["a", "b", "c"]),
        ml("ArrayFeatureExtractor", ["classes", "best"], "picked"),
        helper.make_node("Identity", ["picked"], ["label"]),
    ]
    stored = {"weight": weight, "classes": np.array(["a", "b", "c"], object)}
    graph = helper.make_graph(
        nodes,
        "pipeline",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 2])],
        [*map(helper.make_empty_tensor_value_info, ["label", "dicts" if as_dicts else "scores"])],
        [numpy_helper.from_array(each, name) for name, each in stored.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), tmp_path / "m.onnx")
    assert_faithful(open_model(tmp_path / "m.onnx"), (x,), [(x - [1, -2]) * [0.5, 4] @ weight])
