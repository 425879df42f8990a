"""Runs a network's bundle in Lava's environment, as a child process."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from math import prod
from pathlib import Path

import numpy as np

from neurodeploy_sim.core.encoding import Drive
from neurodeploy_sim.core.engine import Request, Running, Trace
from neurodeploy_sim.core.errors import NeuroDeployError, RangeError
from neurodeploy_sim.core.files import PathLike
from neurodeploy_sim.core.network import Network
from neurodeploy_sim.engines import stepping
from neurodeploy_sim.engines.reference import Tally

from ..environment import LAVA, lava_python
from ..programs import write_program
from .bundle import PROGRAM
from .spiking_network.circuit import Circuit
from .spiking_network.plan import Plan

BATCH_BYTES = 1 << 28
MAX_BATCH = 32
IDLE_SECONDS = 10
"""Lava's processes hold much memory, so they end when no batch follows."""
STOP_SECONDS = 10
PROCESS_BYTES = 32 << 20
"""What one of Lava's processes takes, however small its layer."""


class TooLargeForLava(NeuroDeployError):
    pass


def _require_memory(plan: Plan) -> None:
    """Or the system would end other programs to make room."""
    processes = len(Circuit(plan).parts)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if processes * PROCESS_BYTES > 0.75 * memory:
        raise TooLargeForLava(
            f"Lava would need {processes:,} processes, and about {processes * PROCESS_BYTES >> 30} "
            f'of this machine\'s {memory >> 30} GiB. Take a larger one, or the back end "cpu".'
        )


