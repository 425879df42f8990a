"""The models, the loss and the augmentation, each alone."""

from dataclasses import replace
from math import atan, pi

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import neurodeploy as nd
from benchmarks.mobile_nets import efficientnet_b0, mobilenet_v2
from benchmarks.models import MEAN, STD, resnet18
from benchmarks.transformer_nets import convnext_atto
from neurodeploy.explain.views import activation_layers
from neurodeploy.tasks.detection.boxes import decode, overlaps
from neurodeploy.training import Recipe
from neurodeploy.training.augment import PRESETS, augmented, balanced
from neurodeploy.training.detector import build
from neurodeploy.training.loss import AnchorLoss, anchor_free_loss, complete_iou, mask_loss
from neurodeploy.training.models.backbones import backbone
from neurodeploy.training.models.blocks import AnchorFree

SMALL = Recipe(backbone="small", size=64)
RECIPES = {
    "both": SMALL,
    "neither": replace(SMALL, pyramid=False, saliency=False),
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
        centre, size = AnchorLoss(model, 64, IMAGES.device).boxes(model(IMAGES)[0]).split(2, -1)
    torch.testing.assert_close(torch.cat([centre - size / 2, centre + size / 2], -1), corners)


@pytest.mark.parametrize(
    ("recipe", "products"),
    [
        (replace(SMALL, pyramid=False, anchors=False), 2),
        (RECIPES["csp-n"], 0),
        (RECIPES["csp-s-transformer"], 0),
    ],
)
def test_models_convert_whole(recipe, products):
    model = build(recipe, 2)
    inspection = nd.inspect(model, IMAGES)
    assert activation_layers(model)[-1] in {layer.name for layer in inspection.layers}
    assert inspection.convertible and len(inspection.host_head) == 1
    assert sum(layer.kind == "product" for layer in inspection.layers) == products


def test_the_sizes_have_the_parameters_of_their_family():
    with torch.device("meta"):
        models = [build(Recipe(f"csp-{size}"), 2) for size in "nsml"]
    millions = [sum(p.numel() for p in model.parameters()) / 1e6 for model in models]
    assert millions == pytest.approx([1.8, 7.0, 20.9, 46.1], abs=0.1)


@pytest.mark.parametrize(
    ("name", "original", "last"),
    [
        ("resnet18.a1_in1k", resnet18, "layer4"),
        ("mobilenetv2_100.ra_in1k", mobilenet_v2, "18"),
        ("efficientnet_b0.ra_in1k", efficientnet_b0, "17"),
        ("convnext_atto.d2_in1k", convnext_atto, "stages"),
    ],
)
def test_a_pretrained_backbone_sees_grey_as_the_original_does(name, original, last):
    """The image is padded beforehand, since black is not the zero that the original pads with."""
    ours, original, seen = backbone(f"timm/{name}").eval(), original(), []
    stem = ours.get_submodule(ours.STEM)
    border, stem.padding = stem.padding * 2, (0, 0)
    first = next(each for each in original.modules() if isinstance(each, torch.nn.Conv2d))
    first.padding, grey = (0, 0), torch.nn.functional.pad(IMAGES, border, value=0.5)
    original.get_submodule(last).register_forward_hook(lambda *call: seen.append(call[-1]))
    with torch.no_grad():
        original((grey - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None])
        if name.startswith("convnext"):
            seen[0] = torch.layer_norm(seen[0].movedim(1, -1), seen[0].shape[1:2]).movedim(-1, 1)
        torch.testing.assert_close(ours(grey)[-1], seen[0], atol=1e-3, rtol=1e-3)


def test_a_file_of_another_family_is_refused(tmp_path):
    save_file({"conv_stem.weight": torch.ones(8, 3, 3, 3)}, tmp_path / "x.safetensors")
    with pytest.raises(nd.NeuroDeployError, match="no plain ResNet"):
        backbone(str(tmp_path / "x.safetensors"))


def test_the_anchor_free_loss_leads_to_boxes_down_to_one_cell():
    boxes = torch.tensor([[0.1, 0.1, 0.9, 0.6, 1], [0.7, 0.8, 0.77, 0.87, 0], [0, 0, 1, 1, -1]])
    head, raw = AnchorFree(2), torch.zeros(1, 7, 16, 16, requires_grad=True)
    optimiser = torch.optim.Adam([raw], 0.1)
    for _ in range(150):
        optimiser.zero_grad()
        anchor_free_loss(head(raw)[0], boxes[None]).backward()
        optimiser.step()
    (found,) = decode([each.numpy() for each in head.eval()(raw.detach())], 0.5, 0.45)
    best = overlaps(boxes[:2, :4].numpy(), found.corners)
    assert len(found) == 2 and found.classes[best.argmax(1)].tolist() == [1, 0]
    assert best.max(1).min() > 0.7


def test_the_mask_loss_is_least_for_the_mask():
    mask = torch.zeros(1, 1, 32, 32)
    mask[..., 8:16, :24] = 1
    logits = 40 * mask[..., ::8, ::8] - 20
    assert mask_loss(logits, mask) < 1e-3 < 0.5 < mask_loss(logits.mT, mask)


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
def test_boxes_and_masks_move_with_the_pixels(preset):
    y, x = np.mgrid[:128, :128] + 0.5
    spot = np.hypot((x - 48) / 24, (y - 72) / 12) < 1
    pixels = torch.tensor(np.stack([spot * 128, spot * 255])[None], dtype=torch.uint8)
    objects = [np.array([[24 / 128, 60 / 128, 72 / 128, 84 / 128, 1]])]
    rng, rows = np.random.default_rng(0), np.zeros(16, int)
    images, masks, moved = augmented(rng, PRESETS[preset], pixels, objects, rows)
    assert (images[masks > 0.99] > 0.1).all() and (images[masks == 0] < 0.15).float().mean() > 0.98
    whole = (moved[..., :4] > 0).all(-1) & (moved[..., :4] < 1).all(-1)
    assert whole.sum() >= 8 and (moved[whole][:, 4] == 1).all()
    for sample, place in whole.nonzero():
        left, top, right, bottom = (moved[sample, place, :4] * 128).round().int().tolist()
        top, left = max(top - 3, 0), max(left - 3, 0)
        bright = (masks[sample, 0, top : bottom + 3, left : right + 3] > 0.4).nonzero()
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
