"""Fits the weights with which the host averages the read-out over the steps.

Early steps are mostly noise, since the first spikes are guesses. And an IF neuron carries its
rounding error into the next step, so a window with sloping sides cancels more of it than a flat one.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import nnls

from neurodeploy_sim.encoding import encode
from neurodeploy_sim.engines import Engine, Trace
from neurodeploy_sim.network import Network
from neurodeploy_sim.samples import Batch
from neurodeploy_sim.simulation import request_for

from .rates import RateModel

KNOTS = 16


def record(network: Network, engine: Engine, batch: Batch, **layers: frozenset[str]) -> Trace:
    drives = [encode(s, x, network.is_integer) for s, x in zip(network.inputs, batch, strict=True)]
    return engine.run(drives, replace(request_for(network, network.steps), **layers))  # type: ignore[arg-type]


@torch.no_grad()
def fit_readout(
    network: Network, engine: Engine, teacher: RateModel, batches: Iterable[Batch]
) -> tuple[int, ...]:
    """The non-negative, piecewise linear weights of least squared error against the source model."""
    knots = np.linspace(0, network.steps - 1, min(KNOTS, network.steps))
    hats = np.array([np.interp(np.arange(network.steps), knots, row) for row in np.eye(len(knots))])
    hats /= hats.sum(axis=1, keepdims=True)
    gram = np.zeros((len(knots), len(knots)))
    for batch in batches:
        trace = record(network, engine, batch, spikes=frozenset(network.tail.inputs))
        wanted = teacher(batch)
        for layer in network.layers:
            if layer.name in trace.spikes:
                means = np.tensordot(
                    hats.astype(np.float32), trace.spikes[layer.name].astype(np.float32), (1, 1)
                )
                target = wanted[layer.name].cpu().numpy()
                errors = (means * layer.scale - target).reshape(len(knots), -1).astype(np.float64)
                gram += errors @ errors.T / (np.square(target).sum() + 1e-30)
    # Least w'Gw with w summing to one is this problem's answer, rescaled.
    values, vectors = np.linalg.eigh(gram / (np.trace(gram) + 1e-30))
    root = np.sqrt(values.clip(1e-12))[:, None] * vectors.T
    shares = nnls(np.vstack([root, np.ones(len(knots))]), np.append(np.zeros(len(knots)), 1))[0]
    weights = shares @ hats
    return tuple(np.rint(255 * weights / weights.max()).astype(int).tolist())
