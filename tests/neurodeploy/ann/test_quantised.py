"""Models as onnxruntime's and PyTorch's own tools quantise them."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization as ort
from torch import nn
from torch.ao import quantization as ao
from torch.ao.quantization import quantize_fx

import neurodeploy as nd
from neurodeploy.ann.source import open_model
from tests.neurodeploy.ann.checks import noise, outputs_of

IMAGES = noise(80, 3, 8, 8)
pytestmark = pytest.mark.filterwarnings("ignore")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.ReLU())
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 5))

    def forward(self, x):
        x = self.first(x)
        return self.head(torch.cat([x, x + self.block(x)], 1))


def error(found, wanted):
    return np.sqrt(np.square(np.asarray(found) - wanted).mean() / wanted.var(axis=0).mean())


def assert_converts(source, wanted, rounding=0.02):
    """With its quantisers the graph is the model, but for a value on the edge of a step."""
    assert error(source.run(IMAGES)[0], wanted) < rounding
    assert error(source.quantised.run(torch, [torch.tensor(IMAGES)])[0], wanted) < rounding
    snn = nd.convert(source, IMAGES, spikes="weighted", method="quick")
    assert error(nd.simulate(snn, IMAGES).output, wanted) < 0.1
    return snn.metadata["conversion"]["trained_weights"]


class Samples(ort.CalibrationDataReader):
    def __init__(self):
        self.left = iter([{"x": IMAGES}])

    def get_next(self):
        return next(self.left, None)


def export(model, path):
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": [0]}}
    torch.onnx.export(model, (torch.tensor(IMAGES[:1]),), path, dynamo=False, **names)
    return path


def in_onnxruntime(path, samples, exact_sums="1"):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", exact_sums)
    session = onnxruntime.InferenceSession(path, options)
    return np.concatenate([session.run(None, {"x": x[None]})[0] for x in samples])


@pytest.mark.parametrize(
    "options",
    [
        {"per_channel": True},
        {"activation_type": ort.QuantType.QUInt16, "extra_options": {"UseQDQContribOps": True}},
        {"quant_format": ort.QuantFormat.QOperator, "activation_type": ort.QuantType.QUInt8},
        {"quant_format": ort.QuantFormat.QOperator, "per_channel": True, "reduce_range": True},
        None,
    ],
    ids=["QDQ", "QDQ in 16 bits", "QLinear", "signed QLinear", "dynamic"],
)
def test_onnx(options, tmp_path):
    plain, path = export(Net().eval(), tmp_path / "plain.onnx"), tmp_path / "model.onnx"
    if options:
        ort.quantize_static(plain, path, Samples(), **options)
    else:
        ort.quantize_dynamic(plain, path)
    wanted = in_onnxruntime(path, IMAGES, str(int("reduce_range" not in (options or {}))))
    counts = assert_converts(open_model(path), wanted, 0.02 if options else 0.05)
    assert counts["kept"] == counts["total"] > 1500


def test_an_onnx_file_with_integers_at_both_ends(tmp_path):
    weight = np.random.default_rng(0).integers(-127, 128, (6, 4), np.int8)
    constants = {
        "s": np.float32(0.05),
        "z": np.int8(3),
        "w": weight,
        "ws": np.float32(0.002),
        "wz": np.int8(0),
    }
    graph = helper.make_graph(
        [helper.make_node("QLinearMatMul", ["x", "s", "z", "w", "ws", "wz", "s", "z"], ["y"])],
        "test",
        [helper.make_tensor_value_info("x", TensorProto.INT8, ("n", 6))],
        [helper.make_tensor_value_info("y", TensorProto.INT8, ("n", 4))],
        [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=9)
    onnx.save(model, path := tmp_path / "model.onnx")
    own = (noise(60, 6) * 30).astype(np.int8)
    wanted = (in_onnxruntime(path, own, "0") - 3.0) * 0.05
    snn = nd.convert(path, own, spikes="one-message", method="quick")
    for samples in (own, (own - 3.0) * 0.05):
        np.testing.assert_allclose(open_model(path).run(samples)[0], wanted, atol=1e-6)
        assert error(nd.simulate(snn, samples).output, wanted) < 0.1


def prepared(version=1):
    mapping = ao.get_default_qat_qconfig_mapping("qnnpack" if version else "x86", version)
    return quantize_fx.prepare_qat_fx(Net().train(), mapping, (torch.tensor(IMAGES),))


def observed(version=1):
    model = prepared(version)
    with torch.no_grad():
        for _ in range(40):  # Until BatchNorm's statistics and the ranges have settled.
            model(torch.tensor(IMAGES))
    return model.eval()


@pytest.mark.parametrize("version", [0, 1], ids=["FakeQuantize", "fused"])
def test_a_module_is_held_at_its_scales_and_left_as_it_was(version):
    model = observed(version)
    before = {name: each.clone() for name, each in model.state_dict().items()}
    source = open_model(model, 3 * IMAGES)
    assert all(torch.equal(before[name], each) for name, each in model.state_dict().items())
    counts = assert_converts(source, outputs_of(model.apply(ao.disable_observer), (IMAGES,))[0])
    assert counts["kept"] > 0.8 * counts["total"] > 1200


def test_fake_quantisation_is_read_from_files(tmp_path):
    model = observed(0).apply(ao.disable_observer)
    (wanted,) = outputs_of(model, (IMAGES,))
    assert_converts(open_model(export(model, tmp_path / "model.onnx")), wanted)
    reference = quantize_fx._convert_to_reference_decomposed_fx(model)
    program = torch.export.export(reference, (torch.tensor(IMAGES[:1]),))
    torch.export.save(program, tmp_path / "model.pt2")
    assert_converts(open_model(tmp_path / "model.pt2"), outputs_of(reference, (IMAGES,))[0])


def test_modules_without_scales_or_with_packed_integers_are_refused():
    with pytest.raises(nd.NeuroDeployError, match="has no scale yet"):
        open_model(prepared(), IMAGES)
    packed = ao.quantize_dynamic(nn.Sequential(nn.Linear(8, 2)))
    with pytest.raises(nd.NeuroDeployError, match="'0' holds packed integers"):
        open_model(packed, noise(2, 8))
