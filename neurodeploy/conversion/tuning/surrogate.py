"""Gradients for a network whose forward values come from real spikes.

Backpropagating through every step costs too much and diverges. Instead the network is looked at
after a few numbers of steps, the checkpoints. At each, a layer's mean spike count is about its
activation of the mean input so far, so the source model's own gradient serves. The checkpoints lie
side by side on the batch axis.
"""

from collections.abc import Sequence
from typing import Any

import torch

from ..calibration.statistics import SAMPLE_AXES

SOFTNESS = 0.4
"""The width, in thresholds, over which a neuron goes from silent to following its input."""


def _channel_sum(x: torch.Tensor) -> torch.Tensor:
    return x.sum(SAMPLE_AXES).view(-1, 1, 1)


def _scale_gradient(
    gradient: torch.Tensor, actual: torch.Tensor, passed: torch.Tensor, wanted: torch.Tensor
) -> torch.Tensor:
    """A scale acts on what the spikes get wrong: rounding pulls it down, and clipping up."""
    return _channel_sum((gradient * actual).addcmul_(passed, wanted, value=-1))


class StraightThrough(torch.autograd.Function):
    """For neurons whose count follows `wanted` up and down, as far as `limit` spikes a step."""

    @staticmethod
    def forward(
        ctx: Any, wanted: torch.Tensor, scale: torch.Tensor, rates: torch.Tensor, limit: float
    ) -> torch.Tensor:
        actual = rates * scale
        ctx.limit = limit
        ctx.save_for_backward(wanted, scale, actual)
        return actual

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (gradient,), (wanted, scale, actual) = gradients, ctx.saved_tensors
        passed = gradient * wanted.abs().lt_(scale * ctx.limit)
        return passed, _scale_gradient(gradient, actual, passed, wanted) / scale, None, None


class MonotonicCount(torch.autograd.Function):
    """For binary neurons, which cannot take a spike back.

    Where one has already fired more than its input now warrants, or fires in every step, its count
    hangs on the checkpoint before, and that is where the gradient goes. This is what teaches the
    network not to fire on the first steps' noise.
    """

    @staticmethod
    def forward(
        ctx: Any,
        wanted: torch.Tensor,
        scale: torch.Tensor,
        initial: torch.Tensor,
        rates: torch.Tensor,
        checkpoints: Sequence[int],
    ) -> torch.Tensor:
        following = []
        drives, counts = wanted.chunk(len(checkpoints)), rates.chunk(len(checkpoints))
        for index, (before, steps) in enumerate(zip((0, *checkpoints), checkpoints, strict=False)):
            owed = torch.addcmul(
                (initial - 0.5) / SOFTNESS, drives[index], steps / SOFTNESS / scale
            )
            if index:
                owed.sub_(counts[index - 1], alpha=before / SOFTNESS)
            following.append(owed.sigmoid().sub_(owed.sub_((steps - before) / SOFTNESS).sigmoid_()))
        actual = rates * scale
        ctx.checkpoints = checkpoints
        ctx.save_for_backward(wanted, scale, actual, *following)
        return actual

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (gradient,), (wanted, scale, actual, *following) = gradients, ctx.saved_tensors
        steps, passed = ctx.checkpoints, torch.empty_like(wanted)
        arriving, leaving = gradient.chunk(len(steps)), passed.chunk(len(steps))
        initial, total = torch.zeros_like(scale), arriving[-1]
        for index in reversed(range(len(steps))):
            torch.mul(total, following[index], out=leaving[index])
            initial += _channel_sum(leaving[index]) / steps[index]
            if index:
                share = steps[index - 1] / steps[index]
                total = torch.add(arriving[index - 1], total - leaving[index], alpha=share)
        scales = _scale_gradient(gradient, actual, passed, wanted) / scale
        return passed, scales, initial * scale, None, None
