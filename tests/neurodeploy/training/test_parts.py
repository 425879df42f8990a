"""The models, the loss and the augmentation, each alone."""

from dataclasses import replace
from math import atan, pi

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import neurodeploy as nd
from benchmarks.models import resnet18
from neurodeploy.explain.views import activation_layers
from neurodeploy.tasks.detection.boxes import overlaps
from neurodeploy.training import Recipe
from neurodeploy.training.augment import PRESETS, augmented, balanced
from neurodeploy.training.detector import build
from neurodeploy.training.loss import Loss, complete_iou
from neurodeploy.training.models.resnet import backbone

SMALL = Recipe(backbone="small", size=64)
RECIPES = {
    "both": SMALL,
    "neither": replace(SMALL, pyramid=False, saliency=False),
    "no pyramid": replace(SMALL, pyramid=False),
    **{m: Recipe(m, size=64) for m in ("csp-n", "csp-s-transformer", "tiny-yolo", "yolo-v3")},
}
IMAGES = torch.rand(2, 1, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", RECIPES)
def test_the_loss_sees_the_boxes_that_the_model_gives(name):
    model = build(RECIPES[name], 2).eval()
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, torch.nn.Conv2d) and module.bias is not None:
                module.bias.normal_()
        corners, _ = model(IMAGES)
        for module in model.modules():
            module.training = hasattr(module, "candidates")
        centre, size = Loss(model, 64, IMAGES.device).boxes(model(IMAGES)[0]).split(2, -1)
    torch.testing.assert_close(torch.cat([centre - size / 2, centre + size / 2], -1), corners)


@pytest.mark.parametrize(
    ("name", "products"), [("no pyramid", 2), ("csp-n", 0), ("csp-s-transformer", 0)]
)
def test_models_convert_whole(name, products):
    model = build(RECIPES[name], 2)
    inspection = nd.inspect(model, IMAGES)
    assert activation_layers(model)[-1] in {layer.name for layer in inspection.layers}
    assert inspection.convertible and len(inspection.host_head) == 1
    assert sum(layer.kind == "product" for layer in inspection.layers) == products


def test_the_sizes_have_the_parameters_of_their_family():
    with torch.device("meta"):
        models = [build(Recipe(f"csp-{size}"), 2) for size in "nsml"]
    millions = [sum(p.numel() for p in model.parameters()) / 1e6 for model in models]
    assert millions == pytest.approx([1.8, 7.0, 20.9, 46.1], abs=0.1)


def test_a_pretrained_backbone_sees_grey_as_the_original_does():
    name, original = "timm/resnet18.a1_in1k", resnet18()
    head = load_file(hf_hub_download(name, "model.safetensors"))
    with torch.no_grad():
        features = backbone(name).eval()(IMAGES)[-1].mean((2, 3))
        logits = features @ head["fc.weight"].T + head["fc.bias"]
        torch.testing.assert_close(logits, original(IMAGES.repeat(1, 3, 1, 1)), atol=1e-3, rtol=0)


def test_complete_iou():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0.1, 0.6, (2, 50, 4))
    corners = [np.hstack([x[:, :2] - x[:, 2:] / 2, x[:, :2] + x[:, 2:] / 2]) for x in (a, b)]
    iou = complete_iou(torch.tensor(a), torch.tensor(b))[1]
    np.testing.assert_allclose(iou, overlaps(*corners).diagonal(), atol=1e-6)
    # By hand: they share 2 of 6, their centres are 1 apart squared, and the hull is 4 x 2.
    ciou, _ = complete_iou(torch.tensor([0.0, 0, 2, 2]), torch.tensor([1.0, 0, 4, 1]))
    shape = 4 / pi**2 * (atan(4) - atan(1)) ** 2
    assert ciou.item() == pytest.approx(1 / 3 - 1 / 20 - shape**2 / (2 / 3 + shape), abs=1e-5)


@pytest.mark.parametrize("preset", PRESETS)
def test_boxes_move_with_the_pixels(preset):
    y, x = np.mgrid[:128, :128] + 0.5
    spot = np.hypot((x - 48) / 24, (y - 72) / 12) < 1
    pixels = torch.tensor(spot[None, None] * 128, dtype=torch.uint8)
    objects = [np.array([[24 / 128, 60 / 128, 72 / 128, 84 / 128, 1]])]
    rng, rows = np.random.default_rng(0), np.zeros(16, int)
    images, moved = augmented(rng, PRESETS[preset], pixels, objects, rows)
    whole = (moved[..., :4] > 0).all(-1) & (moved[..., :4] < 1).all(-1)
    assert whole.sum() >= 8 and (moved[whole][:, 4] == 1).all()
    for sample, place in whole.nonzero():
        left, top, right, bottom = (moved[sample, place, :4] * 128).round().int().tolist()
        top, left = max(top - 3, 0), max(left - 3, 0)
        bright = (images[sample, 0, top : bottom + 3, left : right + 3] > 0.2).nonzero()
        first, last = bright.amin(0).flip(0), bright.amax(0).flip(0) + 1
        found = torch.cat([first, last]) + torch.tensor([left, top] * 2)
        assert (found - moved[sample, place, :4] * 128).abs().max() < 2


def test_balancing_repeats_only_the_rarer_class():
    kinds = [("a",)] * 7 + [("b",)] * 2 + [()]
    repeats = np.bincount(balanced(kinds, np.random.default_rng(0)))
    assert repeats[:7].tolist() == [1] * 7 and sorted(repeats[7:]) == [1, 3, 4]


@pytest.mark.parametrize(
    "wrong",
    [
        {"size": 100},
        {"fold": 6},
        {"epochs": 0},
        {"model": "x"},
        {"model": "csp-n", "pyramid": False},
    ],
)
def test_a_wrong_recipe_is_refused(wrong):
    with pytest.raises(nd.NeuroDeployError, match=list(wrong)[-1]):
        Recipe(**wrong)
