"""Seeded damage to model files: each gives a message, or a model that is read correctly."""

import re
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from tests.neurodeploy.ann.checks import noise
from tests.neurodeploy.ann.test_darknet import SMALL, convolution, with_weights
from tests.neurodeploy.ann.test_onnx import IMAGES, write

NUMBERS = [-(2**40), -3, -1, 0, 1, 2, 3, 5, 100, 10**9, 2**40]
OPERATORS = ["Add", "Conv", "ConvTranspose", "Expand", "Gather", "Loop", "MaxPool", "Tile", "?"]

pytestmark = pytest.mark.filterwarnings("ignore")


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def outcome(path, inputs, oracle):
    """Anything but a NeuroDeployError escapes, and fails the test."""
    try:
        source = open_model(path)
        if source.input_shapes != [inputs.shape[1:]]:
            return "resized"
        nd.inspect(source)
        source.verify(inputs)
    except nd.NeuroDeployError:
        return "refused"
    found = source.graph.run(torch, [torch.tensor(inputs)])
    for ours, theirs in zip(found, oracle(source), strict=True):
        tolerance = 1e-3 * np.abs(theirs).max() + 1e-6
        np.testing.assert_allclose(ours.numpy().ravel(), theirs.ravel(), atol=tolerance)
    return "right"


def sound_onnx(path):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
    node = helper.make_node
    nodes = [
        node("Conv", ["x", "w", "b"], ["conv"], group=2, dilations=[1, 1], **window),
        node("BatchNormalization", ["conv", "b", "b", "b", "variance"], ["norm"]),
        node("Relu", ["norm"], ["relu"]),
        node("Resize", ["relu", "", "scales"], ["large"]),
        node("Pad", ["large", "pads"], ["padded"]),
        node("MaxPool", ["padded"], ["max"], **window),
        node("AveragePool", ["padded"], ["mean"], **window),
        node("Concat", ["max", "mean"], ["both"], axis=1),
        node("Reshape", ["both", "shape"], ["flat"]),
        node("Gemm", ["flat", "dense"], ["y"], transB=1),
    ]
    constants = {"w": noise(4, 2, 3, 3), "b": noise(4), "variance": np.ones(4, np.float32)}
    constants |= {"scales": np.float32([1, 1, 2, 2]), "pads": [0, 0, 1, 1] * 2}
    return write(path, nodes, constants | {"shape": [0, -1], "dense": noise(2, 240)}, 13)


def spoil_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        # Most of the file is the last layer's weights, so aim at the structure on either side.
        content[rng.integers(-100, 1000)] ^= 1 << int(rng.integers(8))
    return content


def spoil_field(content, rng):
    model = onnx.load_from_string(content)
    node, tensor = pick(rng, model.graph.node), pick(rng, model.graph.initializer)
    attribute = pick(rng, [each for node in model.graph.node for each in node.attribute])
    number = pick(rng, NUMBERS)
    match rng.integers(8):
        case 0:
            node.op_type = pick(rng, OPERATORS)
        case 1:
            names = ["", "x", tensor.name, pick(rng, model.graph.node).output[0]]
            node.input[rng.integers(len(node.input))] = pick(rng, names)
        case 2:
            pick(rng, [node.input, node.output, attribute.ints or tensor.dims]).pop()
        case 3:
            values = numpy_helper.to_array(tensor).copy()
            values.flat[rng.integers(values.size)] = number
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
        case 4:
            pick(rng, model.graph.input[0].type.tensor_type.shape.dim).dim_value = number
        case _ if attribute.ints:
            attribute.ints[rng.integers(len(attribute.ints))] = number
        case _:
            attribute.i = number
    return model.SerializeToString()


@pytest.mark.parametrize("spoil", [spoil_bytes, spoil_field])
def test_a_damaged_onnx_file_is_refused_or_agrees_with_onnxruntime(spoil, tmp_path, rounds=120):
    path, rng, outcomes = sound_onnx(tmp_path / "model.onnx"), np.random.default_rng(0), Counter()
    sound, images = path.read_bytes(), IMAGES[:1]

    def oracle(source):
        session = onnxruntime.InferenceSession(path)
        batch = images.repeat(source.batch_size or 1, 0)
        return [x[: len(x) // len(batch)] for x in session.run(None, {"x": batch})]

    assert outcome(path, images, oracle) == "right"
    for _ in range(rounds):
        path.write_bytes(spoil(sound, rng))
        outcomes[outcome(path, images, oracle)] += 1
    assert outcomes["right"] > 5 and outcomes["refused"] > rounds / 3


def spoil_line(text, rng):
    lines = text.splitlines()
    place, number = rng.integers(len(lines)), str(pick(rng, [*NUMBERS, "", "nan", "1e300", 0.5]))
    renumbered = re.sub(r"-?\d+", number, lines[place], count=1)
    lines[place] = pick(rng, ["", pick(rng, lines), lines[place][:-1], *[renumbered] * 4])
    return "\n".join(lines)


def test_a_damaged_darknet_model_is_refused_or_read_as_it_runs(tmp_path, rounds=40):
    layers = "[maxpool]\nsize=2\nstride=2\n[upsample]\nstride=2\n[shortcut]\nfrom=-3\n"
    layers += "[route]\nlayers=-1,0\ngroups=2\ngroup_id=1\n[reorg]\nstride=2\n"
    cfg = with_weights(tmp_path, SMALL.format(layers + convolution("relu")))
    weights, images = cfg.with_suffix(".weights"), noise(1, 3, 16, 24)
    text, values = cfg.read_text(), weights.read_bytes()
    rng, outcomes = np.random.default_rng(0), Counter()
    for attempt in range(rounds):
        cfg.write_text(spoil_line(text, rng) if attempt % 8 else text)
        weights.write_bytes(values if attempt % 8 else spoil_bytes(values, rng))
        outcomes[outcome(cfg, images, lambda source: source.run(images))] += 1
    assert outcomes["right"] > 3 and outcomes["refused"] > rounds / 3


@pytest.mark.parametrize("kept", [0, 3, 19, 20, -4, -1])
def test_cut_darknet_weights_are_named(kept, tmp_path):
    weights = with_weights(tmp_path, SMALL.format("")).with_suffix(".weights")
    weights.write_bytes(weights.read_bytes()[:kept])
    with pytest.raises(nd.NeuroDeployError, match=r"net\.weights .* incomplete"):
        open_model(weights.with_suffix(".cfg"))
