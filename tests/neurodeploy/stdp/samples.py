"""Small networks, and images of bars that lean one way or the other."""

from math import inf

import numpy as np

from neurodeploy.stdp import Coding, Preset, Stage


def small_preset(last_threshold=inf, layers=3, **coding):
    stages = (
        Stage(6, 3, threshold=7, pool=2, winners=3, radius=1, presentations=60, doubling=8),
        Stage(9, 2, threshold=5, pool=3, winners=4, radius=2, presentations=60, doubling=8),
        Stage(5, 3, last_threshold, pool=0, winners=1, radius=0, presentations=60, doubling=8),
    )
    return Preset(stages[:layers], Coding(**{"size": 18, "steps": 6, "radius": 4} | coding))


def bars(count, size=18, seed=0):
    """Pixels as uint8, and labels that alternate between 0 and 1."""
    rng = np.random.default_rng(seed)
    labels, (y, x) = np.arange(count) % 2, np.mgrid[:size, :size] - size / 2
    angles = labels * np.pi / 2 + rng.normal(0.6, 0.1, count)
    across = np.multiply.outer(np.cos(angles), x) + np.multiply.outer(np.sin(angles), y)
    near = np.abs(across - rng.uniform(-3, 3, (count, 1, 1))) < size / 10
    return (180 * near + rng.integers(0, 40, near.shape)).astype(np.uint8), labels
