"""Fits an activation, channel by channel, with the few straight pieces that a neuron can hold."""

from dataclasses import dataclass

import numpy as np
import torch

from neurodeploy_sim.core.graph import Function

from ..calibration.statistics import Extent, LayerStatistics
from ..lowering.model import Population
from ..lowering.rates import activate

GRID = 513
MAX_KNOTS = 16
FLAT_BEYOND = {"sigmoid": 10.0, "tanh": 5.0}


@dataclass(frozen=True, eq=False)
class Pieces:
    """f(z) = level + slope z + the sum of bends max(z - knots, 0). The last axis is the channel."""

    level: np.ndarray
    slope: np.ndarray
    knots: np.ndarray
    bends: np.ndarray

    @property
    def slopes(self) -> np.ndarray:
        """Each piece's own."""
        return np.cumsum([self.slope, *self.bends], axis=0)

    @property
    def levels(self) -> np.ndarray:
        """Where each piece's line meets z = 0."""
        return np.cumsum([self.level, *(-self.bends * self.knots)], axis=0)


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


def _greedy_points(population: Population, found: Extent, tolerance: np.ndarray) -> np.ndarray:
    """Add a knot where the fit is worst, until all channels are within their tolerance."""
    low, high = (each.double().cpu().numpy() for each in (found.lowest, found.highest))
    margin = 0.25 * (high - low) + 1e-3 * (high == low)
    grid = np.linspace(low - margin, high + margin, GRID)
    if flat := FLAT_BEYOND.get(getattr(population.activation, "name", "")):
        # Its current may reach far beyond the bend, and a gate must then be fully open or shut.
        zero = 0 if population.origin is None else -population.origin.ravel()
        start = np.minimum(grid[0].clip(zero - flat), zero + flat - 1)
        stop = np.maximum(grid[-1].clip(max=zero + flat), start + (grid[-1] - grid[0]).clip(max=1))
        grid = np.linspace(start, stop, GRID)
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
    points = grid.T[chosen.T].reshape(len(channels), -1).T
    if flat:
        far = 1e3 * (high - low + flat)
        return np.vstack([points[0] - far, points, points[-1] + far])
    return points


def _lift(population: Population, points: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Chords all lie on one side of a bend, and a state would add that up. This centres them."""
    gaps = _evaluate(population, (points[1:] + points[:-1]) / 2) - (values[1:] + values[:-1]) / 2
    lesser = np.where(np.abs(gaps[1:]) < np.abs(gaps[:-1]), gaps[1:], gaps[:-1])
    return 2 / 3 * lesser * (gaps[1:] * gaps[:-1] > 0)


def fit_pieces(population: Population, found: LayerStatistics, tolerance: np.ndarray) -> Pieces:
    knots, current = _exact_knots(population), found.currents[0]
    if knots is None:
        points = _greedy_points(population, current, tolerance)
    else:
        # A knot far beyond the current would need large terms that cancel.
        reach = 8 * current.peak.maximum(found.size).double().cpu().numpy()
        origin = 0 if population.origin is None else population.origin.ravel()
        inner = [np.clip(knot - origin, -reach, reach) for knot in knots]
        first, last = (inner[0], inner[-1]) if inner else (0, 0)
        points = np.array([first - reach, *inner, last + reach])
    values = _evaluate(population, points)
    if getattr(population.activation, "name", "") in FLAT_BEYOND:
        values[1:-1] += _lift(population, points, values)
    slopes = np.diff(values, axis=0) / np.maximum(np.diff(points, axis=0), 1e-30)
    return Pieces(
        values[0] - slopes[0] * points[0], slopes[0], points[1:-1], np.diff(slopes, axis=0)
    )
