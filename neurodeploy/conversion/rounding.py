"""Rounds weights so that their errors cancel on the inputs that they will meet.

Neighbouring pixels and channels are much alike, and many kernels take small differences of them.
So each weight's rounding error is handed on to the weights not yet rounded, as far as their inputs
can stand in for its own. This is the method of GPTQ (Frantar et al. 2023). As in SparseGPT, a
weight may be rounded all the way to zero, where its events cost more than its loss does.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import isqrt, prod

import numba
import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.engines.compile_cache import cached

from .lowering.model import past_of
from .lowering.rates import RateModel, rewire

MAX_FAN_IN, THOROUGH_FAN_IN = 640, 4608
"""With more inputs than these, handing the errors on costs too much."""
PLACES = 256
"""About this many windows are taken from each sample."""
WINDOWS_AN_INPUT = 32
DAMPING = 0.002
BLOCK = 64


def _windows(connection: Connection, x: torch.Tensor) -> torch.Tensor:
    """What the kernel sees, as (groups, inputs of a group, windows)."""
    window, x = connection.weights.window, rewire(x, connection.wiring)
    skip = max(isqrt(prod(window.output_size(*x.shape[2:])) // PLACES), 1)
    x = F.pad(x, (*window.padding[2:], *window.padding[:2])) if any(window.padding) else x
    for axis, (size, stride, gap) in enumerate(
        zip(window.kernel, window.stride, window.dilation, strict=True), 2
    ):
        x = x.unfold(axis, (size - 1) * gap + 1, skip * stride)[..., ::gap]
    seen = x.permute(1, 4, 5, 0, 2, 3)
    return seen.reshape(connection.weights.groups, -1, prod(seen.shape[3:]))


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """What a connection's kernel sees, for each group and input: the `mean`, and how they covary.

    With their covariance H and the upper Cholesky factor U of its inverse, `feedback` is
    U[i, j] / U[i, i]: the share of weight i's rounding error that weight j takes over. What no
    later input can make up for has the `variance` 1 / U[i, i] ** 2.
    """

    mean: torch.Tensor
    variance: torch.Tensor
    feedback: torch.Tensor | None


def _factorised(products: torch.Tensor, mean: torch.Tensor, count: int) -> KernelInputs:
    if products.ndim == 2:
        return KernelInputs(mean, (products - mean**2).clamp(min=0) + 1e-4 * products, None)
    covariance = products - mean[..., None] * mean[:, None]
    # The mean's share covers float32's error in the sums; few windows call for more damping.
    power, variance = (each.diagonal(dim1=1, dim2=2) for each in (products, covariance))
    variance += variance * (DAMPING + mean.shape[1] / count) + 1e-4 * power + 1e-30
    size = variance.sqrt()[..., None]
    # Factorising in reverse order gives the inverse of U, which spares inverting H.
    flipped = (covariance / size / size.mT).flip(1, 2)
    identity = torch.eye(size.shape[1], device=size.device)
    while (factor := torch.linalg.cholesky_ex(flipped)).info.any():
        flipped = flipped.nan_to_num() + 0.01 * identity
    upper = torch.linalg.solve_triangular(factor.L.flip(1, 2), identity, upper=True) / size.mT
    own = upper.diagonal(dim1=1, dim2=2)
    return KernelInputs(mean, own**-2, (upper / own[..., None]).contiguous().cpu())


@torch.no_grad()
def kernel_inputs(
    model: RateModel, batches: Iterable[Batch], thorough: bool = False
) -> dict[Connection, KernelInputs]:
    """A connection stops looking once it has seen plenty of windows, of enough samples."""
    counts, samples, most = Counter[Connection](), 0, THOROUGH_FAN_IN if thorough else MAX_FAN_IN
    sums: dict[Connection, torch.Tensor] = {}
    products: dict[Connection, torch.Tensor] = {}
    for batch in batches:
        values = model.arranged(batch) | model(batch)
        for each, weight in model.weights.items():
            if samples >= 48 and counts[each] > max(WINDOWS_AN_INPUT * weight[0].numel(), 4096):
                continue
            seen = _windows(each, values[past_of(each.source, each.delay)])
            counts[each] += seen.shape[2]
            sums[each] = seen.sum(2) + sums.get(each, 0)
            if not 1 < seen.shape[1] <= most:
                products[each] = seen.square().sum(2) + products.get(each, 0)
            elif each in products:
                products[each].baddbmm_(seen, seen.mT)
            else:
                products[each] = seen @ seen.mT
        samples += len(batch[0])
    return {
        each: _factorised(products.pop(each) / count, sums[each] / count, count)
        for each, count in counts.items()
    }


@cached
@numba.njit
def _round_block(
    top: int,
    weights: np.ndarray,
    errors: np.ndarray,
    feedback: np.ndarray,
    scales: np.ndarray,
    harm: np.ndarray,
    saving: np.ndarray,
) -> None:
    """`errors` comes with what the (groups, outputs, inputs) should be, and both are changed."""
    for group in range(weights.shape[0]):
        for output in range(weights.shape[1]):
            row, wanted = weights[group, output], errors[group, output]
            for index in range(len(row)):
                value, scale = wanted[index], scales[group, index]
                whole = min(max(np.rint(value * scale), -top), top) if row[index] else 0
                error = value - whole / scale
                if (value**2 - error**2) * harm[group, output] < saving[group, index]:
                    whole, error = 0, value
                row[index], wanted[index] = whole, error
                for later in range(index + 1, len(row) if feedback.size else 0):
                    wanted[later] -= error * feedback[group, index, later]


def round_weights(
    mantissas: torch.Tensor,
    top: int,
    seen: KernelInputs,
    scales: torch.Tensor,
    harm: torch.Tensor | None = None,
    saving: torch.Tensor | None = None,
) -> torch.Tensor:
    """`scales` has, for each input channel, the value that one spike stands for.

    A weight of zero stays zero. Another becomes zero if the variance that this adds to its output,
    times that output's `harm`, is less than its input channel's `saving`.
    """
    if seen.feedback is None and harm is None:
        return mantissas.round().clamp_(-top, top)
    groups, inputs = seen.mean.shape

    def by_input(values: torch.Tensor) -> torch.Tensor:
        return values.repeat_interleave(prod(mantissas.shape[2:])).view(groups, inputs).cpu()

    rounded, scales = mantissas.reshape(groups, -1, inputs).cpu().clone(), by_input(scales)
    wanted = rounded / scales[:, None]
    harm = torch.ones(rounded.shape[:2]) if harm is None else harm.view(groups, -1).cpu()
    saving = -scales if saving is None else by_input(saving) / seen.variance.cpu().clamp(min=1e-30)
    for start in range(0, inputs, BLOCK):
        block, later = slice(start, start + BLOCK), slice(start + BLOCK, None)
        shares = torch.zeros(0, 0, 0) if seen.feedback is None else seen.feedback[:, block, block]
        parts = (
            rounded[..., block],
            wanted[..., block],
            shares,
            scales[:, block],
            harm,
            saving[:, block],
        )
        whole, errors, *_ = dense = [each.contiguous() for each in parts]
        _round_block(top, *(each.numpy() for each in dense))
        rounded[..., block] = whole
        if seen.feedback is not None:
            wanted[..., later].baddbmm_(errors, seen.feedback[:, block, later], alpha=-1)
    return rounded.view(mantissas.shape).to(mantissas.device)
