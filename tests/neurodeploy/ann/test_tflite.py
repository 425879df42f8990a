import json
from collections import Counter

import cloudpickle
import numpy as np
import pytest
import torch
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from PIL import Image

import neurodeploy as nd
from benchmarks import mlperf_tiny
from neurodeploy.ann.source import open_model
from neurodeploy.ann.tflite.flatbuffer import Flatbuffer
from neurodeploy.cli import main
from neurodeploy.data import extras
from neurodeploy.data.integers import Integers
from neurodeploy.tasks.choice import task_for
from tests.neurodeploy.ann.checks import assert_faithful, noise, operations
from tests.neurodeploy.ann.test_damaged import NUMBERS, pick
from tests.neurodeploy.ann.tflite_files import RELU, RELU6, SAME, VALID, Writer, in_litert, packed

IMAGES = noise(3, 8, 10, 4)
STRIDES = {"strideH": 2, "strideW": 2}
UNSTRIDED = {"strideH": 1, "strideW": 1}


def weighted(op, x):
    kernel, bias = noise(6, 3, 2, 4), noise(6)
    padded = op("PAD", x, [[0, 0], [1, 2], [0, 1], [0, 0]])
    dilated = {"dilationHFactor": 2, "fusedActivationFunction": RELU6, **UNSTRIDED}
    blocks = op("SPACE_TO_BATCH_ND", x, [2, 2], [[2, 2], [2, 2]])
    blocks = op(
        "CONV_2D", blocks, noise(6, 3, 3, 4), bias, options="Conv2D", padding=VALID, **UNSTRIDED
    )
    return [
        op("BATCH_TO_SPACE_ND", blocks, [2, 2], [[0, 0], [0, 0]]),
        op("CONV_2D", x, kernel, bias, options="Conv2D", padding=SAME, **STRIDES),
        op("CONV_2D", padded, kernel, bias, options="Conv2D", padding=VALID, **dilated),
        op("CONV_2D", x, noise(6, 3, 3, 2), bias, options="Conv2D", **UNSTRIDED),
        op(
            "DEPTHWISE_CONV_2D",
            x,
            noise(1, 3, 3, 8),
            noise(8),
            options="DepthwiseConv2D",
            depthMultiplier=2,
            **STRIDES,
        ),
        op("TRANSPOSE_CONV", [1, 16, 20, 6], kernel, x, options="TransposeConv", **STRIDES),
        op("FULLY_CONNECTED", x, noise(6, 320), bias, options="FullyConnected"),
        op("FULLY_CONNECTED", x, noise(6, 4), -1, options="FullyConnected", keepNumDims=True),
        op("BATCH_MATMUL", x, noise(5, 4), options="BatchMatMul", adjY=True),
    ]


def pooling(op, x):
    window = {"options": "Pool2D", "filterHeight": 3, "filterWidth": 2, **STRIDES}
    resizes = [
        op(kind, x, [13, 7], options=options, **pixels)
        for kind, options in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for pixels in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ]
    return [
        *resizes,
        *(op(f"{x_}_POOL_2D", x, padding=n, **window) for x_ in ("MAX", "AVERAGE") for n in (0, 1)),
        op("MAX_POOL_2D", op("PAD", x, [[0, 0], [1, 1], [1, 1], [0, 0]]), padding=VALID, **window),
        *(op(kind, x, [1, 2], options="Reducer") for kind in ("MEAN", "SUM", "REDUCE_MIN")),
        op("REDUCE_MAX", x, [-1], options="Reducer", keepDims=True),
    ]


def arithmetic(op, x):
    unary = "RELU RELU6 RELU_N1_TO_1 TANH ABS EXP LOGISTIC HARD_SWISH ELU NEG SQUARE LOG_SOFTMAX"
    binary = "SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE PRELU"
    return [
        *(op(kind, x) for kind in unary.split()),
        *(
            op(kind, x, noise(4), options=kind.title() if len(kind) == 3 else None)
            for kind in binary.split()
        ),
        op("ADD", x, op("TANH", x), options="Add", fusedActivationFunction=RELU),
        op("LEAKY_RELU", x, options="LeakyRelu", alpha=0.3),
        op("GELU", x, options="Gelu", approximate=True),
        op("SOFTMAX", x, options="Softmax", beta=0.5),
    ]


