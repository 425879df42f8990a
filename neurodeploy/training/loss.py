"""Complete IoU for boxes, and binary cross-entropy for objectness, classes and saliency.

Every candidate is computed and then masked, so the device never waits for the host. `objects`
is (samples, objects, 5): corners and class, or class -1 for padding.
"""

from collections.abc import Callable
from math import isqrt, pi

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from .models.blocks import Grid, middles

_ANCHOR_RATIO = 3.0
"""An anchor answers for objects within this factor of its size, or of the best anchor's."""
_BOX, _OBJECTNESS, _CLASS, _MASK = 2.0, 1.0, 1.0, 2.0
_SMOOTHING = 0.05
_USUAL_AREA = 0.02
"""The share of the image whose objectness weighs as much as one box."""


def complete_iou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """CIoU (Zheng et al. 2020) and plain IoU, of boxes given as centre and size."""
    (centre_a, size_a), (centre_b, size_b) = a.split(2, -1), b.split(2, -1)
    apart, mean, least = (centre_a - centre_b).abs(), (size_a + size_b) / 2, size_a.minimum(size_b)
    common = (mean - apart).minimum(least).clamp(min=0)
    hull = (mean + apart).maximum(size_a.maximum(size_b))
    shared, area_a, area_b = (x[..., 0] * x[..., 1] for x in (common, size_a, size_b))
    iou = shared / (area_a + area_b - shared + 1e-9)
    distance = apart.square().sum(-1) / (hull.square().sum(-1) + 1e-9)
    shape = (2 / pi * (torch.atan2(*size_a.unbind(-1)) - torch.atan2(*size_b.unbind(-1)))) ** 2
    weight = (shape / (1 - iou + shape + 1e-7)).detach()
    return iou - distance - weight * shape, iou


def _centred(corners: Tensor) -> Tensor:
    first, last = corners.split(2, -1)
    return torch.cat([(first + last) / 2, last - first], -1)


def _class_loss(logits: Tensor, label: Tensor) -> Tensor:
    classes = label == torch.arange(logits.shape[-1], device=logits.device)
    return bce(logits, classes * (1 - _SMOOTHING) + _SMOOTHING / 2, reduction="none").mean(-1)


def mask_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy, and Dice's overlap, for which a small lesion counts as much as a large one."""
    wanted, found = adaptive_avg_pool2d(masks, logits.shape[-1]), logits.sigmoid()
    shared, both = (x.sum((1, 2, 3)) for x in (wanted * found, wanted + found))
    return _MASK * bce(logits, wanted) + 1 - ((2 * shared + 1) / (both + 1)).mean()


def anchor_free_loss(found: Tensor, objects: Tensor) -> Tensor:
    """Every cell in a box's ellipse answers for it, and the more the nearer it is to the centre."""
    boxes, label = _centred(objects[..., :4]), objects[..., 4:]
    cells = isqrt(found.shape[1])
    centre, size = boxes[:, :, None].split(2, -1)
    # Widened so that the least box has a cell.
    radius = (size / 2).clamp(min=1 / cells)
    nearness = (1 - ((middles(cells, found.device) - centre) / radius).square().sum(-1)).relu()
    nearness = nearness * (label >= 0) / nearness.amax(-1, keepdim=True).clamp(min=1e-6)
    area = nearness.sum(-1, keepdim=True).clamp(min=1)
    # An object's shares add up to one. Where two overlap, the smaller tends to get the cell.
    share, chosen = (nearness / area).max(1)
    table = torch.cat([boxes, label, area], -1)
    wanted, label, area = table.gather(1, chosen[..., None].expand(-1, -1, 6)).split([4, 1, 1], -1)
    ciou, iou = complete_iou(_centred(found[..., :4]), wanted)
    total = (share * (_BOX * (1 - ciou) + _CLASS * _class_loss(found[..., 5:], label))).sum()
    # Objectness learns how well its box fits, so that suppression keeps the best.
    quality, usual = (share * area[..., 0]).sqrt() * iou.detach(), _USUAL_AREA * cells**2
    weight = torch.where(share > 0, (usual / area[..., 0]).sqrt(), 1) / usual
    return (total + _OBJECTNESS * bce(found[..., 4], quality, weight, reduction="sum")) / len(found)


def taught_loss(outputs: list[Tensor], taught: list[Tensor]) -> Tensor:
    """Follows another anchor-free detector: its boxes and classes as far as it believes in them."""
    found, wanted = outputs[0], taught[0]
    belief, usual = wanted[..., 4].sigmoid(), _USUAL_AREA * found.shape[1]
    share = belief / belief.sum(1, keepdim=True).clamp(min=1)
    ciou, _ = complete_iou(_centred(found[..., :4]), _centred(wanted[..., :4]))
    named = bce(found[..., 5:], wanted[..., 5:].sigmoid(), reduction="none").mean(-1)
    total = (share * (_BOX * (1 - ciou) + _CLASS * named)).sum()
    total = total + _OBJECTNESS * bce(found[..., 4], belief, reduction="sum") / usual
    return total / len(found) + _MASK * bce(outputs[1], taught[1].sigmoid())


class AnchorLoss:
    def __init__(self, model: nn.Module, size: int, device: torch.device) -> None:
        grids = (each for each in model.modules() if isinstance(each, Grid))
        table = torch.cat([grid.candidates(size) for grid in grids]).to(device)
        self.middle, self.side, self.reach = table.split([2, 1, 1], -1)

    def boxes(self, raw: Tensor) -> Tensor:
        """Centres and sizes, as the heads decode them."""
        centre = self.middle + (2 * raw[..., :2].sigmoid() - 1) * self.reach
        return torch.cat([centre, raw[..., 2:4].clamp(-6, 4).exp() * self.side], -1)

    def _assign(self, boxes: Tensor, real: Tensor) -> tuple[Tensor, Tensor]:
        """Whether each candidate answers for an object, and the one that it fits best."""
        near = ((boxes[:, :, None, :2] - self.middle).abs() < self.reach).all(-1)
        misfit = (boxes[:, :, None, 2:] / self.side).log().abs().amax(-1).exp()
        allowed = misfit <= misfit.amin(-1, keepdim=True).clamp(min=_ANCHOR_RATIO)
        best, chosen = misfit.where(near & allowed & real[..., None], torch.inf).min(1)
        return best.isfinite(), chosen

    def __call__(self, raw: Tensor, objects: Tensor) -> Tensor:
        boxes, label = _centred(objects[..., :4]), objects[..., 4:]
        positive, chosen = self._assign(boxes, label[..., 0] >= 0)
        wanted = torch.cat([boxes, label], -1).gather(1, chosen[..., None].expand(-1, -1, 5))
        ciou, iou = complete_iou(self.boxes(raw), wanted[..., :4])
        named = _class_loss(raw[..., 5:], wanted[..., 4:])
        total = (positive * (_BOX * (1 - ciou) + _CLASS * named)).sum()
        total = total + _OBJECTNESS * bce(raw[..., 4], positive * iou.detach(), reduction="sum")
        return total / positive.sum().clamp(min=len(raw))


def box_loss(
    model: nn.Module, size: int, device: torch.device
) -> Callable[[Tensor, Tensor], Tensor]:
    """The loss for this model's head."""
    has_anchors = any(isinstance(each, Grid) for each in model.modules())
    return AnchorLoss(model, size, device) if has_anchors else anchor_free_loss
