"""Fits an activation, channel by channel, with the few straight pieces that a neuron can hold."""

from dataclasses import dataclass

import numpy as np
import torch

from neurodeploy_sim.graph import Function

from .plan import Population
from .rates import activate
from .statistics import LayerStatistics

GRID = 513
MAX_KNOTS = 16


@dataclass(frozen=True, eq=False)
class Pieces:
    """f(z) = level + slope z + the sum of bends max(z - knots, 0). The last axis is the channel."""

    level: np.ndarray
    slope: np.ndarray
    knots: np.ndarray
    bends: np.ndarray


def _evaluate(population: Population, points: np.ndarray) -> np.ndarray:
    return activate(population, [torch.from_numpy(points)[..., None, None]])[..., 0, 0].numpy()


def _exact_knots(population: Population) -> list[np.ndarray] | None:
    match population.activation:
        case None:
            return []
        case Function("relu" | "leaky_relu" | "abs"):
            return [np.zeros(1)]
        case Function("clip", bounds):
            return [bound.ravel() for bound in bounds if np.abs(bound).max() < 1e30]
    return None


def _greedy_points(
    population: Population, found: LayerStatistics, tolerance: np.ndarray
) -> np.ndarray:
    """Add a knot where the fit is worst, until all channels are within their tolerance."""
    low, high = (each[0].double().cpu().numpy() for each in (found.lowest, found.highest))
    margin = 0.25 * (high - low) + 1e-3
    grid = np.linspace(low - margin, high + margin, GRID)
    values = _evaluate(population, grid)
    places, channels = np.arange(GRID)[:, None], np.arange(grid.shape[1])
    chosen = np.zeros(grid.shape, bool)
    chosen[[0, -1]] = True
    for _ in range(MAX_KNOTS):
        left = np.maximum.accumulate(np.where(chosen, places, 0))
        right = np.minimum.accumulate(np.where(chosen, places, GRID)[::-1])[::-1]
        share = (places - left) / np.maximum(right - left, 1)
        chord = values[left, channels] * (1 - share) + values[right, channels] * share
        error = np.where(chosen, -1, np.abs(values - chord))
        if (error <= tolerance).all():
            break
        chosen[error.argmax(axis=0), channels] = True
    return grid.T[chosen.T].reshape(len(channels), -1).T


def fit_pieces(population: Population, found: LayerStatistics, tolerance: np.ndarray) -> Pieces:
    knots = _exact_knots(population)
    if knots is None:
        points = _greedy_points(population, found, tolerance)
    else:
        ends = (knots[0] - 1, knots[-1] + 1) if knots else (np.zeros(1), np.ones(1))
        rows = [np.broadcast_to(row, population.shape[0]) for row in (ends[0], *knots, ends[1])]
        points = np.array(rows, np.float64)
    values = _evaluate(population, points)
    slopes = np.diff(values, axis=0) / np.maximum(np.diff(points, axis=0), 1e-30)
    return Pieces(
        values[0] - slopes[0] * points[0], slopes[0], points[1:-1], np.diff(slopes, axis=0)
    )