def moving(op, x):
    x = op("RELU", x)
    masks = {"options": "StridedSlice", "beginMask": 1, "endMask": 3, "shrinkAxisMask": 4}
    return [
        op("RESHAPE", x, [1, -1, 8]),
        op("TRANSPOSE", x, [0, 3, 2, 1]),
        op("CONCATENATION", x, op("NEG", x), options="Concatenation", axis=-1),
        op("PACK", x, op("NEG", x), options="Pack", valuesCount=2, axis=2),
        op("STRIDED_SLICE", x, [0, 1, -2, 3], [0, 0, 0, 0], [1, 2, 1, -1], **masks),
        op("SLICE", x, [0, 1, 2, 1], [1, -1, 3, 2]),
        *op("SPLIT", np.int32(3), x, results=2, options="Split", numSplits=2),
        *op("SPLIT_V", x, [3, -1], np.int32(2), results=2, options="SplitV", numSplits=2),
        *op("UNPACK", x, results=4, options="Unpack", num=4, axis=3),
        op("GATHER", x, [2, 0, 2], options="Gather", axis=3),
        op("TILE", x, [1, 1, 2, 2]),
        op("REVERSE_V2", x, [2]),
        op("MIRROR_PAD", x, [[0, 0], [1, 2], [2, 0], [0, 0]], options="MirrorPad"),
        op("PADV2", x, [[0, 0], [1, 0], [0, 0], [1, 1]], np.float32(3)),
        op("SPACE_TO_DEPTH", x, options="SpaceToDepth", blockSize=2),
        op("DEPTH_TO_SPACE", x, options="DepthToSpace", blockSize=2),
    ]


@pytest.mark.parametrize("operators", [weighted, pooling, arithmetic, moving])
def test_operators_give_what_litert_gives(operators, tmp_path):
    op = Writer()
    path = op.save(tmp_path / "model.tflite", *operators(op, op.input(1, 8, 10, 4)))
    assert_faithful(open_model(path), (IMAGES,), in_litert(path, IMAGES))


def quantised_model():
    """Two convolutions and a dense layer in int8, for pixels from 0 to 1."""
    op, rng, scale = Writer(), np.random.default_rng(0), 1 / 255
    x, weights = op.input(1, 6, 6, 3, dtype="int8", scale=scale, zero=-128), []
    for shape, after in (((8, 3, 3, 3), 0.01), ((8, 3, 3, 8), 0.01), ((4, 32), 0.03)):
        weights.append(rng.integers(-127, 128, shape, np.int8))
        steps = rng.uniform(0.8, 1.2, shape[0]) / 80 / weights[-1][0].size ** 0.5
        bias = op.constant(rng.integers(-900, 900, shape[0], np.int32), scale=steps * scale)
        inputs, scale = (x, op.constant(weights[-1], scale=steps), bias), after
        result = {"dtype": "int8", "scale": after, "zero": -128 * (len(shape) == 4)}
        if len(shape) == 4:  # Their ranges start at 0, which is all that is left of a ReLU.
            x = op("CONV_2D", *inputs, result=result, options="Conv2D", **STRIDES)
        else:
            x = op("FULLY_CONNECTED", *inputs, result=result, options="FullyConnected")
    op.graph.outputs = [x]
    return op.model, weights


PIXELS = np.random.default_rng(1).integers(0, 256, (120, 6, 6, 3), np.uint8)
OWN, REAL = (PIXELS.astype(int) - 128).astype(np.int8), PIXELS * np.float32(1 / 255)


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    path = tmp_path_factory.mktemp("tflite") / "int8.tflite"
    path.write_bytes(packed(quantised_model()[0]))
    source = open_model(path)
    return path, source, nd.convert(source, OWN, spikes="weighted", method="quick")


