"""Complete IoU for boxes, and binary cross-entropy for objectness, classes and saliency.

Every candidate is computed and then masked, so the device never waits for the host.
"""

from math import pi

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from .models.blocks import Grid

_ANCHOR_RATIO = 3.0
"""An anchor answers for objects within this factor of its size, or of the best anchor's."""
_BOX, _OBJECTNESS, _CLASS, _MASK = 2.0, 1.0, 1.0, 2.0
_SMOOTHING = 0.05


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


def _inside(boxes: Tensor, real: Tensor, side: int) -> Tensor:
    """For each place of a square map, whether it touches the ellipse in one of the boxes."""
    middles = (torch.arange(side, device=boxes.device) + 0.5) / side
    x, y = ((middles - boxes[..., :2, None]) / (boxes[..., 2:, None] + 1 / side) * 2).unbind(2)
    within = x[:, :, None].square() + y[..., None].square() <= 1
    return (within & real[..., None, None]).any(1, keepdim=True).float()


class Loss:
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

    def __call__(self, outputs: tuple[Tensor, ...], objects: Tensor) -> Tensor:
        """`objects` is (samples, objects, 5): corners and class, or class -1 for padding."""
        raw, *masks = (each.float() for each in outputs)
        first, last, label = objects.split([2, 2, 1], -1)
        boxes, real = torch.cat([(first + last) / 2, last - first], -1), label[..., 0] >= 0
        positive, chosen = self._assign(boxes, real)
        wanted = torch.cat([boxes, label], -1).gather(1, chosen[..., None].expand(-1, -1, 5))
        ciou, iou = complete_iou(self.boxes(raw), wanted[..., :4])
        classes = wanted[..., 4:] == torch.arange(raw.shape[-1] - 5, device=raw.device)
        named = bce(raw[..., 5:], classes * (1 - _SMOOTHING) + _SMOOTHING / 2, reduction="none")
        total = (positive * (_BOX * (1 - ciou) + _CLASS * named.mean(-1))).sum()
        # Objectness learns how well its box fits, so that suppression keeps the best.
        total = total + _OBJECTNESS * bce(raw[..., 4], positive * iou.detach(), reduction="sum")
        total = total / positive.sum().clamp(min=len(raw))
        for logits in masks:
            total = total + _MASK * bce(logits, _inside(boxes, real, logits.shape[-1]))
        return total
