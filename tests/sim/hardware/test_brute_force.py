"""Random networks on tiny chips, against counts made synapse by synapse."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import reduce
from math import ceil, prod

import numpy as np
import pytest
from scipy import sparse

from neurodeploy_sim.core.neurons import MaxPool
from neurodeploy_sim.hardware import Activity, count_traffic, message_matrix, place
from tests.networks import random_network
from tests.sim.hardware.small_networks import loihi1


def true_synapses(connection, shape):
    """(currents, sources): where one spike arrives, were no weight zero."""
    full = replace(connection.weights, weight=np.ones_like(connection.weights.weight), exponent=0)
    spikes = np.eye(prod(shape), dtype=np.int8).reshape(-1, *shape)
    return replace(connection, weights=full).apply(spikes).reshape(len(spikes), -1).T > 0


def listed_synapses(projection):
    matrices = [(axis.links.toarray() != 0).repeat(axis.repeat, 0) for axis in projection.axes]
    return reduce(np.kron, matrices)


def currents_by_core(network, placed):
    """The currents that each core takes in. A maximum's are those between its windows' corners."""
    layer, owner = placed.layer, placed.core_of_neurons()
    shape = network.current_shape(layer)
    numbers = np.arange(prod(shape)).reshape(shape)
    taps = [numbers]
    if isinstance(layer.neuron, MaxPool):
        taps = list(layer.neuron.window.taps(layer.neuron.window.pad(numbers, -1)))
    for core in np.unique(owner):
        needed = np.concatenate([tap[owner == core] for tap in taps])
        places = np.unravel_index(needed[needed >= 0], shape)
        yield core, numbers[tuple(slice(each.min(), each.max() + 1) for each in places)]


def stored_bytes(weights, bits):
    entries = [min(weights - start, 64) for start in range(0, weights, 64)]
    return sum(8 * ceil((count * bits + 10) / 64) for count in entries)


def memory(chip, projection, shapes, targets, sources, index_bits):
    """For one core's synapses, given as pairs."""
    if not projection.shared:
        return sum(stored_bytes(count, 8) for count in Counter(sources.tolist()).values())
    (c, y, x), (d, v, u) = map(np.unravel_index, (targets, sources), shapes)
    rows, columns = (axis.links.toarray() for axis in projection.axes[1:])
    weights = np.stack([c, d, rows[y, v], columns[x, u]], axis=1)
    if chip.convolution == "kernel":
        return stored_bytes(len(np.unique(weights, axis=0)), 8)
    patterns = set()
    for pixel in set(zip(v, u, strict=True)):
        own = (v == pixel[0]) & (u == pixel[1])
        pattern = np.column_stack([weights[own], y[own] - y[own].min(), x[own] - x[own].min()])
        patterns.add(frozenset(map(tuple, pattern.tolist())))
    return sum(stored_bytes(len(pattern), 8 + index_bits) for pattern in patterns)


@pytest.mark.parametrize("seed", range(24))
def test_every_count_equals_the_brute_force_one(seed):
    rng = np.random.default_rng(seed)
    network = random_network(seed, encoding=("rate", "direct")[seed % 3 == 0], delays=True)
    chip = loihi1(
        cores=8,
        cores_per_tile=2,
        mesh_height=2,
        compartments=int(rng.integers(30, 200)),
        synapse_bytes=int(rng.integers(5000, 9000)),
        input_axons=int(rng.integers(300, 600)),
        output_axons=int(rng.integers(150, 400)),
        places=int(rng.integers(12, 40)),
        convolution=("patterns", "kernel")[seed % 2],
    )
    placement = place(network, chip)
    total = placement.cores
    owners = {name: each.core_of_neurons().ravel() for name, each in placement.layers.items()}
    assert [len(each) for each in owners.values()] == [prod(each.shape) for each in network.layers]
    assert np.concatenate([np.unique(each) for each in owners.values()]).tolist() == [*range(total)]

    spikes = {each.name: rng.integers(4, size=each.shape) for each in network.layers}
    counted, messages = defaultdict(lambda: np.zeros(total, int)), np.zeros((total, total))
    counted["neurons"] += np.bincount(np.concatenate(list(owners.values())))
    currents = {name: dict(currents_by_core(network, p)) for name, p in placement.layers.items()}
    for layer in network.layers:
        for core, held in currents[layer.name].items():
            pools = isinstance(layer.neuron, MaxPool)
            counted["compartments"][core] = held.size * layer.neuron.ports
            counted["compartments"][core] += pools * counted["neurons"][core]
    union = defaultdict(bool)
    for projection in placement.projections:
        synapses, layer = listed_synapses(projection), network[projection.target]
        if projection.connection is not None:
            union[projection.connection] |= synapses
        shapes = network.current_shape(layer), network[projection.source].shape
        most = max(held.size for held in currents[layer.name].values()) * layer.neuron.ports
        for core, held in currents[layer.name].items():
            targets, sources = np.nonzero(synapses[held.ravel()])
            heard = np.unique(sources)
            axons = heard % prod(shapes[1][1:]) if projection.shared else heard
            counted["input_axons"][core] += len(set(axons))
            counted["synapse_bytes"][core] += memory(
                chip,
                projection,
                shapes,
                held.ravel()[targets],
                sources,
                max(ceil(np.log2(most)), 6),
            )
            if projection.source in owners:
                senders = owners[projection.source][heard]
                for sender, _ in set(zip(senders, axons, strict=True)):
                    counted["output_axons"][sender] += 2 if projection.shared else 1
                if projection.connection is not None:
                    np.add.at(messages[:, core], senders, spikes[projection.source].flat[heard])
    for number, (_, connection) in enumerate(network.connections):
        if not network.on_host(connection):
            assert (
                union[number] == true_synapses(connection, network[connection.source].shape)
            ).all()

    for key in ("neurons", "compartments", "input_axons", "synapse_bytes", "output_axons"):
        np.testing.assert_array_equal(placement.by_core(key), counted[key], key)
    assert all(placement.by_core(key).max() <= most for key, most in chip.limits.items())
    activity = Activity(spikes, np.ones(len(network.connections)), network.steps)
    assert (message_matrix(placement, activity) != sparse.csr_array(messages)).nnz == 0
    np.testing.assert_array_equal(count_traffic(placement, activity).sent, messages.sum(axis=1))
