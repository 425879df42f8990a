"""Our estimates of energy and time on Loihi 1, against SANA-FE simulating the same placement.

    pip install --no-deps sanafe==2.2.13
    python -m benchmarks.loihi_estimates [--quick]

SANA-FE is under the GPL. It is a peer here, and NeuroDeploy does not depend on it.
"""

import argparse
from collections import Counter
from contextlib import redirect_stdout
from io import StringIO
from math import prod

import numpy as np
import sanafe
import torch
from sklearn.datasets import load_digits
from torch import nn

import neurodeploy as nd
from neurodeploy.cost.snn_counts import synapse_event
from neurodeploy.results.tables import Column, Table

NEVER = 1e12
SYNAPSES = {"accumulate": "loihi_conv_synapse", "dense_accumulate": "loihi_dense_synapse"}
SHARES = {
    "Synapses": ("synapse", ("accumulate", "dense_accumulate")),
    "Neurons": ("soma", ("neuron_update", "neuron_wait", "spike")),
    "Messages and hops": ("network", ("message", "hop_across", "hop_down")),
}


def small_cnn(epochs):
    """Trained on scikit-learn's digits at twice their size, so that layers span several cores."""
    digits = load_digits()
    images = torch.tensor(
        np.kron(digits.images[:, None] / 16, np.ones((2, 2))), dtype=torch.float32
    )
    labels = torch.tensor(digits.target)
    torch.manual_seed(0)
    model = nn.Sequential()
    for inputs, outputs, stride in ((1, 16, 1), (16, 32, 2), (32, 64, 2)):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1)
        model.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU()])
    model.extend([nn.AvgPool2d(2), nn.Flatten(), nn.Linear(256, 10)])
    adam = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.cat([torch.randperm(1500) for _ in range(epochs)]).split(50):
        nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        adam.step()
        adam.zero_grad()
    return nd.convert(model.eval(), images[:500], method="quick"), images[1500:].numpy()


def synapses(connection, shape):
    """Sources, targets and weights, found by sending one spike from each neuron."""
    for first in range(0, prod(shape), 256):
        spikes = np.eye(min(256, prod(shape) - first), prod(shape), first, np.int8)
        currents = connection.apply(spikes.reshape(-1, *shape)).reshape(len(spikes), -1)
        sources, targets = np.nonzero(currents)
        yield sources + first, targets, currents[sources, targets]


def describe(placement, architecture):
    """The network in SANA-FE, synapse by synapse, with every neuron on the core that we chose."""
    network, twin, groups = placement.network, sanafe.Network(), {}
    cores = [core for tile in architecture.tiles for core in tile.cores]
    for name, placed in placement.layers.items():
        (connection,) = placed.layer.connections
        kind = SYNAPSES.get(synapse_event(network, connection), "")
        resting = {"threshold": NEVER, "reset_mode": "soft", "leak_decay": 1.0, "input_decay": 0.0}
        groups[name] = group = twin.create_neuron_group(
            name, prod(placed.layer.shape), resting, kind, soma_hw_name="loihi_lif"
        )
        for neuron, core in zip(group, placed.core_of_neurons().flat, strict=True):
            neuron.map_to_core(cores[core])
        if not network.on_host(connection):
            for sources, targets, weights in synapses(connection, network[connection.source].shape):
                pairs = list(zip(sources.tolist(), targets.tolist(), strict=True))
                values = {"weight": weights.astype(float).tolist()}
                groups[connection.source].connect_neurons_sparse(group, values, pairs)
    return twin


def settings(network, image):
    """By step: a layer's bias acts only in its own window, and holds the host's first layer."""
    source = network.inputs[0]
    starts = {name: span.start for name, (span, _) in network.windows(network.steps).items()}
    quantised = np.rint(image[None] / np.float32(source.scale))
    for layer in network.layers:
        (connection,) = layer.connections
        drive = connection.apply(quantised)[0] if network.on_host(connection) else 0
        bias = np.zeros(layer.shape) + layer.bias[0] + drive
        initial = getattr(layer.neuron, "initial", 0)
        threshold, start = float(getattr(layer.neuron, "threshold", NEVER)), starts[layer.name]
        yield start, layer.name, bias + initial, threshold
        yield start + 1, layer.name, bias, threshold
        yield start + network.steps, layer.name, 0 * bias, NEVER


def simulate(chip, network, image, timing):
    chip.reset()
    changes, groups, totals = list(settings(network, image)), chip.mapped_neuron_groups, Counter()
    for step in range(network.latency_steps + 1):
        for _, name, biases, threshold in (each for each in changes if each[0] == step):
            for neuron, bias in zip(groups[name], biases.ravel().tolist(), strict=True):
                neuron.set_attributes({"bias": bias, "threshold": threshold})
        if step < network.latency_steps:
            with redirect_stdout(StringIO()):  # It prints its progress.
                result = chip.sim(1, timing_model=timing, processing_threads=1)
            totals.update(result["energy"], seconds=result["sim_time"], events=result["spikes"])
            totals.update(fired=result["neurons_fired"])
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    network, unseen = small_cnn(1 if quick else 5)
    images = unseen[: 2 if quick else 16]
    placement, architecture = nd.map_cores(network, chip="loihi1").placement, sanafe.load_loihi()
    chip = sanafe.SpikingChip(architecture)
    chip.load(describe(placement, architecture))
    means = {}
    for timing in ("simple", "detailed"):
        runs = [simulate(chip, network, image, timing) for image in images]
        means[timing] = {key: np.mean([run[key] for run in runs]) for key in runs[0]}
    theirs, ours = means["detailed"], nd.energy(network, images, cost_models="loihi")
    estimate = ours.estimates["loihi"]

    def show(title, style, rows):
        columns = [Column(""), Column("NeuroDeploy", style), Column("SANA-FE", style)]
        rows = [(*row, row[1] / row[2] - 1) for row in rows]
        table = Table(title, [*columns, Column("Difference", "+.1%")], rows)
        print(table.render("markdown"), end="\n\n")

    def joules(events):
        counts = {each: sum(part.count(each) for part in ours.parts) for each in events}
        return estimate.cost_model.joules(counts)

    print(f"{network!r}\n{placement.summary}. Means of {len(images)} unseen images.\n")
    counts = [("Spikes", ours.spikes, theirs["fired"])]
    show("Counts", ",.1f", [*counts, ("Synaptic events", ours.accumulates, theirs["events"])])
    shares = [(title, joules(events), theirs[key]) for title, (key, events) in SHARES.items()]
    total = ("Total", estimate.snn - estimate.host, theirs["total"])
    show("Energy on the chip", "J", [*shares, total])
    seconds = nd.latency(network, images, seconds=0).timings[-1].median
    times = [(f"Its {timing} timing", seconds, each["seconds"]) for timing, each in means.items()]
    show("Time to the answer", "s", times)


if __name__ == "__main__":
    main()
