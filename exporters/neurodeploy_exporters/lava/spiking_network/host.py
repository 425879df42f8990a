"""The host's part: quantising the input, the first layer, and the read-out."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from .core import (
    STATE_LIMIT,
    Connection,
    Drive,
    Layer,
    Network,
    RangeError,
    State,
    change_of,
    decode,
    take_in,
)
from .limits import GRADED_BITS
from .plan import Plan, Sender

Feed = Callable[[int], dict[Sender, np.ndarray]]


def as_frames(network: Network, clip: Sequence[Drive]) -> list[Drive]:
    """One clip with a row for each frame. After the first, a sigma-delta input sends changes."""
    length, frames = max(drive.values.shape[1] for drive in clip), []
    for drive in clip:
        rows = np.broadcast_to(drive.values[0], (length, *drive.source.shape))[:, None].copy()
        frames.append(Drive(drive.source, rows, timed=False))
        sent = rows[:1].copy()
        for number in range(1, length) if network.remembers else ():
            rows[number] = change_of(frames[-1][number : number + 1], sent).values[0]
            sent += rows[number]
    return frames


def feeder(plan: Plan, sample: Sequence[Drive], earlier: Sequence[Sequence[Drive]] = ()) -> Feed:
    """What the network's inputs get in each step of one sample, in Lava's layout.

    In a framed network, `earlier` has the frames before this one, the latest first.
    """
    drives = {drive.source.name: drive for drive in sample}
    spiking = [name for name in drives if any(link.sender == name for link in plan.links)]
    computed: dict[Connection, np.ndarray] = {}

    def current(connection: Connection, step: int) -> np.ndarray:
        drive = drives[connection.source]
        if plan.network.is_framed:
            if step or connection.delay > len(earlier):
                return np.zeros(connection.output_shape(drive.source.shape), np.int64)
            frame = (sample, *earlier)[connection.delay]
            return connection.apply(frame[list(drives).index(connection.source)].values[0])[0]
        step -= connection.delay
        if not (drive.still and connection in computed):
            computed[connection] = connection.apply(drive.block(max(step, 0), max(step, 0) + 1)[0])
        return computed[connection][0] * (step >= 0)

    def feed(step: int) -> dict[Sender, np.ndarray]:
        values: dict[Sender, np.ndarray] = {}
        for name in spiking:
            values[name] = drives[name].block(step, step + 1)[0, 0]
        for sender, connections in plan.host_connections.items():
            values[sender] = np.sum([current(each, step) for each in connections], axis=0)
            if np.abs(values[sender]).max() >= STATE_LIMIT:
                raise RangeError(sender[0])
        return {sender: each.T.astype(np.int32) for sender, each in values.items()}

    return feed


def emitted(plan: Plan, layer: Layer, received: np.ndarray) -> np.ndarray:
    """One step of a layer's output port as (channels, height, width), with a read-out's bias."""
    values = received.reshape(layer.shape[::-1]).T
    if layer.name in plan.read:  # A chip hands over 24 bits, with no sign above them.
        values = values.astype(np.int32) << 32 - GRADED_BITS >> 32 - GRADED_BITS
    if layer.spiking or layer.is_framed:
        return values
    return _in_range(plan, layer, values.astype(np.int64) + layer.bias[0])


def add_up(plan: Plan, layer: Layer, currents: np.ndarray, state: State) -> np.ndarray:
    """A framed read-out's total, from what it `emitted` in each of its steps."""
    neuron: Any = layer.neuron
    total = reduce(take_in, currents.astype(np.int64))
    state.setdefault("potential", np.zeros_like(total))
    return _in_range(plan, layer, neuron.potentials(state, [total], layer.bias)[0])


def _in_range(plan: Plan, layer: Layer, values: np.ndarray) -> np.ndarray:
    if np.abs(values).max() >= plan.network.state_limit:
        raise RangeError(layer.name)
    return values


def model_output(plan: Plan, trains: dict[str, np.ndarray]) -> Any:
    """The source model's outputs, from trains of shape (samples, steps, ...)."""
    weights = plan.network.readout_weights(plan.steps)
    names = plan.network.tail.inputs
    weighted = {name: np.tensordot(weights, trains[name], (0, 1)) for name in names}
    return decode(plan.network, weighted, weights)
