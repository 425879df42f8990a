"""Takes a framed network through clips, frame by frame, on any engine."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from .encoding import Drive
from .engine import Engine, Running
from .errors import InputRangeError
from .network import Network
from .samples import Batch
from .simulation import Record, Run, drives_for, join_runs, map_run, request_for, summarise


def change_of(drive: Drive, sent: np.ndarray) -> Drive:
    """What a sigma-delta input sends: how far it is from what it has `sent`, outside its band."""
    source, values = drive.source, drive.values
    size = (np.maximum(values, sent) - np.minimum(values, sent)).view(np.uint16)
    if size.max() > source.limit:
        raise InputRangeError(source.name)
    return replace(drive, values=(values - sent) * (size >= source.band))


class FramePlayer:
    """It plays several clips side by side. `frame` is the number of the next one.

    A first frame is sent whole, so it gives what a still does. A frame that the input refuses
    leaves the state as it was. After any other failure the next frame is a first one.
    """

    def __init__(self, network: Network, engine: Engine, record: Record = False) -> None:
        self.network, self.engine = network, engine
        self.request = request_for(network, network.steps, record)
        self.reset()

    def reset(self) -> None:
        self.frame = 0
        self._running: Running | None = None
        self._sent: Sequence[np.ndarray] = ()

    def step(self, frames: Batch) -> Run:
        """From one frame of each clip."""
        network, running = self.network, self._running
        drives = drives_for(network, frames)
        sent = [each.values for each in drives]
        if running and network.remembers:
            drives = list(map(change_of, drives, self._sent))
            sent = [old + new.values for old, new in zip(self._sent, drives, strict=True)]
        frame = self.frame
        self.reset()
        if running:
            running.next_frame(drives)
        running = running or self.engine.start(drives, self.request)
        run = summarise(network, self.request, running.advance(network.steps), not frame)
        self.frame, self._running, self._sent = frame + 1, running, sent
        return replace(run, frames=np.full(len(frames[0]), frame))

    def play(self, frames: Iterable[Batch], skipped: int = 0) -> Run:
        """From rest. It gives one clip's frames after another's, less the `skipped` first ones."""
        self.reset()
        runs = list(islice(map(self.step, frames), skipped, None))
        rows = np.arange(len(runs) * len(runs[0].steps)).reshape(len(runs), -1).T.ravel()
        return map_run(join_runs(runs), lambda each: each[rows])
