import copy
from dataclasses import dataclass

import cloudpickle
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import prune

from benchmarks import models
from neurodeploy.ann.pytorch.module import unwrapped
from neurodeploy.ann.source import open_model
from neurodeploy_sim.core.errors import NeuroDeployError, UnsupportedError
from tests.neurodeploy.ann.checks import assert_faithful, noise, operations, outputs_of
from tests.zoo import ZOO, Net, TwoInputs, apply, opened, samples, seeded

IMAGES = noise(3, 4, 7, 9)


@pytest.mark.parametrize("name", ZOO)
def test_zoo(name):
    inputs = samples(name)
    source = opened(name)
    assert source.input_shapes == list(ZOO[name][1])
    assert_faithful(source, inputs, outputs_of(ZOO[name][0](), inputs))
    if name == "relu" or name.startswith("relu_"):
        assert operations(source) == ["Convolution", "Affine", "relu", "Convolution", "Affine"]


def write_into_slices(x):
    y = x * 2
    earlier = y[:, 1]
    y[:, :2] = y[:, :2].sigmoid()
    y[..., ::2] += 1
    y[:, 3] = 0.5
    y[:, :, [0, 2]] = x[:, :, [5, 1]]
    return y, earlier


def write_into_constant(x):
    canvas = torch.ones(x.shape[0], 6, 7, 9)
    canvas[:, 1:5] = x
    return canvas


def without_gradients(x):
    with torch.enable_grad():
        y = x.relu()
    return y + 1


