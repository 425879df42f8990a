"""Event recordings as batches of one, each as long as it lasts. Their times are microseconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import prod
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from neurodeploy_sim.core.errors import NeuroDeployError
from neurodeploy_sim.core.network import IMPORTED, Network
from neurodeploy_sim.core.samples import Batch, to_numpy
from neurodeploy_sim.importers.conventions import SNNTORCH_DT
from neurodeploy_sim.importers.events import NMNIST_SENSOR, bin_events, is_events, read_events

from .image_files import start_of

NOMINAL_STEPS = (SNNTORCH_DT, 1e-6)
"""What snnTorch's and Norse's files need as their dt, whatever a step lasted in training."""
STATE_BIN_LENGTH = "nd.open_data(events, snn, bin_length=0.001), or --bin-length 0.001"


def _is_data_set(data: Any) -> bool:
    """As Tonic and torch have them: samples are picked by number, and are not batches."""
    indexed = hasattr(data, "__getitem__") and hasattr(data, "__len__")
    by_tonic = any(each.__module__.startswith("tonic.") for each in type(data).__mro__)
    return indexed and (by_tonic or not isinstance(data, Iterable))


def recordings_in(data: Any) -> Any:
    """The data as a sequence of recordings, or None if it is something else."""
    if is_events(data):
        return [data]
    if isinstance(data, list | tuple) and data:
        first = data[0][0] if isinstance(data[0], list | tuple) and data[0] else data[0]
        return data if is_events(first) else None
    return data if _is_data_set(data) else None


def _holds_events(file: Path) -> bool:
    if file.suffix.lower() != ".npy":
        return file.suffix.lower() == ".bin"
    return b"('t'," in start_of(file, 512)  # Its header lists the fields.


def event_files(path: Path) -> list[Path]:
    """The file, or those in the folder. A folder with images in it is one of images."""
    if not path.is_dir():
        return [path] * _holds_events(path)
    from .images import find_files, is_image

    files = find_files(path)
    return [] if any(map(is_image, files)) else list(filter(_holds_events, files))


def bin_length_of(network: Network) -> float | None:
    """In seconds: the one stored with the network, or else its dt if that is a real time."""
    stored = (network.metadata.get("preprocessing") or {}).get("bin_length")
    dt = network.metadata.get(IMPORTED, {}).get("dt", 1)
    return stored or (dt if dt < 1 and dt not in NOMINAL_STEPS else None)


@dataclass(frozen=True, eq=False)
class BinnedEvents:
    """An item is a file, events or frames, with or without a label. `step` is a step's shape."""

    items: Any
    step: tuple[int, ...] | None
    bin_length: float | None

    batch_size = 1

    @property
    def samples(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.read, range(self.samples))

    def read(self, row: int) -> Batch:
        item = self.items[row]
        recording, *rest = item if isinstance(item, list | tuple) else (item,)
        label = [to_numpy(x) for x in rest[:1] if isinstance(x, Integral) or hasattr(x, "shape")]
        label = [x.reshape(1) for x in label if x.size == 1 and x.dtype.kind in "iu"]
        is_file = isinstance(recording, PathLike)
        events = read_events(recording) if is_file else recording
        try:
            frames = self._counted(events, is_file) if is_events(events) else self._frames(events)
        except NeuroDeployError as error:
            raise NeuroDeployError(
                f"{recording if is_file else f'Recording {row}'}: {error}"
            ) from None
        return frames, *label

    def _frames(self, frames: Any) -> np.ndarray:
        frames = to_numpy(frames)[None]
        if self.step and self.step not in (frames.shape[1:], frames.shape[2:]):
            # Tonic gives a cochlea's frames an axis for their one polarity.
            if np.squeeze(frames[0, :1]).shape != np.squeeze(np.empty(self.step)).shape:
                raise NeuroDeployError(
                    f"Its frames have shape {frames.shape[1:]}, but the network takes steps of "
                    f"{self.step}."
                )
            return frames.reshape(1, -1, *self.step)
        return frames

    def _counted(self, events: np.ndarray, is_file: bool) -> np.ndarray:
        if not (self.step and self.bin_length):
            how = STATE_BIN_LENGTH if self.step else "nd.open_data(events, shape, bin_length=0.001)"
            raise NeuroDeployError(
                f"Events are counted in bins, one a step. State their length in seconds: {how}."
            )
        if events.dtype["t"].kind not in "iu":
            raise NeuroDeployError(
                "Its times are not whole microseconds, so their unit is unknown. Count the events "
                "with nd.bin_events, which takes any unit."
            )
        sensor: Any = NMNIST_SENSOR if is_file else getattr(self.items, "sensor_size", None) or ()
        flattened = len(sensor) == 3 and (prod(sensor),) == self.step
        sensor = tuple(sensor)[::-1] if flattened else None
        return bin_events(self.step, events, 1e6 * self.bin_length, sensor=sensor)


def binned(network: Network | None, data: Any) -> Any:
    """Recordings as batches for the network. Any other data stays as it is."""
    if (items := recordings_in(data)) is None or (network and len(network.inputs) > 1):
        return data
    if network is None:
        return BinnedEvents(items, None, None)
    return BinnedEvents(items, network.inputs[0].source_shape, bin_length_of(network))
