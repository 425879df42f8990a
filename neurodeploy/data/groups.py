"""Things that must stay together, such as a patient's images or channels that share a scale."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def linked_groups(pairs: ArrayLike, count: int) -> np.ndarray:
    """A group's number for each of `count` things. Each column of `pairs` links two of them."""
    first, second = np.asarray(pairs)
    links = coo_array((np.ones(len(first)), (first, second)), shape=(count, count))
    return connected_components(links, directed=False)[1]