def test_an_int8_model_is_read_as_litert_runs_it(int8):
    path, source, _ = int8
    wanted = in_litert(path, OWN)[0] * np.float32(0.03)
    for samples in (OWN, REAL):
        np.testing.assert_array_equal(source.run(samples)[0], wanted)
    (rounded,) = source.quantised.run(torch, [torch.tensor(REAL)])
    assert np.mean(np.abs(rounded.numpy() - wanted) < 1e-5) > 0.98
    assert operations(source).count("clip") == 3
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(source)).run(OWN)[0], wanted)


def test_a_stored_network_takes_real_values_or_the_models_own_integers(int8, tmp_path):
    _, source, snn = int8
    nd.save(snn, tmp_path / "net.nir")
    snn, wanted = nd.load(tmp_path / "net.nir"), nd.simulate(snn, REAL).output
    np.savez(tmp_path / "own.npz", inputs=OWN)
    np.savez(tmp_path / "pixels.npz", inputs=PIXELS)
    files = (nd.open_data(tmp_path / each, snn) for each in ("own.npz", "pixels.npz"))
    for samples in (OWN, torch.tensor(OWN), iter([OWN[:50], OWN[50:]]), *files):
        np.testing.assert_allclose(nd.simulate(snn, samples).output, wanted, atol=1e-6)
    with nd.stream(snn) as running:
        np.testing.assert_allclose(running.step(OWN[0]).output, wanted[:1], atol=1e-6)
    assert nd.parity(source, snn, OWN).error == nd.parity(source, snn, REAL).error
    (unrounded,) = source.graph.run(torch, [torch.tensor(REAL)])
    assert np.std(wanted - unrounded.numpy()) < 0.08 * unrounded.std(dim=0).mean()


def test_the_network_has_the_files_own_integers(int8):
    found = [each.weights.weight for layer in int8[2].layers for each in layer.connections]
    for weight in quantised_model()[1]:
        wanted = np.moveaxis(weight.reshape(4, 2, 2, 8) if weight.ndim == 2 else weight, 3, 1)
        assert any(np.array_equal(each, wanted) for each in found)


def test_data_outside_the_files_range_is_refused(int8):
    with pytest.raises(nd.NeuroDeployError, match=r"from 0 to 1, .* to 255.* own int8 arrays"):
        nd.convert(int8[1], PIXELS.astype(np.float32))


def test_pixels_are_a_uint8_models_own_integers_unless_a_scale_is_stated(tmp_path):
    Image.fromarray(PIXELS[0]).save(tmp_path / "one.png")
    np.save(tmp_path / "one.npy", PIXELS[:1])
    own = [Integers("uint8", 1 / 128, 128)]
    for path in tmp_path.iterdir():
        for steps, wanted in ((None, PIXELS / 128 - 1), (nd.Preprocessing(scale=2), PIXELS * 2.0)):
            (found,) = nd.open_data(path, (6, 6, 3), steps, integers=own)
            np.testing.assert_allclose(found, wanted[:1], atol=1e-6)


def test_deploy_takes_images_and_the_models_own_integers(int8, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for number, pixels in enumerate(PIXELS[:60]):
        Image.fromarray(pixels).save(f"images/{number:02}.png")
    np.savez("test.npz", inputs=OWN[60:], labels=int8[1].run(OWN[60:])[0].argmax(1))
    options = "--calibration images --test test.npz --spikes weighted --method quick --out new"
    with pytest.raises(SystemExit, match="0"):
        main(["deploy", str(int8[0]), *options.split(), "--lava-samples", "0"])
    report = json.loads((tmp_path / "new" / "report.json").read_text())
    assert report["parity"]["ann_accuracy"] == 1 and report["parity"]["agreement"] > 0.9
    assert "LiteRT" in (tmp_path / "new" / "report.html").read_text()


@pytest.mark.parametrize("regular", [False, True])
def test_an_ssd_gives_the_boxes_of_its_own_post_processing(regular, tmp_path):
    op, rng = Writer(), np.random.default_rng(0)
    x = op(
        "FULLY_CONNECTED", op.input(1, 8, 10, 4), noise(240, 320) / 9, -1, options="FullyConnected"
    )
    codes, scores = op(
        "SPLIT", np.int32(2), op("RESHAPE", x, [1, 30, 8]), results=2, options="Split", numSplits=2
    )
    rules = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}
    rules |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.2, "use_regular_nms": regular}
    rules |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 15.0, "w_scale": 12.0}
    inputs = (
        codes,
        op("LOGISTIC", scores),
        np.float32(rng.uniform([0.4, 0.4, 0.1, 0.1], [0.6, 0.6, 0.3, 0.3], (30, 4))),
    )
    outputs = op(
        "TFLite_Detection_PostProcess", *inputs, results=4, custom=flexbuffers.Dumps(rules)
    )
    path = op.save(tmp_path / "ssd.tflite", *outputs)
    source, (boxes, classes, confidences, counts) = open_model(path), in_litert(path, IMAGES)
    assert_faithful(source, (IMAGES,))
    for n, found in enumerate(task_for(source).boxes(source.run(IMAGES), confidence=0)):
        kept = slice(int(counts[n]))
        np.testing.assert_allclose(found.corners, boxes[n, kept][:, [1, 0, 3, 2]], atol=1e-5)
        np.testing.assert_allclose(found.scores, confidences[n, kept], atol=1e-5)
        assert found.classes.tolist() == classes[n, kept].tolist() and len(found) > 2


