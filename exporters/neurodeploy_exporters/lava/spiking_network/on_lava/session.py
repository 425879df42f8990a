"""Streams samples through a running network, and watches over Lava's processes."""

import contextlib
import errno
import multiprocessing
import resource
import threading
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from typing import Any

import numpy as np
from lava.magma.core.run_conditions import RunSteps

from ..core import Drive, Layer, NeuroDeployError, State
from ..host import add_up, emitted, feeder
from ..plan import Plan
from .bridge import Bridge
from .process import COMPILE_CONFIG, SpikingNetwork, run_config
from .system import starting

Allocate = Callable[[str, tuple[int, ...], type], np.ndarray]


class Session:
    """Use it in a `with` block. The network is built once, and `record` names layers to return."""

    def __init__(
        self,
        plan: Plan,
        record: Sequence[str],
        on_chip: bool = False,
        stock_models: bool = False,
    ) -> None:
        self.plan, self.on_chip, self.stock_models = plan, on_chip, stock_models
        self.layers = [layer for layer in plan.network.layers if layer.name in record]
        self._build()

    def _build(self) -> None:
        self.process = SpikingNetwork(self.plan, self.on_chip, self.stock_models)
        self.periods = multiprocessing.RawArray("q", 2)
        # Stock neurons cannot rest, and on their bias alone they might leave the range.
        network, own = self.plan.network, self.process.circuit.microcode
        if not network.keeps_state and all(x.name in own for x in network.layers if x.spiking):
            for each in self.process.parts.values():
                each.proc_params["periods"] = self.periods
        self.pipe, self.far_end = multiprocessing.Pipe()
        outputs = [self.process.outputs[layer.name] for layer in self.layers]
        Bridge(self.far_end, list(self.process.inputs.values()), outputs)
        self.config = run_config(self.on_chip)
        self.actors: list[Any] = []
        self.time = 0
        self.totals: dict[str, State] = {layer.name: {} for layer in self.layers}
        longest = max(each.delay for _, each in self.plan.network.connections)
        self.frames: deque[Sequence[Drive]] = deque(maxlen=longest)

    def __enter__(self) -> "Session":
        try:
            with starting(len(self.process.parts)):
                self.process.create_runtime(self.config, compile_config=dict(COMPILE_CONFIG))
        except BaseException as error:
            self._kill()
            if getattr(error, "errno", None) == errno.EMFILE:
                raise NeuroDeployError(
                    f"Lava needs more than the {resource.getrlimit(resource.RLIMIT_NOFILE)[0]} "
                    "open files that this shell allows. Raise the hard limit (ulimit -Hn)."
                ) from None
            raise
        self.actors = self._infrastructure().actors
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        try:
            # That hands a chip back, and ends the runtime's threads.
            if not failure and all(actor.is_alive() for actor in self.actors):
                self.process.stop()
        finally:
            self._kill()
            self.pipe.close()
            self.far_end.close()

    def reset(self) -> None:
        """Forget all frames so far. A network that keeps state starts again for that."""
        if self.plan.network.keeps_state and self.time:
            self.__exit__(None)
            self._build()
            self.__enter__()

    def run(
        self, drives: Sequence[Drive], allocate: Allocate | None = None
    ) -> dict[str, np.ndarray]:
        """Each recorded layer's output, of shape (samples, steps, channels, height, width).

        A network that keeps state takes the samples as frames, which follow those since `reset`.
        """
        plan, count = self.plan, len(drives[0])
        allocate = allocate or (lambda _, shape, dtype: np.zeros(shape, dtype))
        trains = {
            each.name: allocate(
                each.name, (count, plan.steps, *each.shape), _spike_type(each, np.int64)
            )
            for each in self.layers
        }
        # All layers' trains end in a frame's last step.
        windows = [trains[x.name][:, plan.steps - plan.length(x.name) :] for x in self.layers]
        rest = -self.time % plan.period
        first = (self.time + rest) // plan.period
        self.periods[:] = [first, first + count]
        # One step more, which no process begins before all have ended the last without a fault.
        steps = (count - 1) * plan.period + plan.latency + 1
        self.process.run(RunSteps(rest + steps, blocking=False))
        for _ in range(rest):
            self._step(self.time % plan.period, {})
        for time in range(steps):
            sample, step = divmod(time, plan.period)
            if step == 0 and sample < count:
                # Later periods repeat the last sample, which is known to stay in range.
                frame = [drive[sample : sample + 1] for drive in drives]
                self.feed = feeder(plan, frame, list(self.frames))
                self.frames.appendleft(frame)
            due = {}
            for index, layer in enumerate(self.layers):
                place = divmod(time - plan.sends[layer.name], plan.period)
                if 0 <= place[0] < count and place[1] < windows[index].shape[1]:
                    due[index] = place
            for index, received in self._step(step, due).items():
                windows[index][due[index]] = emitted(plan, self.layers[index], received)
        self._finish()
        for layer, window in zip(self.layers, windows, strict=True):
            for currents in window if layer.is_framed and not layer.spiking else ():
                currents[-1] = add_up(plan, layer, currents, self.totals[layer.name])
                currents[:-1] = 0
        return trains

    def _step(self, step: int, due: dict[int, Any]) -> dict[int, np.ndarray]:
        """Advance Lava by a step, and return what the layers in `due` emit."""
        values = (
            self.feed(step) if step < self.plan.length(self.plan.network.inputs[0].name) else {}
        )
        wanted = {index: _spike_type(self.layers[index], np.int32) for index in due}
        self._receive()  # A large message would block for ever if nobody came to read it.
        self.pipe.send(([values.get(sender) for sender in self.process.inputs], wanted))
        self.time += 1
        return self._receive()

    def _finish(self) -> None:
        def wait_for_lava() -> None:
            with contextlib.suppress(RuntimeError, OSError):  # The process that failed says why.
                self.process.wait()
                self.far_end.send(None)

        threading.Thread(target=wait_for_lava, daemon=True).start()
        self._receive()

    def _receive(self) -> Any:
        """Lava itself would wait for ever for a process that has died."""
        running = {actor.sentinel: actor for actor in self.actors}
        ready = wait([self.pipe, *running])
        if ready == [self.pipe]:
            return self.pipe.recv()
        # Lava may stop the healthy processes before the one that failed has ended.
        while running:
            for sentinel in wait(list(running)):
                if cause := _cause_of_end(running.pop(sentinel)):
                    raise cause
        raise NeuroDeployError("Lava stopped by itself, and gave no reason.")

    def _infrastructure(self) -> Any:
        return self.process.runtime and self.process.runtime._messaging_infrastructure

    def _kill(self) -> None:
        """Lava's own `stop` needs every process to answer."""
        infrastructure = self._infrastructure()
        if not infrastructure:
            return
        for actor in infrastructure.actors:
            if not actor._is_done:
                actor.kill()
        self.process.runtime._is_started = False
        self.process.stop()


def _spike_type(layer: Layer, wide: type) -> type:
    if layer.is_framed and layer.spiking:
        return layer.neuron.emit(np.zeros(0, int), 0).dtype.type  # type: ignore[attr-defined]
    return np.int8 if layer.spike_range[1] <= np.iinfo(np.int8).max else wide


def _cause_of_end(actor: Any) -> Exception | None:
    multiprocessing.Process.join(actor)  # Lava's own `join` discards the exit status.
    if actor.exception:
        error, trace = actor.exception
        if isinstance(error, NeuroDeployError):
            return error
        place = [line.strip() for line in trace.splitlines() if 'File "' in line][-1]
        return NeuroDeployError(f"Lava failed: {type(error).__name__}: {error} ({place})")
    if actor.exitcode:
        return NeuroDeployError(
            f"One of Lava's processes ended with status {actor.exitcode}. Status -9 usually means "
            "too little memory."
        )
    return None
