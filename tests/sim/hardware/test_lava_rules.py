"""Loihi 2's rules, against the tables that Intel's compiler printed and against counts by hand."""

from collections import Counter
from dataclasses import replace
from math import ceil, prod

import numpy as np
import pytest

import neurodeploy as nd
from benchmarks import intel_runs
from neurodeploy_sim.core.neurons import IntegrateAndFire
from neurodeploy_sim.core.synapses import Conv, SumPool
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.hardware import DoesNotFit, load_chip, place
from tests.networks import random_network
from tests.sim.hardware.small_networks import SAME, chain, ones
from tests.sim.hardware.test_brute_force import currents_by_core, listed_synapses

LOIHI2 = load_chip("loihi2")


def words(layers):
    return [layer.most["synapse_bytes"] // 8 for layer in layers]


def test_yolo_kp_takes_intels_cores_in_every_layer():
    assert [each.cores for each in intel_runs.our_layers("YOLO-KP")] == intel_runs.CORES["YOLO-KP"]


@pytest.mark.parametrize("name", ["PilotNet SDNN", "PilotNet LIF"])
def test_pilotnet_takes_intels_cores_but_in_its_widest_dense_layer(data, name):
    if not (data / "lava_dl" / intel_runs.FILES[name]).exists():
        pytest.skip(f"needs {intel_runs.FILES[name]}")
    layers, theirs = intel_runs.our_layers(name), intel_runs.CORES[name]
    ours = [each.cores for each in layers]
    assert sum(ours) == pytest.approx(sum(theirs), rel=0.15)
    assert ours[:-4] + ours[-3:] == theirs[:-4] + theirs[-3:]
    boxes = [(24, 32, 4), (36, 15, 4), (48, 7, 8), (64, 4, 8), (64, 2, 16)]
    assert [each.box for each in layers[-9:-4]] == boxes


def test_weights_take_the_words_in_intels_tables(data):
    pilotnet, mnist = map(intel_runs.our_layers, ("PilotNet SDNN", "MNIST"))
    assert words(pilotnet[:5] + pilotnet[6:]) == [81, 864, 1620, 2592, 2880, 1500, 150, 10]
    assert [each.cores for each in mnist] == intel_runs.CORES["MNIST"]
    assert words(mnist[1:]) == [2688, 256]
    assert mnist[1].most["memory_bytes"] / LOIHI2.memory_bytes == pytest.approx(0.1472)


def test_a_box_takes_room_for_its_full_width():
    placement = place(chain((1, 2, 20), ones(64, 1)), LOIHI2)
    # All 2,560 neurons would fit a core, but not a box that is 32 wide.
    assert placement.by_core("neurons").tolist() == [2048, 512]
    assert placement.by_core("compartments").tolist() == [2048, 2048]


def test_neurons_axons_and_synapses_share_a_cores_memory():
    def placed(reset):
        weights = Conv(np.resize(np.int8([-127, 127]), (64, 128, 3, 3)), SAME)
        network = chain((128, 7, 8), weights, neuron=IntegrateAndFire(1, reset))
        return place(network, LOIHI2).by_core("memory_bytes") // 8

    # 1,152 rows of 9 words, and their axon. Each neuron has a word, and an axon to the host.
    assert placed("zero").tolist() == [1152 * 9 + 1 + 2 * 3584]
    # To subtract, it also has a synapse and both axons.
    assert placed("subtract").tolist() == [1152 * 9 + 1 + 5 * 1792] * 2


def test_an_average_pool_widens_the_kernel_after_it():
    network = chain((4, 8, 8), ones(8, 4, SAME), wiring=(SumPool(Window((2, 2), (2, 2))),))
    assert words(nd.map_cores(network).layers) == [4 * 6 * 6]


@pytest.mark.parametrize(("channels", "axons", "warned"), [(64, 64 * 49, False), (512, 1, True)])
def test_a_pool_too_large_to_spell_out_is_named(channels, axons, warned):
    network = chain((channels, 7, 7), ones(2, channels), wiring=(SumPool(Window((7, 7))),))
    result = nd.map_cores(network)
    assert result.layers[0].most["input_axons"] == axons
    assert any("more inputs than a core holds in: a." in each for each in result.warnings) == warned


def test_a_dense_layer_needs_an_axon_and_a_word_for_each_input():
    with pytest.raises(DoesNotFit, match=r"'a' .* 192,016 memory bytes, and a core has 160,000"):
        place(chain((12_000, 1, 1), ones(2, 12_000)), LOIHI2)


@pytest.mark.parametrize("seed", range(12))
def test_every_count_equals_the_brute_force_one(seed):
    network = random_network(seed, encoding="rate", delays=True)
    chip = replace(LOIHI2, compartments=40 + 10 * seed, memory_bytes=12_000)
    placement = place(network, chip)
    axons, stored = np.zeros((2, placement.cores), int)
    for projection in placement.projections:
        synapses, bits = listed_synapses(projection), projection.weight_bits
        placed, source = placement.layers[projection.target], network[projection.source].shape
        plane = prod(network.current_shape(placed.layer)[1:])
        for core, held in currents_by_core(network, placed):
            targets, sources = np.nonzero(synapses[held.ravel()])
            if projection.shared:
                pairs = set(
                    zip(sources // prod(source[1:]), held.flat[targets] // plane, strict=True)
                )
                rows = [20 + n * bits for n in Counter(channel for channel, _ in pairs).values()]
                axons[core] += bool(rows)
                rows *= projection.taps
            else:
                rows = [8 + n * (12 + bits) for n in Counter(sources.tolist()).values()]
                axons[core] += len(rows)
            stored[core] += sum(8 * ceil(row / 64) for row in rows)
    np.testing.assert_array_equal(placement.by_core("input_axons"), axons)
    np.testing.assert_array_equal(placement.by_core("synapse_bytes"), stored)
    assert placement.by_core("neurons").sum() == sum(prod(each.shape) for each in network.layers)
    assert all(placement.by_core(key).max() <= most for key, most in chip.limits.items())
