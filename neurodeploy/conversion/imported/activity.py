"""What a floating-point network does on samples: how far neurons swing, and what weights see."""

from dataclasses import dataclass, field
from math import prod

import numpy as np

from neurodeploy.runtime.backends import engine_for
from neurodeploy_sim.core.imported_neurons import as_two_stages, input_gain
from neurodeploy_sim.core.layers import Layer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import drive_batches, request_for, steps_for
from neurodeploy_sim.core.synapses import Connection
from neurodeploy_sim.core.window import Shape

from .samples import Samples, joined

BATCH = 8
MOST_PRODUCTS = 1 << 35
"""After this many of weights and inputs, further samples take long and add little."""
BLOCK = 1024
"""Inputs are compared in blocks of this many, which keeps wide layers quick."""
WINDOWS, EXAMPLES = 2048, 64
LONGEST_MEMORY = 64
"""In steps. Resets, too, make a neuron forget."""


@dataclass
class Activity:
    """`peaks` has the greatest current or potential of each of a layer's channels.

    `moments` has the sums of products of a connection's inputs, smoothed as its neurons' leaks
    smooth them. They come in blocks of (groups, inputs, inputs), and the first input is the
    constant that carries the bias. `examples` has a few steps of each of the network's inputs.
    """

    peaks: dict[str, np.ndarray] = field(default_factory=dict)
    moments: dict[Connection, list[np.ndarray]] = field(default_factory=dict)
    windows: dict[Connection, int] = field(default_factory=dict)
    examples: dict[str, np.ndarray] = field(default_factory=dict)


def observe(network: Network, samples: Samples) -> Activity:
    activity, products, rng = Activity(), 0, np.random.default_rng(0)
    engine = engine_for(network, "cpu")
    order = rng.permutation(len(samples))  # They may be sorted by class.
    for drives in drive_batches(network, joined((samples[at] for at in order), BATCH), BATCH):
        steps = steps_for(network, drives, None)
        trains = engine.run(drives, request_for(network, steps, "spikes")).spikes
        for drive in drives:
            trains[drive.source.name] = train = drive.block(0, steps)
            places = (rng.integers(size, size=EXAMPLES) for size in train.shape[:2])
            activity.examples.setdefault(drive.source.name, train[tuple(places)])
        for layer in network.layers:
            shape = network.current_shape(layer)
            peaks = _peaks(layer, shape, trains, len(drives[0]), steps)
            activity.peaks[layer.name] = np.maximum(peaks, activity.peaks.get(layer.name, 0))
            for each in layer.connections:
                seen = _windows(layer, shape, each, trains[each.source], rng)
                blocks = np.split(seen, range(BLOCK, seen.shape[1], BLOCK), axis=1)
                sums = activity.moments.setdefault(each, [np.zeros(())] * len(blocks))
                sums[:] = [before + x @ x.mT for before, x in zip(sums, blocks, strict=True)]
                activity.windows[each] = activity.windows.get(each, 0) + seen.shape[2]
        products += network.synapses * steps * len(drives[0])
        if products > MOST_PRODUCTS:
            break
    return activity


def _peaks(
    layer: Layer, shape: Shape, trains: dict[str, np.ndarray], samples: int, steps: int
) -> np.ndarray:
    """Engines keep no potentials, so the layer's rule is run again on the spikes that they gave."""
    neuron, peaks = layer.neuron, np.zeros((samples, *layer.shape))
    state = neuron.rest(samples, shape, np.float64)
    for step in range(steps):
        current = layer.bias[0] + sum(
            each.apply(trains[each.source][:, step - each.delay])
            for each in layer.connections
            if step >= each.delay
        )
        neuron.charge(state, [current], step == 0)
        for name in {"current", "potential"} & set(state):
            np.maximum(peaks, np.abs(state[name]), out=peaks)
        neuron.fire(state, step + 1)
    return peaks.max(axis=(0, 2, 3)) / (input_gain(neuron) if layer.spiking else 1)


def _windows(
    layer: Layer, shape: Shape, connection: Connection, train: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Some of what the kernel sees, as (groups, 1 + inputs of a group, windows)."""
    stages, conv = as_two_stages(layer.neuron), connection.weights
    smooth, constant = train.astype(np.float32, order="C"), np.ones(train.shape[1])
    for loss in stages.losses if stages else (np.zeros(1),):
        kept = 1 - max(float(loss.mean()), 1 / LONGEST_MEMORY)
        for step in range(1, train.shape[1] if kept else 0):
            smooth[:, step] += kept * smooth[:, step - 1]
            constant[step] += kept * constant[step - 1]
    frames = prod(train.shape[:2])
    chosen = rng.permutation(frames)[: max(WINDOWS // prod(shape[1:]), EXAMPLES)]
    x = smooth.reshape(frames, *train.shape[2:])[chosen]
    for stage in connection.wiring:
        x = stage.apply(x)
    places = len(x), *shape[1:]
    frame, row, column = np.unravel_index(rng.permutation(prod(places))[:WINDOWS], places)
    taps = [tap[frame, :, row, column] for tap in conv.window.taps(conv.window.pad(x))]
    seen = np.stack(taps, axis=2).reshape(len(frame), conv.groups, -1).transpose(1, 2, 0)
    ones = np.broadcast_to(constant[chosen[frame] % len(constant)], seen[:, :1].shape)
    return np.concatenate([ones, seen], axis=1)