def test_what_cannot_be_read_is_listed_by_name(tmp_path):
    op = Writer()
    x = op("SIN", op.input(1, 4), result={"shape": (1, 4)})
    path = op.save(tmp_path / "model.tflite", op("Mine", x, custom=b"0", result={"shape": (1, 4)}))
    blockers = open_model(path).blockers
    assert "SIN is not supported" in blockers["t1"] and "Mine is not supported" in blockers["t2"]


def test_without_the_extra_the_message_names_it(int8, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(nd.NeuroDeployError, match=r"neurodeploy\[tflite\]"):
        open_model(int8[0])


def spoiled(content, rng):
    if rng.random() < 0.1:
        return content[: rng.integers(len(content))]
    if rng.random() < 0.5:
        content = bytearray(content)
        content[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
        return content
    model = schema.ModelT.InitFromPackedBuf(content)
    tensor, operator = (
        pick(rng, x) for x in (model.subgraphs[0].tensors, model.subgraphs[0].operators)
    )
    part = pick(rng, [tensor, tensor.quantization, operator, operator.builtinOptions])
    name, number = pick(rng, sorted(vars(part))), pick(rng, NUMBERS[1:-1])
    if isinstance(value := getattr(part, name), np.ndarray) and value.size:
        setattr(part, name, [*value[:-1], number])
    elif type(value) is int:
        setattr(part, name, number % 100)
    return packed(model)


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_is_refused_or_read(int8, tmp_path, rounds=150, runs=3):
    """Anything but a NeuroDeployError escapes, and fails the test."""
    path, rng, outcomes = tmp_path / "model.tflite", np.random.default_rng(0), Counter()
    for _ in range(rounds):
        path.write_bytes(spoiled(int8[0].read_bytes(), rng))
        try:
            source = open_model(path)
            outcomes["blocked" if nd.inspect(source).blockers else "read"] += 1
            if outcomes["read"] <= runs:
                source.verify(REAL[:1])
        except nd.NeuroDeployError:
            outcomes["refused"] += 1
    assert min(outcomes[each] for each in ("read", "blocked", "refused")) > 5


def test_the_keyword_model_keeps_its_accuracy_and_its_weights(data):
    task = mlperf_tiny.keywords()
    source = open_model(task.model)
    snn = nd.convert(source, task.calibration, spikes="weighted", method="quick")
    found = nd.parity(source, snn, task.test[:200], task.labels[:200])
    wanted = in_litert(task.model, task.test[:200])[0].argmax(1) == task.labels[:200]
    assert found.ann_accuracy == pytest.approx(wanted.mean()) and found.agreement >= 0.97
    stored = (x.stored() for x in Flatbuffer(task.model.read_bytes()).tensors if x.data is not None)
    count = sum(np.count_nonzero(each) for each in stored if each.dtype == np.int8)
    assert snn.metadata["conversion"]["trained_weights"] == {"kept": count, "total": count}
