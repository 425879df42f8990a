"""Fits the weights with which the host averages the read-out over the steps.

Early steps are mostly noise, since the first spikes are guesses. And an IF neuron carries its
rounding error into the next step, so a window with sloping sides cancels more than a flat one.
"""

import numpy as np
from scipy.optimize import nnls

from neurodeploy_sim.core.engine import Trace
from neurodeploy_sim.core.network import Network

from ..lowering.rates import Values

KNOTS = 16


class ReadoutFit:
    """Finds the non-negative, piecewise linear weights of least error against the source model."""

    def __init__(self, steps: int) -> None:
        knots = np.linspace(0, steps - 1, min(KNOTS, steps))
        hats = np.array([np.interp(np.arange(steps), knots, row) for row in np.eye(len(knots))])
        self._hats = (hats / hats.sum(axis=1, keepdims=True)).astype(np.float32)
        self._gram = np.zeros((len(knots), len(knots)))

    def add(self, network: Network, trace: Trace, wanted: Values, memory: float = 1.0) -> None:
        """Take in a batch whose read-out was recorded. Earlier ones fade by `memory`."""
        self._gram *= memory
        for layer in network.layers:
            if not layer.spiking:
                target = wanted[layer.name].cpu().numpy()
                means = np.tensordot(
                    self._hats, trace.spikes[layer.name].astype(np.float32), (1, 1)
                )
                errors = (means * layer.scale - target).reshape(len(means), -1).astype(np.float64)
                self._gram += errors @ errors.T / (np.square(target).sum() + 1e-30)

    def weights(self) -> tuple[int, ...]:
        # The least w'Gw with w summing to one is this problem's answer, rescaled.
        values, vectors = np.linalg.eigh(self._gram / (np.trace(self._gram) + 1e-30))
        root = np.sqrt(values.clip(1e-12))[:, None] * vectors.T
        zeros, ones = np.zeros(len(root)), np.ones(len(root))
        weights = nnls(np.vstack([root, ones]), np.append(zeros, 1))[0] @ self._hats
        return tuple(np.rint(255 * weights / weights.max()).astype(int).tolist())
