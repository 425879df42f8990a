"""A few layers' spikes, for the report's raster plots."""

from dataclasses import replace

import numpy as np

from neurodeploy.runtime.backends import engine_for
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.samples import Batch
from neurodeploy_sim.core.simulation import drives_for, request_for

RASTER_LAYERS, RASTER_NEURONS, RASTER_STEPS = 6, 60, 256


def pick_rasters(
    network: Network, sample: Batch, steps: int, wanted: str | None
) -> dict[str, np.ndarray]:
    """Some active neurons' spikes as (neurons, steps), in `wanted` and layers of every depth."""
    names = [layer.name for layer in network.layers if layer.spiking]
    places = np.linspace(0, len(names) - 1, min(RASTER_LAYERS, len(names))).round().astype(int)
    if wanted in names:
        places[np.abs(places - names.index(wanted)).argmin()] = names.index(wanted)
    chosen, steps = [names[place] for place in places], min(steps, RASTER_STEPS)
    request = replace(request_for(network, steps), spikes=frozenset(chosen))
    trains = engine_for(network, "cpu").run(drives_for(network, sample), request).spikes
    found = {}
    for name in chosen:
        train = trains[name][0]
        active = np.flatnonzero(train.any(axis=0))
        picked = np.random.default_rng(0).choice(active, min(len(active), RASTER_NEURONS), False)
        shown = train[:, *np.unravel_index(picked, train.shape[1:])].T
        found[name] = shown[np.argsort(shown.sum(axis=1), kind="stable")]
    return found