MATRIX = torch.tensor(noise(9, 7))
FUNCTIONS = {
    "write_into_slices": write_into_slices,
    "write_into_constant": write_into_constant,
    "grad_block": without_gradients,
    "squeeze_all": lambda x: F.adaptive_avg_pool2d(x, 1).squeeze(),
    "batch_folded": lambda x: x.reshape(-1, 2, 63).permute(1, 0, 2)[1].reshape(-1, 2, 7, 9),
    "cat_constant": lambda x: torch.cat([x, torch.full_like(x[:, :1], 3)], 1),
    "stack_flip_roll": lambda x: torch.stack([x.flip(2), x.roll(2, 3)], 2),
    "index_list": lambda x: x[:, [3, 0, 0]],
    "repeat": lambda x: x.repeat(1, 2, 1, 1).repeat_interleave(2, 3),
    "pad_modes": lambda x: F.pad(F.pad(x, (1, 2, 0, 1), "circular"), (2, 0, 1, 1), "replicate"),
    "pad_negative": lambda x: F.pad(x, (-1, 2, 1, -2)),
    "pad_for_pool": lambda x: F.max_pool2d(F.pad(x, (0, 1, 1, 0), value=-torch.inf), 2),
    "unfold": lambda x: F.unfold(x, 2, padding=1),
    "nearest_uneven": lambda x: F.interpolate(x, (10, 5)),
    "bicubic": lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic"),
    "bilinear_down": lambda x: F.interpolate(x, scale_factor=0.5, mode="bilinear"),
    "same_size": lambda x: F.interpolate(x, scale_factor=(1.1, 2), mode="bicubic"),
    "linear_1d": lambda x: F.interpolate(x.flatten(2), 80, mode="linear"),
    "adaptive_grows": lambda x: F.adaptive_avg_pool2d(x, (14, 10)),
    "divisor": lambda x: F.avg_pool2d(x, 2, divisor_override=3),
    "arithmetic": lambda x: torch.add(1 - x, x / (x.abs() + 1), alpha=2) - 2**x + x.square(),
    "clamps": lambda x: x.clamp(max=0.5) + x.clamp(min=-0.2) + x.relu().clamp(max=1),
    "two_maxima": lambda x: torch.maximum(x, x.flip(1)) + torch.minimum(x, x.flip(2)),
    "leaky_by_hand": lambda x: torch.max(x, 0.1 * x) + torch.where(x > 0, x, 0.3 * x),
    "reductions": lambda x: x.sum((1, 3)) + x.amin((1, 3)) + x.mean(3).amax(1),
    "normalize": lambda x: F.normalize(x.flatten(1)),
    "matmul_both_sides": lambda x: MATRIX @ x @ MATRIX @ MATRIX[0],
    "softmax_channels": lambda x: x.softmax(1) + F.celu(x, 2) + F.softsign(x) + F.logsigmoid(x),
    "negative_tests": lambda x: x.masked_fill(x < 0, 0) + torch.where(x <= 0, x * 0.2, x),
    "gated": lambda x: F.glu(torch.addcmul(x, x, x, value=2), 1),
    "antialiased": lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
    "empty_slice": lambda x: torch.cat([x[:, :0], x], 1).relu(),
    "least_magnitude": lambda x: torch.linalg.vector_norm(x, -torch.inf, 1) + x.norm(torch.inf, 1),
    "rounding": lambda x: x.floor() + x.ceil() * x.round() + x % 0.7 + x // 0.3,
    "data": lambda x: x.data * 2 + x,
    "same_twice": lambda x: (x, x.relu(), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions(name):
    model = apply(FUNCTIONS[name])
    source = open_model(model, IMAGES)
    assert_faithful(source, (IMAGES,))
    assert all(np.isfinite(getattr(node.op, "shift", 0)).all() for node in source.graph.nodes)


def random_layer(random):
    def pair(low, high):
        return tuple(random.integers(low, high + 1, 2).tolist())

    kernel, stride, dilation, groups = (
        pair(1, 3),
        pair(1, 3),
        pair(1, 2),
        int(random.choice([1, 2])),
    )
    half = tuple(int(random.integers(size // 2 + 1)) for size in kernel)
    extra = tuple(int(random.integers(size)) for size in stride)
    ceil, count = (bool(flag) for flag in random.integers(2, size=2))
    return [
        nn.Conv2d(4, 6, kernel, stride, pair(0, 2), dilation, groups),
        nn.ConvTranspose2d(4, 6, kernel, stride, pair(0, 2), extra, groups, True, dilation),
        nn.MaxPool2d(kernel, stride, half, dilation, ceil_mode=ceil),
        nn.AvgPool2d(kernel, stride, half, ceil, count),
        nn.AdaptiveAvgPool2d(pair(1, 9)),
        nn.AdaptiveMaxPool2d(pair(1, 9)),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_random_windows(seed):
    random = np.random.default_rng(seed)
    layers = nn.ModuleList(layer for _ in range(6) for layer in random_layer(random))
    model = seeded(lambda: Net(lambda m, x: tuple(layer(x) for layer in m.all), all=layers))
    assert_faithful(open_model(model, IMAGES), (IMAGES,))


def test_resnet20_has_its_authors_names_and_count(data):
    images = models.cifar10("test")[0][:4]
    source = open_model(models.resnet20(), images)
    assert_faithful(source, (images,))
    names = {node.name for node in source.graph.nodes}
    assert {"layer1.0.conv1", "layer1.0.bn1", "layer1.0.relu_1", "layer2.0.pad", "linear"} <= names
    assert sum(getattr(node.op, "macs", 0) for node in source.graph.nodes) == 40_551_040


def test_transposed_convolution_is_not_charged_for_its_zeros():
    graph = open_model(nn.ConvTranspose2d(4, 5, 2, 2), IMAGES).graph
    assert sum(getattr(node.op, "macs", 0) for node in graph.nodes) == 4 * 7 * 9 * 5 * 2 * 2


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_the_users_model_is_left_as_it_was(dtype):
    model = ZOO["left_training"][0]().to(dtype)
    model[0].eval()
    before = copy.deepcopy(model)
    inputs = samples("left_training")
    assert_faithful(open_model(model, inputs), inputs)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_a_lambda_that_holds_the_model_does_not_train_it():
    model = Net(lambda m, x: m.shortcut(x), norm=nn.BatchNorm2d(4))
    model.shortcut = lambda x: model.norm(x)
    assert_faithful(open_model(model, IMAGES), (IMAGES,))
    assert model.norm.training and not model.norm.running_mean.any()


def test_wrapped_and_reparametrised_models():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Conv2d(4, 2, 1))
    prune.l1_unstructured(model[0], "weight", 0.5)
    nn.utils.parametrizations.weight_norm(model[2])
    source = open_model(nn.DataParallel(model), IMAGES)
    assert_faithful(source, (IMAGES,), outputs_of(model, (IMAGES,)))


def test_wrappers_come_off_in_any_order():
    model = nn.Conv2d(4, 2, 3)
    assert unwrapped(nn.DataParallel(torch.compile(model))) is model
    assert unwrapped(torch.compile(nn.DataParallel(model))) is model


def max_norm(layer, x):
    layer.weight.data = torch.renorm(layer.weight.data, 2, 0, 0.25)
    return F.linear(x, layer.weight)


def clamped(layer, x):
    layer.weight.data.clamp_(-0.1, 0.1)
    layer.weight.data[:, :2] = 0
    return F.linear(x, layer.weight)


def masked(layer, x):
    layer.weight.data *= layer.weight.data.abs() > 0.3
    return F.linear(x, layer.weight)


def put_back(layer, x):
    kept = layer.weight.data
    layer.weight.data = kept * 3
    y = F.linear(x, layer.weight)
    layer.weight.data = kept
    return y


@pytest.mark.parametrize("constraint", [max_norm, clamped, masked, put_back])
def test_a_layer_may_assign_its_weights_in_forward(constraint):
    model = seeded(lambda: Net(lambda m, x: constraint(m.dense, x).relu(), dense=nn.Linear(9, 5)))
    before = copy.deepcopy(model)
    source = open_model(model, IMAGES)
    assert_faithful(source, (IMAGES,), outputs_of(copy.deepcopy(model), (IMAGES,)))
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_an_in_place_model_leaves_the_data_alone():
    images = IMAGES.copy()
    open_model(nn.ReLU(inplace=True), images).verify((images,))
    np.testing.assert_array_equal(images, IMAGES)


def test_labels_are_dropped_and_optional_inputs_are_not():
    class Masked(nn.Module):
        def forward(self, x, mask=None):
            return {"masked": x if mask is None else x * mask, "note": None}

    labels = np.arange(3)
    assert open_model(Masked(), (IMAGES, labels)).input_shapes == [(4, 7, 9)]
    assert len(open_model(Masked(), (IMAGES, IMAGES, labels)).input_shapes) == 2


def test_a_dataclass_of_outputs_is_flattened():
    @dataclass
    class Result:
        small: torch.Tensor
        whole: torch.Tensor

    source = open_model(apply(lambda x: Result(x[:, 0], x.relu())), IMAGES)
    assert_faithful(source, (IMAGES,), [IMAGES[:, 0], IMAGES.clip(0)])


@pytest.mark.parametrize("form", ["module", "fixed", "free"])
def test_a_bare_squeeze_keeps_the_batch_axis(form, tmp_path):
    last = nn.BatchNorm1d(4), nn.Linear(4, 2), nn.Softmax(1)
    model = seeded(lambda: nn.Sequential(nn.AdaptiveAvgPool2d(1), apply(torch.squeeze), *last))
    wanted = outputs_of(model, (IMAGES,))
    if form != "module":
        free = [{0: torch.export.Dim.DYNAMIC}] if form == "free" else None
        program = torch.export.export(model, (torch.tensor(IMAGES),), dynamic_shapes=free)
        torch.export.save(program, model := tmp_path / "model.pt2")
    assert_faithful(open_model(model, IMAGES), (IMAGES,), wanted)


def test_every_blocker_is_listed_with_its_shape():
    layers = {"norm": nn.Softshrink(), "conv": nn.Conv2d(4, 2, 3), "rnn": nn.GRU(7, 3)}
    model = Net(lambda m, x: m.rnn(m.conv(m.norm(x)).sin().flatten(1, 2))[0], **layers)
    source = open_model(model, IMAGES)
    assert list(source.blockers) == ["norm", "sin", "rnn.gru"]
    assert source.output_shapes == [(10, 3)]
    with pytest.raises(UnsupportedError, match="norm: the operator softshrink"):
        source.verify((IMAGES,))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: F.dropout(x), "training=self.training"),
        (lambda x: x - x.mean(), "across the samples"),
        (lambda x: torch.einsum("bcij,bcij,bcij->bc", x, x, x), "two operands"),
        (lambda x: x.max(1)[1], "not its indices"),
        (lambda x: x[x > 1].mean() * x, "comparison"),
        (lambda x: x.nonzero() * 2, "nonzero"),
        (lambda x: x.long().float(), "rounds"),
        (lambda x: x.sum(1, dtype=torch.int32).float(), "rounds"),
        (lambda x: x.div(2, rounding_mode="trunc"), "towards zero"),
        (lambda x: x.norm(0, 1), "counts the values"),
        (lambda x: F.softplus(x, threshold=1), "jumps"),
        (lambda x: x + 1e-4 * torch.randn(9), "random"),
        (lambda x: x + 1e-4 * torch.rand_like(x), "random"),
        (lambda x: x * F.dropout(torch.ones(9)), "random"),
        (lambda x: (x, x[:, :0]), "it is empty"),
        (lambda x: F.conv3d(x[:, None], torch.ones(1, 1, 2, 2, 2)), "1-D and 2-D"),
        (lambda x: F.conv2d(x, x[:1]), "depend on the input"),
        (lambda x: F.batch_norm(x, None, None, training=True), "statistics of its input"),
        (lambda x: x.gather(1, x.argmax(1, keepdim=True)), "argmax"),
    ],
)
def test_blockers_give_their_reason(function, reason):
    assert reason in " ".join(open_model(apply(function), IMAGES).blockers.values())


def test_a_value_taken_out_of_torch_is_not_frozen_into_the_graph():
    with pytest.raises(UnsupportedError, match="Python number"):
        open_model(apply(lambda x: x * x.sum().item()), IMAGES)


def test_a_layer_that_needs_several_samples_is_named():
    with pytest.raises(UnsupportedError, match="select: it must work on a batch of one"):
        open_model(apply(lambda x: x - x[1]), IMAGES)


def test_verify_notices_a_model_that_mixes_samples():
    with pytest.raises(NeuroDeployError, match="treat each sample alone"):
        open_model(apply(lambda x: x.flip(0) + 1), IMAGES).verify((IMAGES,))


@pytest.mark.parametrize(
    ("model", "example", "message"),
    [
        (nn.Conv2d(3, 4, 1), IMAGES, r"fails on samples of shape \(4, 7, 9\)"),
        (nn.Sequential(nn.ReLU(), nn.Linear(3, 4)), IMAGES, r"in '1' \(Linear\)"),
        (nn.ReLU(), None, "Pass sample data"),
        (TwoInputs(), IMAGES, "has 2 inputs"),
        (apply(lambda x: x if x.sum() > 0 else -x), IMAGES, "must not branch"),
        (apply(torch.ones_like), IMAGES, "no tensor that depends on its input"),
        (nn.Linear(2, 2).state_dict(), IMAGES, "state dict holds weights but no layers"),
        (nn.Linear, IMAGES, "must be a torch.nn.Module"),
        ("absent.onnx", None, "no model file absent.onnx"),
    ],
)
def test_messages(model, example, message, capfd):
    with pytest.raises(NeuroDeployError, match=message) as caught:
        open_model(model, example)
    assert "\n" not in str(caught.value) and capfd.readouterr() == ("", "")


def test_a_pickled_model_is_refused(tmp_path):
    torch.save(nn.ReLU(), tmp_path / "model.pt")
    with pytest.raises(NeuroDeployError, match=r"torch\.export\.save"):
        open_model(tmp_path / "model.pt")


def test_a_source_model_passes_through_and_travels():
    inputs = samples("resnet")
    source = open_model(ZOO["resnet"][0](), inputs)
    assert open_model(source) is source
    assert_faithful(cloudpickle.loads(cloudpickle.dumps(source)), inputs, source.run(inputs))
