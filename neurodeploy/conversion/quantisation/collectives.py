"""Gives a norm, a softmax or a matrix product its integers."""

from math import ceil, floor, log, log2

import numpy as np
import torch

from neurodeploy.ann.ops import Normalisation
from neurodeploy_sim.core.collective_neurons import (
    GREATEST_RESULT,
    OCTAVE,
    SCORE_BITS,
    SHARE_BITS,
    Collective,
    MatrixProduct,
    Normalise,
    SoftmaxShare,
)
from neurodeploy_sim.core.frame_neurons import FRACTION
from neurodeploy_sim.core.neurons import STATE_LIMIT

from ..lowering.collectives import InGroups, MaskedSoftmax, OfMatrices
from ..lowering.model import Population

COMMON_HEADROOM = 16
"""Above the calibration's greatest current, where all channels have one unit."""


def _fixed_point(gains: np.ndarray) -> tuple[int, np.ndarray]:
    """The shift that leaves the greatest gain 30 bits, and a column of the gains."""
    shift = min(max(floor(30 - log2(gains.max() + 1e-300)), 0), 62)
    whole = np.rint(gains * 2.0**shift).clip(max=1 << 30).astype(np.int32)
    return shift, whole.reshape(-1, 1, 1)


def collective_neuron(
    population: Population,
    sending: tuple[bool, bool, int, int, int],
    units: np.ndarray,
    peaks: np.ndarray,
    fine: np.ndarray,
    offset: np.ndarray,
) -> Collective:
    """The current's channels have `units` and `peaks`. `fine` is the sixteenths in a 1."""
    collective = population.collective
    assert collective
    if isinstance(collective, OfMatrices):
        operands, left = collective.operands, collective.operands.left_channels
        weights, outer, stored = units[:left], np.ones(1), (peaks / units)[left:].max()
        if operands.transposed:
            outer, most = units[left:], stored * weights.max()
        else:
            weights, most = weights * units[left:], (weights * peaks[left:]).max()
        common = COMMON_HEADROOM * most / STATE_LIMIT + 1e-100
        gains = common * outer * fine
        reach = ((FRACTION * sending[3] + np.abs(offset.ravel())) / gains).max()
        narrowing = min(max(ceil(log2(2 * reach / GREATEST_RESULT)), 0), 62)
        scaling = *_fixed_point(weights / common), *_fixed_point(gains * 2.0**narrowing), offset
        return MatrixProduct(*sending, *scaling, **vars(operands), narrowing=narrowing)
    op, grouping = collective.op, collective.grouping
    groups = grouping.groups, grouping.pooled
    if isinstance(op, Normalisation):
        common = max(COMMON_HEADROOM * peaks.max(), op.epsilon**0.5, 1e-30) / STATE_LIMIT
        scaling = *_fixed_point(units / common), *_fixed_point(fine / (1 << SCORE_BITS)), offset
        epsilon = min(max(round(op.epsilon / common**2), 1), STATE_LIMIT**2)
        return Normalise(*sending, *scaling, *groups, op.centred, epsilon)
    mask = op.mask.swapaxes(1, 2).reshape(population.shape).astype(np.int8)
    weights, gains = units * OCTAVE / log(2), fine / (1 << SHARE_BITS)
    scaling = *_fixed_point(weights), *_fixed_point(gains), offset
    return SoftmaxShare(*sending, *scaling, *groups, mask[:1, :1, :1] if mask.all() else mask)


def unrounded(neuron: Collective, potential: torch.Tensor) -> torch.Tensor:
    """Its number, less the offset, in floating point and with a gradient."""

    def real(gains: np.ndarray, shift: int) -> torch.Tensor:
        return torch.tensor(gains * 2.0**-shift).to(potential)

    weight, gain = real(neuron.weight, neuron.preshift), real(neuron.gain / FRACTION, neuron.shift)
    if isinstance(neuron, MatrixProduct):
        weight = torch.cat([weight, weight.new_ones(potential.shape[1] - len(weight), 1, 1)])
        return (
            OfMatrices(neuron.operands).apply(potential * weight) * gain / (1 << neuron.narrowing)
        )
    if isinstance(neuron, Normalise):
        norm = InGroups(Normalisation(neuron.centred, neuron.epsilon), neuron.grouping)
        return norm.apply(potential * weight) * gain * (1 << SCORE_BITS)
    assert isinstance(neuron, SoftmaxShare)
    mask = neuron.grouping.grouped(np.broadcast_to(neuron.mask > 0, (1, *potential.shape[1:])))
    softmax = InGroups(MaskedSoftmax(-1, mask.swapaxes(2, 3)), neuron.grouping)
    return softmax.apply(potential * weight * (log(2) / OCTAVE)) * gain * (1 << SHARE_BITS)
