"""A spiking network as a NetX file for lava-dl. docs/targets.md describes it."""

from io import BytesIO
from typing import Any

import h5py
import numpy as np

from neurodeploy_sim.core.encoding import encode
from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.frame_player import FramePlayer
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.core.simulation import decode, input_batches, join_runs, steps_for

from ..lava.spiking_network.limits import CONV_BITS
from ..outputs import first_samples, new_output, record, recorder
from . import sdnn
from .layers import describe_layers

__all__ = ["export", "feed", "output"]

RECORDED_FRAMES = 16


def export(network: Network, path: PathLike, inputs: Any = None, overwrite: bool = False) -> None:
    """Write the file. With `inputs`, it also holds the first few samples' feed and outputs."""
    layers = describe_layers(network)
    source = network.inputs[0]
    host: dict[str, Any] = {
        "reset_interval": network.steps,
        "reset_offset": int(not source.on_host),
        "input_message_bits": 0 if source.on_host or source.spike_range == (0, 1) else 8,
        "delay": _delay(network),
        "read_current": not network.layers[-1].spiking,
    }
    if network.remembers:
        host |= {"input_message_bits": CONV_BITS, "read_current": False}
    with new_output(path, overwrite) as fresh:
        if inputs is not None and network.remembers:
            clip = sdnn.first_clip(network, inputs)[:, :RECORDED_FRAMES]
            player = FramePlayer(network, recorder(network))
            host["feed"] = feed(network, clip)
            host["output"] = join_runs(player.step((x,)) for x in clip.swapaxes(0, 1)).outputs[0]
        elif inputs is not None:
            batch = first_samples(network, inputs)
            host["feed"] = feed(network, batch)
            host["reset_interval"] = host["feed"].shape[-1] // len(batch[0])
            host["output"] = record(network, batch).outputs[0]
        content = BytesIO()  # HDF5 does not recover from a write that fails on a full disk.
        with h5py.File(content, "w") as file:
            _store(file, {"layer": dict(enumerate(layers)), "neurodeploy": host})
        fresh.write_bytes(content.getbuffer())


def _delay(network: Network) -> int:
    """The steps that input takes to reach the last layer."""
    return len(network.layers) - (network.inputs[0].on_host and not network.remembers)


def _store(group: h5py.Group, values: dict[Any, Any]) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _store(group.create_group(str(key)), value)
        else:
            group.create_dataset(
                key, data=value, compression="gzip" if np.ndim(value) > 1 else None
            )


def feed(network: Network, inputs: Any) -> np.ndarray:
    """What to send into the exported network: Lava's shape, then all samples' steps in a row.

    For direct input that is the first layer's current, bias included. Otherwise it is spikes. A
    sigma-delta network gets the changes of one clip, a frame in each step.
    """
    if network.remembers:
        joined = sdnn.changes(network, sdnn.first_clip(network, inputs)).astype(np.int32)
    else:
        joined = _trains(network, inputs)
    # What a dense layer reads first has no flatten before it.
    is_flat = len(describe_layers(network)[0]["shape"]) == 1
    return joined.reshape(len(joined), -1).T if is_flat else joined.T


def _trains(network: Network, inputs: Any) -> np.ndarray:
    source, first = network.inputs[0], network.layers[0]
    trains = []
    for (samples,) in input_batches(network, inputs, 1):
        drive = encode(source, samples)
        train = drive.block(0, steps_for(network, [drive], None))[0]
        if source.on_host:
            train = sum(each.apply(train) for each in first.connections) + first.bias[0]
        trains.append(train.astype(np.int32))
    return np.concatenate(trains)


def output(network: Network, received: np.ndarray, steps: int | None = None) -> Any:
    """The source model's output, from a recording that starts with the first step of `feed`.

    `received` is what the last layer's synapse sent if it is a read-out, and else its spikes.
    Give `steps` if the inputs had a time axis. A sigma-delta network gives a row for each frame.
    """
    last, steps = network.layers[-1], steps or network.steps
    delay = _delay(network)
    flat = received.shape[:-1] == last.shape[:1] and last.shape[1:] == (1, 1)
    if not (flat or received.shape[:-1] == last.shape[::-1]) or received.shape[-1] < delay + steps:
        raise NeuroDeployError(
            f"The recording has shape {received.shape}. It needs the last layer's shape in Lava, "
            f"{last.shape[::-1]}, and then at least {delay + steps} steps."
        )
    samples = (received.shape[-1] - delay) // steps
    trains = received.T[delay : delay + samples * steps].reshape(samples, steps, *last.shape)
    bias = sdnn.own_bias(network, last) if network.remembers else last.bias
    trains = trains.astype(np.int64) + (0 if last.spiking else bias[0])
    weights = network.readout_weights(steps)
    return decode(network, {last.name: np.tensordot(weights, trains, (0, 1))}, weights)
