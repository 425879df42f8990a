"""Every kind of model converts, to a network that computes what the model does."""

import numpy as np
import pytest
import torch
from torch import nn

import neurodeploy as nd
from benchmarks.models import mnist
from neurodeploy.ann.source import open_model
from neurodeploy.conversion.lowering.lower import lower
from neurodeploy_sim.core.errors import UnsupportedError
from neurodeploy_sim.core.synapses import Route
from neurodeploy_sim.engines.cpu import CpuEngine
from tests.lowering import assert_lowers_exactly, relative_errors
from tests.networks import assert_matches_reference
from tests.zoo import ZOO, Net, apply, opened, samples, seeded


@pytest.mark.parametrize("name", ZOO)
def test_a_torch_model_spikes_and_keeps_its_outputs(name):
    calibration, unseen = samples(name, 256), samples(name, 8, seed=1)
    source = opened(name)
    assert_lowers_exactly(source, unseen)
    snn = nd.convert(source, calibration, steps=128, method="channel-percentile")
    run = nd.simulate(snn, unseen, record=True)
    assert max(relative_errors(run.outputs, source.run(unseen))) < 0.15
    assert run.spike_counts and all(counts.any() for counts in run.spike_counts.values())
    assert_matches_reference(CpuEngine(snn), snn, tuple(each[:1] for each in unseen), steps=6)


@pytest.mark.parametrize("name", ["resnet", "channels_last", "densenet", "pad_constant", "vgg"])
def test_slices_padding_and_layouts_need_no_route(name):
    lowered = lower(opened(name).graph)
    stages = [stage for p in lowered.populations for each in p.connections for stage in each.wiring]
    assert not any(isinstance(stage, Route) for stage in stages)


@pytest.mark.parametrize("seed", range(12))
def test_random_slices_and_padding_before_a_convolution_are_exact(seed):
    rng = np.random.default_rng(seed)
    top, left, rows, columns = (int(each) for each in rng.integers((0, 0, 1, 1), 3))
    widths = [int(each) for each in rng.integers(0, 3, 6)]
    order = torch.from_numpy(rng.integers(0, 4, 4))
    kernel, stride, padding = (tuple(map(int, rng.integers(low, 3, 2))) for low in (1, 1, 0))
    channels = 4 + widths[4] + widths[5]

    def rearrange(x):
        return nn.functional.pad(x[:, order, top::rows, left::columns], widths)

    def build():
        groups = channels if seed % 3 == 0 else 1
        last = nn.Conv2d(channels, channels, kernel, stride, padding, groups=groups)
        return nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.ReLU(), nn.BatchNorm2d(4), apply(rearrange), last
        )

    model = seeded(build)
    inputs = samples("relu")
    assert_lowers_exactly(open_model(model, inputs), inputs)


def test_an_activation_after_max_pooling_needs_no_relay():
    def build():
        return nn.Sequential(nn.Conv2d(3, 4, 3), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(4, 2, 1))

    inputs = samples("relu")
    source = open_model(seeded(build), inputs)
    kinds = [each.kind for each in lower(source.graph).populations]
    assert kinds == ["activation", "max-pool", "read-out"]
    assert_lowers_exactly(source, inputs)


@pytest.mark.parametrize(
    "file", ["mnist-7", "mnist-8", "mnist_keras2onnx_nhwc", "mnist_mlp_bn_pytorch"]
)
def test_public_onnx_classifiers_keep_their_answers(data, file):
    source = open_model(data / "onnx_models" / f"{file}.onnx")
    train, test = (
        mnist(s)[0][:500].reshape(-1, *source.input_shapes[0]) for s in ("train", "test")
    )
    answers = nd.simulate(nd.convert(source, train, steps=64, method="quick"), test).output.argmax(
        axis=1
    )
    assert np.mean(answers == source.run((test,))[0].argmax(axis=1)) >= 0.97


def test_the_public_face_detector_keeps_its_boxes(data):
    source = open_model(data / "onnx_models" / "ultraface_slim_320.onnx")
    photos = nd.open_data(data / "voc100" / "JPEGImages", (3, 240, 320), limit=10).head[0] * 2 - 1
    snn = nd.convert(source, photos[:-1], steps=8, spikes="graded", method="channel-percentile")
    scores, boxes = relative_errors(
        nd.simulate(snn, photos[-1:]).outputs, source.run((photos[-1:],))
    )
    assert scores < 0.05 and boxes < 0.05


def test_inspect_names_the_hosts_part():
    found = nd.inspect(ZOO["vgg"][0](), samples("vgg"))
    assert found.convertible and found.host_head == (found.layers[0].name,)
    assert len(found.host_tail) == 1 and found.host_tail[0] in found.render()


def test_all_blocking_layers_are_listed_at_once():
    def forward(m, x):
        return m.last(m.choose(m.norm(m.first(x))))

    layers = {"first": nn.Conv2d(3, 4, 3), "norm": nn.Softshrink(), "choose": nn.LogSoftmax(1)}
    model = Net(forward, **layers, last=nn.Conv2d(4, 2, 1))
    assert set(nd.inspect(model, samples("relu")).blockers) == {"norm", "choose"}
    with pytest.raises(UnsupportedError, match=r"(?s)norm: .*choose: log-softmax"):
        nd.convert(model, samples("relu"))