class LavaEngine:
    """Lava starts with the first batch, and again only if the number of steps changes."""

    def __init__(self, network: Network, python: PathLike | None = None) -> None:
        _require_memory(Plan(network))  # Both refuse before anything is installed.
        self.network, self.python = network, lava_python(python)
        spikes = network.steps * sum(prod(layer.shape) for layer in network.layers)
        self.batch_size = min(
            max(BATCH_BYTES // spikes, 1), 1 if network.keeps_state else MAX_BATCH
        )
        self._worker = _Worker(network, self.python)
        weakref.finalize(self, self._worker.stop)

    def start(self, drives: Sequence[Drive], request: Request) -> Running:
        if self.network.is_framed:
            return _Frames(self, drives, request)
        return stepping.Replay(self, drives, request)

    def run(self, drives: Sequence[Drive], request: Request) -> Trace:
        if self.network.is_framed:
            return self.start(drives, request).advance(request.steps)
        with self._worker.lock:
            trains = self._worker.run(drives, request.steps)
            return _count(Tally(self.network, len(drives[0]), request), drives, trains)

    def close(self) -> None:
        """End Lava's processes now. A later batch starts them again."""
        self._worker.stop()


def _count(tally: Tally, drives: Sequence[Drive], trains: Sequence[np.ndarray]) -> Trace:
    span = range(tally.request.steps)
    emissions = (
        (layer, step, np.array(train[:, step]))
        for layer, train in zip(tally.network.layers, trains, strict=True)
        for step in span
    )
    return tally.add(drives, span, emissions)


class _Frames:
    """Lava holds one sample's state. Where that is another's, the frames so far run again."""

    def __init__(self, engine: LavaEngine, drives: Sequence[Drive], request: Request) -> None:
        self.engine, self.frames = engine, [drives]
        self.tally = Tally(engine.network, len(drives[0]), request)

    def advance(self, steps: int) -> Trace:
        worker, drives = self.engine._worker, self.frames[-1]
        with worker.lock:
            if not self.engine.network.keeps_state:
                return _count(self.tally, drives, worker.run(drives, steps))
            rows = [self._follow(sample, steps) for sample in range(len(drives[0]))]
        return _count(self.tally, drives, [np.stack(each) for each in zip(*rows, strict=True)])

    def _follow(self, sample: int, steps: int) -> list[np.ndarray]:
        worker = self.engine._worker
        follows = self in worker.holders and worker.holders[self] == sample
        for frame in self.frames[-1:] if follows else self.frames:
            trains = worker.run([drive[sample : sample + 1] for drive in frame], steps, follows)
            follows = True
        worker.holders[self] = sample
        return [np.array(train[0]) for train in trains]

    def next_frame(self, drives: Sequence[Drive]) -> None:
        self.frames = [*self.frames, drives] if self.engine.network.keeps_state else [drives]
        self.tally.next_frame()

    def keep(self, samples: np.ndarray) -> None:
        self.engine._worker.holders.pop(self, None)
        self.frames = [[drive[samples] for drive in frame] for frame in self.frames]
        for sums in self.tally.sums:
            sums.update({name: each[samples] for name, each in sums.items()})


class _Worker:
    """`holders` has the run, if any, whose state Lava holds, with the sample's number."""

    def __init__(self, network: Network, python: Path) -> None:
        self.network, self.python = network, python
        self.lock = threading.RLock()
        self.steps: int | None = None
        self.idle: threading.Timer | None = None
        self.cleanup = contextlib.ExitStack()
        self.owner = os.getpid()
        self.holders: weakref.WeakKeyDictionary[_Frames, int] = weakref.WeakKeyDictionary()

    def run(self, drives: Sequence[Drive], steps: int, follows: bool = False) -> list[np.ndarray]:
        self.holders.clear()
        if self.idle:
            self.idle.cancel()
        try:
            if steps != self.steps:
                self.stop()
                self._start(steps)
            for index, drive in enumerate(drives):
                np.save(self.folder / f"input{index}.npy", drive.values)
            self._ask([drive.timed for drive in drives], follows)
        except BaseException:
            self.stop()
            raise
        self._stop_when_idle()
        layers = range(len(self.network.layers))
        return [np.load(self.folder / f"layer{index}.npy", mmap_mode="r") for index in layers]

    def _stop_when_idle(self) -> None:
        def look() -> None:
            with self.lock:
                if self.idle is threading.current_thread():
                    self._stop_when_idle() if self.holders else self.stop()

        self.idle = threading.Timer(IDLE_SECONDS, look)
        self.idle.daemon = True
        self.idle.start()

    def stop(self) -> None:
        if os.getpid() != self.owner:  # A forked copy must leave its parent's Lava alone.
            return
        with self.lock:
            if self.idle:
                self.idle.cancel()
            self.steps = None
            self.holders.clear()
            self.cleanup.close()

    def _start(self, steps: int) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="neurodeploy-lava-")
        self.folder = Path(self.cleanup.enter_context(scratch))
        write_program(PROGRAM, self.network, self.folder)
        with (self.folder / "log").open("w") as log:
            self.child = subprocess.Popen(
                [self.python, "-E", "-m", f"{PROGRAM.name}.serve", str(steps), self.folder],
                cwd=self.folder,
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,  # Ctrl-C reaches us, and we end Lava in order.
            )
        self.cleanup.callback(self._end_child)
        self.steps = steps

    def _ask(self, timed: list[bool], follows: bool) -> None:
        assert self.child.stdin and self.child.stdout
        with contextlib.suppress(BrokenPipeError):  # The reply or the log says why.
            self.child.stdin.write(f"{json.dumps([timed, follows])}\n".encode())
        line = self.child.stdout.readline()
        if not line.startswith(b"{"):
            raise self._crash()
        reply = json.loads(line)
        if "range" in reply:
            raise RangeError(reply["range"])
        if "error" in reply:
            raise NeuroDeployError(reply["error"])

    def _crash(self) -> NeuroDeployError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.child.wait(STOP_SECONDS)
        lines = (self.folder / "log").read_text(errors="replace").strip().splitlines()
        failed = self.child.returncode == 1 and lines
        cause = lines[-1] if failed else f"it ended with status {self.child.returncode}"
        if "No module named" in cause:
            cause += f". Install {LAVA} there, or let NeuroDeploy set Lava up"
        return NeuroDeployError(f"Lava failed under {self.python}: {cause}.")

    def _end_child(self) -> None:
        """Lava's own processes follow their parent, however it ends."""
        with self.child:
            self.child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.child.wait(STOP_SECONDS)
            self.child.kill()
