from dataclasses import replace

import numpy as np
import pytest

import neurodeploy as nd
from benchmarks import intel_runs
from neurodeploy_sim.hardware.chip import Costs
from tests.neurodeploy.analysis.test_energy import IMAGE, tiny_network
from tests.sim.hardware.small_networks import chain, loihi1, ones

PLAIN = Costs("a sketch", static_watts=0.5, time_scale=1, energy_scale=1)
HIDDEN, READING = 9 * 9.7 + 3 * (30 + 5.1), 3 * 16 + 22 / 4 * 3.1
"""Nanoseconds of a step in which each layer is at work."""


def estimate(network, costs=PLAIN, **changes):
    return nd.map_cores(network, IMAGE, loihi1(costs=costs, **changes)).estimate


def test_static_energy_is_the_time_on_every_chip_in_use():
    found = estimate(tiny_network(), cores=1)
    assert (found.chips, found.static_watts, found.lone.steps, found.stream.steps) == (2, 1, 5, 4)
    assert found.lone.static * 1e9 == pytest.approx(4 * HIDDEN + READING + 5 * 600)
    assert found.stream.static * 1e9 == pytest.approx(4 * (HIDDEN + 600))
    assert found.lone.joules == found.lone.dynamic + found.lone.static


def test_dynamic_energy_is_that_of_loihis_events_without_the_host():
    events = nd.energy(tiny_network(), IMAGE, cost_models="loihi").estimates["loihi"]
    found = estimate(tiny_network())
    assert found.lone.dynamic * 1e12 == pytest.approx((events.snn - events.host) * 1e12)
    # In a stream, none of the 13 neurons waits a step.
    assert (found.lone.dynamic - found.stream.dynamic) * 1e12 == pytest.approx(13 * 51.2)
    scaled = estimate(tiny_network(), replace(PLAIN, time_scale=2, energy_scale=3)).lone
    ratios = scaled.static / found.lone.static, scaled.dynamic / found.lone.dynamic
    assert ratios == pytest.approx((2, 3))


def test_a_phased_layer_takes_no_sample_while_it_fires():
    found = estimate(replace(tiny_network(), schedule="phased"))
    assert (found.lone.steps, found.stream.steps) == (9, 8)
    assert found.stream.seconds * 1e9 == pytest.approx(4 * 9 * 9.7 + 4 * HIDDEN + 8 * 600)


def test_results_show_it_and_say_that_it_is_fitted():
    cores, timed = nd.map_cores(tiny_network(), IMAGE), nd.latency(tiny_network(), IMAGE, seconds=0)
    assert cores.to_dict()["estimate"] == timed.to_dict()["loihi2"]
    assert cores.estimate.stream.static == 0.232 * cores.estimate.stream.seconds > 0
    assert all("fitted to one run" in each.render("markdown") for each in (cores, timed))


def test_there_is_none_without_data_costs_or_room():
    assert nd.map_cores(tiny_network()).estimate is None
    assert nd.map_cores(tiny_network(), IMAGE, "loihi1").estimate is None
    wide = chain((20_000, 1, 1), ones(2, 20_000))
    timed = nd.latency(wide, np.ones((1, 20_000, 1, 1)), seconds=0)
    assert timed.loihi2 is None and "does not fit Loihi 2" in timed.render("markdown")


def test_intels_run_has_our_events_and_the_fit_still_holds(data):
    if not (data / "lava_dl" / intel_runs.FILES["PilotNet LIF"]).exists():
        pytest.skip("needs PilotNet LIF")
    run = intel_runs.pilotnet_run()
    assert intel_runs.busiest_cores(run) == pytest.approx(intel_runs.BUSIEST_CORES, rel=0.01)
    frame = run.estimate.stream
    found = 1 / frame.seconds, frame.dynamic / frame.seconds
    assert found == pytest.approx((intel_runs.FRAMES_A_SECOND, intel_runs.DYNAMIC_WATTS), rel=0.01)
