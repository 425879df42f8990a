"""Rounds weights so that their errors cancel on the inputs that they will meet.

Neighbouring pixels and channels are much alike, and many kernels take small differences of them.
So each weight's rounding error is handed on to the weights not yet rounded, as far as their inputs
can stand in for its own. This is the method of GPTQ (Frantar et al. 2023).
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

from .lowering.rates import RateModel, rewire

MAX_FAN_IN = 640
"""With more inputs than this, the errors average out, and handing them on costs too much."""
PLACES = 256
"""About this many windows are taken from each sample."""
DAMPING = 0.002


def _windows(connection: Connection, x: torch.Tensor) -> torch.Tensor:
    """What the kernel sees, as (groups, inputs of a group, windows)."""
    window, x = connection.weights.window, rewire(x, connection.wiring)
    skip = max(isqrt(prod(window.output_size(*x.shape[2:])) // PLACES), 1)
    x = F.pad(x, (*window.padding[2:], *window.padding[:2]))
    stride = tuple(skip * step for step in window.stride)
    seen = F.unfold(x, window.kernel, window.dilation, 0, stride)
    return seen.transpose(0, 1).reshape(connection.weights.groups, -1, len(seen) * seen.shape[2])


@dataclass(frozen=True, eq=False)
class KernelInputs:
    """What a connection's kernel sees: the `mean` for each group and input, and how they covary.

    With their covariance H and the upper Cholesky factor U of its inverse, `feedback` is
    U[i, j] / U[i, i]: the share of weight i's rounding error that weight j takes over.
    """

    mean: torch.Tensor
    feedback: np.ndarray | None


def _feedback(products: torch.Tensor, mean: torch.Tensor, count: int) -> np.ndarray:
    covariance = products - mean[..., None] * mean[:, None]
    # The mean's share covers float32's error in the sums; few windows call for more damping.
    power, variance = (each.diagonal(dim1=1, dim2=2) for each in (products, covariance))
    variance += variance * (DAMPING + mean.shape[1] / count) + 1e-4 * power + 1e-30
    size = variance.sqrt()[..., None]
    upper = torch.linalg.cholesky(torch.linalg.inv(covariance / size / size.mT), upper=True)
    upper = upper / size.mT
    return (upper / upper.diagonal(dim1=1, dim2=2)[..., None]).float().cpu().numpy()


@torch.no_grad()
def kernel_inputs(model: RateModel, batches: Iterable[Batch]) -> dict[Connection, KernelInputs]:
    counts = Counter[Connection]()
    sums: dict[Connection, torch.Tensor] = {}
    products: dict[Connection, torch.Tensor] = {}
    for batch in batches:
        values = model.arranged(batch) | model(batch)
        for each in model.weights:
            seen = _windows(each, values[each.source])
            counts[each] += seen.shape[2]
            sums[each] = seen.sum(2).double() + sums.get(each, 0)
            if 1 < seen.shape[1] <= MAX_FAN_IN:
                products[each] = (seen @ seen.mT).double() + products.get(each, 0)
    return {
        each: KernelInputs(
            (sums[each] / count).float(),
            _feedback(products[each] / count, sums[each] / count, count)
            if each in products
            else None,
        )
        for each, count in counts.items()
    }


@numba.njit
def _diffuse(mantissas: np.ndarray, feedback: np.ndarray, top: int) -> None:
    """Round (groups, outputs, inputs) in place. A weight of zero stays zero."""
    for group in range(mantissas.shape[0]):
        for row in mantissas[group]:
            handed = np.zeros_like(row)
            for index in range(len(row)):
                wanted = row[index] - handed[index]
                row[index] = min(max(np.rint(wanted), -top), top) if row[index] else 0
                error, later = wanted - row[index], handed[index + 1 :]
                shares = feedback[group, index, index + 1 :]
                for other in range(len(later)):
                    later[other] += error * shares[other]


def round_weights(
    mantissas: torch.Tensor, top: int, feedback: np.ndarray | None, scales: torch.Tensor
) -> torch.Tensor:
    """`scales` has, for each input channel, the value that one spike stands for."""
    if feedback is None:
        return mantissas.round().clamp_(-top, top)
    groups, inputs = feedback.shape[:2]
    each = scales.repeat_interleave(prod(mantissas.shape[2:])).view(groups, 1, inputs).cpu().numpy()
    rounded = mantissas.reshape(groups, -1, inputs).cpu().numpy().copy()
    _diffuse(rounded, np.ascontiguousarray(feedback * (each / each.mT)), top)
    return torch.from_numpy(rounded).view(mantissas.shape).to(mantissas.device)
