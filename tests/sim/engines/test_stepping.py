"""An engine that is advanced in pieces gives what one whole run does."""

from dataclasses import replace

import numpy as np
import pytest

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.simulation import request_for
from neurodeploy_sim.engines.cpu import CpuEngine
from neurodeploy_sim.engines.reference import ReferenceEngine
from tests.networks import random_inputs, random_network


@pytest.mark.parametrize("engine", [ReferenceEngine, CpuEngine])
@pytest.mark.parametrize("seed", range(8))
def test_pieces_add_up_even_if_samples_drop_out(engine, seed):
    encoding = ("direct", "rate")[seed % 2]
    network = random_network(seed, delays=seed > 2, encoding=encoding)
    drives = [encode(network.inputs[0], random_inputs(network, 4))]
    request = request_for(network, network.steps, "spikes")
    whole = ReferenceEngine(network).run(drives, request)

    running, kept = engine(network).start(drives, request), np.array([1, 3])
    first = running.advance(1 + seed)
    early = ReferenceEngine(network).run(
        drives, replace(request, readout=request.readout[: 1 + seed])
    )
    np.testing.assert_array_equal(first.events, early.events)
    running.keep(kept)
    second, last = running.advance(2), running.advance(network.steps - 3 - seed)
    for name, train in whole.spikes.items():
        pieces = first.spikes[name][kept], second.spikes[name], last.spikes[name]
        np.testing.assert_array_equal(np.concatenate(pieces, axis=1), train[kept])
    np.testing.assert_array_equal(last.weighted["readout"], whole.weighted["readout"][kept])
    np.testing.assert_array_equal(last.events, whole.events[kept])
    np.testing.assert_array_equal(last.fired, whole.fired[kept])
