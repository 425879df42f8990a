"""Rounds weights so that their errors cancel on the inputs that they will meet.

Neighbouring pixels and channels are much alike, and many kernels take small differences of them.
So each weight's rounding error is handed on to the weights not yet rounded, as far as their inputs
can stand in for its own. This is the method of GPTQ (Frantar et al. 2023).
"""

from collections.abc import Iterable
from math import isqrt, prod

import numba
import numpy as np
import torch
import torch.nn.functional as F

from neurodeploy_sim.samples import Batch
from neurodeploy_sim.synapses import Connection

from .rates import RateModel, rewire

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


@torch.no_grad()
def find_substitutes(model: RateModel, batches: Iterable[Batch]) -> dict[Connection, np.ndarray]:
    """For each group and input: the later inputs' coefficients that best predict it, negated."""
    sums: dict[Connection, torch.Tensor] = {}
    for batch in batches:
        values = model.arranged(batch) | model(batch)
        for each, weight in model.weights.items():
            if 1 < weight[0].numel() <= MAX_FAN_IN:
                # With a row of ones, the product holds the count and the sums too.
                seen = F.pad(_windows(each, values[each.source]), (0, 0, 1, 0), value=1)
                sums[each] = (seen @ seen.mT).double() + sums.get(each, 0)
    substitutes = {}
    for each, moments in sums.items():
        count, means = moments[0, 0, 0], moments[:, 1:, :1] / moments[0, 0, 0]
        covariance = moments[:, 1:, 1:] / count - means @ means.mT
        # The mean's share covers float32's error in the sums; few windows call for more damping.
        power = (moments[:, 1:, 1:] / count).diagonal(dim1=1, dim2=2)
        variance = covariance.diagonal(dim1=1, dim2=2)
        variance += variance * (DAMPING + means.shape[1] / count) + 1e-4 * power + 1e-30
        size = variance.sqrt()[..., None]
        upper = torch.linalg.cholesky(torch.linalg.inv(covariance / size / size.mT), upper=True)
        upper = upper / size.mT
        substitutes[each] = (
            (upper / upper.diagonal(dim1=1, dim2=2)[..., None]).float().cpu().numpy()
        )
    return substitutes


@numba.njit
def _diffuse(mantissas: np.ndarray, substitutes: np.ndarray, top: int) -> None:
    """Round (groups, outputs, inputs) in place. A weight of zero stays zero."""
    for group in range(mantissas.shape[0]):
        for row in mantissas[group]:
            handed = np.zeros_like(row)
            for index in range(len(row)):
                wanted = row[index] - handed[index]
                row[index] = min(max(np.rint(wanted), -top), top) if row[index] else 0
                error, later = wanted - row[index], handed[index + 1 :]
                shares = substitutes[group, index, index + 1 :]
                for other in range(len(later)):
                    later[other] += error * shares[other]


def round_weights(
    mantissas: torch.Tensor, top: int, substitutes: np.ndarray | None, scales: torch.Tensor
) -> torch.Tensor:
    """`scales` has, for each input channel, the value that one spike stands for."""
    if substitutes is None:
        return mantissas.round().clamp_(-top, top)
    groups, inputs = substitutes.shape[:2]
    each = scales.repeat_interleave(prod(mantissas.shape[2:])).view(groups, 1, inputs).cpu().numpy()
    rounded = mantissas.reshape(groups, -1, inputs).cpu().numpy().copy()
    _diffuse(rounded, np.ascontiguousarray(substitutes * (each / each.mT)), top)
    return torch.from_numpy(rounded).view(mantissas.shape).to(mantissas.device)
