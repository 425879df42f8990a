"""Finds the integers that a quantised model was trained with, so that the chip can have them.

They are found from the weights' values. So it does not matter how the file held them, nor how
lowering has moved them, or folded a BatchNorm into them.
"""

import numpy as np
import torch

from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.synapses import Connection

from ..codes import Code
from ..lowering.model import LoweredModel, Population
from ..settings import Settings

MOST = 128
MISFIT = 1e-3
"""The share of a step by which float32 may miss an integer."""
LEAST_EVIDENCE = 8
"""So many weights beside each channel's greatest cannot all fit by chance."""


def integers_in(weight: np.ndarray) -> np.ndarray | None:
    """The least integers that give the weights, with one scale for each output channel."""
    rows = weight.reshape(len(weight), -1)
    # A pool or a resize has weights of one sign, which nobody trained.
    if np.count_nonzero(rows) < len(rows) + LEAST_EVIDENCE or not rows.min() < 0 < rows.max():
        return None
    whole, counts = np.zeros(rows.shape, np.int16), np.arange(1, MOST + 1)

    def fit(steps: np.ndarray) -> np.ndarray:
        return np.abs(steps - steps.round()).max(axis=-1) < MISFIT

    for place in np.flatnonzero(rows.any(axis=1)):
        row = rows[place] / np.abs(rows[place]).max()
        likely = counts[fit(counts[:, None] * row[:16])]
        if not (count := next((each for each in likely if fit(each * row)), 0)):
            return None
        whole[place] = (count * row).round()
    return whole.reshape(weight.shape)


def _can_hold(population: Population, codes: dict[str, Code], settings: Settings) -> bool:
    """The neurons must rescale by channel, and the source must do with one scale for all.

    A few binary spikes are too coarse for that. A shortcut needs the neurons' units for itself,
    and so does the whole gain of a stock neuron.
    """
    code, (first, *others) = codes[population.name], population.connections
    source = codes.get(first.source)
    fine = source.form or source.high > 1 if source else settings.encoding == "direct"
    rescales = code.rule in ("curve", "read-out") and not settings.stock
    return bool(fine and rescales and code.weight_bits and not (others or code.sparsity))


def weights_to_keep(
    lowered: LoweredModel, codes: dict[str, Code], settings: Settings
) -> dict[Connection, torch.Tensor]:
    kept = {}
    for population in lowered.populations if settings.keep_weights else ():
        connection, bits = population.connections[0], codes[population.name].weight_bits or 1
        if _can_hold(population, codes, settings):
            whole, limit = integers_in(connection.weights.weight), 1 << bits - 1
            if whole is not None and np.abs(whole).max() <= limit:
                kept[connection] = torch.from_numpy(whole).float()
    return kept


def count_kept(lowered: LoweredModel, network: Network) -> dict[str, int] | None:
    """The source's integer weights other than 0, and those in channels that have them unchanged."""
    kept = total = 0
    layers = {layer.name: layer for layer in network.layers}
    for population in (each for each in lowered.populations if not each.compares):
        # Stock neurons may take several layers for one population.
        own = layers[population.name].connections if population.name in layers else ()
        for source in population.connections:
            if (whole := integers_in(source.weights.weight)) is None:
                continue
            made = (x.weights.weight for x in own if x.weights.weight.shape == whole.shape)
            same = ((each == whole).all(axis=(1, 2, 3)) for each in made)
            kept += max((int(np.count_nonzero(whole[rows])) for rows in same), default=0)
            total += int(np.count_nonzero(whole))
    return {"kept": kept, "total": total} if total else None
