from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import neurodeploy as nd

RNG = np.random.default_rng(0)
IMAGES, LEFT, RIGHT = (RNG.random((30, *shape), np.float32) for shape in ((4, 4), (3,), (3,)))


@cache
def grey():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 3))
    return model, nd.convert(model, IMAGES, method="quick")


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = nn.Linear(3, 8), nn.Linear(3, 8), nn.Linear(8, 3)

    def forward(self, left, right):
        return self.last((self.first(left) + self.second(right)).relu())


def test_a_channel_of_one_is_no_time_axis():
    model, snn = grey()
    run = nd.simulate(snn, IMAGES[:, None])
    np.testing.assert_array_equal(run.output, nd.simulate(snn, IMAGES).output)
    assert set(run.steps) == {snn.steps}
    assert nd.parity(model, snn, IMAGES[:, None]).samples == 30
    assert set(nd.simulate(snn, IMAGES[:, None].repeat(5, axis=1)).steps) == {5}
    with pytest.warns(UserWarning, match="3 time steps.*colours"):
        nd.simulate(snn, IMAGES[:, None].repeat(3, axis=1))


@pytest.mark.parametrize("shape", [(4, 4), (16,), (1, 4, 4)])
def test_bgr_leaves_a_grey_image_as_it_is(shape):
    found = nd.Preprocessing(bgr=True).array(IMAGES, shape)
    np.testing.assert_array_equal(found.reshape(IMAGES.shape), IMAGES)


def test_channels_move_only_from_one_end_to_the_other():
    with pytest.raises(nd.NeuroDeployError, match=r"shape \(4, 3, 4\)"):
        nd.Preprocessing().array(np.ones((2, 4, 3, 4)), (3, 4, 4))


def test_a_loader_of_dicts_gives_its_samples_and_labels():
    model, snn = grey()
    labels = model(torch.tensor(IMAGES)).argmax(1)
    items = [
        {"label": label, "index": number, "name": "a", "image": image}
        for number, (image, label) in enumerate(zip(IMAGES, labels, strict=True))
    ]
    converted = nd.convert(model, DataLoader(items, 8), method="quick")
    wanted = nd.simulate(snn, IMAGES).output
    np.testing.assert_array_equal(nd.simulate(converted, {"scan": IMAGES}).output, wanted)
    assert nd.parity(model, snn, DataLoader(items, 8)).ann_accuracy == 1
    assert nd.parity(model, snn, [({"scan": IMAGES, "y": labels + 1}, labels)]).ann_accuracy == 1
    with pytest.raises(nd.NeuroDeployError, match=r"\['scan', 'mask'\]. Which are the samples"):
        nd.simulate(snn, {"scan": IMAGES, "mask": IMAGES})


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("exported", [False, True])
def test_dicts_meet_several_inputs_by_name(tmp_path, exported):
    torch.manual_seed(0)
    model, named = Pair(), {"right": RIGHT, "weight": LEFT * 2, "left": LEFT}
    if exported:
        example, names = (torch.zeros(1, 3),) * 2, ["left", "right"]
        torch.onnx.export(model, example, tmp_path / "m.onnx", input_names=names, dynamo=False)
        model = tmp_path / "m.onnx"
    snn = nd.convert(model, [named], method="quick")
    wanted = nd.simulate(nd.convert(model, (LEFT, RIGHT), method="quick"), (LEFT, RIGHT))
    np.testing.assert_array_equal(nd.simulate(snn, named).output, wanted.output)
    with pytest.raises(nd.NeuroDeployError, match=r"inputs are \['left', 'right'\]"):
        nd.simulate(snn, {"a": LEFT, "b": RIGHT})
