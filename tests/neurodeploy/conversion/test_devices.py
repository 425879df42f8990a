"""Conversion on a GPU: on a real one if there is one, and always on a stand-in."""

import numpy as np
import pytest
import torch

import neurodeploy as nd
from neurodeploy.conversion import converter, devices
from neurodeploy_sim.engines import gpu
from tests.neurodeploy.conversion.pretend_gpu import PretendGpu
from tests.zoo import opened, samples

UNREPEATABLE = {"scatter_add", "scatter_add_", "index_add", "index_add_", "put_", "histc"}
"""On CUDA these add floats in any order."""


def outputs(name="relu", **settings):
    snn = nd.convert(opened(name), samples(name, 16), **{"method": "quick", "steps": 8} | settings)
    return nd.simulate(snn, samples(name, seed=1), backend="cpu").output


@pytest.fixture
def one_gpu(monkeypatch):
    opened("relu")  # torch.export cannot run under the stand-in.
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(gpu, "available", lambda: False)


def mix_in_the_backward_pass(x):
    x.requires_grad_().register_hook(torch.ones(2).mul)
    x.sum().backward()


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(2),
        lambda x: torch.cat([x, x.cpu()]),
        lambda x: torch.from_numpy(np.ones(2, np.float32)) * x[0],
        lambda x: (x * 2).numpy(),
        lambda x: np.asarray(x[:1]),
        lambda x: torch.randn(2, device=x.device, generator=torch.Generator()),
        mix_in_the_backward_pass,
    ],
)
def test_the_stand_in_refuses_what_cuda_does(mistake):
    with PretendGpu():
        mistake_free = torch.ones(2).to("cuda").cpu().numpy()
        with pytest.raises((RuntimeError, TypeError), match="device"):
            mistake(torch.tensor(mistake_free, device="cuda"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("conv_grouped", {"sparsity": 0.3}),
        ("yolo", {}),
        ("attention_mask", {"schedule": "phased"}),
        ("mobilenet_v3", {"spikes": "weighted"}),
        ("mlp", {"method": "tuned"}),
        ("pad_reflect", {"method": "layer-percentile", "weight_bits": None, "encoding": "rate"}),
        (
            "silu",
            {"method": "channel-percentile", "steps": "auto", "max_steps": 2, "agreement": 0.1},
        ),
    ],
)
def test_every_tensor_is_where_it_belongs(name, settings, one_gpu):
    wanted = outputs(name, device="cpu", **settings)
    with PretendGpu() as pretend:
        found = outputs(name, device="cuda", **settings)
    np.testing.assert_array_equal(found, wanted)
    assert "bincount" in pretend.operators and not UNREPEATABLE & set(pretend.operators)


def test_the_default_leaves_the_gpu_alone(one_gpu):
    with PretendGpu() as pretend:
        outputs(method="channel-percentile")
    assert not pretend.operators


def test_a_full_gpu_is_named(one_gpu):
    with PretendGpu(capacity=0), pytest.raises(nd.NeuroDeployError, match="memory on cuda"):
        outputs(device="cuda")


def test_the_gpu_computes_in_full_precision_and_the_callers_flags_return(one_gpu, monkeypatch):
    def flags():
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        return cudnn.conv.fp32_precision, matmul.fp32_precision, cudnn.deterministic

    def calibrate(*arguments):
        raise nd.NeuroDeployError(flags())

    monkeypatch.setattr(converter, "calibrate", calibrate)
    before = flags()
    with pytest.raises(nd.NeuroDeployError) as caught:
        outputs(device="cuda")
    assert caught.value.args[0] == ("ieee", "ieee", True) and flags() == before


def test_a_gpu_that_is_not_there_is_named(one_gpu):
    with pytest.raises(nd.NeuroDeployError, match='"cuda:1", but torch sees 1'):
        outputs(device=torch.device("cuda:1"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
@pytest.mark.parametrize("name", ["resnet", "yolo", "mobilenet_v3"])
def test_a_real_gpu_repeats_itself_and_does_as_well_as_the_cpu(name):
    first, second, on_cpu = (outputs(name, steps=32, device=d) for d in ("cuda", "cuda", "cpu"))
    np.testing.assert_array_equal(first, second)
    (wanted,) = opened(name).run(samples(name, seed=1))
    assert np.linalg.norm(first - wanted) < 2 * np.linalg.norm(on_cpu - wanted)
