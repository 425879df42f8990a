"""What Intel's compiler and a Loihi 2 printed in lava-dl's notebooks, beside our estimates.

The figures are from tutorials/lava/lib/dl/netx in lava-nc/lava-dl, at commit d825ac5.
"""

from dataclasses import replace

import numpy as np

import neurodeploy as nd
from neurodeploy.results.tables import Column, Table, quantity
from neurodeploy_sim.core.graph import Graph
from neurodeploy_sim.core.layers import Input, Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.neurons import IntegrateAndFire
from neurodeploy_sim.core.synapses import Connection, Conv
from neurodeploy_sim.core.window import Window
from neurodeploy_sim.hardware import load_chip

from .models import DATA

FILES = {
    "PilotNet SDNN": "pilotnet_full.net",
    "PilotNet LIF": "pilotnet_lif.net",  # The tutorial's pilotnet_snn/network.net.
    "MNIST": "mnist/trained_mnist_network.net",
    "Oxford": "oxford/network.net",
}
CORES = {
    "PilotNet SDNN": [25, 13, 3, 3, 2, 12, 1, 1, 1],  # The host runs its input layer.
    "YOLO-KP": [224, 112, 56, 28, 56, 16, 32, 14, 32, 4],
    "MNIST": [3, 1, 1],
    "Oxford": [3, 2],
    "PilotNet LIF": [13, 25, 13, 3, 3, 2, 12, 1, 1, 1],  # No rule was taken from this one.
}
YOLO_KP = [(16, 3, 2), (32, 3, 2), (64, 3, 2), (128, 3, 2), (256, 3, 1), (256, 3, 2), (512, 3, 1)]
YOLO_KP += [(256, 1, 1), (512, 3, 1), (48, 1, 1)]
"""Each convolution's channels, kernel and stride."""

STEPS, FRAMES_A_SECOND, DYNAMIC_WATTS, STATIC_WATTS = 16, 408.91, 0.447156, 0.232078
BUSIEST_CORES = [0, 131_000, 151_000, 52_500, 51_000]
"""Synaptic events a step in each convolution of PilotNet LIF, read off the notebook's plot."""


def yolo_kp():
    """Its shapes at 448 x 448, with weights of 8 bits."""
    parts = [Input("input", (3, 448, 448), (3, 448, 448), limit=1)]
    for number, (channels, kernel, stride) in enumerate(YOLO_KP):
        source, window = parts[-1], Window((kernel,) * 2, (stride,) * 2, (kernel // 2,) * 4)
        weight = np.resize(np.int8([-127, 127]), (channels, source.shape[0], kernel, kernel))
        connection = Connection(source.name, Conv(weight, window))
        bias, scale = np.zeros((1, channels, 1, 1), np.int32), np.ones((channels, 1, 1), np.float32)
        shape, neuron = connection.output_shape(source.shape), IntegrateAndFire(1, "zero")
        parts.append(Layer(f"layer{number}", shape, neuron, (connection,), bias, scale))
    tail = Graph({parts[-1].name: shape}, (), (parts[-1].name,))
    return Network(tuple(parts[:1]), tuple(parts[1:]), tail, 1, 1)


def network(name):
    return nd.load(DATA / "lava_dl" / FILES[name]) if name in FILES else yolo_kp()


def has_pilotnet_lif():
    return (DATA / "lava_dl" / FILES["PilotNet LIF"]).exists()


def our_layers(name):
    """Those that Intel's table has."""
    return nd.map_cores(network(name)).layers[-len(CORES[name]) :]


def pilotnet_run(fitted=True):
    """The frame is blank: the notebook sets `bias`, and the neuron reads `bias_mant`.

    Its plot bears that out, with no synaptic event in the first convolution.
    """
    chip = load_chip("loihi2")
    if not fitted:
        chip = replace(chip, costs=replace(chip.costs, time_scale=1, energy_scale=1))
    blank = np.zeros((1, 3, 66, 200), np.float32)
    return nd.map_cores(network("PilotNet LIF"), blank, chip, steps=STEPS)


def busiest_cores(run):
    return [events.max() / STEPS for events in run.traffic.events.values()][: len(BUSIEST_CORES)]


def cores_table():
    rows = []
    for name, theirs in CORES.items():
        if name == "PilotNet LIF" and not has_pilotnet_lif():
            continue
        ours = [layer.cores for layer in our_layers(name)]
        by_layer = (", ".join(map(str, each)) for each in (theirs, ours))
        rows.append((name, sum(theirs), sum(ours), sum(ours) / sum(theirs) - 1, *by_layer))
    columns = [Column("Network"), Column("Intel", ","), Column("Ours", ",")]
    columns += [Column("Difference", "+.1%"), Column("Intel, by layer"), Column("Ours, by layer")]
    return Table("Cores of Loihi 2", columns, rows)


def run_table():
    plain, fitted = pilotnet_run(fitted=False), pilotnet_run()
    measured = {
        ("Time", "seconds", "s"): 1,
        ("Dynamic energy", "dynamic", "J"): DYNAMIC_WATTS,
        ("Static energy", "static", "J"): STATIC_WATTS,
        ("Energy", "joules", "J"): DYNAMIC_WATTS + STATIC_WATTS,
    }
    rows = []
    for (title, key, unit), a_second in measured.items():
        theirs = a_second / FRAMES_A_SECOND
        ours = (getattr(each.estimate.stream, key) for each in (plain, fitted))
        shown = (f"{quantity(each, unit)} ({each / theirs - 1:+.1%})" for each in ours)
        rows.append((title, quantity(theirs, unit), *shown))
    columns = [Column(title) for title in ("A frame", "Measured", "At Loihi 1's costs", "Fitted")]
    events = [round(each) for each in busiest_cores(fitted)]
    note = f"Events a step on each convolution's busiest core: {events}, against {BUSIEST_CORES}."
    return Table("PilotNet LIF in a stream", columns, rows, [note])
