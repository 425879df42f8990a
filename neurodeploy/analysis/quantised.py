"""Each layer's error against another spiking network: the one that was quantised.

The two differ only in their numbers' formats. There is no gradient to say what a layer's error
costs at the output, so its cost is its share of all layers' own squared errors.
"""

from collections.abc import Sequence

import numpy as np

from neurodeploy.conversion.imported.advice import own_errors, remedy
from neurodeploy.conversion.imported.choice import next_finer
from neurodeploy.results.totals import Totals, add_up
from neurodeploy.runtime.backends import simulate
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch

from .attribution import CAUSES, Densities
from .errors import Errors, Finding, LayerErrors
from .parity import Parity

PLOTTED_SAMPLES = 16


def _densities(source: Network, network: Network, samples: Sequence[Batch]) -> Totals:
    densities, layers = Densities(), {layer.name: layer for layer in source.layers}

    def count(sample: Batch) -> Totals:
        theirs, ours = (simulate(each, sample, "cpu", record=True) for each in (source, network))
        return {
            x.name: densities.count(
                x.name,
                layers[x.name].values(theirs.spike_counts[x.name], theirs.steps[0]),
                x.values(ours.spike_counts[x.name], ours.steps[0]),
            )
            for x in network.layers
            if x.spiking and x.name in theirs.spike_counts and layers[x.name].shape == x.shape
        }

    return add_up(map(count, samples[:PLOTTED_SAMPLES]))


def quantising_errors(
    source: Network, network: Network, samples: Sequence[Batch], parity: Parity
) -> tuple[Errors, dict[str, np.ndarray]]:
    """As `split_errors` gives them."""
    densities = _densities(source, network, samples)
    own = own_errors(network, {each.name: each.error or 0 for each in parity.layers})
    total, none = sum(error**2 for error in own.values()), dict.fromkeys(CAUSES, 0.0)
    layers = [
        LayerErrors(
            *(x.name, x.neurons, x.firing_rate, x.silent, None, None, x.correlation, x.error),
            own_error=own[x.name],
            parts={**dict.fromkeys(CAUSES), "weights": own[x.name]},
            costs=none | {"weights": own[x.name] ** 2 / (total or 1)},
        )
        for x in parity.layers
        if x.name in densities
    ]
    finding = None
    if total:
        worst = max(layers, key=lambda each: each.cost)
        scaling = network.metadata.get("conversion", {}).get("scaling")
        layer = next(each for each in source.layers if each.name == worst.name)
        advice = remedy(source, layer, next_finer(scaling) if scaling else None)
        finding = Finding(worst.name, worst.cost, "weights", "scaling", advice, None)
    costs = none | {"weights": float(total > 0)}
    return Errors(parity.samples, layers, costs, finding), densities
